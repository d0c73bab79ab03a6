//! Normalization of each item by itself.

use super::Module;
use super::weights::{Init, like_widened};
use crate::error::bail;
use crate::tensor::op;
use crate::{DType, Device, Param, Result, Tensor};

/// Gives the last axes the mean 0 and the variance 1, then scales and shifts each element. Half
/// types compute in f32.
#[derive(Debug, Module)]
pub struct LayerNorm {
    /// Ones at first.
    pub weight: Option<Param>,
    /// Zeros at first.
    pub bias: Option<Param>,
    shape: Vec<usize>,
    epsilon: f64,
}

impl LayerNorm {
    /// Normalizes the last axis, which has this size.
    #[track_caller]
    pub fn new(size: usize, device: &Device) -> Self {
        Self::over([size], device)
    }

    /// Normalizes several last axes together.
    #[track_caller]
    pub fn over(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        let shape = shape.as_ref();
        Self {
            weight: Some(Init::on(device).constant(shape, 1.0)),
            bias: Some(Init::on(device).constant(shape, 0.0)),
            shape: shape.into(),
            epsilon: 1e-5,
        }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Leaves out the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Leaves out the weight and the bias.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// The shape stays as it is.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("LayerNorm", || {
            let axes = last_axes(&self.shape, x)?;
            x.widened(|x| {
                let value = |param: &Option<Param>| {
                    param.as_ref().map(|param| like_widened(param, x)).transpose()
                };
                let normalized = x.layer_norm(axes, self.epsilon);
                Ok(affine(normalized, value(&self.weight)?, value(&self.bias)?))
            })
        })
    }
}

/// Divides the last axes by their root mean square, then scales each element. Half types compute in
/// f32.
#[derive(Debug, Module)]
pub struct RmsNorm {
    /// Ones at first.
    pub weight: Option<Param>,
    shape: Vec<usize>,
    epsilon: Option<f64>,
}

impl RmsNorm {
    /// Normalizes the last axis, which has this size.
    #[track_caller]
    pub fn new(size: usize, device: &Device) -> Self {
        Self::over([size], device)
    }

    /// Normalizes several last axes together.
    #[track_caller]
    pub fn over(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        let shape = shape.as_ref();
        Self {
            weight: Some(Init::on(device).constant(shape, 1.0)),
            shape: shape.into(),
            epsilon: None,
        }
    }

    /// Sets what is added to the mean square. The default is the machine epsilon of the type that
    /// is computed in.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon: Some(epsilon), ..self }
    }

    /// Leaves out the weight.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, ..self }
    }

    /// The shape stays as it is.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("RmsNorm", || {
            let axes = last_axes(&self.shape, x)?;
            let usual = if x.dtype()? == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
            x.widened(|x| {
                let weight = self.weight.as_ref().map(|weight| like_widened(weight, x));
                let normalized = x.rms_norm(axes, self.epsilon.unwrap_or(usual));
                Ok(affine(normalized, weight.transpose()?, None))
            })
        })
    }
}

/// The axes of `x` that must have this shape.
fn last_axes(shape: &[usize], x: &Tensor) -> Result<Vec<isize>> {
    if !x.shape()?.ends_with(shape) {
        bail!(Shape, "expected the last axes to be {shape:?}, but the input is {:?}", x.shape()?);
    }
    Ok((-(shape.len() as isize)..0).collect())
}

/// `x · scale + shift`, with as much of that as there is.
pub(super) fn affine(x: Tensor, scale: Option<Tensor>, shift: Option<Tensor>) -> Tensor {
    match (scale, shift) {
        (Some(scale), Some(shift)) => x.mul_add(scale, shift),
        (Some(scale), None) => x * scale,
        (None, Some(shift)) => x + shift,
        (None, None) => x,
    }
}
