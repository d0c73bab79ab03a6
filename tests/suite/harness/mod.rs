//! Devices, data and assertions that all tests share.

#[macro_use]
pub mod check;
mod input;
mod mlp;
mod process;
mod rng;
pub mod tolerance;

pub use fusegrad::DType::*;
pub use fusegrad::prelude::*;
pub use fusegrad::{ErrorKind, bf16, f16};
pub use input::*;
pub use mlp::Mlp;
pub use process::{child, is_child};
pub use rng::Rng;

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;

pub const FLOATS: &[DType] = &[F32, F64, F16, BF16];
pub const WIDE_FLOATS: &[DType] = &[F32, F64];
pub const INTEGERS: &[DType] = &[I32, U32, I64, U8, I8];
pub const NUMBERS: &[DType] = &[F32, F64, F16, BF16, I32, U32, I64, U8, I8];
pub const EVERY_TYPE: &[DType] = &DType::ALL;

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

pub fn device_name() -> String {
    std::env::var("FUSEGRAD_DEVICE").unwrap_or_else(|_| "cpu".into())
}

/// The value of a variable that makes a test longer or narrower.
pub fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}")))
}

/// Whether the device under test runs WGSL, which promises less than IEEE 754.
pub fn is_wgpu() -> bool {
    device_name().starts_with("wgpu")
}

/// Whether a weight gradient's product and its AdamW update can be one kernel. With the eight
/// bindings that WebGPU guarantees they are two, and the gradient passes through memory.
pub fn fuses_adamw() -> bool {
    device_name() != "wgpu:baseline"
}

/// Whether `result` failed because a tensor is larger than the device's buffers can be.
pub fn is_over_the_limit<T>(result: &Result<T>) -> bool {
    let error = result.as_ref().err();
    is_wgpu() && error.is_some_and(|error| error.to_string().contains("over this device's limit"))
}

/// A fresh device of the kind under test.
pub fn device_at(level: FusionLevel) -> Device {
    static HARDWARE: LazyLock<Device> = LazyLock::new(|| device_name().parse().unwrap());
    let device = HARDWARE.sibling().unwrap();
    device.set_fusion(level);
    device
}

pub fn device() -> Device {
    device_at(FusionLevel::Full)
}

/// Runs `test` on a fresh device at each fusion level.
pub fn at_each_level(mut test: impl FnMut(&Device) -> Result<()>) {
    for level in FusionLevel::ALL {
        println!("fusion level {level}");
        test(&device_at(level)).unwrap();
    }
}

/// Says that the running test, or a case of it, cannot run. Rust's test runner has no such verdict and
/// hides what a test prints, so this writes past it.
pub fn skip(reason: impl Display) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "test {test} ... SKIPPED: {reason}");
}

/// Whether a case in this type can run. If not, it is reported as skipped.
pub fn runs(device: &Device, dtype: DType) -> bool {
    let is_supported = device.supports(dtype);
    if !is_supported {
        skip(format!("{device} has no {dtype}"));
    }
    is_supported
}

/// Runs `test` at each fusion level, in each of the types that the device has.
pub fn in_each_type(dtypes: &[DType], mut test: impl FnMut(&Device, DType) -> Result<()>) {
    at_each_level(|device| {
        dtypes.iter().filter(|&&dtype| runs(device, dtype)).try_for_each(|&dtype| {
            println!("type {dtype}");
            test(device, dtype)
        })
    });
}

/// A stored tensor. The host converts the values, so no kernel is involved.
pub fn upload(values: &[f64], shape: &[usize], dtype: DType, device: &Device) -> Tensor {
    macro_rules! converted {
        ($convert:expr) => {
            Tensor::from_slice(&values.iter().map($convert).collect::<Vec<_>>(), shape, device)
        };
    }
    let tensor = match dtype {
        F32 => converted!(|&x| x as f32),
        F64 => converted!(|&x| x),
        F16 => converted!(|&x| f16::from_f32(x as f32)),
        BF16 => converted!(|&x| bf16::from_f32(x as f32)),
        I32 => converted!(|&x| x as i32),
        U32 => converted!(|&x| x as u32),
        I64 => converted!(|&x| x as i64),
        U8 => converted!(|&x| x as u8),
        I8 => converted!(|&x| x as i8),
        Bool => converted!(|&x| x != 0.0),
    };
    tensor.unwrap()
}

/// The elements of a tensor of any type, converted by the host.
#[track_caller]
pub fn read(tensor: &Tensor) -> Vec<f64> {
    macro_rules! converted {
        ($element:ty, $convert:expr) => {
            tensor.to_vec::<$element>().unwrap().into_iter().map($convert).collect()
        };
    }
    match tensor.dtype().unwrap() {
        F32 => converted!(f32, f64::from),
        F64 => tensor.to_vec().unwrap(),
        F16 => converted!(f16, f64::from),
        BF16 => converted!(bf16, f64::from),
        I32 => converted!(i32, f64::from),
        U32 => converted!(u32, f64::from),
        I64 => converted!(i64, |x| x as f64),
        U8 => converted!(u8, f64::from),
        I8 => converted!(i8, f64::from),
        Bool => converted!(bool, f64::from),
    }
}

/// A stored f32 vector.
pub fn vector(values: &[f64], device: &Device) -> Tensor {
    upload(values, &[values.len()], F32, device)
}

/// An f32 vector that requires a gradient.
pub fn tracked(values: &[f64], device: &Device) -> Tensor {
    vector(values, device).requires_grad()
}

/// A stored f32 tensor of values in −1..1 that depend on the seed alone.
pub fn noise(shape: &[usize], seed: u64, device: &Device) -> Tensor {
    upload(&Rng::new(seed).values(shape.iter().product(), -1.0, 1.0), shape, F32, device)
}

/// The gradient of the sum of `y`.
#[track_caller]
pub fn gradient(y: &Tensor, x: &Tensor) -> Tensor {
    y.sum(..).backward().unwrap().of(x).unwrap()
}

/// Evaluates the tensors together, and counts the kernels that it took.
#[track_caller]
pub fn launches(tensors: &[&Tensor]) -> u64 {
    let device = tensors[0].device().unwrap();
    let before = device.stats().kernels_launched;
    eval(tensors.iter().copied()).unwrap();
    device.stats().kernels_launched - before
}

/// Asserts equal values, where NaN equals NaN.
#[track_caller]
pub fn assert_values(tensor: &Tensor, expected: &[f64]) {
    assert_within(&read(tensor), expected, &|_| 0.0, "values");
}

/// Asserts values that are given to some seven digits.
#[track_caller]
pub fn assert_near(tensor: &Tensor, expected: &[f64]) {
    let allowed = |index: usize| tolerance::SEVEN_DIGITS * expected[index].abs();
    assert_within(&read(tensor), expected, &allowed, "values");
}

/// Asserts that each element is within what `allowed` gives for its index. Infinities and NaN must
/// be matched exactly.
#[track_caller]
pub fn assert_within(actual: &[f64], expected: &[f64], allowed: &dyn Fn(usize) -> f64, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}: the lengths differ");
    for (index, (&got, &wanted)) in actual.iter().zip(expected).enumerate() {
        let is_same = got == wanted || (got.is_nan() && wanted.is_nan());
        assert!(
            is_same || (wanted.is_finite() && (got - wanted).abs() <= allowed(index)),
            "{what}: element {index} of {} is {got:e}, not {wanted:e} ± {:e}",
            actual.len(),
            allowed(index)
        );
    }
}

/// Asserts an error of this kind whose message has all of `parts`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error that mentions {parts:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}

/// Mul, Round, Clamp, Mul, as a user writes it.
pub fn fake_quantize(x: &Tensor, scale: f32, low: i32, high: i32) -> Tensor {
    (x * scale.recip()).round().clamp(low, high) * scale
}
