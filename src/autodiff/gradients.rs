//! What a backward pass gives.

use crate::error::bail;
use crate::graph::{Site, is_tracking};
use crate::{Device, Param, Result, Tensor};
use rustc_hash::FxHashMap;
use std::borrow::Borrow;
use std::fmt;

/// The gradients of one result, for the tracked tensors that it depends on.
pub struct Gradients {
    device: Device,
    /// By the serial numbers of those tensors, so that this keeps none of them alive.
    by_serial: FxHashMap<u64, Tensor>,
    /// Whether they were recorded with their history, so that one without any is a constant.
    have_history: bool,
    /// What tells the loss scale that they were computed under from others.
    pub(crate) scaled_by: Option<usize>,
}

/// Something whose gradient can be asked for: a [`Tensor`] or a [`Param`].
pub trait Differentiable {
    #[doc(hidden)]
    fn present_value(&self) -> Tensor;
}

impl Differentiable for Tensor {
    fn present_value(&self) -> Tensor {
        self.clone()
    }
}

impl Differentiable for Param {
    fn present_value(&self) -> Tensor {
        self.value()
    }
}

impl Gradients {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            by_serial: FxHashMap::default(),
            have_history: is_tracking(),
            scaled_by: None,
        }
    }

    pub(super) fn insert(&mut self, serial: u64, gradient: Tensor) {
        self.by_serial.insert(serial, gradient);
    }

    /// The gradient with respect to `x`, which may be an input or an intermediate result. It is an
    /// ordinary lazy tensor, which can be differentiated again.
    #[track_caller]
    pub fn of(&self, x: &impl Differentiable) -> Result<Tensor> {
        Site::of("gradient").enter(|| {
            let x = x.present_value();
            let gradient = &self.by_serial[&self.serial(&x)?];
            if gradient.is_tracked() || !is_tracking() || !self.have_history {
                return Ok(gradient.clone());
            }
            // It is constant in x, so its own gradient is zero like a sign's, not missing.
            gradient.with_surrogate([&x], |[x]| x.sign()).check()
        })
    }

    /// Whether there is a gradient with respect to `x`.
    pub fn contains(&self, x: &impl Differentiable) -> bool {
        self.serial(&x.present_value()).is_ok()
    }

    /// Moves out the gradients of `params`, for an optimizer of their own.
    #[track_caller]
    pub fn split_off<P: Borrow<Param>>(
        &mut self,
        params: impl IntoIterator<Item = P>,
    ) -> Result<Self> {
        let values: Vec<Tensor> = params.into_iter().map(|param| param.borrow().value()).collect();
        let serials: Vec<u64> = Site::of("split_off")
            .enter(|| values.iter().map(|value| self.serial(value)).collect())?;
        let by_serial =
            serials.iter().filter_map(|serial| self.by_serial.remove_entry(serial)).collect();
        Ok(Self { device: self.device.clone(), by_serial, ..*self })
    }

    /// The gradient with respect to `x`, or zeros if there is none.
    pub(super) fn or_zeros(&self, x: &Tensor) -> Result<Tensor> {
        match self.serial(x) {
            Ok(serial) => Ok(self.by_serial[&serial].clone()),
            Err(_) => x.zeros_like().check(),
        }
    }

    /// Moves out the gradient with respect to `x`, if there is one.
    pub(crate) fn take(&mut self, x: &Tensor) -> Result<Option<Tensor>> {
        Ok(self.key(x)?.and_then(|serial| self.by_serial.remove(&serial)))
    }

    /// Replaces the gradient with respect to `x`.
    pub(crate) fn replace(&mut self, x: &Tensor, gradient: Tensor) -> Result<()> {
        self.insert(self.serial(x)?, gradient.check()?);
        Ok(())
    }

    /// All gradients, in an order that is the same at each step.
    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        let mut all: Vec<_> = self.by_serial.iter_mut().collect();
        all.sort_unstable_by_key(|entry| *entry.0);
        all.into_iter().map(|entry| entry.1)
    }

    /// The key that a gradient with respect to `x` would have, unless that is on another device.
    fn key(&self, x: &Tensor) -> Result<Option<u64>> {
        let handle = x.handle()?;
        Ok((handle.device == self.device).then(|| handle.device.lock().graph[handle.id].serial))
    }

    /// The key of a gradient that is here.
    fn serial(&self, x: &Tensor) -> Result<u64> {
        if let Some(serial) = self.key(x)?.filter(|serial| self.by_serial.contains_key(serial)) {
            return Ok(serial);
        }
        let handle = x.handle()?;
        let described = handle.device.lock().graph[handle.id].describe();
        let why = if handle.is_tracked {
            "the result does not depend on it, or only through `detach`, `no_grad`, a comparison or a \
             cast to integers; or it is a parameter that was updated or split off since"
        } else {
            "it is not tracked; use the tensor that `requires_grad` returns"
        };
        bail!(Gradient, "{described} has no gradient: {why}")
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gradients of {} tensors", self.by_serial.len())
    }
}
