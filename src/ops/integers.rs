//! Random integers.

use crate::error::bail;
use crate::tensor::op;
use crate::{DType, Device, Operand, Tensor};

impl Tensor {
    /// Uniform draws from `low..high`, which has fewer than 2³² integers, with the device's random
    /// stream.
    #[track_caller]
    pub fn randint(
        low: i64,
        high: i64,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Self {
        op("randint", || {
            let Ok(count @ 1..) = u32::try_from(i128::from(high) - i128::from(low)) else {
                bail!(Argument, "{low}..{high} must have from 1 to {} integers", u32::MAX);
            };
            if dtype.is_float() || dtype == DType::Bool {
                bail!(DType, "the draws are integers, not {dtype}; `cast` them afterwards");
            }
            [low, high - 1].iter().try_for_each(|end| end.term().edge(dtype).map(drop))?;
            // ⌊count·fraction⌋ for a fraction of 48 bits, in digits whose products u32 holds.
            let digits = [count >> 16, count & 0xffff];
            let mut carry = Self::zeros([], DType::U32, device);
            for _ in 0..3 {
                let digit = random_digits(shape.as_ref(), device);
                let low_part = digit.mul_add(digits[1], &carry & 0xffff);
                carry = digit.mul_add(digits[0], upper_half(&carry) + upper_half(&low_part));
            }
            let draws = carry.cast(dtype) + low;
            if low >= 0 { draws.known_below(high as usize) } else { Ok(draws) }
        })
    }

    /// The u32 below `count` in a random order, with the device's random stream.
    #[track_caller]
    pub fn randperm(count: usize, device: &Device) -> Self {
        op("randperm", || {
            let [high, low] = [(); 2].map(|()| random_digits(&[count], device));
            Ok(high.mul_add(1 << 16, low).argsort(0, false))
        })
    }
}

/// Uniform u32 of 16 bits.
fn random_digits(shape: &[usize], device: &Device) -> Tensor {
    (Tensor::rand(shape, DType::F32, device) * (1 << 16)).cast(DType::U32)
}

/// `x >> 16`, by way of floats that hold it exactly.
fn upper_half(x: &Tensor) -> Tensor {
    ((x & 0xffff_0000u32).cast(DType::F32) * 2f64.powi(-16)).cast(DType::U32)
}
