//! Elementwise tensor ops, and the scalar instructions that each stands for.

mod cast;
mod order;
mod random;

pub use cast::narrow;

use crate::ir::{Compare, Fold, Ty, Val};
use crate::{Activation, DType, math};
use std::fmt;

/// An elementwise op. Unless said otherwise, operands and result have one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    /// The operand, converted to the result's type.
    Cast,
    /// Integers take `Neg`, `Abs`, `Sign` and `Relu`.
    Activation(Activation),
    /// ELU of `x` with the factor `α`.
    Elu,
    /// A part of an activation that its derivative shares.
    Part(Part),
    /// `a + b`.
    Add,
    /// `a − b`.
    Sub,
    /// `a·b`.
    Mul,
    /// `a / b`, on floats.
    Div,
    /// `a` to the power `b`.
    Pow,
    /// `a·b + c`, rounded once.
    MulAdd,
    /// `upstream·slope`, but zero where `upstream` is, whatever the slope.
    ChainMul,
    /// `upstream / divisor`, but zero where `upstream` is, whatever the divisor.
    ChainDiv,
    /// The larger operand, or NaN if either is.
    Maximum,
    /// The smaller operand, or NaN if either is.
    Minimum,
    /// `x` limited to `low..=high`. The bounds are never NaN.
    Clamp,
    /// The same with any bounds. It is NaN if an operand is, and `high` if `low` is above that.
    #[strum(serialize = "clamp")]
    ClampBetween,
    /// A bool from two operands of one type.
    Compare(Compare),
    /// On bools and the bits of integers.
    And,
    /// On bools and the bits of integers.
    Or,
    /// On bools and the bits of integers.
    Xor,
    /// On bools.
    Not,
    /// `if condition { a } else { b }`.
    Select,
    /// An i32, or for 64 bits an i64, that sorts as the operand does, or in reverse if the flag is set.
    OrderKey(bool),
    /// A uniform draw from `0..1`, made from a u32 position and two u32 key words.
    Uniform,
    /// A standard normal draw, made likewise.
    Normal,
}

/// A function that a derivative needs, and that shares its instructions with the activation's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    /// The normal distribution function.
    NormalCdf,
    /// The normal density.
    NormalPdf,
    /// The sigmoid's derivative.
    SigmoidSlope,
    /// Mish's derivative.
    MishSlope,
    /// The `u` for which the approximate GELU is x·σ(u).
    GeluApproxArgument,
}

impl Op {
    /// Whether the op may join a region at the `Regions` fusion level.
    pub fn region_fusable(self) -> bool {
        match self {
            Self::Activation(activation) => activation.region_fusable(),
            Self::Elu => false,
            _ => true,
        }
    }

    /// Whether the op takes a few instructions, where the others take dozens.
    pub fn is_cheap(self) -> bool {
        use Activation::*;
        match self {
            Self::Activation(activation) => {
                matches!(activation, Relu | Neg | Abs | Recip | Round | Floor | Ceil | Sign)
            }
            Self::Elu | Self::Part(_) | Self::Pow | Self::Uniform | Self::Normal => false,
            _ => true,
        }
    }

    /// Emits the op. The result is rounded or wrapped to `dtype`, so that it does not matter
    /// whether it is stored before its next use.
    pub fn lower<'b>(self, operands: &[Val<'b>], dtype: DType) -> Val<'b> {
        let a = operands[0];
        let (b, c) = (|| operands[1], || operands[2]);
        let is_float = a.ty().is_float();
        let wide = match self {
            Self::Cast => cast::convert(a, dtype),
            Self::Activation(activation) if is_float => activation.value(a),
            Self::Activation(activation) => integer_activation(activation, a),
            Self::Elu => math::elu(a, b()),
            Self::Part(Part::NormalCdf) => math::normal_cdf(a),
            Self::Part(Part::NormalPdf) => math::normal_pdf(a),
            Self::Part(Part::SigmoidSlope) => math::sigmoid_slope(a),
            Self::Part(Part::MishSlope) => math::mish_slope(a),
            Self::Part(Part::GeluApproxArgument) => math::gelu_approx_argument(a),
            Self::Add => a + b(),
            Self::Sub => a - b(),
            Self::Mul => a * b(),
            Self::Div => a / b(),
            Self::Pow if is_float => math::pow(a, b()),
            Self::Pow => integer_pow(a, b()),
            Self::MulAdd if is_float => a.mul_add(b(), c()),
            Self::MulAdd => a * b() + c(),
            Self::ChainMul => a.ne(0.0).select(a * b(), 0.0),
            Self::ChainDiv => a.ne(0.0).select(a / b(), 0.0),
            Self::Maximum => a.fold(Fold::Max, b()),
            Self::Minimum => a.fold(Fold::Min, b()),
            Self::Clamp => a.at_least(b()).at_most(c()),
            Self::ClampBetween => a.fold(Fold::Max, b()).fold(Fold::Min, c()),
            Self::Compare(Compare::Eq) => a.eq(b()),
            Self::Compare(Compare::Ne) => a.ne(b()),
            Self::Compare(Compare::Lt) => a.lt(b()),
            Self::Compare(Compare::Le) => a.le(b()),
            Self::And => a & b(),
            Self::Or => a | b(),
            Self::Xor => a ^ b(),
            Self::Not => !a,
            Self::Select => a.select(b(), c()),
            Self::OrderKey(is_descending) => order::key(a, is_descending),
            Self::Uniform => random::uniform(a, [b(), c()], dtype),
            Self::Normal => random::normal(a, [b(), c()], dtype.ty()),
        };
        narrow(wide, dtype)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Activation(activation) => {
                // As the method is spelled: `HardSwish` is `hard_swish`.
                for (position, letter) in activation.to_string().char_indices() {
                    let gap = if position > 0 && letter.is_uppercase() { "_" } else { "" };
                    write!(f, "{gap}{}", letter.to_ascii_lowercase())?;
                }
                Ok(())
            }
            Self::Part(part) => part.fmt(f),
            Self::Compare(compare) => compare.fmt(f),
            _ => f.write_str(self.into()),
        }
    }
}

fn integer_activation(activation: Activation, x: Val<'_>) -> Val<'_> {
    match activation {
        Activation::Neg => -x,
        Activation::Abs => x.lt(0.0).select(-x, x),
        Activation::Relu => x.at_least(0.0),
        Activation::Sign if x.ty() == Ty::U32 => x.at_most(1.0),
        Activation::Sign => x.at_least(-1.0).at_most(1.0),
        _ => unreachable!("{activation} is recorded on floats only"),
    }
}

/// Square and multiply. A negative exponent gives the reciprocal rounded towards zero.
fn integer_pow<'b>(base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let (mut power, mut square) = (base.constant(1.0), base);
    for bit in 0..base.ty().dtype().size() as i64 * 8 {
        power = ((exponent >> bit) & 1.0).ne(0.0).select(power * square, power);
        square = square * square;
    }
    let is_unit = integer_activation(Activation::Abs, base).eq(1.0);
    (is_unit | exponent.ge(0.0)).select(power, 0.0)
}
