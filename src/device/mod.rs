//! Devices: a back end, with the graph, caches, counters and settings that belong to it.

mod open;
mod settings;
mod stats;

pub use settings::CpuOptions;
pub(crate) use settings::{Logging, ptx_folder};
pub use stats::Stats;

use crate::autodiff::Deferred;
use crate::error::bail;
use crate::eval::Evaluator;
use crate::graph::{Graph, NodeId};
use crate::{DType, Error, FusionLevel, Result};
use fusegrad_kernels::Backend;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Where tensors live and kernels run.
///
/// Clones are the same device. Each call of a constructor makes a separate one, with its own
/// caches, counters and random stream, whose tensors do not mix with another's.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    state: Mutex<State>,
    /// Why the device cannot be used, where its constructor had no way to say so.
    fault: Option<Error>,
    finds_nan: AtomicBool,
}

pub(crate) struct State {
    pub graph: Graph,
    pub evaluator: Evaluator,
    /// The backward passes that wait to be recorded, each with its result.
    pub deferred: BTreeMap<u64, (NodeId, Weak<Deferred>)>,
    seed: u64,
    draws: u64,
}

impl Device {
    fn with_state(backend: Box<dyn Backend>, evaluator: Evaluator, fault: Option<Error>) -> Self {
        let state = Mutex::new(State {
            graph: Graph::default(),
            evaluator,
            deferred: BTreeMap::new(),
            seed: 0,
            draws: 0,
        });
        Self(Arc::new(Shared { backend, state, fault, finds_nan: false.into() }))
    }

    /// How much later evaluations fuse.
    pub fn fusion(&self) -> FusionLevel {
        self.lock().evaluator.level
    }

    /// Sets how much later evaluations fuse.
    pub fn set_fusion(&self, level: FusionLevel) {
        self.lock().evaluator.level = level;
    }

    /// Whether evaluations look for NaN.
    #[inline]
    pub fn finds_nan(&self) -> bool {
        self.0.finds_nan.load(Ordering::Relaxed)
    }

    /// Sets whether an evaluation whose result would hold a NaN fails instead, naming the op and the
    /// line that made it. Each evaluation then runs about twice, and waits for the device.
    pub fn set_find_nan(&self, finds_nan: bool) {
        self.0.finds_nan.store(finds_nan, Ordering::Relaxed);
    }

    /// Restarts the random stream from `seed`. A new device has the seed 0.
    pub fn set_seed(&self, seed: u64) {
        self.set_random_state([seed, 0]);
    }

    /// The seed, and the number of draws since.
    pub(crate) fn random_state(&self) -> [u64; 2] {
        let state = self.lock();
        [state.seed, state.draws]
    }

    pub(crate) fn set_random_state(&self, [seed, draws]: [u64; 2]) {
        let mut state = self.lock();
        (state.seed, state.draws) = (seed, draws);
    }

    /// Whether tensors of this type can live here.
    pub fn supports(&self, dtype: DType) -> bool {
        self.backend().supports(dtype)
    }

    /// Waits until all work that was started has finished. It evaluates nothing.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.backend().synchronize()?)
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.backend().capabilities().is_none()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    /// No tensor of this device may be cloned or dropped while the guard is held.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.evaluator.replays.notice_thread();
        state
    }

    /// Runs `f` on the state, and then drops the custom rules that it made unreachable.
    #[inline]
    pub(crate) fn change<R>(&self, f: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.lock();
        let result = f(&mut state);
        if !state.graph.dead_rules.is_empty() && !state.graph.is_collecting {
            self.collect_rules(state);
        }
        result
    }

    /// A rule owns tensors, so it is dropped unlocked, and may doom further rules. The outermost
    /// caller collects them all, or a long chain would recurse.
    #[cold]
    fn collect_rules<'d>(&'d self, mut state: MutexGuard<'d, State>) {
        state.graph.is_collecting = true;
        while let Some(rule) = state.graph.dead_rules.pop() {
            drop(state);
            drop(rule);
            state = self.lock();
        }
        state.graph.is_collecting = false;
    }

    /// Fails unless a tensor of this type can be made here.
    pub(crate) fn admit(&self, dtype: DType) -> Result<()> {
        if let Some(fault) = &self.0.fault {
            return Err(fault.clone());
        }
        if !self.supports(dtype) {
            bail!(DType, "{self} has no {dtype}");
        }
        Ok(())
    }

    /// The key of the next random tensor.
    pub(crate) fn next_key(&self) -> [u32; 2] {
        let mut state = self.lock();
        state.draws = state.draws.wrapping_add(1);
        // An odd multiplier keeps a seed's keys distinct, and far from those of the next seeds.
        let key = state.seed.wrapping_add(state.draws.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        [key as u32, (key >> 32) as u32]
    }
}

/// Whether two values are clones of one device.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.backend().name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
