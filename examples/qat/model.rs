//! An MLP whose weights and activations pass through a quantizer made of ordinary ops.

use fusegrad::prelude::*;
use std::fmt;

/// Quantized activations cover 0 to this.
const LARGEST_ACTIVATION: f32 = 6.0;
/// Keeps a unit whose weights are all zero from computing 0 · ∞.
const SMALLEST_SCALE: f32 = 1e-12;

/// Mul → Round → Clamp → Mul: snaps `x` to the multiples of `scale` from `low` to `high`.
///
/// It needs no gradient of its own. `round` passes gradients straight through, and `clamp` stops
/// those of values out of range.
fn fake_quantize(x: &Tensor, scale: &Tensor, low: f32, high: f32) -> Tensor {
    (x * scale.recip()).round().clamp(low, high) * scale
}

/// The numbers that a model computes with.
#[derive(Clone, Copy)]
pub enum Precision {
    Float,
    Quantized { weight_bits: u8, activation_bits: u8 },
}

impl Precision {
    /// Signed codes, scaled for each output unit so that its largest weight gets the top one.
    pub fn weights(self, weights: Tensor) -> Tensor {
        let Self::Quantized { weight_bits, .. } = self else { return weights };
        let top = top_code(weight_bits - 1);
        let scale = (weights.detach().abs().max(0) / top).maximum(SMALLEST_SCALE);
        fake_quantize(&weights, &scale, -top, top)
    }

    /// Unsigned codes, on a fixed scale.
    pub fn activations(self, activations: Tensor) -> Tensor {
        let Self::Quantized { activation_bits, .. } = self else { return activations };
        let top = top_code(activation_bits);
        fake_quantize(&activations, &activations.full_like(LARGEST_ACTIVATION / top), 0.0, top)
    }
}

fn top_code(bits: u8) -> f32 {
    ((1u32 << bits) - 1) as f32
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float => write!(f, "float"),
            Self::Quantized { weight_bits, activation_bits } => {
                write!(f, "{weight_bits}-bit weights, {activation_bits}-bit activations")
            }
        }
    }
}

/// Linear layers with ReLU between them.
pub struct Mlp {
    layers: Vec<Layer>,
    precision: Precision,
}

struct Layer {
    weights: Param,
    bias: Param,
}

impl Mlp {
    pub fn new(widths: &[usize], precision: Precision, device: &Device) -> Self {
        let layer = |inputs: usize, outputs: usize| {
            let normal = Tensor::randn([inputs, outputs], DType::F32, device);
            Layer {
                weights: Param::new(normal / (inputs as f32).sqrt()),
                bias: Param::new(Tensor::zeros([outputs], DType::F32, device)),
            }
        };
        Self {
            layers: widths.array_windows().map(|&[from, to]| layer(from, to)).collect(),
            precision,
        }
    }

    pub fn params(&self) -> impl Iterator<Item = &Param> {
        self.layers.iter().flat_map(|layer| [&layer.weights, &layer.bias])
    }

    /// One row of logits for each row of `images`.
    pub fn forward(&self, images: &Tensor) -> Tensor {
        let mut x = images.clone();
        for (depth, layer) in self.layers.iter().enumerate() {
            if depth > 0 {
                x = self.precision.activations(x.relu());
            }
            x = x.matmul(&self.precision.weights(layer.weights.value())) + layer.bias.value();
        }
        x
    }
}
