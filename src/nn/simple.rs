//! Layers of one op and no parameters.

use super::{Mode, Module};
use crate::Tensor;
use crate::error::bail;
use crate::tensor::op;

/// [`Tensor::dropout`] in training, and nothing in evaluation.
#[derive(Debug, Module)]
pub struct Dropout {
    probability: f64,
    pub(super) mode: Mode,
}

impl Dropout {
    /// Zeroes each element with this probability.
    pub fn new(probability: f64) -> Self {
        Self { probability, mode: Mode::default() }
    }

    /// The shape stays as it is.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("Dropout", || Ok(x.dropout(self.probability_now())))
    }

    pub(super) fn probability_now(&self) -> f64 {
        if self.mode.is_training() { self.probability } else { 0.0 }
    }
}

/// Joins all axes but the first.
#[derive(Clone, Copy, Debug, Module)]
pub struct Flatten;

impl Flatten {
    /// From `[batch, ..]` to `[batch, features]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("Flatten", || match x.shape()? {
            [batch, rest @ ..] if !rest.is_empty() => {
                Ok(x.reshape([*batch, rest.iter().product()]))
            }
            shape => bail!(Shape, "expected a batch axis and at least one more, not {shape:?}"),
        })
    }
}
