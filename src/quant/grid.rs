//! A scheme with its scales.

use super::granularity::Split;
use super::mapping::{Mapping, SMALLEST_SCALE};
use super::{Quantizer, Report, Scheme};
use crate::error::bail;
use crate::graph::Site;
use crate::tensor::{Term, op};
use crate::{Operand, Result, Tensor};

/// A scheme with given scales and zero points. With scale s, zero point z and codes lo..=hi:
///
/// ```text
/// q = round(x · (1/s)) + z      y = (clamp(q, lo, hi) − z) · s
/// ```
///
/// Half types are widened to f32 first. A scale in a tensor is raised to at least 2⁻¹²⁶, and a zero
/// point in one is rounded and clamped to a code.
#[derive(Clone, Debug)]
#[must_use]
pub struct Grid {
    scheme: Scheme,
    scale: Given,
    zero_point: Option<Given>,
}

#[derive(Clone, Debug)]
enum Given {
    Number(f64),
    Tensor(Tensor),
}

impl Given {
    fn new(operand: impl Operand) -> Self {
        match operand.term() {
            Term::Tensor(tensor) => Self::Tensor(tensor.clone()),
            Term::Float(number) | Term::Tagged(number, _) => Self::Number(number),
            Term::Integer(number) => Self::Number(number as f64),
        }
    }

    fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Number(_) => None,
            Self::Tensor(tensor) => Some(tensor),
        }
    }

    fn spread(&self, what: &str, split: &Split) -> Result<Tensor> {
        let values = &split.values;
        match self {
            Self::Number(number) => Ok(Tensor::full([], number, values.dtype()?, values.device()?)),
            Self::Tensor(tensor) => split.spread(what, tensor),
        }
    }
}

impl Grid {
    pub(super) fn new(scheme: Scheme, scale: impl Operand) -> Self {
        Self { scheme, scale: Given::new(scale), zero_point: None }
    }

    /// Sets the code that stands for 0: a number, or a tensor with one for each scale.
    pub fn with_zero_point(self, zero_point: impl Operand) -> Self {
        Self { zero_point: Some(Given::new(zero_point)), ..self }
    }

    /// The scales, unless they were given as a number.
    pub fn scale(&self) -> Option<&Tensor> {
        self.scale.tensor()
    }

    /// The zero points, unless there are none or they were given as a number.
    pub fn zero_point(&self) -> Option<&Tensor> {
        self.zero_point.as_ref()?.tensor()
    }

    /// The code of each element, as f32, or as f64 for f64. Codes have no gradient.
    #[track_caller]
    pub fn codes(&self, x: &Tensor) -> Tensor {
        op("codes", || {
            let (split, mapping) = self.over(x)?;
            split.join(&mapping.encode(&split.values, self.scheme.rounding)?.codes.detach())
        })
    }

    fn over<'x>(&self, x: &'x Tensor) -> Result<(Split<'x>, Mapping)> {
        let split = self.scheme.split(x)?;
        self.check()?;
        let scale = self.scale.spread("scale", &split)?;
        let zero_point = self.zero_point.as_ref().map(|given| given.spread("zero point", &split));
        let mapping = Mapping::new(self.scheme.codes, scale, zero_point.transpose()?);
        Ok((split, mapping))
    }

    fn check(&self) -> Result<()> {
        if let Given::Number(scale) = self.scale
            && !(SMALLEST_SCALE..=f32::MAX).contains(&(scale as f32))
        {
            bail!(Argument, "the scale is {scale}, but must be a positive, normal f32");
        }
        let [low, high] = self.scheme.codes.bounds();
        match self.zero_point {
            Some(_) if !self.scheme.codes.is_integer() => {
                bail!(Argument, "only integer codes have a zero point")
            }
            Some(Given::Number(code)) if code.fract() != 0.0 || !(low..=high).contains(&code) => {
                bail!(Argument, "the zero point {code} is not one of the codes {low}..={high}")
            }
            _ => Ok(()),
        }
    }
}

impl Quantizer for Grid {
    fn quantize(&self, x: &Tensor) -> Tensor {
        op("quantize", || {
            let (split, mapping) = self.over(x)?;
            split.restore(&mapping.fake_quantize(&split.values, &self.scheme)?)
        })
    }

    fn report(&self, x: &Tensor) -> Result<Report> {
        Site::of("report").enter(|| {
            let (split, mapping) = self.over(x)?;
            let encoded = mapping.encode(&split.values, self.scheme.rounding)?;
            let quantized = split.restore(&mapping.decode(&encoded.codes))?;
            Report::new(x, &quantized, &encoded.codes, Some(&mapping.is_clipped(&encoded)))
        })
    }
}
