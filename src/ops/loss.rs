//! Losses that compare two tensors element by element.

use crate::error::bail;
use crate::tensor::{op, shape};
use crate::{Result, Tensor};

/// How the terms of a loss are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum, divided by the size of the first axis: the right mean for a KL divergence.
    BatchMean,
    /// Their sum.
    Sum,
    /// Not at all.
    None,
}

impl Reduction {
    pub(super) fn apply(self, terms: Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Mean => terms.mean(..),
            Self::BatchMean => terms.sum(..) / terms.shape()?.first().unwrap_or(&1),
            Self::Sum => terms.sum(..),
            Self::None => terms,
        })
    }
}

impl Tensor {
    /// The squared differences from `targets`.
    ///
    /// In this and the other elementwise losses the targets have the same shape and type: `[n]` against
    /// `[n, 1]` is an error, not a broadcast. Half types compute in f32.
    #[track_caller]
    pub fn mse_loss(&self, targets: &Self, reduction: Reduction) -> Self {
        op("mse_loss", || self.loss(targets, reduction, |x, y| Ok((x - y).square())))
    }

    /// The absolute differences from `targets`.
    #[track_caller]
    pub fn l1_loss(&self, targets: &Self, reduction: Reduction) -> Self {
        op("l1_loss", || self.loss(targets, reduction, |x, y| Ok((x - y).abs())))
    }

    /// ½d² for a difference d of up to `delta` from `targets`, and `delta`·(|d| − ½`delta`) beyond.
    /// PyTorch's `delta` is 1.
    #[track_caller]
    pub fn huber_loss(&self, targets: &Self, delta: f64, reduction: Reduction) -> Self {
        op("huber_loss", || {
            if !(delta > 0.0 && delta.is_finite()) {
                bail!(Argument, "delta is {delta}, but must be positive and finite");
            }
            self.loss(targets, reduction, |x, y| {
                let difference = x - y;
                let near = difference.clamp(-delta, delta);
                Ok(near.mul_add(-0.5, difference) * near)
            })
        })
    }

    /// The Kullback-Leibler divergence `targets`·(ln `targets` − `self`) of probabilities from these
    /// log-probabilities. A target of 0 adds nothing. Use [`Reduction::BatchMean`] for a batch.
    #[track_caller]
    pub fn kl_div(&self, targets: &Self, reduction: Reduction) -> Self {
        op("kl_div", || self.loss(targets, reduction, |x, y| Ok(y.times(y.log() - x))))
    }

    /// The cross-entropy between the sigmoids of these logits and `targets` in 0..=1, accurate at any
    /// logit. `pos_weight` broadcasts to this shape, and multiplies the terms of the positive class.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits(
        &self,
        targets: &Self,
        pos_weight: Option<&Self>,
        reduction: Reduction,
    ) -> Self {
        op("binary_cross_entropy_with_logits", || {
            self.loss(targets, reduction, |x, y| {
                let mut positive = y.times(x.log_sigmoid());
                if let Some(weight) = pos_weight {
                    let (from, to) = (weight.shape()?, x.shape()?);
                    if !shape::expands(from, to) {
                        bail!(Shape, "pos_weight of {from:?} does not broadcast to {to:?}");
                    }
                    positive *= weight.cast(x.dtype()?);
                }
                Ok((y - 1).times((-x).log_sigmoid()) - positive)
            })
        })
    }

    fn loss(
        &self,
        targets: &Self,
        reduction: Reduction,
        terms: impl FnOnce(&Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let (x, y) = (self.handle()?, targets.handle()?);
        x.expect_float()?;
        x.expect_same_dtype(y)?;
        if x.shape != y.shape {
            bail!(
                Shape,
                "the predictions are {:?}, but the targets are {:?}; a loss does not broadcast, so \
                 `reshape` or `broadcast_to` one of them",
                x.shape,
                y.shape
            );
        }
        self.widened(|x| reduction.apply(terms(x, &targets.cast(x.dtype()?))?))
    }
}
