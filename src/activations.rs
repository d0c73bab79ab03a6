//! Each activation's method, gradient and ONNX form. Its value is in the kernels' table.
//!
//! A gradient is arranged to stay finite and accurate at both ends, and to be made of the same parts
//! as the value, so that a fused kernel computes those once.

use crate::autodiff::slopes;
#[cfg(feature = "onnx")]
use crate::export::onnx::{Attribute, Formulas, Value};
use crate::{Activation, Tensor};
use fusegrad_kernels::Part;
use std::f64::consts::FRAC_2_SQRT_PI;

macro_rules! activations {
    (|$x:ident, $y:ident, $g:ident, $onnx:ident|
     $($variant:ident $method:ident => $gradient:expr $(, exported as $formula:expr)?;)*) => {
        impl Tensor {$(
            #[doc = concat!("[`Activation::", stringify!($variant), "`] of each element.")]
            #[track_caller]
            pub fn $method(&self) -> Self {
                self.apply(Activation::$variant)
            }
        )*}

        pub fn method_name(activation: Activation) -> &'static str {
            match activation {
                $(Activation::$variant => stringify!($method),)*
            }
        }

        /// The gradient at `x`, where the value is `y` and the upstream gradient `g`.
        pub fn gradient(activation: Activation, $x: &Tensor, $y: &Tensor, $g: &Tensor) -> Tensor {
            match activation {
                $(Activation::$variant => $gradient,)*
            }
        }

        /// The activation of floats in ONNX.
        #[cfg(feature = "onnx")]
        pub fn exported(activation: Activation, $onnx: &Formulas<'_>, $x: Value) -> Value {
            match activation {
                $($(Activation::$variant => $formula,)?)*
                _ => $onnx.unary(&activation.to_string(), $x),
            }
        }
    };
}

// Variant method => gradient, and then the formula in ONNX unless that has an op of the variant's name.
activations! {
    |x, y, g, onnx|
    Gelu gelu => g.times(x.mul_add(x.part(Part::NormalPdf), x.part(Part::NormalCdf)));
    GeluApprox gelu_approx => g.times(slopes::gelu_approx(x)),
        exported as onnx.unary_with("Gelu", x, Attribute::string("approximate", "tanh"));
    Silu silu => g.times(x.mul_add(x.part(Part::SigmoidSlope), x.sigmoid())),
        exported as onnx.binary("Mul", x, onnx.unary("Sigmoid", x));
    Relu relu => x.gt(0).select(g, 0);
    Sigmoid sigmoid => g.times(x.part(Part::SigmoidSlope));
    Tanh tanh => g.times(y.mul_add(-y, 1));
    Exp exp => g.times(y);
    Log log => g.over(x);
    Sqrt sqrt => g.over(y + y);
    Rsqrt rsqrt => g.times(y * -0.5 / x),
        exported as onnx.unary("Reciprocal", onnx.unary("Sqrt", x));
    Neg neg => -g;
    Abs abs => x.gt(0).select(g, x.lt(0).select(-g, 0));
    Sin sin => g.times(x.cos());
    Cos cos => g.times(-x.sin());
    Tan tan => g.times(y.mul_add(y, 1));
    Atan atan => g.over(x.mul_add(x, 1));
    Recip recip => g.times(-y * y),
        exported as onnx.unary("Reciprocal", x);
    // The straight-through estimator.
    Round round => g.clone();
    Floor floor => g.zeros_like();
    Ceil ceil => g.zeros_like();
    Sign sign => g.zeros_like();
    Softplus softplus => g.times(x.sigmoid());
    Elu elu => slopes::elu(x, 1, g);
    Erf erf => g.times((-x * x).exp() * FRAC_2_SQRT_PI);
    HardSwish hard_swish => x.le(-3).select(0, x.ge(3).select(g, g.times(x / 3 + 0.5)));
    HardSigmoid hard_sigmoid => x.abs().lt(3).select(g / 6, 0),
        exported as onnx.unary_with("HardSigmoid", x, Attribute::float("alpha", 1.0 / 6.0));
    Mish mish => g.times(x.part(Part::MishSlope));
    Softsign softsign => g.over((x.abs() + 1).square());
    LogSigmoid log_sigmoid => g.times((-x).sigmoid()),
        exported as onnx.unary("Neg", onnx.unary("Softplus", onnx.unary("Neg", x)));
}
