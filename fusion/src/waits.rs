//! Which launches may run beside which, on a device where independent ones overlap.
//!
//! Only those that finish a result which nothing reads are considered, such as the update of a weight:
//! they can run beside the rest of the backward pass. Keeping buffers apart for the others costs memory
//! and gains nothing, and a result that is made part by part is made so to save memory.

use crate::plan::Origin;
use crate::work::Work;
use fusegrad_kernels::{Launch, Operand, Place};

/// A launch is taken to be over once so many more have started.
const IN_FLIGHT: usize = 3;

pub struct Waits {
    is_aside: Vec<bool>,
}

impl Waits {
    /// The launches' operands still have task numbers.
    pub fn of(work: &Work, launches: &[Launch], origins: &[Origin]) -> Self {
        let is_whole = |output: &Operand| match output.place {
            Place::Slot(task) => output.layout.count() >= work.tasks[task].count(),
            _ => false,
        };
        let mut is_aside: Vec<bool> =
            launches.iter().map(|launch| launch.outputs.iter().all(is_whole)).collect();
        let sources = origins.iter().flat_map(|origin| &origin.sources);
        sources.for_each(|&source| is_aside[source] = false);
        Self { is_aside }
    }

    /// Whether one of the `others`, which are in order and none later than `launch`, may run beside it.
    pub fn overlaps(&self, launch: usize, others: &[usize]) -> bool {
        let mut recent = others.iter().rev().take_while(|&&other| launch - other <= IN_FLIGHT);
        recent.any(|&other| other != launch && self.is_aside[other])
    }
}
