//! Which launches may run beside which, on a device where independent ones overlap.
//!
//! Only those whose results nothing reads are considered, such as the update of a weight: they can run
//! beside the rest of the backward pass. Keeping buffers apart for the others costs memory and gains nothing.

use crate::plan::Origin;

/// A launch is taken to be over once so many more have started.
const IN_FLIGHT: usize = 3;

pub struct Waits {
    /// Whether another launch reads each one's results.
    is_read: Vec<bool>,
}

impl Waits {
    pub fn of(origins: &[Origin]) -> Self {
        let mut is_read = vec![false; origins.len()];
        origins
            .iter()
            .flat_map(|origin| &origin.sources)
            .for_each(|&source| is_read[source] = true);
        Self { is_read }
    }

    /// Whether one of the `others`, which are in order and none later than `launch`, may run beside it.
    pub fn overlaps(&self, launch: usize, others: &[usize]) -> bool {
        let mut recent = others.iter().rev().take_while(|&&other| launch - other <= IN_FLIGHT);
        recent.any(|&other| other != launch && !self.is_read[other])
    }
}
