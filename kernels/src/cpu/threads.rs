//! A fork-join pool whose workers spin for a while before they park, so that a fork costs a few
//! cache misses and no system call.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Long enough to bridge the gaps within and between training steps.
const SPIN_TIME: Duration = Duration::from_micros(400);

/// A few microseconds' worth. Yielding lets the awaited thread run when it shares our core.
const SPINS_PER_YIELD: usize = 128;

/// A fixed number of threads, of which the caller is one.
pub struct Threads {
    count: usize,
    /// Started at the first fork, and locked for the length of each.
    crew: Mutex<Option<Crew>>,
}

impl Threads {
    /// A pool of `count` threads, the caller included. No worker starts before the first fork.
    pub fn new(count: usize) -> Self {
        Self { count: count.max(1), crew: Mutex::new(None) }
    }

    /// How many threads may take part in a fork.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Runs `task` once for each of `0..tasks`, and returns when all are done.
    ///
    /// Each thread starts on its own contiguous share of the indices, so consecutive kernels find
    /// their data in the same core's cache, and then steals from the others. While the pool is busy
    /// with another call, the caller runs every task itself. A panic in a task reaches the caller.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if self.count > 1
            && (2..=Share::MAX_TASKS).contains(&tasks)
            && let Ok(mut crew) = self.crew.try_lock()
        {
            let panic = crew.get_or_insert_with(|| Crew::start(self.count)).run(tasks, task);
            drop(crew);
            if let Some(payload) = panic {
                resume_unwind(payload);
            }
        } else {
            (0..tasks).for_each(task);
        }
    }
}

type Panic = Box<dyn Any + Send>;

/// One fork. It lives on the caller's stack.
struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    first_panic: Mutex<Option<Panic>>,
}

/// One thread's part of a job, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The tasks that nobody has claimed: the first in the low half, the end in the high half.
    unclaimed: AtomicU64,
    unfinished: AtomicUsize,
    /// A [`Job`], valid while any task of the share is unfinished.
    job: AtomicPtr<()>,
}

/// Thieves take from the back, so the owner's tasks stay contiguous.
#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Share {
    const MAX_TASKS: usize = u32::MAX as usize;

    fn offer(&self, job: &Job, first: u64, end: u64) {
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.unfinished.store((end - first) as usize, Relaxed);
        self.unclaimed.store(end << 32 | first, Release);
    }

    fn has_unclaimed(&self) -> bool {
        let range = self.unclaimed.load(Relaxed);
        range as u32 != (range >> 32) as u32
    }

    fn claim(&self, from: End) -> Option<usize> {
        let mut index = 0;
        let claimed = self.unclaimed.try_update(Acquire, Relaxed, |range| {
            let (first, end) = (range as u32, (range >> 32) as u32);
            let rest;
            (index, rest) = match from {
                _ if first == end => return None,
                End::Front => (first, range + 1),
                End::Back => (end - 1, range - (1 << 32)),
            };
            Some(rest)
        });
        claimed.ok().map(|_| index as usize)
    }

    fn drain(&self, from: End) {
        while let Some(index) = self.claim(from) {
            // SAFETY: the pointer is read after the claim, so it belongs to the job that offered
            // the task, and that job's caller waits until the task is counted as finished below.
            let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (job.task)(index))) {
                let mut first = job.first_panic.lock().unwrap_or_else(PoisonError::into_inner);
                first.get_or_insert(payload);
            }
            self.unfinished.fetch_sub(1, Release);
        }
    }
}

/// What the caller and the workers have in common.
struct Board {
    /// The caller's, then each worker's.
    shares: Box<[Share]>,
    closed: AtomicBool,
}

impl Board {
    fn take_part(&self, seat: usize) {
        self.shares[seat].drain(End::Front);
        for other in self.shares[seat + 1..].iter().chain(&self.shares[..seat]) {
            other.drain(End::Back);
        }
    }

    fn serve(&self, seat: usize) {
        let mut idle_since = Instant::now();
        while !self.closed.load(Relaxed) {
            if spin_or_yield(|| self.shares[seat].has_unclaimed()) {
                self.take_part(seat);
                idle_since = Instant::now();
            } else if idle_since.elapsed() > SPIN_TIME {
                // Every offer is followed by an unpark, whose token makes this return at once.
                thread::park();
                idle_since = Instant::now();
            }
        }
    }
}

/// Whether `ready` came true within a short spin. If not, the core is offered to other threads.
fn spin_or_yield(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

/// The running workers.
struct Crew {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

impl Crew {
    fn start(threads: usize) -> Self {
        let shares = (0..threads).map(|_| Share::default()).collect();
        let board = Arc::new(Board { shares, closed: AtomicBool::new(false) });
        let spawn = |seat| {
            let board = Arc::clone(&board);
            let builder = thread::Builder::new().name(format!("fusegrad-{seat}"));
            builder.spawn(move || board.serve(seat)).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        Self { board, workers }
    }

    fn run(&mut self, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> Option<Panic> {
        let job = Job { task, first_panic: Mutex::new(None) };
        let shares = &self.board.shares[..tasks.min(self.workers.len() + 1)];
        let boundary = |seat: usize| seat as u64 * tasks as u64 / shares.len() as u64;
        for (seat, share) in shares.iter().enumerate() {
            share.offer(&job, boundary(seat), boundary(seat + 1));
        }
        for worker in &self.workers[..shares.len() - 1] {
            worker.thread().unpark();
        }
        self.board.take_part(0);
        for share in shares {
            while !spin_or_yield(|| share.unfinished.load(Acquire) == 0) {}
        }
        job.first_panic.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.closed.store(true, Relaxed);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker catches its tasks' panics, so there is no failure to pass on.
            let _ = worker.join();
        }
    }
}
