//! The ops that networks are made of, and the losses.

/// `like_pytorch!("name", x, y => x + y)` compares an expression with the case of that name in
/// `scripts/fixtures/ops.py`, whose inputs the operands name. Thresholds may come first.
macro_rules! like_pytorch {
    ($name:literal, $($rest:tt)*) => {
        like_pytorch!(under "{}"; $name, $($rest)*)
    };
    (under $thresholds:expr; $name:literal, $($input:ident),* => $body:expr) => {
        $crate::ops::compare($name, $thresholds, [$(stringify!($input)),*], &|[$($input),*]| $body)
    };
}

mod attention;
mod layers;
mod losses;
mod order;
mod sampling;
mod shapes;

use crate::harness::check::pull_back;
use crate::harness::*;

/// Checks values and gradients, and then the gradients' own derivatives in both modes.
fn compare<const N: usize>(
    name: &str,
    thresholds: &str,
    inputs: [&str; N],
    f: &dyn Fn([&Tensor; N]) -> Tensor,
) {
    let usual = (F32, FusionLevel::Full);
    let runs = [usual, (F32, FusionLevel::Off), (BF16, FusionLevel::Full)];
    // Compiling WGSL is slow, and the other two check the composition rather than the device.
    for (dtype, level) in runs.into_iter().filter(|&run| !is_wgpu() || run == usual) {
        let (device, what) = (device_at(level), format!("{name} in {dtype} at level {level}"));
        device.override_thresholds(thresholds).unwrap();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ops.safetensors");
        let fixture = fusegrad::io::load(path, &device).unwrap();
        let operands = inputs.map(|input| match &fixture[input] {
            floats if floats.dtype().unwrap() == F32 => floats.cast(dtype).requires_grad(),
            other => other.clone(),
        });
        let result = f(operands.each_ref());
        let shape = result.shape().expect(&what);
        let cosines: Vec<f64> = (0..shape.iter().product()).map(|n| (n as f64).cos()).collect();
        let gradients = pull_back(&result, &upload(&cosines, shape, dtype, &device), &operands);
        eval(gradients.iter().flatten().chain([&result])).expect(&what);

        let assert_like = |actual: &Tensor, key: &str| {
            assert_eq!(actual.dtype().unwrap(), dtype, "{key} of {what}");
            // Rounding the operands to 8 bits moves the result by a few such steps.
            let share = if dtype == F32 { 2e-6 } else { 1.0 / 32.0 };
            assert_alike(actual, &fixture[key], share, &format!("{key} of {what}"));
        };
        assert_like(&result, name);
        for (input, gradient) in inputs.iter().zip(&gradients) {
            let key = format!("{name}/{input}");
            assert_eq!(gradient.is_some(), fixture.contains_key(&key), "{key} of {what}");
            gradient.iter().for_each(|gradient| assert_like(gradient, &key));
        }
        // It replays on the CPU, whatever the device.
        if (dtype, level) == usual && device_name() == "cpu" {
            let check = GradCheck::new().second_order().forward_mode().fast();
            assert_gradcheck!(check, f, operands.each_ref());
        }
    }
}

/// Asserts one shape, and values within a share of the largest.
#[track_caller]
fn assert_alike(actual: &Tensor, expected: &Tensor, share: f64, what: &str) {
    assert_eq!(actual.shape().unwrap(), expected.shape().unwrap(), "{what}");
    let expected = read(expected);
    let largest = expected.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    assert_within(&read(actual), &expected, &|_| share * largest, what);
}

/// How many kernels the tensors would take together.
#[track_caller]
fn kernels(tensors: &[&Tensor]) -> usize {
    explain(tensors.iter().copied()).unwrap().kernels.len()
}

/// Asserts that `step` needs no new plan after its first call.
#[track_caller]
fn assert_one_plan(device: &Device, step: impl Fn(usize) -> Tensor) {
    eval([step(0)]).unwrap();
    let plans = device.stats().plans_built;
    (1..4).for_each(|number| eval([step(number)]).unwrap());
    assert_eq!(device.stats().plans_built, plans);
}
