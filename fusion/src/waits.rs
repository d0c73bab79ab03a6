//! Which launches wait for which, on a device where independent ones overlap.

use crate::plan::Origin;

/// A launch is taken to be over once so many more have started.
const IN_FLIGHT: usize = 6;

pub struct Waits {
    /// For each launch, bit `n` says that it waits for the one `n` places before it. Bit 0 is set.
    recent: Vec<u32>,
}

impl Waits {
    pub fn of(origins: &[Origin]) -> Self {
        let mut recent: Vec<u32> = Vec::with_capacity(origins.len());
        for (number, Origin { sources, .. }) in origins.iter().enumerate() {
            let near = sources.range(number.saturating_sub(IN_FLIGHT)..);
            recent.push(near.fold(1, |bits, &source| bits | recent[source] << (number - source)));
        }
        Self { recent }
    }

    /// Whether one of these earlier launches, which are in order, may be running beside `launch`.
    pub fn overlaps(&self, launch: usize, earlier: &[usize]) -> bool {
        let distances = earlier.iter().rev().map(|other| launch - other);
        distances.take_while(|&n| n <= IN_FLIGHT).any(|n| self.recent[launch] >> n & 1 == 0)
    }
}
