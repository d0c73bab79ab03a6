//! Dynamic loss scaling, decided on the device.

use super::{Param, times};
use crate::checkpoint::State;
use crate::error::bail;
use crate::graph::Site;
use crate::{DType, Device, Gradients, Result, Tensor};

/// The scale stays between this and its reciprocal, so that neither can reach 0 or ∞ and stick there.
const LARGEST_SCALE: f64 = (1u64 << 60) as f64;

/// Keeps small gradients from vanishing in f16; see [`Stepper::loss_scale`](super::Stepper::loss_scale).
///
/// The loss is multiplied by the scale, and the gradients are divided by it in f32. If one of them is
/// not finite, the update is skipped and the scale halves. After enough good updates in a row it
/// doubles. The host is never told, so nothing waits for the device.
#[derive(Debug)]
pub struct LossScale {
    scale: Param,
    /// The good updates since the scale last changed.
    streak: Param,
    skipped: Param,
    initial: f64,
    interval: u32,
}

impl LossScale {
    /// A scale that starts at 65,536 and doubles after 2,000 good updates, as in PyTorch.
    #[track_caller]
    pub fn new(device: &Device) -> Self {
        Self::starting_at(65536.0, device)
    }

    /// A scale that starts at `initial`. A power of two changes no rounding.
    #[track_caller]
    pub fn starting_at(initial: f64, device: &Device) -> Self {
        Self {
            scale: Param::untracked(Tensor::full([], initial, DType::F32, device)),
            streak: Param::untracked(Tensor::zeros([], DType::U32, device)),
            skipped: Param::untracked(Tensor::zeros([], DType::U32, device)),
            initial,
            interval: 2000,
        }
    }

    /// Sets after how many good updates in a row the scale doubles.
    #[must_use]
    pub fn growth_interval(self, interval: u32) -> Self {
        Self { interval, ..self }
    }

    /// The present scale, as f32.
    pub fn value(&self) -> Tensor {
        self.scale.value()
    }

    /// How many updates were skipped, as u32.
    pub fn skipped(&self) -> Tensor {
        self.skipped.value()
    }

    /// What its gradients are marked with.
    pub(super) fn identity(&self) -> usize {
        self.scale.address()
    }

    pub(super) fn state(&self) -> State {
        let state = State::new().slot("scale", &self.scale);
        state.slot("streak", &self.streak).slot("skipped", &self.skipped)
    }

    /// The gradients of `loss`, scaled on their way and no longer at its end.
    #[track_caller]
    pub(super) fn backward(&self, loss: &Tensor) -> Result<Gradients> {
        Site::of("backward").enter(|| {
            self.check()?;
            let scale = self.value();
            let mut gradients = times(loss, &scale)?.backward()?;
            let inverse = scale.recip();
            for gradient in gradients.all_mut()? {
                *gradient = times(gradient, &inverse)?;
            }
            gradients.scaled_by = Some(self.identity());
            Ok(gradients)
        })
    }

    fn check(&self) -> Result<()> {
        let Self { initial, interval, .. } = *self;
        if !(LARGEST_SCALE.recip()..=LARGEST_SCALE).contains(&initial) {
            bail!(Argument, "the loss scale starts at {initial}, but must be from 2⁻⁶⁰ to 2⁶⁰");
        }
        if interval == 0 {
            bail!(Argument, "the loss scale's growth interval must be at least 1");
        }
        Ok(())
    }

    /// The next values of its slots.
    pub(super) fn updates(&self, overflows: &Tensor) -> [(&Param, Tensor); 3] {
        let (scale, streak) = (self.value(), self.streak.value() + 1);
        let grows = streak.ge(self.interval);
        let scale = overflows.select(&scale * 0.5, grows.select(&scale * 2, &scale));
        [
            (&self.scale, scale.clamp(LARGEST_SCALE.recip(), LARGEST_SCALE)),
            (&self.streak, (overflows | grows).select(0, streak)),
            (&self.skipped, self.skipped() + overflows.cast(DType::U32)),
        ]
    }
}

/// Whether any element is not finite, unless there are no gradients.
pub(super) fn overflows(gradients: &[Tensor]) -> Option<Tensor> {
    // Only ∞ and NaN leave anything when multiplied by zero, and no sum of zeros can overflow.
    let each = gradients.iter().map(|gradient| (gradient * 0.0).sum(..).is_nan());
    each.reduce(|any, next| any | next)
}
