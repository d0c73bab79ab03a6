//! Runs a plan: kernel by kernel the first time, and as a graph when it comes again.

use super::context::Context;
use super::graph::Graph;
use super::module::Function;
use super::step::Step;
use super::{Cuda, Pool, Storage, transfer};
use crate::gpu::{Check, Sequence, lock};
use crate::{Buffer, Demands, Error, Executable};
use smallvec::SmallVec;
use std::sync::{Arc, Mutex};

pub struct Replay {
    stretches: Mutex<Vec<Stretch>>,
    first_scratch: usize,
    scratch: Vec<usize>,
    demands: Demands,
    context: Arc<Context>,
    pool: Arc<Pool>,
}

/// Steps that run without the host, and the check whose verdict it then reads.
struct Stretch {
    /// It is dropped before the functions that it launches.
    graph: Option<Graph>,
    steps: Vec<Step>,
    check: Option<Check>,
    has_run: bool,
}

impl Replay {
    pub fn new(
        sequence: Sequence,
        functions: Vec<Function>,
        demands: Demands,
        device: &Cuda,
    ) -> Self {
        let Sequence { dispatches, checks, first_scratch, scratch, .. } = sequence;
        let mut steps =
            dispatches.iter().zip(functions).map(|(d, function)| Step::new(d, function));
        let (mut stretches, mut done) = (Vec::new(), 0);
        for check in checks.into_iter().map(Some).chain([None]) {
            let end = check.map_or(dispatches.len(), |check| check.after);
            let steps = steps.by_ref().take(end - done).collect();
            stretches.push(Stretch { graph: None, steps, check, has_run: false });
            done = end;
        }
        let (context, pool) = (device.context.clone(), device.pool.clone());
        Self { stretches: Mutex::new(stretches), first_scratch, scratch, demands, context, pool }
    }
}

impl Stretch {
    /// # Safety
    /// The addresses are of buffers of the context's that meet the steps' demands.
    unsafe fn queue(
        &mut self,
        addresses: &[u64],
        scalars: &[u64],
        context: &Arc<Context>,
    ) -> Result<(), Error> {
        if self.graph.is_some() {
            context.enter()?;
        }
        // After a failure the graph may lack some of the steps' arguments, and so is not put back.
        let mut graph = self.graph.take();
        for (nth, step) in self.steps.iter_mut().enumerate() {
            if let (true, Some(graph)) = (step.bind(addresses, scalars), &mut graph) {
                graph.update(nth, step)?;
            }
        }
        if std::mem::replace(&mut self.has_run, true) && graph.is_none() && self.steps.len() > 1 {
            graph = Some(Graph::new(&self.steps, context.clone())?);
        }
        // SAFETY: the steps are bound to those buffers.
        unsafe {
            match &mut graph {
                Some(graph) => graph.launch()?,
                None => self.steps.iter().try_for_each(|step| context.launch(&step.call))?,
            }
        }
        self.graph = graph;
        Ok(())
    }
}

impl Executable for Replay {
    fn run(&self, slots: &mut [Buffer], scalars: &[u64]) -> Result<(), Error> {
        self.demands.check(slots, scalars, |storage: &Storage| storage.bytes)?;
        let scratch = self.scratch.iter().map(|&bytes| self.pool.allocate(bytes));
        let scratch: Vec<Storage> = scratch.collect::<Result<_, _>>()?;
        let mut addresses = SmallVec::<u64, 64>::new();
        for slot in &slots[..self.first_scratch] {
            addresses.push(slot.storage::<Storage>()?.buffer);
        }
        addresses.extend(scratch.iter().map(|storage| storage.buffer));

        for stretch in lock(&self.stretches).iter_mut().filter(|stretch| !stretch.steps.is_empty())
        {
            // SAFETY: the demands were checked, and the pool frees nothing before queued work is done.
            unsafe { stretch.queue(&addresses, scalars, &self.context) }?;
            self.pool.count(|counters| counters.submissions += 1);
            if let Some(check) = stretch.check {
                let (storage, mut verdict) = (&scratch[check.slot - self.first_scratch], [0; 4]);
                transfer::download(&self.context, storage, bytemuck::cast_slice_mut(&mut verdict))?;
                check.judge(verdict)?;
            }
        }
        Ok(())
    }
}
