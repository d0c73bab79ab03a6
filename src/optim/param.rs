//! Updatable slots.

use crate::autodiff::Deferred;
use crate::error::bail;
use crate::eval::Update;
use crate::graph::{History, NodeId, Site};
use crate::tensor::{Handle, op};
use crate::{FusionLevel, Result, Tensor, eval};
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A shared slot that holds a tensor, and can be given another of the same shape and type. Clones
/// are the same slot.
#[derive(Clone)]
pub struct Param(Arc<Slot>);

struct Slot {
    value: Mutex<Tensor>,
    is_buffer: bool,
    is_frozen: AtomicBool,
}

impl Param {
    /// A trainable parameter. `value` is evaluated and detached; if it carries a mistake, so do the
    /// parameter's values.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        let value = op("Param::new", || {
            value.handle()?.expect_float()?;
            stored(value, History::Leaf)
        });
        Self::holding(value, false)
    }

    /// A slot that gets no gradient: an optimizer's state, or a running statistic.
    #[track_caller]
    pub fn untracked(value: Tensor) -> Self {
        Self::holding(op("Param::untracked", || stored(value, History::Untracked)), true)
    }

    fn holding(value: Tensor, is_buffer: bool) -> Self {
        Self(Arc::new(Slot { value: Mutex::new(value), is_buffer, is_frozen: false.into() }))
    }

    /// Whether it was made by [`untracked`](Self::untracked).
    pub fn is_buffer(&self) -> bool {
        self.0.is_buffer
    }

    /// Whether it is a parameter that is not being trained.
    pub fn is_frozen(&self) -> bool {
        self.0.is_frozen.load(Ordering::Relaxed)
    }

    /// Stops training a parameter: its values get no gradient, and an optimizer that has it leaves
    /// it and its state as they are.
    #[track_caller]
    pub fn freeze(&self) {
        self.set_frozen(true);
    }

    /// Lets a frozen parameter have gradients again.
    #[track_caller]
    pub fn unfreeze(&self) {
        self.set_frozen(false);
    }

    #[track_caller]
    fn set_frozen(&self, is_frozen: bool) {
        let mut slot = self.lock();
        if !self.is_buffer() && self.0.is_frozen.swap(is_frozen, Ordering::Relaxed) != is_frozen {
            *slot = op("freeze", || stored(slot.clone(), self.history()));
        }
    }

    /// Gives slots what `convert` makes of their values, which may have another type or device: all
    /// of them, or after an error none.
    pub(crate) fn convert(
        slots: impl Iterator<Item = Self>,
        convert: impl Fn(Tensor) -> Tensor,
    ) -> Result<()> {
        let converted = slots.map(|slot| {
            let value = stored(convert(slot.value().detach()), slot.history())?;
            Ok((slot, value))
        });
        for (slot, value) in converted.collect::<Result<Vec<_>>>()? {
            *slot.lock() = value;
        }
        Ok(())
    }

    fn history(&self) -> History {
        if self.is_buffer() || self.is_frozen() { History::Untracked } else { History::Leaf }
    }

    /// The present tensor. It keeps its values, whatever the slot is given later.
    pub fn value(&self) -> Tensor {
        self.lock().clone()
    }

    /// Replaces the value; see [`update`](Self::update).
    #[track_caller]
    pub fn set(&self, value: Tensor) -> Result<()> {
        Site::of("set").enter(|| Self::update([(self, value)]))
    }

    /// Replaces the value of an untracked slot without evaluating it, so that a running statistic is
    /// computed with whatever needs it next. Until then it keeps its operands alive, and reading it
    /// gives any error of that evaluation.
    #[track_caller]
    pub fn set_lazily(&self, value: Tensor) -> Result<()> {
        Site::of("set_lazily").enter(|| {
            let mut slot = self.lock();
            if !self.is_buffer() {
                bail!(Argument, "a trainable parameter is replaced with `set` or `update`");
            }
            *slot = successor(slot.handle()?, value)?;
            Ok(())
        })
    }

    /// Evaluates the new values together and puts them in their slots, detached: all of them, or
    /// after an error none. This is the last line of any optimizer.
    ///
    /// An old value that nothing else holds is overwritten in place. History through the old values
    /// is let go, and small results that depend on them and are still held are evaluated too.
    ///
    /// ```
    /// # use fusegrad::prelude::*;
    /// let weight = Param::new(Tensor::ones([2], DType::F32, &Device::cpu()));
    /// let gradient = weight.value().square().sum(..).backward()?.of(&weight)?;
    /// let moved = weight.value() - gradient.sign() * 0.25;
    /// Param::update([(&weight, moved)])?;
    /// assert_eq!(weight.value().to_vec::<f32>()?, [0.75, 0.75]);
    /// # Ok::<(), fusegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn update<P: Borrow<Self>>(updates: impl IntoIterator<Item = (P, Tensor)>) -> Result<()> {
        Self::update_at(updates, None)
    }

    /// The same at a fusion level other than the device's.
    #[track_caller]
    pub(crate) fn update_at<P: Borrow<Self>>(
        updates: impl IntoIterator<Item = (P, Tensor)>,
        level: Option<FusionLevel>,
    ) -> Result<()> {
        let (params, values): (Vec<P>, Vec<Tensor>) = updates.into_iter().unzip();
        let params: Vec<&Self> = params.iter().map(P::borrow).collect();
        Site::of("update").enter(|| Self::assign(&params, values, level))
    }

    fn assign(params: &[&Self], values: Vec<Tensor>, level: Option<FusionLevel>) -> Result<()> {
        let mut slots = lock_all(params)?;
        let next = slots.iter().zip(values).map(|(slot, value)| successor(slot.handle()?, value));
        let successors: Vec<Tensor> = next.collect::<Result<_>>()?;

        let Some(first) = slots.first() else { return Ok(()) };
        let (mut old, mut new) = (SmallVec::<NodeId, 32>::new(), SmallVec::<NodeId, 32>::new());
        for (slot, successor) in slots.iter().zip(&successors) {
            first.handle()?.expect_same_device(successor.handle()?)?;
            old.push(slot.handle()?.id);
            new.push(successor.handle()?.id);
        }
        eval::replace(first.device()?, &old, &new, level)?;
        slots.iter_mut().zip(successors).for_each(|(slot, successor)| **slot = successor);
        Ok(())
    }

    /// Gives the slots their next values by replaying a step, if one like this is known; see
    /// [`eval::replay`].
    pub(super) fn replay(params: &[&Self], pass: &Deferred, update: &Update) -> Result<bool> {
        let mut slots = lock_all(params)?;
        let handles = slots.iter_mut().filter_map(|slot| slot.0.as_mut().ok());
        let mut handles: SmallVec<&mut Handle, 32> =
            handles.filter(|handle| handle.device == *pass.device()).collect();
        // Anything else is a mistake, which the recorded step names.
        Ok(handles.len() == params.len() && eval::replay(pass, &mut handles, update)?)
    }

    /// What tells this slot from all others.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn lock(&self) -> MutexGuard<'_, Tensor> {
        self.0.value.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// No other thread may clone a value while it is overwritten. One order of locking for all threads
/// rules out deadlock.
fn lock_all<'p>(params: &[&'p Param]) -> Result<SmallVec<MutexGuard<'p, Tensor>, 32>> {
    let addresses = params.iter().map(|param| param.address());
    let mut order: SmallVec<(usize, usize), 32> = addresses.zip(0..).collect();
    order.sort_unstable();
    if order.array_windows().any(|[a, b]| a.0 == b.0) {
        bail!(Argument, "a parameter is given two new values");
    }
    let mut guards: SmallVec<_, 32> = params.iter().map(|_| None).collect();
    order.iter().for_each(|&(_, nth)| guards[nth] = Some(params[nth].lock()));
    Ok(guards.into_iter().flatten().collect())
}

fn stored(value: Tensor, history: History) -> Result<Tensor> {
    let tensor = value.handle()?.alias(history, &[])?;
    drop(value);
    eval([&tensor])?;
    Ok(tensor)
}

/// `value` as the next tensor of a slot that holds `old`.
fn successor(old: &Handle, value: Tensor) -> Result<Tensor> {
    let new = value.handle()?;
    old.expect_same_device(new)?;
    old.expect_same_dtype(new)?;
    if old.shape != new.shape {
        bail!(Shape, "the parameter is {:?}, but its new value is {:?}", old.shape, new.shape);
    }
    if old.is_tracked || new.is_tracked {
        new.alias(if old.is_tracked { History::Leaf } else { History::Untracked }, &[])
    } else {
        Ok(value)
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Param({})", self.value())
    }
}
