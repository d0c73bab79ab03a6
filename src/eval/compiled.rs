//! A compiled plan, and its launch on the graph's buffers.

use crate::graph::{Graph, NodeId};
use crate::{Error, ErrorKind};
use fusegrad_fusion::Slot;
use fusegrad_kernels::{self as kernels, Backend, Buffer, Executable};
use std::time::Instant;

/// It knows nodes by their positions in the job that it was made for.
pub struct Compiled {
    pub code: Code,
    pub slots: Vec<Slot>,
    /// The slot of each output.
    pub outputs: Vec<usize>,
    /// Each launch's first op.
    pub first_nodes: Vec<usize>,
    /// One line for each launch, if they are logged.
    pub log: Vec<String>,
}

pub enum Code {
    Whole(Box<dyn Executable>),
    /// Each launch by itself, to be timed.
    Apart(Vec<Box<dyn Executable>>),
}

/// The buffers of a launched plan.
pub struct Slots(pub Vec<Buffer>);

impl Drop for Slots {
    /// The CPU's pool hands out first what came back last. In this order the next run gives each slot
    /// the same buffer, which the core that uses it still has in its cache.
    fn drop(&mut self) {
        self.0.reverse();
    }
}

pub enum Failure {
    /// Every value is as it was.
    Harmless(kernels::Error),
    /// Some may have been overwritten in part.
    Harmful(Error),
}

impl Compiled {
    /// What it counts for in a cache, if it was made for so many nodes. In rounds, it may have far
    /// more launches than that.
    pub fn weight(&self, nodes: usize) -> usize {
        nodes.max(4 * self.first_nodes.len()) + 16
    }

    /// Runs the plan and gives its slots. After a failure the graph has all its buffers again.
    pub fn launch(
        &self,
        graph: &mut Graph,
        node_at: impl Fn(usize) -> NodeId,
        scalars: &[u64],
        backend: &dyn Backend,
    ) -> Result<Slots, Failure> {
        let mut buffers = Vec::with_capacity(self.slots.len());
        let mut run = || {
            for &slot in &self.slots {
                buffers.push(match slot {
                    Slot::Fresh { bytes } => backend.allocate(bytes)?,
                    Slot::Given { node, overwritten } => {
                        let value = &mut graph[node_at(node)].value;
                        if overwritten { value.take() } else { value.clone() }
                            .expect("it is stored")
                    }
                });
            }
            self.run(&mut buffers, scalars, backend)
        };
        let Err(error) = run() else { return Ok(Slots(buffers)) };

        // Checks of indices come before anything is overwritten.
        let has_written = buffers.len() == self.slots.len()
            && !matches!(error, kernels::Error::IndexOutOfRange { .. });
        let mut is_harmful = false;
        for (&slot, buffer) in self.slots.iter().zip(buffers) {
            if let Slot::Given { node, overwritten: true } = slot {
                graph[node_at(node)].value = Some(buffer);
                is_harmful = has_written;
            }
        }
        if !is_harmful {
            return Err(Failure::Harmless(error));
        }
        let warning = "tensors that were being updated in place may be partly overwritten";
        Err(Failure::Harmful(Error::new(ErrorKind::Device, format!("{error}; {warning}"))))
    }

    fn run(
        &self,
        slots: &mut [Buffer],
        scalars: &[u64],
        backend: &dyn Backend,
    ) -> Result<(), kernels::Error> {
        let launches = match &self.code {
            Code::Apart(launches) => launches,
            Code::Whole(all) => {
                self.log.iter().for_each(|line| eprintln!("fusegrad: launch {line}"));
                return all.run(slots, scalars);
            }
        };
        backend.synchronize()?;
        // Writing between launches would let a CPU's other threads fall asleep.
        let mut times = Vec::with_capacity(launches.len());
        for (number, launch) in launches.iter().enumerate() {
            let start = Instant::now();
            launch.run(slots, scalars).map_err(|mut error| {
                if let kernels::Error::IndexOutOfRange { launch, .. } = &mut error {
                    *launch = number;
                }
                error
            })?;
            backend.synchronize()?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        for (time, line) in times.iter().zip(&self.log) {
            eprintln!("fusegrad: {time:9.1} µs {line}");
        }
        Ok(())
    }
}
