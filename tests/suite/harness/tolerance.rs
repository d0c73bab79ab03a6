//! Every tolerance and every expectation of equal bits. A back end with other guarantees changes
//! this file alone.

use super::*;

/// Arithmetic on exact operands is correctly rounded.
pub const ARITHMETIC_ULPS: f64 = 0.0;
/// An activation or a power, in ulps of its value.
pub const VALUE_ULPS: f64 = 4.0;
/// A derivative, in ulps of the larger of 1 and itself.
pub const DERIVATIVE_ULPS: f64 = 8.0;
/// A sum or a matrix product, in ulps of the sum of its terms' sizes.
pub const SUM_ULPS: f64 = 8.0;
/// What a few f64 library calls may themselves be off by, when f64 results are held to ulps.
pub const REFERENCE_ULPS: f64 = 3.0;
/// Relative, against a constant that is written to seven digits.
pub const SEVEN_DIGITS: f64 = 1e-6;
/// Against an f64 central difference with this step, relative to the larger of 1 and the result.
pub const DIFFERENCE_STEP: f64 = 1e-6;
pub const DIFFERENCE: f64 = 1e-6;

/// The bound of a sum in which so many terms repeat an earlier one. Those all round the same way, by up
/// to half an ulp of a total that is on average half grown, until their piece of the sum ends.
pub fn sum_ulps(repeats: usize) -> f64 {
    const LONGEST_PIECE: usize = 256;
    SUM_ULPS.max(repeats.min(LONGEST_PIECE) as f64 / 4.0)
}

/// The gap between 1 and the next value, and the smallest positive value.
fn resolution(dtype: DType) -> (f64, f64) {
    match dtype {
        F32 => (f32::EPSILON.into(), f32::from_bits(1).into()),
        F64 => (f64::EPSILON, f64::from_bits(1)),
        F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE_SUBNORMAL.into()),
        BF16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE_SUBNORMAL.into()),
        _ => (0.0, 0.0),
    }
}

/// The smallest positive value that the device under test keeps: WGSL may flush subnormals.
pub fn smallest_kept(dtype: DType) -> f64 {
    match dtype {
        F32 | BF16 if is_wgpu() => f32::MIN_POSITIVE.into(),
        _ => resolution(dtype).1,
    }
}

/// The gap between the values of `dtype` around `x`.
pub fn ulp(x: f64, dtype: DType) -> f64 {
    let (epsilon, smallest) = resolution(dtype);
    let power_of_two = f64::from_bits(x.to_bits() & INF.to_bits());
    (power_of_two * epsilon).max(smallest)
}

/// What computing with numbers of this size may be off by, given the bound in ulps. Half types
/// compute in f32.
pub fn computing(ulps: f64, size: f64, dtype: DType) -> f64 {
    // In f64 the reference's naive loops round far more often than the library does.
    let slack = if dtype == F64 { 32.0 } else { 1.0 };
    let (epsilon, smallest) = resolution(if dtype.is_half() { F32 } else { dtype });
    ulps * (slack * epsilon * size.abs() + smallest)
}

/// What storing a result in `dtype` may add.
pub fn rounding(x: f64, dtype: DType) -> f64 {
    let (epsilon, smallest) = resolution(dtype);
    epsilon * x.abs() + smallest
}

/// Asserts the same bits, but for the payloads of NaNs: what fusion levels and CPU paths promise
/// for elementwise results, and repeated runs for all.
#[track_caller]
pub fn assert_same_bits(actual: &[f64], expected: &[f64], what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}: the lengths differ");
    for (index, (got, wanted)) in actual.iter().zip(expected).enumerate() {
        let is_same = got.to_bits() == wanted.to_bits() || (got.is_nan() && wanted.is_nan());
        assert!(is_same, "{what}: element {index} is {got:e}, not {wanted:e}");
    }
}
