//! What a backward pass gives.

use super::Deferred;
use super::backward::Found;
use crate::error::bail;
use crate::graph::{Site, is_tracking};
use crate::{Device, Param, Result, Tensor};
use std::borrow::Borrow;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// The gradients of one result, for the tracked tensors that it depends on.
pub struct Gradients {
    device: Device,
    /// It is set at once, or else by the deferred pass when it is first needed.
    found: OnceLock<Result<Found>>,
    deferred: Option<Arc<Deferred>>,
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
    pub(super) fn new(device: &Device, found: Found) -> Self {
        let (device, found, have_history) = (device.clone(), Ok(found).into(), is_tracking());
        Self { device, found, deferred: None, have_history, scaled_by: None }
    }

    pub(super) fn deferred(pass: Arc<Deferred>) -> Self {
        let (device, found) = (pass.device().clone(), OnceLock::new());
        Self { device, found, deferred: Some(pass), have_history: true, scaled_by: None }
    }

    /// The backward pass, if nobody has looked at its gradients.
    pub(crate) fn waiting(&self) -> Option<&Deferred> {
        self.deferred.as_deref().filter(|_| self.found.get().is_none())
    }

    fn found(&self) -> Result<&Found> {
        let record = || self.deferred.as_ref().expect("it was not set at once").take();
        self.found.get_or_init(record).as_ref().map_err(Clone::clone)
    }

    fn found_mut(&mut self) -> Result<&mut Found> {
        self.found()?;
        Ok(self.found.get_mut().and_then(|found| found.as_mut().ok()).expect("it was just found"))
    }

    /// The gradient with respect to `x`, which may be an input or an intermediate result. It is an
    /// ordinary lazy tensor, which can be differentiated again.
    #[track_caller]
    pub fn of(&self, x: &impl Differentiable) -> Result<Tensor> {
        Site::of("gradient").enter(|| {
            let x = x.present_value();
            let gradient = &self.found()?[&self.serial(&x)?];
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

    /// Moves out the gradients of `params`, for an optimizer of their own. Frozen ones are passed over.
    #[track_caller]
    pub fn split_off<P: Borrow<Param>>(
        &mut self,
        params: impl IntoIterator<Item = P>,
    ) -> Result<Self> {
        let trained = params.into_iter().filter(|param| !param.borrow().is_frozen());
        let values: Vec<Tensor> = trained.map(|param| param.borrow().value()).collect();
        let serials: Vec<u64> = Site::of("split_off")
            .enter(|| values.iter().map(|value| self.serial(value)).collect())?;
        let all = self.found_mut()?;
        let found =
            Ok(serials.iter().filter_map(|serial| all.remove_entry(serial)).collect()).into();
        Ok(Self { device: self.device.clone(), found, deferred: None, ..*self })
    }

    /// The gradient with respect to `x`, or zeros if there is none.
    pub(super) fn or_zeros(&self, x: &Tensor) -> Result<Tensor> {
        match self.serial(x) {
            Ok(serial) => Ok(self.found()?[&serial].clone()),
            Err(_) => x.zeros_like().check(),
        }
    }

    /// Moves out the gradient with respect to `x`, if there is one.
    pub(crate) fn take(&mut self, x: &Tensor) -> Result<Option<Tensor>> {
        let (key, found) = (self.key(x)?, self.found_mut()?);
        Ok(key.and_then(|serial| found.remove(&serial)))
    }

    /// Replaces the gradient with respect to `x`.
    pub(crate) fn replace(&mut self, x: &Tensor, gradient: Tensor) -> Result<()> {
        let serial = self.serial(x)?;
        self.found_mut()?.insert(serial, gradient.check()?);
        Ok(())
    }

    /// All gradients, in an order that is the same at each step.
    pub(crate) fn all_mut(&mut self) -> Result<impl Iterator<Item = &mut Tensor>> {
        let mut all: Vec<_> = self.found_mut()?.iter_mut().collect();
        all.sort_unstable_by_key(|entry| *entry.0);
        Ok(all.into_iter().map(|entry| entry.1))
    }

    /// The key that a gradient with respect to `x` would have, unless that is on another device.
    fn key(&self, x: &Tensor) -> Result<Option<u64>> {
        let handle = x.handle()?;
        Ok((handle.device == self.device).then(|| handle.device.lock().graph[handle.id].serial))
    }

    /// The key of a gradient that is here.
    fn serial(&self, x: &Tensor) -> Result<u64> {
        let found = self.found()?;
        if let Some(serial) = self.key(x)?.filter(|serial| found.contains_key(serial)) {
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
        write!(f, "Gradients of {} tensors", self.found().map_or(0, Found::len))
    }
}
