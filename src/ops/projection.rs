//! The products of a transformer block, with the work around them.
//!
//! Generating text multiplies one row at a time. Such a product is a sum over each row of the
//! weights, and a kernel, which holds only one product, holds any number of sums.

use crate::error::bail;
use crate::tensor::op;
use crate::{Activation, Result, Tensor};

impl Tensor {
    /// `(activation(self · gateᵀ) ∘ self · upᵀ) · downᵀ`: SwiGLU with [`Activation::Silu`], and GeGLU
    /// with [`Activation::Gelu`]. The weights have PyTorch's layout, `[outputs, inputs]`.
    #[track_caller]
    pub fn gated_ffn(&self, gate: &Self, up: &Self, down: &Self, activation: Activation) -> Self {
        op("gated_ffn", || {
            let [intermediate, _] = self.fitting_weight(gate)?;
            if up.shape()? != gate.shape()? {
                bail!(Shape, "the gate is {:?}, but `up` is {:?}", gate.shape()?, up.shape()?);
            }
            self.fitting_weight(up)?;
            let limit = self.device()?.thresholds().ffn.multi_output_up_to;
            let [gates, gated] = match self.is_one_row()? && intermediate <= limit {
                true => [self.widened(|x| x.dots(gate))?, self.widened(|x| x.dots(up))?],
                false => [self.matmul(&gate.t()), self.matmul(&up.t())],
            };
            let hidden = gates.apply(activation) * gated;
            hidden.fitting_weight(down)?;
            Ok(hidden.matmul(&down.t()))
        })
    }

    /// `(self.rms_norm(-1, eps) ∘ gain) · weightᵀ`, for a `weight` of `[outputs, inputs]`. A single row
    /// takes one kernel, which never stores the normalized row.
    #[track_caller]
    pub fn rms_norm_matmul(&self, gain: &Self, weight: &Self, eps: f64) -> Self {
        op("rms_norm_matmul", || {
            let [outputs, inputs] = self.fitting_weight(weight)?;
            if gain.shape()? != [inputs] {
                bail!(Shape, "the gain is {:?}, but the rows are [{inputs}]", gain.shape()?);
            }
            self.handle()?.expect_same_dtype(gain.handle()?)?;
            let limits = self.device()?.thresholds().matmul_rms_norm;
            if !self.is_one_row()? || outputs > limits.columns_up_to || inputs > limits.inner_up_to
            {
                return Ok((self.rms_norm(-1, eps) * gain).matmul(&weight.t()));
            }
            self.widened(|x| {
                // Each output sums the squares again, so that no kernel has to come before.
                let copies = x.reshape([inputs]).broadcast_to([outputs, inputs]);
                let scale = copies.inverse_rms(-1, eps)?.reshape([outputs]);
                Ok((x * gain.cast(x.dtype()?)).dots(weight)? * scale)
            })
        })
    }

    /// The weight's outputs and inputs, if it takes these rows.
    fn fitting_weight(&self, weight: &Self) -> Result<[usize; 2]> {
        let (x, weight) = (self.handle()?, weight.handle()?);
        x.expect_float()?;
        x.expect_same_dtype(weight)?;
        match weight.shape[..] {
            [outputs, inputs] if x.shape.last() == Some(&inputs) => Ok([outputs, inputs]),
            _ => bail!(
                Shape,
                "a weight is [outputs, inputs], so {:?} does not take the rows of {:?}",
                weight.shape,
                x.shape
            ),
        }
    }

    fn is_one_row(&self) -> Result<bool> {
        Ok(self.shape()?.iter().rev().skip(1).all(|&size| size == 1))
    }

    /// This single row times `weightᵀ`, as sums.
    fn dots(&self, weight: &Self) -> Result<Self> {
        Ok((self.unsqueeze(-2) * weight.cast(self.dtype()?)).sum(-1))
    }
}
