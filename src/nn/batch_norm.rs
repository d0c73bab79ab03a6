//! Normalization over a batch.

use super::norm::affine;
use super::running::Running;
use super::weights::{Init, like_widened};
use super::{Mode, Module};
use crate::error::bail;
use crate::tensor::op;
use crate::{Device, Param, Result, Tensor};

/// Gives each channel the mean 0 and the variance 1 over all other axes, then scales and shifts it.
/// It is PyTorch's `BatchNorm1d` and `BatchNorm2d`. Half types compute in f32.
///
/// Training uses the batch's statistics, and merges them into the buffers `running_mean` and
/// `running_var`, which evaluation uses. The optimizer's step computes the merge with the rest.
#[derive(Debug, Module)]
pub struct BatchNorm {
    /// Ones at first.
    pub weight: Option<Param>,
    /// Zeros at first.
    pub bias: Option<Param>,
    #[module(flatten)]
    running: Option<Running>,
    channels: usize,
    momentum: Option<f64>,
    epsilon: f64,
    mode: Mode,
}

impl BatchNorm {
    /// For inputs with so many channels on axis 1.
    #[track_caller]
    pub fn new(channels: usize, device: &Device) -> Self {
        Self {
            weight: Some(Init::on(device).constant(&[channels], 1.0)),
            bias: Some(Init::on(device).constant(&[channels], 0.0)),
            running: Some(Running::new(channels, device)),
            channels,
            momentum: Some(0.1),
            epsilon: 1e-5,
            mode: Mode::default(),
        }
    }

    /// Sets a batch's weight in the running statistics. The default is 0.1; with `None`, all batches
    /// weigh the same.
    #[must_use]
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        Self { momentum: momentum.into(), ..self }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Leaves out the weight and the bias.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// Keeps no running statistics, so that evaluation uses the batch's too.
    #[must_use]
    pub fn without_running_statistics(self) -> Self {
        Self { running: None, ..self }
    }

    /// The shape, `[batch, channels, ..]`, stays as it is.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("BatchNorm", || {
            self.check(x)?;
            x.widened(|x| self.normalize(x))
        })
    }

    fn check(&self, x: &Tensor) -> Result<()> {
        let (shape, Self { channels, epsilon, .. }) = (x.shape()?, self);
        x.handle()?.expect_float()?;
        if shape.get(1) != Some(channels) {
            bail!(Shape, "expected {channels} channels on axis 1, but the input is {shape:?}");
        }
        if !(0.0..f64::INFINITY).contains(epsilon) {
            bail!(Argument, "epsilon is {epsilon}, but must be finite and at least 0");
        }
        if let Some(momentum) = self.momentum.filter(|value| !(0.0..=1.0).contains(value)) {
            bail!(Argument, "the momentum is {momentum}, but must be from 0 to 1");
        }
        Ok(())
    }

    fn normalize(&self, x: &Tensor) -> Result<Tensor> {
        let mut per_channel = vec![1; x.rank()? - 1];
        per_channel[0] = self.channels;
        let spread = |slot: &Param| like_widened(slot, x).map(|value| value.reshape(&per_channel));
        let [weight, bias] = [&self.weight, &self.bias].map(|slot| slot.as_ref().map(spread));
        let (weight, bias) = (weight.transpose()?, bias.transpose()?);

        let (centered, variance) = match &self.running {
            Some(running) if !self.mode.is_training() => {
                running.settle()?;
                (x - spread(&running.mean)?, spread(&running.variance)?)
            }
            _ => self.center(x)?,
        };
        let scale = affine((variance + self.epsilon).rsqrt(), weight, None);
        Ok(affine(centered, Some(scale), bias))
    }

    /// The values less the batch's mean, and the batch's variance.
    fn center(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let (shape, count) = (x.shape()?, x.numel()? / self.channels.max(1));
        if count < 2 {
            bail!(
                Shape,
                "a variance needs more than one value per channel, but the input is {shape:?}; \
                 call `eval` before predicting, and leave out a last batch of one item"
            );
        }
        let axes: Vec<isize> = (0..shape.len() as isize).filter(|&axis| axis != 1).collect();
        let mean = x.mean_keepdim(&axes);
        let centered = x - &mean;
        let variance = centered.square().mean_keepdim(&axes);
        if let Some(running) = &self.running {
            running.merge(&mean, &variance, count, self.momentum)?;
        }
        Ok((centered, variance))
    }
}
