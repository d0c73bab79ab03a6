//! The numbers that a scheme stores, before any scale.

use super::FloatFormat;
use crate::error::bail;
use crate::{Result, Tensor};

#[derive(Clone, Copy, Debug, Hash)]
pub enum Codes {
    Signed(u32),
    Unsigned(u32),
    /// Signed, without the lowest code.
    Narrow(u32),
    /// −1 and 1.
    Binary,
    Float(FloatFormat),
}

#[derive(Clone, Copy, Debug)]
pub enum Rounding {
    Nearest,
    Stochastic,
}

impl Codes {
    pub fn check(self) -> Result<()> {
        match self {
            Self::Signed(bits) | Self::Unsigned(bits) | Self::Narrow(bits)
                if !(2..=16).contains(&bits) =>
            {
                bail!(Argument, "integer codes have 2 to 16 bits, not {bits}")
            }
            Self::Float(format) => format.check(),
            _ => Ok(()),
        }
    }

    pub fn is_integer(self) -> bool {
        !matches!(self, Self::Binary | Self::Float(_))
    }

    /// The lowest and the highest code.
    pub fn bounds(self) -> [f64; 2] {
        let count = |bits: u32| f64::from(1 << bits);
        match self {
            Self::Signed(bits) => [-count(bits - 1), count(bits - 1) - 1.0],
            Self::Unsigned(bits) => [0.0, count(bits) - 1.0],
            Self::Narrow(bits) => [1.0 - count(bits - 1), count(bits - 1) - 1.0],
            Self::Binary => [-1.0, 1.0],
            Self::Float(format) => [-format.largest(), format.largest()],
        }
    }

    /// The nearest of integer codes.
    pub fn nearest(self, x: &Tensor) -> Tensor {
        let [low, high] = self.bounds();
        x.round().clamp(low, high)
    }

    /// Rounds as if the codes went on beyond their bounds.
    pub fn round(self, x: &Tensor, rounding: Rounding) -> Result<Tensor> {
        Ok(match (self, rounding) {
            (Self::Binary, Rounding::Nearest) => x.eq(0).select(1, x.sign()),
            (Self::Binary, Rounding::Stochastic) => {
                Self::Binary.round(&(x - (draws_like(x)? * 2 - 1)), Rounding::Nearest)?
            }
            (Self::Float(format), _) => format.round(x, rounding)?,
            _ => rounding.to_integers(x)?,
        })
    }
}

impl Rounding {
    pub fn to_integers(self, x: &Tensor) -> Result<Tensor> {
        let nearest = x.round();
        Ok(match self {
            Self::Nearest => nearest,
            // The rest is exact. In ⌊x + draw⌋ the sum would round, and move even integers.
            Self::Stochastic => {
                let rest = x - &nearest;
                nearest + draws_like(x)?.lt(rest.abs()).select(rest.sign(), 0)
            }
        })
    }
}

fn draws_like(x: &Tensor) -> Result<Tensor> {
    Ok(Tensor::rand(x.shape()?, x.dtype()?, x.device()?))
}
