//! How layers make their parameters and read them.

use crate::error::bail;
use crate::graph::Site;
use crate::{DType, Device, Param, Result, Tensor};

/// Makes f32 parameters, which carry any mistake in the layer's settings with the user's line.
pub struct Init {
    site: Site,
    device: Result<Device>,
}

impl Init {
    #[track_caller]
    pub fn on(device: &Device) -> Self {
        Self { site: Site::of("new"), device: Ok(device.clone()) }
    }

    /// On the device of `param`, for a layer that is drawn anew.
    #[track_caller]
    pub fn beside(param: &Param) -> Self {
        Self { site: Site::of("new"), device: param.value().device().cloned() }
    }

    /// Gives the parameters this error, if it is one.
    pub fn unless(self, check: Result<()>) -> Self {
        Self { device: check.and(self.device), ..self }
    }

    /// Uniform within ±`bound`.
    pub fn uniform(&self, shape: &[usize], bound: f64) -> Param {
        self.param(|device| Tensor::rand(shape, DType::F32, device).mul_add(2.0 * bound, -bound))
    }

    pub fn constant(&self, shape: &[usize], value: f64) -> Param {
        self.param(|device| Tensor::full(shape, value, DType::F32, device))
    }

    fn param(&self, value: impl FnOnce(&Device) -> Tensor) -> Param {
        let param = self.site.enter(|| Ok(Param::new(value(&self.device.clone()?))));
        param.unwrap_or_else(|error| Param::new(Tensor(Err(error))))
    }
}

/// The bound of PyTorch's initial weights and biases, for outputs that each sum so many inputs.
pub fn usual_bound(fan_in: usize) -> f64 {
    (fan_in.max(1) as f64).sqrt().recip()
}

/// `weight` in the type of `x`. Only f32 is converted, and only to a half type: that is mixed
/// precision, and any other difference is a mistake.
pub fn like(weight: Tensor, x: &Tensor) -> Result<Tensor> {
    match (weight.dtype()?, x.dtype()?) {
        (held, given) if held == given => Ok(weight),
        (DType::F32, half) if half.is_half() => Ok(weight.cast(half)),
        (held, given) => bail!(
            DType,
            "the input is {given}, but the weights are {held}; convert it with \
             `.cast(DType::{held:?})`, or the model with `to_dtype`"
        ),
    }
}

/// A slot's value for computing with `x`, which is in f32 if it had a half type.
pub fn like_widened(slot: &Param, x: &Tensor) -> Result<Tensor> {
    let value = slot.value();
    like(if value.dtype()?.is_half() { value.cast(DType::F32) } else { value }, x)
}

/// `x · weightᵀ + bias`.
pub fn project(x: &Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let (shape, [_, inputs]) = (x.shape()?, weight.dims()?);
    if shape.last() != Some(&inputs) {
        bail!(Shape, "expected {inputs} features on the last axis, but the input is {shape:?}");
    }
    let product = x.matmul(&like(weight, x)?.t());
    Ok(match bias {
        Some(bias) => product + like(bias, x)?,
        None => product,
    })
}
