//! The running statistics of batch normalization.

use super::weights::like_widened;
use super::{Visit, Visitor};
use crate::{DType, Device, Param, Result, Tensor, eval, no_grad};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A mean and a variance for each channel, and the number of batches in them. New values are only
/// recorded, so that they are computed in the evaluation that computes the batch's own.
#[derive(Debug)]
pub struct Running {
    pub mean: Param,
    pub variance: Param,
    batches: Param,
    last: Mutex<Last>,
}

#[derive(Debug)]
struct Last {
    /// The values of the three slots, when they were last known to be sound.
    sound: [Tensor; 3],
    /// The count that was stored last, as a tensor and the number added to it. Nothing needs the
    /// count during training, and one sum can wait for ever where a chain of them could not.
    count: Option<(Tensor, Tensor, u32)>,
}

impl Running {
    #[track_caller]
    pub fn new(channels: usize, device: &Device) -> Self {
        let mean = Param::untracked(Tensor::zeros([channels], DType::F32, device));
        let variance = Param::untracked(Tensor::ones([channels], DType::F32, device));
        let batches = Param::untracked(Tensor::zeros([], DType::I32, device));
        let last = Last { sound: [&mean, &variance, &batches].map(Param::value), count: None };
        Self { mean, variance, batches, last: Mutex::new(last) }
    }

    /// Evaluates the last merge if nothing else has, so that at most one batch is kept alive. A
    /// batch that cannot be evaluated is reported once, and forgotten.
    pub fn settle(&self) -> Result<()> {
        self.settled().map(drop)
    }

    fn settled(&self) -> Result<MutexGuard<'_, Last>> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let slots = [&self.mean, &self.variance, &self.batches];
        let present = slots.map(Param::value);
        if let Err(error) = eval(&present[..2]) {
            for (slot, sound) in slots.iter().zip(&last.sound) {
                slot.set_lazily(sound.clone())?;
            }
            return Err(error);
        }
        last.sound = present;
        Ok(last)
    }

    /// Merges in the mean and the biased variance of `count` values per channel.
    pub fn merge(
        &self,
        mean: &Tensor,
        variance: &Tensor,
        count: usize,
        momentum: Option<f64>,
    ) -> Result<()> {
        let mut last = self.settled()?;
        let present = self.batches.value();
        let (base, added) = match last.count.take() {
            Some((stored, base, added)) if stored.is_same(&present)? => (base, added + 1),
            _ => (present, 1),
        };
        let batches = &base + added;
        let unbiasing = count as f64 / (count - 1) as f64;
        for (slot, new, factor) in [(&self.mean, mean, 1.0), (&self.variance, variance, unbiasing)]
        {
            let old = like_widened(slot, new)?;
            let merged = no_grad(|| {
                let change = new.flatten().mul_add(factor, -&old);
                Ok::<_, crate::Error>(match momentum {
                    Some(momentum) => change.mul_add(momentum, old),
                    None => change / batches.cast(old.dtype()?) + old,
                })
            })?;
            slot.set_lazily(merged.cast(slot.value().dtype()?))?;
        }
        self.batches.set_lazily(batches.clone())?;
        last.count = Some((batches, base, added));
        Ok(())
    }
}

impl Visit for Running {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("running_mean", &self.mean);
        visitor.field("running_var", &self.variance);
        visitor.field("num_batches_tracked", &self.batches);
    }
}
