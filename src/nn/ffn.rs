//! The gated feed-forward network.

use super::weights::like;
use super::{Linear, Module};
use crate::tensor::op;
use crate::{Activation, Device, Tensor};

/// `down_proj(activation(gate_proj(x)) · up_proj(x))`, with the names that Llama's has. Each part may
/// be given a bias or quantizers.
#[derive(Debug, Module)]
pub struct GatedFfn {
    /// From the size to the hidden size, before the activation.
    pub gate_proj: Linear,
    /// From the size to the hidden size.
    pub up_proj: Linear,
    /// Back to the size.
    pub down_proj: Linear,
    activation: Activation,
}

impl GatedFfn {
    /// SwiGLU, without biases.
    #[track_caller]
    pub fn new(size: usize, hidden: usize, device: &Device) -> Self {
        Self {
            gate_proj: Linear::new(size, hidden, device).without_bias(),
            up_proj: Linear::new(size, hidden, device).without_bias(),
            down_proj: Linear::new(hidden, size, device).without_bias(),
            activation: Activation::Silu,
        }
    }

    /// Sets the gate's activation: `Gelu` makes it GeGLU.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The shape, `[.., size]`, stays as it is.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("GatedFfn", || {
            let parts = [&self.gate_proj, &self.up_proj, &self.down_proj];
            if parts.iter().all(|part| part.bias.is_none() && part.quantizers.is_empty()) {
                let [gate, up, down] = parts.map(|part| like(part.weight.value(), x));
                return Ok(x.gated_ffn(&gate?, &up?, &down?, self.activation));
            }
            let gates = self.gate_proj.forward(x).apply(self.activation);
            Ok(self.down_proj.forward(&(gates * self.up_proj.forward(x))))
        })
    }
}
