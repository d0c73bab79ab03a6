//! Runs a plan's launches: one after another on all threads, or a strand of them on each thread.

use super::compiler::Compiler;
use super::launch::{Address, Context, Prepared};
use super::memory::Block;
use super::streams::Streams;
use super::threads::Threads;
use crate::{Buffer, Demands, Error, Executable, Launch};
use smallvec::SmallVec;
use std::sync::{Arc, OnceLock};

pub struct Sequence {
    /// Each stage has strands that run side by side, or a single one that has all threads.
    stages: Vec<Vec<Vec<Step>>>,
    demands: Demands,
    threads: Arc<Threads>,
}

struct Step {
    launch: Prepared,
    /// Its position in the plan.
    number: usize,
    /// The numbers of its scalars.
    scalars: Vec<usize>,
}

impl Sequence {
    pub fn new(
        launches: &[Launch],
        compiler: &Compiler,
        threads: &Arc<Threads>,
    ) -> Result<Self, Error> {
        let demands = Demands::of(launches)?;
        let mut streams = Streams::of(launches).into_iter().enumerate();
        let mut prepare = |stage: &[Launch]| {
            let strands = Launch::strands(stage);
            let threads = if strands.clone().count() > 1 { 1 } else { threads.count() };
            let mut step = |launch: &Launch| {
                let (number, streams) = streams.next().expect("each launch has them");
                let scalars = launch.scalars.clone();
                Step { launch: Prepared::new(launch, compiler, threads, &streams), number, scalars }
            };
            strands.map(|strand| strand.iter().map(&mut step).collect()).collect()
        };
        let stages = Launch::stages(launches).map(&mut prepare).collect();
        Ok(Self { stages, demands, threads: threads.clone() })
    }
}

impl Executable for Sequence {
    fn run(&self, slots: &mut [Buffer], scalars: &[u64]) -> Result<(), Error> {
        self.demands.check(slots, scalars, Block::len)?;
        let mut addresses = SmallVec::<Address, 64>::new();
        for buffer in slots.iter() {
            addresses.push(Address(buffer.storage::<Block>()?.as_ptr()));
        }
        let slots = &addresses[..];
        let run = |steps: &[Step], threads: &Threads| {
            steps.iter().try_for_each(|step| {
                let scalars: SmallVec<u64, 32> = step.scalars.iter().map(|&n| scalars[n]).collect();
                // SAFETY: the demands were checked, which also keeps strands out of each other's
                // memory, and pooled blocks have the overread behind them.
                unsafe {
                    step.launch.run(Context { slots, scalars: &scalars, threads }, step.number)
                }
            })
        };
        for strands in &self.stages {
            if let [only] = &strands[..] {
                run(only, &self.threads)?;
                continue;
            }
            let failure = OnceLock::new();
            self.threads.run(strands.len(), &|strand| {
                if let Err(error) = run(&strands[strand], &Threads::new(1)) {
                    failure.get_or_init(|| error);
                }
            });
            failure.into_inner().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
