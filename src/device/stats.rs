//! What a device counts.

use super::Device;

/// A device's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernels run.
    pub kernels_launched: u64,
    /// Programs compiled. A kernel with reductions takes one for each of its passes on the CPU.
    pub kernels_compiled: u64,
    /// Batches of kernels queued for a GPU. On wgpu, several that wait may reach the driver as one.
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
}
