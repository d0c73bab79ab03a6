//! The activations: their names, opcodes and values.

use crate::ir::Val;
use crate::math;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// Declares [`Activation`] and all that differs between its variants from one table.
macro_rules! activations {
    ($($(#[$attribute:meta])*
       $name:ident($relu_first:literal, $gelu_first:literal) => $value:expr,)*) => {
        /// An elementwise function of one tensor.
        ///
        /// It prints as its variant's name, and parses from that in any letter case, with or
        /// without underscores.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[derive(strum::Display)]
        pub enum Activation {
            $($(#[$attribute])* $name,)*
        }

        impl Activation {
            /// Every activation, in the order of declaration.
            pub const ALL: [Self; [$(Self::$name),*].len()] = [$(Self::$name),*];

            /// The opcode in the fixed numbering that starts with `Relu`.
            pub const fn opcode_relu_first(self) -> u32 {
                match self {
                    $(Self::$name => $relu_first,)*
                }
            }

            /// The opcode in the fixed numbering that starts with `Gelu`.
            pub const fn opcode_gelu_first(self) -> u32 {
                match self {
                    $(Self::$name => $gelu_first,)*
                }
            }

            /// The inverse of [`Self::opcode_relu_first`].
            pub const fn from_opcode_relu_first(opcode: u32) -> Option<Self> {
                match opcode {
                    $($relu_first => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// The inverse of [`Self::opcode_gelu_first`].
            pub const fn from_opcode_gelu_first(opcode: u32) -> Option<Self> {
                match opcode {
                    $($gelu_first => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// Writes the activation of `x`, an `F32` or `F64`, into its program.
            #[doc(hidden)]
            pub fn value<'b>(self, x: Val<'b>) -> Val<'b> {
                match self {
                    $(Self::$name => {
                        let formula: fn(Val<'b>) -> Val<'b> = $value;
                        formula(x)
                    })*
                }
            }
        }
    };
}

// Name(opcode with ReLU first, opcode with GELU first) => value
activations! {
    /// x·Φ(x), with Φ the normal distribution.
    Gelu(9, 0) => math::gelu,
    /// ½x(1 + tanh(√(2/π)(x + 0.044715x³))).
    GeluApprox(11, 1) => math::gelu_approx,
    /// x·σ(x), with σ the sigmoid. It also parses from `swish`.
    Silu(10, 2) => math::silu,
    /// max(x, 0).
    Relu(0, 3) => |x| x.at_least(0.0),
    /// σ(x) = 1/(1 + e⁻ˣ).
    Sigmoid(1, 4) => math::sigmoid,
    /// The hyperbolic tangent.
    Tanh(2, 5) => math::tanh,
    /// eˣ.
    Exp(3, 6) => math::exp,
    /// The natural logarithm.
    Log(4, 7) => math::log,
    /// √x.
    Sqrt(5, 8) => Val::sqrt,
    /// 1/√x.
    Rsqrt(6, 9) => |x| 1.0 / x.sqrt(),
    /// −x.
    Neg(7, 10) => |x| -x,
    /// |x|.
    Abs(8, 11) => Val::abs,
    /// The sine.
    Sin(13, 12) => math::sin,
    /// The cosine.
    Cos(14, 13) => math::cos,
    /// The tangent.
    Tan(15, 14) => math::tan,
    /// The inverse tangent.
    Atan(16, 15) => math::atan,
    /// 1/x.
    Recip(17, 17) => |x| 1.0 / x,
    /// The nearest integer, ties to even. Its gradient is 1 (straight-through).
    Round(12, 16) => Val::round,
    /// ⌊x⌋.
    Floor(18, 18) => Val::floor,
    /// ⌈x⌉.
    Ceil(19, 19) => Val::ceil,
    /// −1, 0 or 1.
    Sign(20, 20) => sign,
    /// ln(1 + eˣ).
    Softplus(21, 21) => math::softplus,
    /// x if x > 0, else eˣ − 1.
    Elu(22, 22) => |x| math::elu(x, 1.0),
    /// The error function.
    Erf(23, 23) => math::erf,
    /// x·clamp(x + 3, 0, 6)/6.
    HardSwish(24, 24) => |x| x.at_least(-3.0) * hard_sigmoid(x),
    /// clamp(x/6 + ½, 0, 1).
    HardSigmoid(25, 25) => hard_sigmoid,
    /// x·tanh(softplus x).
    Mish(26, 26) => math::mish,
    /// x/(1 + |x|).
    Softsign(27, 27) => softsign,
    /// ln σ(x).
    LogSigmoid(28, 28) => math::log_sigmoid,
}

fn sign(x: Val<'_>) -> Val<'_> {
    // Adding zero turns −0 into +0 and keeps NaN.
    let unless_positive = x.lt(0.0).select(x.constant(-1.0), x + 0.0);
    x.gt(0.0).select(x.constant(1.0), unless_positive)
}

fn hard_sigmoid(x: Val<'_>) -> Val<'_> {
    // Adding first is exact near −3, where x/6 + ½ would cancel.
    (x + 3.0).at_least(0.0).at_most(6.0) * (1.0 / 6.0)
}

fn softsign(x: Val<'_>) -> Val<'_> {
    // The quotient is ±1 from here on in either type, and must not become ∞/∞.
    const SATURATED: f64 = 1e18;
    let x = x.at_least(-SATURATED).at_most(SATURATED);
    x / (x.abs() + 1.0)
}

impl Activation {
    /// Whether it joins elementwise regions at the `Regions` fusion level. The others run
    /// standalone there, and fuse only at `Full`.
    pub const fn region_fusable(self) -> bool {
        !matches!(self, Self::Floor | Self::Ceil | Self::Sign | Self::Softplus | Self::Elu)
    }
}

/// A name that belongs to no [`Activation`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "unknown activation `{name}`; expected one of {}",
    Activation::ALL.map(|activation| activation.to_string()).join(", ")
)]
pub struct ParseActivationError {
    name: String,
}

impl FromStr for Activation {
    type Err = ParseActivationError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let letters = name.replace('_', "");
        if letters.eq_ignore_ascii_case("swish") {
            return Ok(Self::Silu);
        }
        Self::ALL
            .into_iter()
            .find(|activation| letters.eq_ignore_ascii_case(&activation.to_string()))
            .ok_or_else(|| ParseActivationError { name: name.to_owned() })
    }
}
