//! Small floating-point formats.

use super::codes::Rounding;
use crate::error::bail;
use crate::{Result, Tensor};
use std::ops::RangeInclusive;

/// The exponents of f32's normal numbers.
pub(super) const NORMAL_EXPONENTS: RangeInclusive<i32> = f32::MIN_EXP - 1..=f32::MAX_EXP - 1;

/// A signed floating-point format with subnormals: eXmY has X exponent bits and Y mantissa bits.
///
/// Values round to the nearest, ties to even. Those beyond the largest, infinities included,
/// saturate. NaN stays NaN, even if the format has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    exponent_bits: u32,
    mantissa_bits: u32,
    reserved: Reserved,
}

/// The highest bit patterns, which are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Reserved {
    Nothing,
    LastPattern,
    LastExponent,
}

impl FloatFormat {
    /// OCP's FP8 E4M3, up to 448; `float8_e4m3fn` elsewhere.
    pub const E4M3: Self = Self { reserved: Reserved::LastPattern, ..Self::finite(4, 3) };
    /// OCP's FP8 E5M2, up to 57,344.
    pub const E5M2: Self = Self::ieee(5, 2);
    /// OCP's FP6 E2M3, up to 7.5.
    pub const E2M3: Self = Self::finite(2, 3);
    /// OCP's FP6 E3M2, up to 28.
    pub const E3M2: Self = Self::finite(3, 2);
    /// OCP's FP4 E2M1, up to 6.
    pub const E2M1: Self = Self::finite(2, 1);

    /// A format whose last exponent is kept for infinity and NaN, as in IEEE 754. It has 2 to 8
    /// exponent bits, and at most 23 mantissa bits.
    pub const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> Self {
        Self { exponent_bits, mantissa_bits, reserved: Reserved::LastExponent }
    }

    /// A format in which every bit pattern is a number. It has 1 to 7 exponent bits, and at most
    /// 23 mantissa bits.
    pub const fn finite(exponent_bits: u32, mantissa_bits: u32) -> Self {
        Self { exponent_bits, mantissa_bits, reserved: Reserved::Nothing }
    }

    pub(super) fn check(self) -> Result<()> {
        let Self { exponent_bits, mantissa_bits, reserved } = self;
        let allowed = if reserved == Reserved::LastExponent { 2..=8 } else { 1..=7 };
        if !allowed.contains(&exponent_bits) || mantissa_bits >= f32::MANTISSA_DIGITS {
            bail!(
                Argument,
                "e{exponent_bits}m{mantissa_bits} is out of range; this kind of format has {} to \
                 {} exponent bits and at most 23 mantissa bits",
                allowed.start(),
                allowed.end()
            );
        }
        Ok(())
    }

    /// The exponents of the normal numbers.
    fn exponents(self) -> RangeInclusive<i32> {
        let bias = (1 << (self.exponent_bits - 1)) - 1;
        1 - bias..=bias + i32::from(self.reserved != Reserved::LastExponent)
    }

    /// How many values lie between one power of two and the next.
    fn steps(self) -> f64 {
        f64::from(1 << self.mantissa_bits)
    }

    pub(super) fn largest(self) -> f64 {
        let steps_short = if self.reserved == Reserved::LastPattern { 2.0 } else { 1.0 };
        (2.0 - steps_short / self.steps()) * power_of_two(*self.exponents().end())
    }

    /// Only the rounding is inexact. The order keeps off f32's subnormals unless the result is one.
    pub(super) fn round(self, x: &Tensor, rounding: Rounding) -> Result<Tensor> {
        let power = power_of_two_below(&x.abs(), self.exponents());
        Ok(rounding.to_integers(&(x / &power * self.steps()))? * self.steps().recip() * power)
    }
}

/// Exact, which `powi` does not promise to be.
pub(super) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The largest power of two with one of these exponents that is at most `x`, or else the smallest.
///
/// A binary search is exact in any float type and on any device, which a logarithm is not.
pub(super) fn power_of_two_below(x: &Tensor, exponents: RangeInclusive<i32>) -> Tensor {
    let mut power = x.full_like(power_of_two(*exponents.start()));
    let mut remaining = exponents.end() - exponents.start();
    while remaining > 0 {
        let stride = (remaining + 1) / 2;
        let higher = &power * power_of_two(stride);
        power = x.ge(&higher).select(higher, power);
        remaining -= stride;
    }
    power
}
