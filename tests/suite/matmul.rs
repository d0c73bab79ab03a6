//! Matrix products, against the reference.

use crate::harness::*;

#[test]
fn matrices_in_every_type() {
    check!(NUMBERS; a = [5, 7], b = [7, 19] => a.matmul(b));
}

#[test]
fn sizes_around_the_register_tiles() {
    for [m, k, n] in [[1, 1, 1], [1, 40, 33], [33, 40, 1], [9, 1, 17], [13, 17, 65], [32, 64, 10]] {
        check!(WIDE_FLOATS; a = [m, k], b = [k, n] => a.matmul(b));
        check!(WIDE_FLOATS; a = [k, m], b = [n, k] => a.t().matmul(&b.t()));
    }
}

#[test]
fn products_large_enough_for_threads_and_blocks() {
    for [m, k, n] in [[101, 67, 131], [7, 2100, 35], [700, 9, 70]] {
        check!(&[F32]; a = [m, k], b = [k, n], bias = [n] => (a.matmul(b) + bias).relu());
    }
}

/// Factors of small integers, stored in either order, whose product every type and order of summation
/// gets exactly.
#[test]
fn every_tiling_of_a_gpu_is_exact_on_small_integers() {
    let device = device();
    let shapes = [
        [1, 40, 784, 24],
        [1, 328, 72, 344],
        [1, 24, 2504, 40],
        [1, 264, 1096, 200],
        [3, 456, 40, 392],
        [32, 72, 2056, 72],
        [1, 1416, 24, 1480],
        [1, 1411, 11, 1477],
    ];
    for [batches, m, k, n] in shapes {
        let draw = |count, seed| {
            Rng::new(seed).values(count, -2.0, 2.0).into_iter().map(f64::round).collect::<Vec<_>>()
        };
        let (a, b, bias) = (draw(batches * m * k, 1), draw(batches * k * n, 2), draw(n, 3));
        let mut product = vec![0.0; batches * m * n];
        for (row, sums) in product.chunks_mut(n).enumerate() {
            for (a, b) in a[row * k..][..k].iter().zip(b[row / m * k * n..].chunks(n)) {
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
            }
        }
        for &dtype in [F32, F64, F16, BF16, I32].iter().filter(|&&dtype| runs(&device, dtype)) {
            let rounded = read(&upload(&product, &[batches, m, n], dtype, &device));
            let wanted: Vec<f64> =
                rounded.iter().zip(bias.iter().cycle()).map(|(x, y)| x + y).collect();
            let factors = [(&a, [batches, m, k]), (&b, [batches, k, n])]
                .map(|(values, shape)| upload(values, &shape, dtype, &device));
            let column_major = factors.each_ref().map(|x| Tensor::concat([x.transpose(1, 2)], 0));
            eval(&column_major).unwrap();
            for [a, b] in [factors, column_major.map(|x| x.transpose(1, 2))] {
                println!("{dtype} {:?}", [batches, m, k, n]);
                assert_values(&(a.matmul(&b).cast(F32) + vector(&bias, &device)), &wanted);
            }
        }
    }
}

/// Large enough for a GPU's tensor cores, with ragged edges.
const LARGE: [usize; 3] = [390, 72, 330];

#[test]
fn a_threshold_keeps_products_of_f32_off_tensor_cores() -> Result<()> {
    let (device, [m, k, n]) = (device(), LARGE);
    let product = noise(&[m, k], 1, &device).matmul(&noise(&[k, n], 2, &device));
    let uses_cores = || explain([&product]).unwrap().source().contains("mma.sync");
    let has_fast_cores =
        ["A100", "H100", "H200"].iter().any(|gpu| device.to_string().contains(gpu));
    assert!(uses_cores() || !(device_name() == "cuda" && has_fast_cores));
    device.override_thresholds(r#"{ "tensorCores": { "f32From": 1000000000 } }"#)?;
    assert!(!uses_cores());
    Ok(())
}

#[test]
fn large_products_keep_every_digit_of_f32() {
    let (device, [m, k, n]) = (device(), LARGE);
    let picks: Vec<f64> = (0..k * n).map(|at| f64::from(at / n == at % n % k)).collect();
    let sizes = (0..m * k).map(|at| 2f64.powi(at as i32 % 121 - 60));
    let values =
        Rng::new(1).values(m * k, -2.0, 2.0).into_iter().zip(sizes).map(|(x, size)| x * size);
    let (x, picks) = (
        upload(&values.collect::<Vec<_>>(), &[m, k], F32, &device),
        upload(&picks, &[k, n], F32, &device),
    );
    let values = read(&x);
    let wanted: Vec<f64> = (0..m * n).map(|at| values[at / n * k + at % n % k]).collect();
    assert_values(&x.matmul(&picks), &wanted);
    assert_values(&Tensor::concat([picks.t().matmul(&x.t())], 0).t(), &wanted);
}

#[test]
fn large_products_of_positive_terms_have_no_bias_to_speak_of() {
    let (device, [m, _, n], k) = (device(), LARGE, 1000);
    let [a, b] = [[m, k], [k, n]].map(|shape| noise(&shape, shape[0] as u64, &device).abs());
    let (product, [a, b]) = (read(&a.matmul(&b)), [&a, &b].map(read));
    let error = |at: usize| {
        let exact: f64 = (0..k).map(|inner| a[at / n * k + inner] * b[inner * n + at % n]).sum();
        (product[at] / exact - 1.0) / f64::from(f32::EPSILON)
    };
    let errors: Vec<f64> = (0..m * n).step_by(37).map(error).collect();
    let mean = errors.iter().sum::<f64>() / errors.len() as f64;
    let worst = errors.iter().fold(0.0, |worst: f64, error| worst.max(error.abs()));
    println!("in units of 2^-23, the mean error is {mean} and the worst {worst}");
    assert!(mean.abs() <= 1.0, "the mean error is {mean}");
}

#[test]
fn large_products_pass_on_what_is_not_finite() {
    let (device, [m, k, n]) = (device(), LARGE);
    let (mut a, mut b) = (vec![0.5; m * k], vec![1.0; k * n]);
    (a[3], a[k + 70], a[2 * k], a[3 * k + 9]) = (INF, -INF, NAN, f32::MAX.into());
    (b[3 * n + 1], b[3 * n + 2]) = (0.0, -1.0);
    let product = upload(&a, &[m, k], F32, &device).matmul(&upload(&b, &[k, n], F32, &device));
    let rest = k as f64 / 2.0;
    let most = f64::from(f32::MAX);
    let rows = [[INF, NAN, -INF], [-INF; 3], [NAN; 3], [most; 3], [rest, rest - 0.5, rest - 1.0]];
    assert_values(&product.slice(0, ..5).slice(1, ..3), rows.as_flattened());
}

#[test]
fn vectors_count_as_rows_and_columns() {
    check!(NUMBERS; a = [21], b = [21] => a.matmul(b));
    check!(NUMBERS; a = [3, 21], b = [21] => a.matmul(b));
    check!(NUMBERS; a = [21], b = [21, 3] => a.matmul(b));
    check!(&[F32, I32]; a = [5], b = [2, 5, 3] => a.matmul(b));
    check!(&[F32, I32]; a = [2, 3, 5], b = [5] => a.matmul(b));
}

#[test]
fn batches_broadcast() {
    check!(NUMBERS; a = [3, 4, 5], b = [3, 5, 6] => a.matmul(b));
    check!(FLOATS; a = [3, 4, 5], b = [5, 6] => a.matmul(b));
    check!(FLOATS; a = [4, 5], b = [3, 5, 6] => a.matmul(b));
    check!(&[F32, I32]; a = [2, 1, 4, 5], b = [3, 5, 2] => a.matmul(b));
}

#[test]
fn empty_products() {
    for [m, k, n] in [[0, 3, 2], [2, 0, 3], [2, 3, 0]] {
        check!(NUMBERS; a = [m, k], b = [k, n] => a.matmul(b) + 1);
    }
    check!(FLOATS; a = [0, 2, 3], b = [1, 3, 2] => a.matmul(b));
}

#[test]
fn factors_may_be_any_view() {
    check!(FLOATS; a = [6, 6] => a.matmul(a).matmul(&a.t()).t());
    check!(WIDE_FLOATS; a = [5], b = [4, 1] => a.broadcast_to([3, 5]).t().slice(0, 1..).t()
        .matmul(&b.broadcast_to([4, 6])));
    check!(WIDE_FLOATS; q = [2, 5, 3, 4], k = [2, 5, 3, 4]
        => q.transpose(1, 2).matmul(&k.permute([0, 2, 3, 1])).softmax(-1));
}

#[test]
fn elementwise_work_around_products() {
    check!(FLOATS; x = [9, 6], w = [6, 20], b = [20] => (x.tanh().matmul(&(w * 0.3)) + b).gelu());
    check!(WIDE_FLOATS; x = [9, 6], w = [6, 6], s = [9, 1] => x.matmul(w) * s + x);
    check!(WIDE_FLOATS; x = [6, 6], w = [6, 6] => x.matmul(w) * w.matmul(x) + x.t());
    check!(WIDE_FLOATS; x = [4, 6], w = [6, 6], b = [3] => x.matmul(w).reshape([8, 3]) + b);
    check!(&[F32]; x = [9, 6], w = [6, 20] => x.matmul(w).cast(F16) * 2);
}

#[test]
fn half_types_accumulate_in_f32() {
    in_each_type(&[F16, BF16], |device, dtype| {
        let ones = upload(&[1.0; 4096], &[4096], dtype, device);
        assert_values(&ones.matmul(&ones), &[4096.0]);
        Ok(())
    });
}

#[test]
fn a_weight_that_is_used_again_and_again_gets_one_product_for_its_gradient() {
    check!(FLOATS; x = [2, 6], w = [6, 6] => x.matmul(w).tanh().matmul(w).tanh().matmul(w).matmul(w));
    check_second_order!(x = [1, 3], w = [3, 3] => x.matmul(w).sin().matmul(w).sin().matmul(w));

    let device = device();
    let weight = noise(&[16, 16], 1, &device).requires_grad();
    let last = (0..20).fold(noise(&[4, 16], 2, &device), |h, _| h.matmul(&weight).tanh());
    let kernels = explain([gradient(&last, &weight)]).unwrap().kernels;
    let for_weight = kernels.iter().filter(|kernel| kernel.title.starts_with("matmul [16, "));
    assert_eq!(for_weight.count(), 2);
}

#[test]
fn second_derivatives() {
    check_second_order!(x = [3, 4], w = [4, 2] => x.matmul(w).sin());
    check_second_order!(x = [2, 3, 3], v = [3] => x.matmul(x).matmul(v));
}

#[test]
fn short_chains_before_a_product_of_every_tiling() {
    for [m, k, n] in [[1, 40, 33], [40, 36, 24], [33, 1301, 18], [70, 9, 131]] {
        check!(&[F32]; a = [m, k], shift = [k], b = [n, k] => ((a - shift) * 0.5).matmul(&b.relu().t()));
    }
    check!(&[F32]; a = [32, 72, 40], scale = [72, 1], b = [32, 40, 72] => (a * scale).matmul(&(b + 1.5)));
}

#[test]
fn a_gpu_runs_short_chains_as_prologues() {
    let device = device();
    let (x, w) = (noise(&[48, 64], 1, &device), noise(&[64, 40], 2, &device));
    let product = |scale| (&x * scale).matmul(&fake_quantize(&w, 0.125, -4, 3)).relu();
    let fused = product(2.0);
    assert_eq!(launches(&[&fused]), if device_name() == "cpu" { 3 } else { 1 });

    // The same products add up in the same order, so a prologue changes no bit.
    let (left, right) = (&x * 3.0, fake_quantize(&w, 0.125, -4, 3));
    let again = product(3.0);
    eval([&again]).unwrap();
    eval([&left, &right]).unwrap();
    assert_values(&again, &read(&left.matmul(&right).relu()));
}
