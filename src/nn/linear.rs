//! The fully connected layer.

use super::quantizers::bias_and_quantizer_options;
use super::weights::{Init, project, usual_bound};
use super::{Module, Quantizers};
use crate::quant::Quantizer;
use crate::tensor::op;
use crate::{Device, Param, Tensor};

/// `x · weightᵀ + bias` along the last axis.
#[derive(Debug, Module)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Param,
    /// `[outputs]`.
    pub bias: Option<Param>,
    /// None at first.
    #[module(flatten)]
    pub quantizers: Quantizers,
}

impl Linear {
    /// Weight and bias are uniform within ±1/√`inputs`.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let bound = usual_bound(inputs);
        Self {
            weight: Init::on(device).uniform(&[outputs, inputs], bound),
            bias: Some(Init::on(device).uniform(&[outputs], bound)),
            quantizers: Quantizers::default(),
        }
    }

    bias_and_quantizer_options!();

    /// From `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("Linear", || {
            let bias = self.bias.as_ref().map(Param::value);
            self.quantizers.around(x, &self.weight, |x, weight| project(x, weight, bias))
        })
    }
}
