//! What a GPU's queue must not show: plans that are replayed while earlier runs are still in flight,
//! and arithmetic that differs from the CPU's.

use crate::harness::tolerance::assert_same_bits;
use crate::harness::*;

#[test]
fn runs_in_flight_keep_their_own_scalars_and_buffers() {
    at_each_level(|device| {
        let slow = noise(&[256, 256], 0, device);
        let mut results = Vec::new();
        for step in 0..300 {
            // Something for the host to run ahead of.
            eval([slow.matmul(&slow)])?;
            let x = upload(&[f64::from(step); 64], &[8, 8], F32, device);
            let (left, right) = ((&x + step).sum(0), (&x * 3).matmul(&x).max(1));
            results.push((left - right).sum(..) + 2 * step);
            eval(results.last())?;
        }
        for (result, step) in results.iter().zip((0..).map(f64::from)) {
            assert_values(result, &[8.0 * (16.0 * step - 24.0 * step * step) + 2.0 * step]);
        }
        Ok(())
    });
}

#[test]
fn uploads_in_flight_keep_their_contents() -> Result<()> {
    let device = device();
    let contents = |n: u32| (0..n * n * 1111).map(|position| position ^ n).collect::<Vec<u32>>();
    let upload = |values: Vec<u32>| Tensor::from_slice(&values, [values.len()], &device);
    let tensors = (0..30).map(|n| upload(contents(n))).collect::<Result<Vec<_>>>()?;
    for (tensor, n) in tensors.iter().zip(0..) {
        assert!(tensor.to_vec::<u32>()? == contents(n), "upload {n}");
    }
    Ok(())
}

#[test]
fn arithmetic_has_the_bits_of_the_cpu() {
    if is_wgpu() {
        return skip("WGSL promises less than IEEE 754");
    }
    let portable =
        fusegrad::CpuOptions { path: Some(fusegrad::CpuPath::Portable), threads: Some(1) };
    let devices = [device(), Device::cpu_with(portable).unwrap()];
    let mut random = fastrand::Rng::with_seed(0);
    let special = [0.0, -0.0, 0.5, -2.5, 1e-40, -1e-310, 65520.0, INF, -INF, NAN];
    let mut draw = |_| match random.u8(..4) {
        0 => special[random.usize(..special.len())],
        1 => f32::from_bits(random.u32(..)).into(),
        2 => f64::from_bits(random.u64(..)),
        _ => random.f64() * 600.0 - 300.0,
    };
    let operands = [(); 2].map(|()| (0..50_000).map(&mut draw).collect::<Vec<f64>>());
    for &dtype in FLOATS {
        let [actual, expected] = devices.each_ref().map(|device| {
            let [a, b] = operands.each_ref().map(|x| upload(x, &[x.len()], dtype, device));
            let mut results =
                vec![&a * &b + &a, &a - &b, &a / &b, a.mul_add(&b, &a), a.sqrt(), -a.abs()];
            results.extend([
                a.round(),
                a.floor(),
                a.ceil(),
                a.relu(),
                a.clamp(-1, 3),
                a.maximum(&b),
            ]);
            results.extend(EVERY_TYPE.iter().flat_map(|&to| [a.cast(to), a.cast(to).cast(dtype)]));
            results.iter().map(read).collect::<Vec<_>>()
        });
        for (number, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            assert_same_bits(actual, expected, &format!("result {number} in {dtype}"));
        }
    }
}

#[test]
fn a_missing_nvidia_gpu_is_an_error_that_says_so() {
    let cause = if cfg!(feature = "cuda") { "CUDA is not available: " } else { "`cuda` feature" };
    assert_error("cuda:4096".parse::<Device>(), ErrorKind::Device, &[cause]);
    assert_error("cuda:first".parse::<Device>(), ErrorKind::Device, &["cuda:first", "cuda:N"]);
}

/// On CUDA, such launches go through another thread, which uploads, graphs and reads must wait for.
#[test]
fn kernels_in_quick_succession_keep_their_order() -> Result<()> {
    let device = device();
    let (mut x, mut expected) = (vector(&[0.0; 3], &device), 0.0);
    for round in 0..3000 {
        x = match round % 100 {
            40 => (&x + vector(&[1.0; 3], &device)).max(..).broadcast_to([3]),
            _ => &x + 1,
        };
        expected += 1.0;
        eval([&x])?;
        if round % 100 == 99 {
            assert_values(&x, &[expected; 3]);
        }
    }
    Ok(())
}
