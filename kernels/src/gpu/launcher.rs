//! Hands work to a GPU's driver, from another thread while the jobs follow each other closely.
//!
//! A driver takes as long over a job as the host takes to record it, or longer. With this, the two overlap.

use crate::Error;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The jobs that may wait for the worker.
const BACKLOG: u64 = 64;

/// With fewer cores, the worker would spin on one that is needed.
const LEAST_CORES: usize = 4;

/// A longer wait for the worker is one for the GPU, and sleeps.
const LONGEST_SPIN: Duration = Duration::from_millis(3);
const NAP: Duration = Duration::from_micros(100);

/// Work for a GPU's queue.
pub trait Job: Send + Sized + 'static {
    /// Jobs that come sooner after each other wake the worker, and it sleeps after this long a gap.
    const SHORT_GAP: Duration;

    /// So many that are waiting go to the driver together.
    const AT_ONCE: usize;

    /// Gives them to the driver, in order. There is at least one.
    fn submit(jobs: &[Self]) -> Result<(), Error>;
}

/// Submits jobs in order.
pub struct Launcher<J> {
    /// Started by the first short gap; `None` if there can be no worker.
    worker: OnceLock<Option<Worker<J>>>,
    opened: Instant,
    /// When the last direct launch was, in nanoseconds from then.
    last_launch: AtomicU64,
    sent: AtomicU64,
    /// A count that the worker has reached. Its own is on a line that it keeps writing.
    known_done: AtomicU64,
}

struct Worker<J> {
    /// `None` only wakes it.
    jobs: SyncSender<Option<J>>,
    report: Arc<Report>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Report {
    done: AtomicU64,
    is_awake: Apart<AtomicBool>,
    /// It lasts, since what later jobs read was never written.
    failure: OnceLock<Error>,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl<J: Job> Default for Launcher<J> {
    fn default() -> Self {
        let (worker, last_launch, sent, known_done) = Default::default();
        Self { worker, opened: Instant::now(), last_launch, sent, known_done }
    }
}

impl<J: Job> Launcher<J> {
    /// Queues the job behind all earlier ones. A failure may be reported only by a later call.
    pub fn launch(&self, job: J) -> Result<(), Error> {
        if let Some(Some(worker)) = self.worker.get()
            && worker.report.is_awake.0.load(Relaxed)
        {
            // Blocking on a full channel would have the worker wake us after every job.
            let sent = self.sent.load(Relaxed);
            if sent >= self.known_done.load(Relaxed) + BACKLOG {
                self.known_done.store(worker.wait_for(sent - BACKLOG / 2)?, Relaxed);
            }
            self.sent.fetch_add(1, Relaxed);
            worker.jobs.send(Some(job)).map_err(|_| stopped())?;
            return Ok(());
        }
        self.drain()?;
        let now = self.opened.elapsed().as_nanos() as u64;
        let gap = Duration::from_nanos(now.saturating_sub(self.last_launch.swap(now, Relaxed)));
        let has_cores = || thread::available_parallelism().is_ok_and(|n| n.get() >= LEAST_CORES);
        if gap < J::SHORT_GAP
            && let Some(worker) = self.worker.get_or_init(|| has_cores().then(Worker::start)?)
        {
            let _ = worker.jobs.try_send(None);
        }
        J::submit(&[job])
    }

    /// Waits until the driver has every job, and those are dropped. Any other use of the queue has to
    /// follow this.
    pub fn drain(&self) -> Result<(), Error> {
        let Some(Some(worker)) = self.worker.get() else { return Ok(()) };
        worker.wait_for(self.sent.load(Relaxed)).map(drop)
    }
}

impl<J> Drop for Launcher<J> {
    fn drop(&mut self) {
        if let Some(Some(Worker { jobs, thread, .. })) = self.worker.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

fn stopped() -> Error {
    Error::Failed("the thread that submits the GPU's work has panicked".into())
}

impl<J: Job> Worker<J> {
    fn start() -> Option<Self> {
        let ((jobs, inbox), report) =
            (sync_channel(2 * BACKLOG as usize), Arc::<Report>::default());
        let own = report.clone();
        let builder = thread::Builder::new().name("fusegrad-launch".into());
        let thread = builder.spawn(move || serve(&inbox, &own)).ok()?;
        Some(Self { jobs, report, thread })
    }

    /// Gives the number of jobs done, once it is at least `count`.
    fn wait_for(&self, count: u64) -> Result<u64, Error> {
        let mut since = None;
        loop {
            let done = self.report.done.load(Acquire);
            if done >= count {
                return self.report.failure.get().map_or(Ok(done), |error| Err(error.clone()));
            }
            if self.thread.is_finished() {
                return Err(stopped());
            }
            match since.get_or_insert_with(Instant::now).elapsed() < LONGEST_SPIN {
                true => thread::yield_now(),
                false => thread::sleep(NAP),
            }
        }
    }
}

impl Report {
    fn submit<J: Job>(&self, jobs: &mut Vec<J>) {
        // After a failure, a kernel could take its indices from a buffer that was never written.
        if self.failure.get().is_none()
            && let Err(error) = J::submit(jobs)
        {
            let _ = self.failure.set(error);
        }
        let count = jobs.drain(..).count();
        self.done.fetch_add(count as u64, Release);
    }
}

fn serve<J: Job>(inbox: &Receiver<Option<J>>, report: &Report) {
    let mut jobs = Vec::new();
    while let Ok(first) = inbox.recv() {
        report.is_awake.0.store(true, Relaxed);
        jobs.extend(first);
        let mut last_job = Instant::now();
        loop {
            let is_idle = jobs.len() < J::AT_ONCE
                && match inbox.try_recv() {
                    Ok(next) => {
                        jobs.extend(next);
                        continue;
                    }
                    Err(TryRecvError::Empty) => last_job.elapsed() >= J::SHORT_GAP,
                    Err(TryRecvError::Disconnected) => true,
                };
            if !jobs.is_empty() {
                report.submit(&mut jobs);
                last_job = Instant::now();
            } else if is_idle {
                break;
            }
        }
        report.is_awake.0.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    type Log = Arc<Mutex<Vec<(usize, bool)>>>;

    /// Notes its number and whether the worker ran it. Job 1000 fails.
    struct Note(usize, Log);

    impl Job for Note {
        const SHORT_GAP: Duration = Duration::from_secs(3600);

        const AT_ONCE: usize = 3;

        fn submit(jobs: &[Self]) -> Result<(), Error> {
            assert!((1..=Self::AT_ONCE).contains(&jobs.len()));
            let on_worker = thread::current().name() == Some("fusegrad-launch");
            jobs.iter().try_for_each(|Self(number, log)| {
                log.lock().unwrap().push((*number, on_worker));
                if *number == 1000 { Err(Error::Failed("job 1000".into())) } else { Ok(()) }
            })
        }
    }

    #[test]
    fn a_worker_keeps_the_order_and_submits_nothing_after_a_failure() {
        let (launcher, log) = (Launcher::default(), Log::default());
        let worker = launcher.worker.get_or_init(Worker::start).as_ref().unwrap();
        launcher.launch(Note(0, log.clone())).unwrap();
        while !worker.report.is_awake.0.load(Relaxed) {
            thread::yield_now();
        }
        (1..1000).try_for_each(|number| launcher.launch(Note(number, log.clone()))).unwrap();
        launcher.drain().unwrap();
        assert_eq!(Arc::strong_count(&log), 1);

        let refused =
            (1000..2000).try_for_each(|number| launcher.launch(Note(number, log.clone())));
        for result in [refused, launcher.drain(), launcher.drain()] {
            assert!(result.unwrap_err().to_string().contains("job 1000"));
        }
        let expected: Vec<_> = (0..=1000).map(|number| (number, number > 0)).collect();
        assert_eq!(*log.lock().unwrap(), expected);
    }
}
