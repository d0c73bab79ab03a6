//! Dropout.

use crate::error::bail;
use crate::tensor::op;
use crate::{DType, Device, Result, Tensor};
use fusegrad_kernels::Op;

impl Tensor {
    /// Zeroes each element with probability `p`, and scales the others by 1 / (1 − `p`). It takes the
    /// next draw of the device's random stream, unless `p` is 0. It always drops: leave it out when
    /// you evaluate a model.
    #[track_caller]
    pub fn dropout(&self, p: f64) -> Self {
        op("dropout", || {
            self.handle()?.expect_float()?;
            let Some(dropout) = Dropout::new(p, self.device()?)? else { return self.unchanged() };
            dropout.apply(self, &Self::positions(self.shape()?, self.device()?)?)
        })
    }
}

/// One draw of what to drop, which a backward pass can repeat instead of storing it.
#[derive(Clone, Copy)]
pub(super) struct Dropout {
    probability: f64,
    key: [u32; 2],
}

impl Dropout {
    /// `None` if nothing is dropped.
    pub fn new(probability: f64, device: &Device) -> Result<Option<Self>> {
        if !(0.0..=1.0).contains(&probability) {
            bail!(Argument, "the dropout probability is {probability}, but must be from 0 to 1");
        }
        Ok((probability > 0.0).then(|| Self { probability, key: device.next_key() }))
    }

    /// The same probability, with the next draw.
    pub fn redrawn(self, device: &Device) -> Self {
        Self { key: device.next_key(), ..self }
    }

    /// Whether an element stays depends on the key and on its number in `positions` alone.
    pub fn apply(self, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let draws = positions.drawn(Op::Uniform, self.key, DType::F32)?;
        let scale = if self.probability < 1.0 { 1.0 / (1.0 - self.probability) } else { 0.0 };
        Ok(draws.ge(self.probability).select(x * scale, 0))
    }
}
