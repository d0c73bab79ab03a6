//! The quantizers of a layer.

use super::visit::Part;
use super::{Visit, Visitor};
use crate::quant::Quantizer;
use crate::{Param, Result, Tensor};
use std::fmt;

/// The quantizers of a [`Linear`](super::Linear) or [`Conv`](super::Conv). Their state is named
/// `input_quantizer.…`, `weight_quantizer.…` and `output_quantizer.…` within the layer.
#[derive(Default)]
#[non_exhaustive]
pub struct Quantizers {
    /// For what the layer is given.
    pub input: Option<Box<dyn Quantizer>>,
    /// For its weight, in PyTorch's layout: axis 0 has the outputs.
    pub weight: Option<Box<dyn Quantizer>>,
    /// For its result, after the bias.
    pub output: Option<Box<dyn Quantizer>>,
}

impl Quantizers {
    pub(super) fn is_empty(&self) -> bool {
        self.input.is_none() && self.weight.is_none() && self.output.is_none()
    }

    /// Calls `layer` with the input and the weight, and quantizes all three.
    pub(super) fn around(
        &self,
        x: &Tensor,
        weight: &Param,
        layer: impl FnOnce(&Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let through = |quantizer: &Option<Box<dyn Quantizer>>, tensor: Tensor| match quantizer {
            Some(quantizer) => quantizer.quantize(&tensor),
            None => tensor,
        };
        let input = self.input.as_ref().map(|quantizer| quantizer.quantize(x));
        let output = layer(input.as_ref().unwrap_or(x), through(&self.weight, weight.value()))?;
        Ok(through(&self.output, output))
    }
}

impl Visit for Quantizers {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if let Some(quantizer) = &self.weight {
            visitor.show(Part::WeightQuantizer(&**quantizer));
        }
        visitor.field("input_quantizer", &self.input);
        visitor.field("weight_quantizer", &self.weight);
        visitor.field("output_quantizer", &self.output);
    }
}

impl fmt::Debug for Quantizers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [("input", &self.input), ("weight", &self.weight), ("output", &self.output)];
        f.debug_set().entries(all.iter().filter(|entry| entry.1.is_some()).map(|e| e.0)).finish()
    }
}

/// The options of a layer that has the fields `bias` and `quantizers`.
macro_rules! bias_and_quantizer_options {
    () => {
        /// Leaves out the bias.
        #[must_use]
        pub fn without_bias(self) -> Self {
            Self { bias: None, ..self }
        }

        /// Quantizes the input.
        #[must_use]
        pub fn input_quantizer(mut self, quantizer: impl Quantizer + 'static) -> Self {
            self.quantizers.input = Some(Box::new(quantizer));
            self
        }

        /// Quantizes the weight, whose axis 0 has the outputs.
        #[must_use]
        pub fn weight_quantizer(mut self, quantizer: impl Quantizer + 'static) -> Self {
            self.quantizers.weight = Some(Box::new(quantizer));
            self
        }

        /// Quantizes the result.
        #[must_use]
        pub fn output_quantizer(mut self, quantizer: impl Quantizer + 'static) -> Self {
            self.quantizers.output = Some(Box::new(quantizer));
            self
        }
    };
}
pub(super) use bias_and_quantizer_options;
