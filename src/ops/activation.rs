//! Applying an activation, and those that take a parameter.

use super::elementwise::{arithmetic, on_floats};
use crate::activations::method_name;
use crate::tensor::op;
use crate::{Activation, Operand, Tensor};
use fusegrad_kernels::Op;

impl Tensor {
    /// The activation of each element. Integers stay integers where the result is one by nature
    /// (`Neg`, `Abs`, `Sign`, `Relu` and the roundings), and become f32 elsewhere.
    #[track_caller]
    pub fn apply(&self, activation: Activation) -> Self {
        use Activation::{Abs, Ceil, Floor, Neg, Relu, Round, Sign};
        op(method_name(activation), || match activation {
            Round | Floor | Ceil if !self.dtype()?.is_float() => Ok(self.clone()),
            Neg | Abs | Sign | Relu => arithmetic(Op::Activation(activation), &[self.term()]),
            _ => on_floats(Op::Activation(activation), [self.term()]),
        })
    }

    /// Another name for [`silu`](Self::silu).
    #[track_caller]
    pub fn swish(&self) -> Self {
        self.silu()
    }

    /// x where x > 0, and `alpha`·x elsewhere. The usual `alpha` is 0.01; a tensor can be learned.
    #[track_caller]
    pub fn leaky_relu(&self, alpha: impl Operand) -> Self {
        op("leaky_relu", || Ok(self.gt(0).select(self, self * alpha)))
    }

    /// x where x > 0, and `alpha`·(eˣ − 1) elsewhere.
    #[track_caller]
    pub fn elu_with(&self, alpha: impl Operand) -> Self {
        op("elu_with", || on_floats(Op::Elu, [self.term(), alpha.term()]))
    }
}
