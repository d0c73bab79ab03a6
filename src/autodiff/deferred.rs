//! A backward pass that is recorded only once somebody needs it. An optimizer that can replay its
//! step never does.

use super::backward::{Found, Pass, propagate};
use crate::device::State;
use crate::graph::{NodeId, Site, is_tracking, with_grad};
use crate::tensor::Handle;
use crate::{Device, Result, Tensor, trace};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Deferred {
    device: Device,
    site: Site,
    /// Its key in the device's list, which is in the order of the calls of `backward`.
    ticket: u64,
    stage: Mutex<Stage>,
}

pub enum Stage {
    /// It counts as a handle of this result, and the device lists it.
    Waiting(NodeId),
    Recorded(Result<Found>),
    Spent,
}

impl Deferred {
    /// The pass from `result`, unless it would run a user's rule or could fail: both belong at the
    /// call of `backward`.
    pub fn of(result: &Handle) -> Option<Arc<Self>> {
        if !is_tracking() || trace::is_tracing() {
            return None;
        }
        let (device, id) = (&result.device, result.id);
        let state = &mut *device.lock();
        let node = &mut state.graph[id];
        if !node.history.needs_inputs() || node.is_opaque {
            return None;
        }
        node.handles += 1;
        let stage = Mutex::new(Stage::Waiting(id));
        let ticket = state.deferred.last_key_value().map_or(0, |(last, _)| last + 1);
        let deferred =
            Arc::new(Self { device: device.clone(), site: Site::current(), ticket, stage });
        state.deferred.insert(ticket, (id, Arc::downgrade(&deferred)));
        Some(deferred)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// It is locked after any parameters and before the device.
    pub fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records the pass as `backward` would have, unless that has been done.
    pub fn record(&self) {
        let mut stage = self.stage();
        let Stage::Waiting(id) = *stage else { return };
        let result = Tensor(Ok(Handle::to(&mut self.device.lock().graph, id)));
        let pass = || propagate(result.handle()?, result.ones_like(), &mut Pass::default());
        *stage = Stage::Recorded(trace::unseen(|| with_grad(|| self.site.enter(pass))));
        self.device.change(|state| self.release(state, id));
    }

    /// The gradients. It has them only once.
    pub fn take(&self) -> Result<Found> {
        self.record();
        match std::mem::replace(&mut *self.stage(), Stage::Spent) {
            Stage::Recorded(found) => found,
            _ => Ok(Found::default()),
        }
    }

    /// Ends the stage of waiting, as far as the device is concerned.
    pub fn release(&self, state: &mut State, result: NodeId) {
        state.deferred.remove(&self.ticket);
        state.graph.drop_handle(result);
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        if let Stage::Waiting(id) = *self.stage.get_mut().unwrap_or_else(PoisonError::into_inner) {
            self.device.change(|state| self.release(state, id));
        }
    }
}
