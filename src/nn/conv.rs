//! Convolutional layers.

use super::per_axis::window_options;
use super::quantizers::bias_and_quantizer_options;
use super::weights::{Init, like, usual_bound};
use super::{Module, PerAxis, Quantizers};
use crate::error::bail;
use crate::quant::Quantizer;
use crate::tensor::op;
use crate::{Device, Param, Result, Tensor, Window};

/// A convolution over `N` axes, with a stride of 1 unless set otherwise.
#[derive(Debug, Module)]
pub struct Conv<const N: usize> {
    /// `[outputs, inputs / groups, size..]`.
    pub weight: Param,
    /// `[outputs]`.
    pub bias: Option<Param>,
    /// None at first.
    #[module(flatten)]
    pub quantizers: Quantizers,
    /// The inputs and the outputs.
    channels: [usize; 2],
    size: [usize; N],
    window: Window<N>,
}

/// A convolution of `[batch, channels, length]`.
pub type Conv1d = Conv<1>;

/// A convolution of `[batch, channels, height, width]`.
pub type Conv2d = Conv<2>;

impl<const N: usize> Conv<N> {
    /// Weight and bias are uniform within ±1/√n, where an output sums n inputs.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, size: impl PerAxis<N>, device: &Device) -> Self {
        let (channels, size) = ([inputs, outputs], size.per_axis());
        let [weight, bias] = draw(channels, &size, 1, Init::on(device));
        let (quantizers, window) = Default::default();
        Self { weight, bias: Some(bias), quantizers, channels, size, window }
    }

    window_options!();

    /// Cuts the channels into independent groups, and draws the parameters anew.
    #[must_use]
    #[track_caller]
    pub fn groups(mut self, groups: usize) -> Self {
        let [weight, bias] = draw(self.channels, &self.size, groups, Init::beside(&self.weight));
        self.window.groups = groups;
        Self { weight, bias: self.bias.and(Some(bias)), ..self }
    }

    bias_and_quantizer_options!();

    fn apply(
        &self,
        x: &Tensor,
        convolve: fn(&Tensor, &Tensor, Window<N>) -> Tensor,
    ) -> Result<Tensor> {
        self.quantizers.around(x, &self.weight, |x, weight| {
            let y = convolve(x, &like(weight, x)?, self.window);
            let Some(bias) = &self.bias else { return Ok(y) };
            Ok(y + like(bias.value(), x)?.reshape(&[-1, 1, 1][..=N]))
        })
    }
}

impl Conv1d {
    /// From `[batch, inputs, length]` to `[batch, outputs, length]`. The batch axis is optional.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("Conv1d", || self.apply(x, Tensor::conv1d))
    }
}

impl Conv2d {
    /// From `[batch, inputs, height, width]` to `[batch, outputs, height, width]`. The batch axis is
    /// optional.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("Conv2d", || self.apply(x, Tensor::conv2d))
    }
}

/// A weight and a bias, which carry the mistake if the groups do not fit.
fn draw(channels: [usize; 2], size: &[usize], groups: usize, init: Init) -> [Param; 2] {
    let (init, [inputs, outputs]) = (init.unless(expect_groups(channels, groups)), channels);
    let shape = [&[outputs, inputs / groups.max(1)], size].concat();
    let bound = usual_bound(shape[1..].iter().copied().fold(1, usize::saturating_mul));
    [init.uniform(&shape, bound), init.uniform(&[outputs], bound)]
}

fn expect_groups([inputs, outputs]: [usize; 2], groups: usize) -> Result<()> {
    if groups == 0 || inputs % groups != 0 || outputs % groups != 0 {
        bail!(Argument, "{inputs} inputs and {outputs} outputs do not make {groups} groups");
    }
    Ok(())
}
