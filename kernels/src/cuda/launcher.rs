//! Launches single kernels, from another thread while they follow each other closely.
//!
//! The driver takes about as long over a launch as the host takes to record a small evaluation. With
//! this, the two overlap.

use super::context::{Handle, check};
use crate::Error;
use cudarc::driver::sys;
use smallvec::SmallVec;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Launches that come sooner after each other wake the worker, and it sleeps after this long a gap.
const SHORT_GAP: Duration = Duration::from_micros(30);

/// The launches that may wait for the worker.
const BACKLOG: usize = 64;

/// With fewer cores, the worker would spin on one that is needed.
const LEAST_CORES: usize = 4;

/// A kernel with its arguments.
#[derive(Clone)]
pub struct Call {
    pub function: Handle<sys::CUfunction>,
    pub groups: u32,
    pub workgroup: u32,
    /// The kernel's parameter. The driver copies it, so changing it affects nothing that is queued.
    pub arguments: SmallVec<[u32; 32]>,
}

/// Where calls go.
#[derive(Clone, Copy)]
pub struct Stream {
    pub context: Handle<sys::CUcontext>,
    pub handle: Handle<sys::CUstream>,
    pub launches_early: bool,
}

impl Stream {
    /// # Safety
    /// The stream and the function are alive, and the arguments are of buffers that meet its demands.
    pub unsafe fn launch(self, call: &Call) -> Result<(), Error> {
        // SAFETY: all zeros are a valid attribute, which is ignored.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let configuration = sys::CUlaunchConfig {
            gridDimX: call.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: call.workgroup,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: self.handle.0,
            attrs: &mut early,
            numAttrs: self.launches_early.into(),
        };
        let mut parameters = [call.arguments.as_ptr().cast_mut().cast()];
        // SAFETY: the kernel stays inside its buffers, and touches none before earlier work is done.
        unsafe {
            check(sys::cuCtxSetCurrent(self.context.0))?;
            check(sys::cuLaunchKernelEx(
                &configuration,
                call.function.0,
                parameters.as_mut_ptr(),
                std::ptr::null_mut(),
            ))
        }
    }
}

pub struct Launcher {
    /// Started by the first short gap; `None` if there can be no worker.
    worker: OnceLock<Option<Worker>>,
    opened: Instant,
    /// When the last direct launch was, in nanoseconds from then.
    last_launch: AtomicU64,
    sent: AtomicU64,
}

struct Worker {
    /// `None` only wakes it.
    calls: SyncSender<Option<Call>>,
    report: Arc<Report>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Report {
    done: AtomicU64,
    is_awake: Apart<AtomicBool>,
    /// It lasts, since what later kernels read was never written.
    failure: OnceLock<Error>,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl Launcher {
    pub fn new() -> Self {
        let (worker, last_launch, sent) = Default::default();
        Self { worker, opened: Instant::now(), last_launch, sent }
    }

    /// Queues the call behind all earlier ones. A failure may be reported only by [`Self::drain`].
    ///
    /// # Safety
    /// As for [`Stream::launch`], until the next drain. The stream is always the same.
    pub unsafe fn launch(&self, stream: Stream, call: &Call) -> Result<(), Error> {
        if let Some(Some(worker)) = self.worker.get()
            && worker.report.is_awake.0.load(Relaxed)
        {
            self.sent.fetch_add(1, Relaxed);
            worker.calls.send(Some(call.clone())).expect("the worker outlives its sender");
            return Ok(());
        }
        self.drain()?;
        let now = self.opened.elapsed().as_nanos() as u64;
        let gap = Duration::from_nanos(now.saturating_sub(self.last_launch.swap(now, Relaxed)));
        if gap < SHORT_GAP
            && let Some(worker) = self.worker.get_or_init(|| Worker::start(stream))
        {
            let _ = worker.calls.try_send(None);
        }
        // SAFETY: the caller's.
        unsafe { stream.launch(call) }
    }

    /// Waits until the driver has every call. Any other use of the stream has to follow this.
    pub fn drain(&self) -> Result<(), Error> {
        let Some(Some(Worker { report, .. })) = self.worker.get() else { return Ok(()) };
        let sent = self.sent.load(Relaxed);
        while report.done.load(Acquire) < sent {
            thread::yield_now();
        }
        report.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Lets the worker finish its calls, and ends it.
    pub fn stop(&mut self) {
        if let Some(Some(Worker { calls, thread, .. })) = self.worker.take() {
            drop(calls);
            let _ = thread.join();
        }
    }
}

impl Worker {
    fn start(stream: Stream) -> Option<Self> {
        thread::available_parallelism().ok().filter(|cores| cores.get() >= LEAST_CORES)?;
        let ((calls, inbox), report) = (sync_channel(BACKLOG), Arc::<Report>::default());
        let own = report.clone();
        let builder = thread::Builder::new().name("fusegrad-launch".into());
        let thread = builder.spawn(move || serve(stream, &inbox, &own)).ok()?;
        Some(Self { calls, report, thread })
    }
}

fn serve(stream: Stream, inbox: &Receiver<Option<Call>>, report: &Report) {
    while let Ok(first) = inbox.recv() {
        report.is_awake.0.store(true, Relaxed);
        let (mut next, mut last_call) = (first, Instant::now());
        loop {
            if let Some(call) = next {
                // After a failure, a kernel could take its indices from a buffer that was never written.
                if report.failure.get().is_none()
                    // SAFETY: the sender keeps all that the call needs alive until it is counted as done.
                    && let Err(error) = unsafe { stream.launch(&call) }
                {
                    let _ = report.failure.set(error);
                }
                report.done.fetch_add(1, Release);
                last_call = Instant::now();
            }
            next = match inbox.try_recv() {
                Ok(next) => next,
                Err(TryRecvError::Empty) if last_call.elapsed() < SHORT_GAP => None,
                Err(_) => break,
            };
        }
        report.is_awake.0.store(false, Relaxed);
    }
}
