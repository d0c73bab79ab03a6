//! Fake-quantization itself: from values to codes and back, and its gradient.

use super::codes::{Codes, Rounding};
use super::{Estimator, Scheme};
use crate::{Result, Tensor};

/// The least scale. Both it and its reciprocal are normal numbers, so zeros stay zeros.
pub const SMALLEST_SCALE: f32 = f32::MIN_POSITIVE;

/// Scales and zero points that broadcast over the values.
pub struct Mapping {
    codes: Codes,
    /// The scale and the zero point as they were given, which is where their gradients go.
    given: (Tensor, Option<Tensor>),
    scale: Tensor,
    zero_point: Option<Tensor>,
}

/// Values on their way to codes.
pub struct Encoded {
    /// The values in units of the scale.
    scaled: Tensor,
    unclamped: Tensor,
    pub codes: Tensor,
}

impl Mapping {
    pub fn new(codes: Codes, scale: Tensor, zero_point: Option<Tensor>) -> Self {
        Self {
            codes,
            scale: scale.maximum(SMALLEST_SCALE),
            zero_point: zero_point.as_ref().map(|given| codes.nearest(given)),
            given: (scale, zero_point),
        }
    }

    pub fn encode(&self, x: &Tensor, rounding: Rounding) -> Result<Encoded> {
        let scaled = x * self.scale.recip();
        let mut unclamped = self.codes.round(&scaled, rounding)?;
        if let Some(zero_point) = &self.zero_point {
            unclamped += zero_point;
        }
        let [low, high] = self.codes.bounds();
        Ok(Encoded { scaled, codes: unclamped.clamp(low, high), unclamped })
    }

    pub fn decode(&self, codes: &Tensor) -> Tensor {
        self.steps(codes) * &self.scale
    }

    /// The multiples of the scale that codes stand for.
    fn steps(&self, codes: &Tensor) -> Tensor {
        self.zero_point.as_ref().map_or_else(|| codes.clone(), |zero_point| codes - zero_point)
    }

    /// Which values lie too far out for the codes.
    pub fn is_clipped(&self, encoded: &Encoded) -> Tensor {
        match self.codes {
            Codes::Binary => encoded.scaled.abs().gt(1),
            _ => encoded.codes.ne(&encoded.unclamped) & !encoded.codes.is_nan(),
        }
    }

    pub fn fake_quantize(&self, x: &Tensor, scheme: &Scheme) -> Result<Tensor> {
        let Scheme { estimator, rounding, .. } = scheme;
        if matches!(estimator, Estimator::Clipped) && !matches!(self.codes, Codes::Binary) {
            return self.round_trip(x, *rounding);
        }
        // This keeps the gradients of the scale and the zero point; the estimator adds the input's.
        let value = self.round_trip(&x.detach(), *rounding)?;
        let end = |code| self.decode(&self.scale.full_like(code)).detach();
        Ok(value.with_surrogate([x, &value], |[x, value]| {
            value + estimator.smooth(x, || self.codes.bounds().map(end))
        }))
    }

    /// Encodes and decodes. The chain's own gradients are these too, but would round on the way:
    /// the input's is multiplied by the scale and its reciprocal, and the scale's is the small
    /// difference of two large sums.
    fn round_trip(&self, x: &Tensor, rounding: Rounding) -> Result<Tensor> {
        let Encoded { scaled, unclamped, codes } = self.encode(x, rounding)?;
        let value = self.decode(&codes);
        if matches!(self.codes, Codes::Binary) {
            return Ok(value);
        }
        let is_inside = codes.eq(unclamped);
        let (scale, zero_point) = &self.given;
        if !scale.is_tracked() && !zero_point.as_ref().is_some_and(Tensor::is_tracked) {
            return value.with_fixed_backward(
                [x, &is_inside],
                (),
                |(), [_, is_inside], upstream| {
                    Ok([is_inside.select(upstream, 0), upstream.clone()])
                },
            );
        }
        // The part of the scale's slope that has no derivative: the rounding's offset, or the bound.
        let held = is_inside.select(self.steps(&codes) - scaled, codes).detach();
        let affine_codes = zero_point.is_some().then_some(self.codes);
        let zero_point = zero_point.clone().unwrap_or_else(|| scale.zeros_like());
        let inputs = [x, scale, &zero_point, &is_inside, &held];
        value.with_fixed_backward(inputs, affine_codes, |affine_codes, inputs, upstream| {
            let [_, scale, zero_point, is_inside, held] = inputs;
            let scale_slope = match affine_codes {
                Some(codes) => held - is_inside.select(0, codes.nearest(zero_point)),
                None => held.clone(),
            };
            let for_zero_point = is_inside.select(0, upstream * -scale.maximum(SMALLEST_SCALE));
            let unused = || upstream.clone();
            Ok([
                is_inside.select(upstream, 0),
                upstream * scale_slope,
                for_zero_point,
                unused(),
                unused(),
            ])
        })
    }
}
