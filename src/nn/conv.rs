//! Convolutional layers.

use super::per_axis::window_options;
use super::quantizers::bias_and_quantizer_options;
use super::weights::{Init, like, usual_bound};
use super::{Module, PerAxis, Quantizers};
use crate::error::bail;
use crate::quant::Quantizer;
use crate::tensor::op;
use crate::{Device, Padding, Param, Result, Tensor, Window};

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
    keeps_size: bool,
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
        Self { weight, bias: Some(bias), quantizers, channels, size, window, keeps_size: false }
    }

    window_options!();

    /// Pads with zeros so that the output is as large as the input, which takes a stride of 1. As in
    /// PyTorch's `padding="same"`, an odd one goes at the end.
    #[must_use]
    pub fn padding_same(self) -> Self {
        Self { keeps_size: true, ..self }
    }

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
            let weight = like(weight, x)?;
            let y = if self.keeps_size {
                let (padded, window) = self.padded_to_same(x)?;
                convolve(&padded, &weight, window)
            } else {
                convolve(x, &weight, self.window)
            };
            let Some(bias) = &self.bias else { return Ok(y) };
            Ok(y + like(bias.value(), x)?.reshape(&[-1, 1, 1][..=N]))
        })
    }

    /// A window that pads both ends alike, and `x` with the odd zeros that this leaves.
    fn padded_to_same(&self, x: &Tensor) -> Result<(Tensor, Window<N>)> {
        let Window { stride, padding, dilation, .. } = self.window;
        if stride != [1; N] || padding != [0; N] {
            bail!(
                Argument,
                "`padding_same` takes a stride of 1 and no other padding, not the stride \
                 {stride:?} and the padding {padding:?}"
            );
        }
        let reaches: [usize; N] =
            std::array::from_fn(|n| self.size[n].saturating_sub(1).saturating_mul(dilation[n]));
        let odd: Vec<_> =
            reaches.iter().rev().flat_map(|reach| [0, (reach % 2) as isize]).collect();
        let window = Window { padding: reaches.map(|reach| reach / 2), ..self.window };
        Ok((x.pad(odd, Padding::Constant(0.0)), window))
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
