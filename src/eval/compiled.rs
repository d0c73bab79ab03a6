//! A compiled plan, and its launch on the graph's buffers.

use crate::graph::{Graph, NodeId};
use crate::{Error, ErrorKind};
use fusegrad_fusion::Slot;
use fusegrad_kernels::{self as kernels, Backend, Buffer, Executable};

/// It knows nodes by their positions in the job that it was made for.
pub struct Compiled {
    pub executable: Box<dyn Executable>,
    pub slots: Vec<Slot>,
    /// The slot of each output.
    pub outputs: Vec<usize>,
    /// Each launch's first op.
    pub first_nodes: Vec<usize>,
    /// One line for each launch, if they are logged.
    pub log: Vec<String>,
}

pub enum Failure {
    /// Every value is as it was.
    Harmless(kernels::Error),
    /// Some may have been overwritten in part.
    Harmful(Error),
}

impl Compiled {
    /// Runs the plan and gives its slots. After a failure the graph has all its buffers again.
    pub fn launch(
        &self,
        graph: &mut Graph,
        node_at: impl Fn(usize) -> NodeId,
        scalars: &[u64],
        backend: &dyn Backend,
    ) -> Result<Vec<Buffer>, Failure> {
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
            self.log.iter().for_each(|line| eprintln!("fusegrad: launch {line}"));
            self.executable.run(&mut buffers, scalars)
        };
        let Err(error) = run() else { return Ok(buffers) };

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
}
