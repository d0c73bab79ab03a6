//! Drawing tokens from logits, on the device.

use crate::error::bail;
use crate::tensor::op;
use crate::{DType, Device, Result, Tensor, no_grad};
use std::f64::consts::LN_2;

/// The options of [`Tensor::sample`]. They apply in the order temperature, top-k, top-p, and new
/// values of them reuse the plan. Tokens that tie with the last one that a filter keeps stay too.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sampling {
    temperature: f64,
    top_k: Option<usize>,
    top_p: Option<f64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: None, top_p: None }
    }
}

impl Sampling {
    /// Draws from the softmax of the logits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the first largest logit, and draws nothing: a temperature of 0.
    pub fn greedy() -> Self {
        Self::new().temperature(0.0)
    }

    /// Divides the logits by this.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps the `k` most likely tokens, or all if there are no more.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: Some(k), ..self }
    }

    /// Keeps the fewest most likely tokens whose probabilities add up to at least `p`.
    pub fn top_p(self, p: f64) -> Self {
        Self { top_p: Some(p), ..self }
    }

    fn expect_sense(self) -> Result<()> {
        let Self { temperature, top_k, top_p } = self;
        if !(temperature >= 0.0 && temperature.is_finite()) {
            bail!(Argument, "the temperature is {temperature}, but must be finite and at least 0");
        }
        if top_k == Some(0) {
            bail!(Argument, "top_k is 0, but must be at least 1");
        }
        match top_p {
            Some(p) if !(p > 0.0 && p <= 1.0) => {
                bail!(Argument, "top_p is {p}, but must be above 0 and at most 1")
            }
            _ => Ok(()),
        }
    }

    /// Numbers in proportion to the tokens' probabilities.
    fn weights(self, logits: &Tensor, tokens: usize) -> Result<Tensor> {
        let (device, logits) = (logits.device()?, logits.unsqueeze(-2));
        let gaps = logits.max_keepdim(-1) - logits;
        let sharpness = self.temperature.recip().clamp(f32::MIN_POSITIVE.into(), f32::MAX.into());
        let mut weights = (&gaps * -sharpness).exp();
        if let Some(k) = self.top_k.filter(|&k| k < tokens) {
            let count_below = |gap: &Tensor| gaps.lt(gap).cast(DType::F32).sum_keepdim(-1);
            weights = gaps.gt(widest_gap(device, |gap| count_below(gap).lt(k))?).select(0, weights);
        }
        if let Some(p) = self.top_p.filter(|&p| p < 1.0) {
            let wanted = weights.sum_keepdim(-1) * p;
            let is_short =
                |gap: &Tensor| gaps.lt(gap).select(&weights, 0).sum_keepdim(-1).lt(&wanted);
            weights = gaps.gt(widest_gap(device, is_short)?).select(0, &weights);
        }
        Ok(weights.squeeze(-2))
    }
}

impl Tensor {
    /// Draws a token from each row of logits along the last axis, with the device's random stream.
    ///
    /// The result is u32 without that axis. It stays on the device, and indexes an embedding without
    /// a check. A logit of −∞ is never drawn, unless its whole row is; a row with NaN gives an
    /// arbitrary token.
    #[track_caller]
    pub fn sample(&self, options: Sampling) -> Self {
        op("sample", || {
            options.expect_sense()?;
            self.handle()?.expect_float()?;
            let Some(&tokens @ 1..) = self.shape()?.last() else {
                bail!(Shape, "the last axis of {:?} has no tokens to draw from", self.shape()?);
            };
            no_grad(|| {
                let scores = if options.temperature == 0.0 {
                    self.clone()
                } else {
                    // Of exponential clocks, each rings first in proportion to its rate.
                    let weights = options.weights(&self.cast(DType::F32), tokens)?;
                    &weights / exponential_like(&weights)?
                };
                let is_best = scores.eq(scores.max_keepdim(-1)) | scores.is_nan();
                let positions = Self::positions(&[tokens], self.device()?)?;
                is_best.select(positions, tokens - 1).min(-1).known_below(tokens)
            })
        })
    }
}

/// For each row, the largest f32 in 2⁻⁶⁴..2⁶⁴ at which `is_short` holds. Where that says that the
/// tokens nearer to the peak are too few, it is the gap of the last token to keep.
///
/// Each round tries all values of four more bits, along the axis before the tokens'.
fn widest_gap(device: &Device, is_short: impl Fn(&Tensor) -> Tensor) -> Result<Tensor> {
    let best = |candidates: Tensor, so_far: &Tensor| {
        is_short(&candidates).select(&candidates, so_far).max_keepdim(-2)
    };
    let digits = |bits: i32| Tensor::positions(&[1 << bits, 1], device).map(|n| n.cast(DType::F32));
    let powers = |bits| digits(bits).map(|digits| (digits * LN_2).exp().round());

    let least = Tensor::full([], 2f64.powi(-64), DType::F32, device);
    let coarse = best((0..4).fold(powers(3)?, |power, _| power.square()) * &least, &least);
    let power = best(powers(4)? * &coarse, &coarse);
    let (mut gap, mut found) = (power.clone(), 0);
    for bits in [4, 4, 4, 4, 4, 3] {
        found += bits;
        gap = best((digits(bits)? * 2f64.powi(-found)).mul_add(&power, &gap), &gap);
    }
    Ok(gap)
}

/// Exponential draws. An unlikely token wins by a draw near 0, where the 24 bits of one uniform draw
/// are too coarse for a large vocabulary.
fn exponential_like(x: &Tensor) -> Result<Tensor> {
    const STEP: f64 = f32::EPSILON as f64 / 2.0;
    let (shape, device) = (x.shape()?, x.device()?);
    let [coarse, fine] = [(); 2].map(|()| Tensor::rand(shape, DType::F32, device));
    let near_zero = (1.0 - fine).mul_add(STEP, &coarse);
    // −ln(1 − u) is u + u²/2 + …
    let series = near_zero.mul_add(0.5, 1) * &near_zero;
    Ok(coarse.lt(1.0 / 1024.0).select(series, -(1.0 - &coarse).log()))
}
