//! Gradient clipping, on the device.

use super::{Param, distinct, in_type, times};
use crate::error::bail;
use crate::graph::Site;
use crate::{DType, Gradients, Result, Tensor, no_grad};
use std::borrow::Borrow;

/// Keeps a norm of 0 from being divided by. PyTorch adds the same.
const NORM_GUARD: f64 = 1e-6;

impl Gradients {
    /// Scales the gradients of `params` down by one factor, so that together their Euclidean norm is
    /// at most `largest`. It gives the norm that they had, as a lazy tensor, and with an infinite
    /// `largest` does only that. Parameters without a gradient are passed over.
    #[track_caller]
    pub fn clip_norm<P: Borrow<Param>>(
        &mut self,
        params: impl IntoIterator<Item = P>,
        largest: f64,
    ) -> Result<Tensor> {
        Site::of("clip_norm").enter(|| {
            let norm = self.clip(params, |gradients| by_norm(gradients, largest))?;
            let Some(norm) = norm else { bail!(Gradient, "none of the parameters has a gradient") };
            Ok(norm)
        })
    }

    /// Limits each element of the gradients of `params` to `-largest..=largest`.
    #[track_caller]
    pub fn clip_value<P: Borrow<Param>>(
        &mut self,
        params: impl IntoIterator<Item = P>,
        largest: f64,
    ) -> Result<()> {
        Site::of("clip_value").enter(|| {
            if self.scaled_by.is_some() {
                bail!(
                    Argument,
                    "this would hide an overflow from the loss scale; use the optimizer's `clip_value`"
                );
            }
            self.clip(params, |gradients| by_value(gradients, largest))
        })
    }

    fn clip<P: Borrow<Param>, T>(
        &mut self,
        params: impl IntoIterator<Item = P>,
        clip: impl FnOnce(&mut [Tensor]) -> Result<T>,
    ) -> Result<T> {
        let mut params = distinct(params);
        params.retain(|param| self.contains(param));
        no_grad(|| {
            let gradients = params.iter().map(|param| self.of(param));
            let mut gradients = gradients.collect::<Result<Vec<_>>>()?;
            let result = clip(&mut gradients)?;
            for (param, gradient) in params.iter().zip(gradients) {
                self.replace(&param.value(), gradient)?;
            }
            Ok(result)
        })
    }
}

/// Gives the norm from before, unless there are no gradients.
pub fn by_norm(gradients: &mut [Tensor], largest: f64) -> Result<Option<Tensor>> {
    expect_limit(largest)?;
    let has_f64 = gradients.iter().any(|gradient| matches!(gradient.dtype(), Ok(DType::F64)));
    let dtype = if has_f64 { DType::F64 } else { DType::F32 };
    let squares = gradients.iter().map(|gradient| gradient.cast(dtype).square().sum(..));
    let Some(norm) = squares.reduce(|sum, next| sum + next).map(|sum| sum.sqrt()) else {
        return Ok(None);
    };
    if largest.is_finite() {
        let factor = (largest / (&norm + NORM_GUARD)).minimum(1.0);
        for gradient in gradients {
            *gradient = in_type(times(gradient, &factor)?, gradient.dtype()?)?;
        }
    }
    norm.check().map(Some)
}

pub fn by_value(gradients: &mut [Tensor], largest: f64) -> Result<()> {
    expect_limit(largest)?;
    gradients.iter_mut().for_each(|gradient| *gradient = gradient.clamp(-largest, largest));
    Ok(())
}

fn expect_limit(largest: f64) -> Result<()> {
    if largest.is_nan() || largest <= 0.0 {
        bail!(Argument, "gradients are clipped to {largest}, but that must be above 0");
    }
    Ok(())
}
