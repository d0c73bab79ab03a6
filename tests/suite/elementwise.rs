//! Arithmetic, comparisons, selection and casts, against the reference.

use crate::harness::tolerance::assert_same_bits;
use crate::harness::*;
use fusegrad::{CpuOptions, CpuPath};

const SHAPE_PAIRS: [[&[usize]; 2]; 10] = [
    [&[7], &[7]],
    [&[], &[]],
    [&[3, 5], &[]],
    [&[1], &[67]],
    [&[4, 33], &[33]],
    [&[19, 1], &[1, 18]],
    [&[2, 1, 3, 1], &[5, 1, 4]],
    [&[33, 3], &[33, 1]],
    [&[0, 3], &[1, 3]],
    [&[2, 0], &[]],
];

#[test]
fn arithmetic_broadcasts() {
    for [left, right] in SHAPE_PAIRS {
        check!(NUMBERS; a = left, b = right => a + b);
        check!(NUMBERS; a = left, b = right => a - b);
        check!(NUMBERS; a = left, b = right => a * b);
        check!(NUMBERS; a = left, b = positive(right) => a / b);
    }
}

#[test]
fn numbers_work_on_either_side() {
    check!(NUMBERS; x = [37] => (x + 3) * 7 - 2);
    check!(NUMBERS; x = [37] => 5.0 - x);
    check!(FLOATS; x = [37] => x * 0.1 + 1e-3);
    check!(FLOATS; x = [37] => x / 0.3);
    check!(FLOATS; x = positive(&[37]) => 0.7 / x + 0.1 * x + (0.2 + x));
}

#[test]
fn one_tensor_can_be_both_operands() {
    check!(NUMBERS; x = [9] => x.square());
    check!(NUMBERS; x = [9] => x + x - x * x);
    check!(FLOATS; x = positive(&[9]) => x.maximum(x).pow(x));
}

#[test]
fn every_length_around_a_vector_and_a_tile_is_right_to_its_end() {
    for length in (1..=18).chain([31, 32, 33, 63, 65, 127, 129, 511, 513, 1025]) {
        check!(&[F32, F64, F16, I8]; a = [length], b = [length] => a * b + a);
    }
}

#[test]
fn tensors_large_enough_for_threads_are_right_everywhere() {
    check!(&[F32, BF16]; a = [150_001], b = [] => (a * b).tanh() + a);
    check!(&[F32]; a = [301, 1], b = [403] => (a + b).gelu());
    check!(&[F32, I32]; a = [401, 303], b = [303, 401] => a.t() * b);
}

#[test]
fn powers() {
    for exponent in [0, 1, 2, 3] {
        check!(NUMBERS; x = [35] => x.pow(exponent));
    }
    for exponent in [-2.0, -0.5, 0.5, 1.7] {
        check!(FLOATS; x = positive(&[35]) => x.pow(exponent));
    }
    check!(FLOATS; x = within(-3.0, -0.5, &[35]) => x.pow(-3));
    check!(FLOATS; x = positive(&[5, 7]), n = [7] => x.pow(n));
    check!(FLOATS; x = positive(&[]), n = [20] => x.pow(n));
}

#[test]
fn mul_add_rounds_once() {
    check!(NUMBERS; a = [5, 21], b = [21], c = [5, 1] => a.mul_add(b, c));
    check!(FLOATS; a = [70] => a.mul_add(0.3, -0.7));
}

#[test]
fn comparisons() {
    let left = [0.0, 1.0, 1.0, 2.0, -0.0, NAN, 1.0, INF, -INF];
    let right = [1.0, 1.0, 0.0, 2.0, 0.0, NAN, NAN, INF, 0.0];
    for (dtypes, count) in [(FLOATS, 9), (EVERY_TYPE, 4)] {
        let (a, b) = (&left[..count], &right[..count]);
        check!(dtypes; a = listed(a), b = listed(b) => a.eq(b));
        check!(dtypes; a = listed(a), b = listed(b) => a.ne(b));
        check!(dtypes; a = listed(a), b = listed(b) => a.lt(b));
        check!(dtypes; a = listed(a), b = listed(b) => a.le(b));
        check!(dtypes; a = listed(a), b = listed(b) => a.gt(b));
        check!(dtypes; a = listed(a), b = listed(b) => a.ge(b));
    }
    check!(NUMBERS; a = [9, 1], b = [41] => a.lt(b) ^ b.ge(1));
    check!(INTEGERS; a = listed(&[-1.0, 1.0, 200.0]), b = listed(&[1.0, -1.0, 100.0]) => a.lt(b));
}

#[test]
fn logic_on_bools_and_bits() {
    for dtypes in [&[Bool], INTEGERS] {
        check!(dtypes; a = [3, 23], b = [23] => a & b);
        check!(dtypes; a = [3, 23], b = [23] => a | b);
        check!(dtypes; a = [3, 23], b = [23] => a ^ b);
    }
    at_each_level(|device| {
        assert_values(&!vector(&[1.0, NAN], device).is_nan(), &[1.0, 0.0]);
        Ok(())
    });
}

#[test]
fn select() {
    check!(EVERY_TYPE; c = mask(&[4, 19]), a = [4, 19], b = [4, 19] => c.select(a, b));
    check!(EVERY_TYPE; c = mask(&[6, 1]), a = [19], b = [] => c.select(a, b));
    check!(NUMBERS; x = [50] => x.gt(1).select(x, 2));
}

#[test]
fn maximum_and_minimum() {
    for [left, right] in &SHAPE_PAIRS[3..] {
        check!(NUMBERS; a = *left, b = *right => a.maximum(b));
        check!(NUMBERS; a = *left, b = *right => a.minimum(b));
    }
    check!(NUMBERS; x = listed(&[0.0, 1.0, 2.0, 3.0]) => x.maximum(1) + x.minimum(2));
}

#[test]
fn clamp() {
    check!(NUMBERS; x = [70] => x.clamp(1, 2));
    check!(FLOATS; x = [70] => x.clamp(-0.3, 1.1));
    check!(FLOATS; x = [70] => x.clamp(-INF, 0.5));
    check!(NUMBERS; x = [6, 11], low = within(-2.0, 0.0, &[11]), high = positive(&[6, 1])
        => x.clamp(low, high));
    check!(NUMBERS; x = [70], low = [70], high = [70] => x.clamp(low, high));
    check!(NUMBERS; x = [70], high = positive(&[]) => x.clamp(0, high));
    check!(FLOATS; x = [70], low = [70] => x.clamp(low, 2.5));
}

#[test]
fn casts_between_all_types() {
    for dtype in DType::ALL.into_iter().filter(|&dtype| runs(&device(), dtype)) {
        check!(EVERY_TYPE; x = [3, 23] => x.cast(dtype));
    }
}

#[test]
fn casts_saturate_floats_and_wrap_integers() {
    let floats = [-1e30, -129.5, -0.9, 0.9, 127.9, 255.5, 256.0, 3e9, 1e30, INF, -INF, NAN];
    for &dtype in INTEGERS.iter().filter(|&&dtype| runs(&device(), dtype)) {
        check!(FLOATS; x = listed(&floats) => x.cast(dtype));
        check!(INTEGERS; x = listed(&[-129.0, -1.0, 128.0, 300.0, 3e9, -5e9]) => x.cast(dtype));
    }
}

#[test]
fn i64_keeps_all_its_digits() {
    in_each_type(&[I64], |device, _| {
        let x = Tensor::from_slice(&[(1i64 << 60) + 1, i64::MIN + 1], [2], device)?;
        assert_eq!((&x * 3 + 1).to_vec::<i64>()?, [(3 << 60) + 4, i64::MIN + 4]);
        assert_eq!(x.sum(..).item::<i64>()?, i64::MIN + (1 << 60) + 2);
        assert_eq!(x.eq(1i64 << 60).to_vec::<bool>()?, [false, false]);
        Ok(())
    });
}

#[test]
fn chains_round_after_each_op_and_are_not_contracted() {
    check!(FLOATS; a = [999], b = [999], c = [999] => a * b + c);
    check!(FLOATS; a = [999], b = [999] => (a + 1000) - 1000 + (a * b) / b * 3.3);
}

#[test]
fn second_derivatives() {
    check_second_order!(a = [3, 4], b = [4] => a * b * a - b);
    check_second_order!(a = [3, 1], b = positive(&[4]) => a / b);
    check_second_order!(x = positive(&[6]), n = [6] => x.pow(n));
    check_second_order!(x = [6] => x.pow(3));
    check_second_order!(a = [6], b = [6], c = [] => a.mul_add(b, c).sin());
    check_second_order!(a = [9], b = [9] => a.maximum(b).square() + a.clamp(-1, 1).exp());
    check_second_order!(c = mask(&[9]), x = [9] => c.select(x.sin(), x.exp()));
}

/// The values and gradients of every activation and of a mixed chain, on awkward inputs.
fn elementwise_results(device: &Device, dtype: DType) -> Vec<(String, Vec<f64>)> {
    let mut values = Rng::new(7).values(150, -6.0, 6.0);
    values.extend([0.0, -0.0, 0.5, -2.5, 3.0, -3.0, 1e-40, 1e-7, 88.0, -104.0, 1e5, -1e20]);
    values.extend([INF, -INF, NAN]);
    let x = upload(&values, &[values.len()], dtype, device).requires_grad();
    let y = x.flip(0);
    let activated = Activation::ALL.map(|a| (a.to_string(), (&x * 1.1).apply(a) * 0.3 + &x));
    let mixed = [
        ("pow", x.abs().pow(&y) + x.pow(3)),
        ("quotient", (&x * &y + 0.1) / (&y - 0.3)),
        ("extremes", x.maximum(&y).minimum(0) * x.clamp(-1, &y)),
        ("quantize", fake_quantize(&x, 0.1, -8, 7).mul_add(&y, &x).elu_with(0.7)),
        ("casts", x.cast(I32).cast(dtype) * x.cast(F32).sin().cast(dtype)),
    ];
    let mut results = Vec::new();
    for (name, result) in activated.into_iter().chain(mixed.map(|(name, y)| (name.into(), y))) {
        let slope = result.backward_with(&y.detach()).unwrap().of(&x).unwrap();
        eval([&result, &slope]).unwrap();
        results.push((format!("{dtype} {name}"), read(&result)));
        results.push((format!("{dtype} {name}'s gradient"), read(&slope)));
    }
    results
}

fn assert_devices_agree(devices: &[Device]) {
    for &dtype in FLOATS.iter().filter(|&&dtype| runs(&devices[0], dtype)) {
        let expected = elementwise_results(&devices[0], dtype);
        for device in &devices[1..] {
            for ((name, actual), expected) in
                elementwise_results(device, dtype).iter().zip(&expected)
            {
                let what = format!("{name} on {device} at level {}", device.fusion());
                assert_same_bits(actual, &expected.1, &what);
            }
        }
    }
}

#[test]
fn all_fusion_levels_give_the_same_bits() {
    assert_devices_agree(&FusionLevel::ALL.map(device_at));
}

#[test]
fn all_cpu_paths_give_the_same_bits() {
    let on = |path| Device::cpu_with(CpuOptions { path: Some(path), threads: None }).unwrap();
    let devices: Vec<Device> = CpuPath::available().map(on).collect();
    if devices.len() == 1 {
        return skip("this machine has one CPU path");
    }
    assert_devices_agree(&devices);
}
