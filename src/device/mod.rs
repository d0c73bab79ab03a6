//! Devices: a back end, with the graph, caches, counters and settings that belong to it.

mod settings;

pub use settings::CpuOptions;
pub(crate) use settings::{Logging, ptx_folder};

use crate::autodiff::Deferred;
use crate::error::bail;
use crate::eval::Evaluator;
use crate::graph::{Graph, NodeId};
use crate::{CpuPath, DType, Error, FusionLevel, Result};
use fusegrad_kernels::Backend;
use fusegrad_kernels::cpu::Cpu;
#[cfg(feature = "cuda")]
use fusegrad_kernels::cuda::Cuda;
#[cfg(feature = "wgpu")]
use fusegrad_kernels::wgpu::{Wgpu, WgpuOptions};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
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

/// A device's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernels run.
    pub kernels_launched: u64,
    /// Programs compiled. A kernel with reductions takes one for each of its passes on the CPU.
    pub kernels_compiled: u64,
    /// Batches of kernels handed to a GPU.
    pub submissions: u64,
    /// Evaluations whose structure was new, and had to be fused.
    pub plans_built: u64,
    /// Evaluations that reused a plan.
    pub plans_reused: u64,
    /// Optimizer steps among those that recorded neither their backward pass nor their update.
    pub steps_replayed: u64,
    /// Bytes in live tensors.
    pub bytes_in_use: usize,
    /// The most bytes in use at any time, a plan's temporaries included.
    pub peak_bytes: usize,
    /// Bytes in all buffers ever handed out, whether or not the pool had them.
    pub bytes_allocated: u64,
    /// Nodes in the lazy graph: live tensors, pending work and history.
    pub graph_nodes: usize,
}

impl Device {
    /// The CPU, with all its cores and its best instructions unless the environment says otherwise.
    ///
    /// If a `FUSEGRAD_*` variable makes no sense, the device's first tensor is that error.
    pub fn cpu() -> Self {
        Self::cpu_with(CpuOptions::default()).unwrap_or_else(|fault| {
            let cpu = Cpu::new(CpuPath::Portable, 1).expect("every machine has the portable path");
            Self::with_state(
                Box::new(cpu),
                Evaluator::new(Default::default(), Logging::Quiet),
                Some(fault),
            )
        })
    }

    /// The CPU on a chosen path or number of threads. Fails if the machine lacks that path.
    pub fn cpu_with(options: CpuOptions) -> Result<Self> {
        Self::new(Cpu::new(options.path()?, options.threads()?)?)
    }

    /// A device for the library's own use, which has every type and starts no thread.
    pub(crate) fn host() -> Result<Self> {
        Self::cpu_with(CpuOptions { threads: Some(1), ..CpuOptions::default() })
    }

    /// The NVIDIA GPU with this number, counted from 0. Fails, saying what is missing, if there is no
    /// such GPU or no driver.
    #[cfg(feature = "cuda")]
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::new(Cuda::new(ordinal)?)
    }

    /// The fastest GPU that wgpu finds, or a software one. Fails, saying what to install, if there
    /// is none.
    #[cfg(feature = "wgpu")]
    pub fn wgpu() -> Result<Self> {
        Self::wgpu_with(WgpuOptions::default())
    }

    /// As [`wgpu`](Self::wgpu), with options.
    #[cfg(feature = "wgpu")]
    pub fn wgpu_with(options: WgpuOptions) -> Result<Self> {
        Self::new(Wgpu::new(options)?)
    }

    /// The device that `FUSEGRAD_DEVICE` names. Without that, the first of these that there is: a
    /// GPU through CUDA, a real one through wgpu, the CPU.
    pub fn best() -> Result<Self> {
        if let Some(name) = settings::device_name()? {
            return name.parse();
        }
        #[cfg(feature = "cuda")]
        if let Ok(gpu) = Cuda::new(0) {
            return Self::new(gpu);
        }
        #[cfg(feature = "wgpu")]
        if let Some(gpu) = Wgpu::new(WgpuOptions::default()).ok().filter(|gpu| !gpu.is_software()) {
            return Self::new(gpu);
        }
        Self::cpu_with(CpuOptions::default())
    }

    /// A separate device on the same hardware, with its own tensors, counters and random stream. On a
    /// GPU this is much faster than opening it again, and the two share compiled kernels.
    pub fn sibling(&self) -> Result<Self> {
        let mut evaluator = Evaluator::new(self.fusion(), settings::logging()?);
        evaluator.set_tuning(self.tuning());
        let sibling = Self::with_state(self.backend().sibling()?, evaluator, self.0.fault.clone());
        sibling.set_find_nan(self.finds_nan());
        Ok(sibling)
    }

    fn new(backend: impl Backend + 'static) -> Result<Self> {
        let evaluator = Evaluator::new(settings::fusion_level()?, settings::logging()?);
        let device = Self::with_state(Box::new(backend), evaluator, None);
        device.set_find_nan(settings::finds_nan()?);
        Ok(device)
    }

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

    /// The totals so far.
    pub fn stats(&self) -> Stats {
        let (state, counters) = (self.lock(), self.backend().counters());
        Stats {
            kernels_compiled: counters.kernels_compiled,
            submissions: counters.submissions,
            bytes_in_use: counters.bytes_in_use,
            peak_bytes: counters.peak_bytes,
            bytes_allocated: counters.bytes_allocated,
            graph_nodes: state.graph.len(),
            ..state.evaluator.stats
        }
    }

    /// Starts measuring [`Stats::peak_bytes`] anew.
    pub fn reset_peak(&self) {
        self.backend().reset_peak();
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

/// Parses `"cpu"`, `"cuda"`, `"cuda:1"` for the second GPU, `"wgpu"`, or `"wgpu:baseline"` for wgpu under
/// WebGPU's default limits.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lowercase = name.trim().to_ascii_lowercase();
        let ordinal =
            lowercase.strip_prefix("cuda:").and_then(|number| number.parse::<usize>().ok());
        match if ordinal.is_some() { "cuda" } else { &lowercase } {
            "cpu" => Self::cpu_with(CpuOptions::default()),
            #[cfg(feature = "cuda")]
            "cuda" => Self::cuda(ordinal.unwrap_or(0)),
            #[cfg(not(feature = "cuda"))]
            "cuda" => bail!(Device, "fusegrad was built without its `cuda` feature"),
            #[cfg(feature = "wgpu")]
            "wgpu" => Self::wgpu(),
            #[cfg(feature = "wgpu")]
            "wgpu:baseline" => Self::wgpu_with(WgpuOptions { baseline: true }),
            #[cfg(not(feature = "wgpu"))]
            "wgpu" | "wgpu:baseline" => {
                bail!(Device, "fusegrad was built without its `wgpu` feature")
            }
            _ => bail!(
                Device,
                "there is no device {name:?}; the devices are cpu, cuda, cuda:N, wgpu and wgpu:baseline"
            ),
        }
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
