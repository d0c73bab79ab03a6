//! What keeps two regions from being one kernel.

use super::{Core, Regions, Space};
use crate::work::Use;
use crate::{FusionLevel, Kind};
use petgraph::Direction::{Incoming, Outgoing};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Why a task's reader is in another kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Boundary {
    #[strum(to_string = "the fusion level keeps it apart")]
    Level,
    #[strum(to_string = "it belongs to a later round of the batch")]
    Round,
    #[strum(to_string = "one of the two runs standalone")]
    Standalone,
    #[strum(to_string = "a product needs its factors in memory")]
    Factor,
    #[strum(to_string = "a kernel has one product, or one set of reduced axes")]
    SecondCore,
    #[strum(to_string = "it runs over another shape")]
    Shape,
    #[strum(to_string = "it reads the elements in another order")]
    Order,
    #[strum(to_string = "another kernel has to run in between")]
    Cycle,
    #[strum(to_string = "the kernel would have too many ops")]
    Ops,
    #[strum(to_string = "the kernel would have too many buffers")]
    Buffers,
}

impl Regions<'_> {
    /// The space of the merged region, if there can be one.
    pub(super) fn check(&self, large: usize, small: usize) -> Result<Space, Boundary> {
        let (work, pair) = (self.work, [large, small]);
        let fuses = |id: usize| match work.tasks[id].kind {
            Kind::Map(op) => self.level.fuses(op),
            _ => self.level == FusionLevel::Full,
        };
        // A region of several tasks has only such as fuse, so the one that names it speaks for all.
        if !pair.into_iter().all(fuses) {
            return Err(Boundary::Level);
        }
        if work.tasks[large].round != work.tasks[small].round {
            return Err(Boundary::Round);
        }
        let space = self.region(large).space.join(&self.region(small).space);
        if matches!(space, Err(Boundary::Standalone)) {
            return space;
        }
        for &task in &self.region(small).tasks {
            let readers = work.readers[task].iter().filter(|&&reader| self.owner[reader] == large);
            for &reader in readers.chain([&task]) {
                let other = if reader == task { large } else { small };
                for used in work.tasks[reader].uses().filter(|used| self.owner[used.task] == other)
                {
                    self.check_edge(used, reader, &space)?;
                }
            }
        }
        let space = space?;
        if self.region(large).weight + self.region(small).weight > self.limits.ops {
            return Err(Boundary::Ops);
        }
        if self.has_detour(large, small) || self.has_detour(small, large) {
            return Err(Boundary::Cycle);
        }
        if self.limits.buffers != usize::MAX && self.buffer_count(&pair) > self.limits.buffers {
            return Err(Boundary::Buffers);
        }
        Ok(space)
    }

    /// Inside a kernel, a value is read where it was made, or over the row that it was folded from.
    fn check_edge(
        &self,
        used: &Use,
        reader: usize,
        space: &Result<Space, Boundary>,
    ) -> Result<(), Boundary> {
        let tasks = &self.work.tasks;
        if tasks[reader].kind == Kind::Matmul {
            return Err(Boundary::Factor);
        }
        let space = space.as_ref().map_err(|boundary| *boundary)?;
        let spreads_over_row = matches!(&space.core, Core::Reduce(rows)
            if tasks[used.task].count() < space.count() && used.layout.collapsed() == *rows);
        if spreads_over_row || used.is_whole(tasks) { Ok(()) } else { Err(Boundary::Order) }
    }

    /// Whether a path leads from one region to the other through a third.
    fn has_detour(&self, from: usize, to: usize) -> bool {
        let lacks_others = |id, direction, partner| {
            self.edges.neighbors_directed(id, direction).all(|neighbour| neighbour == partner)
        };
        if self.edges.contains_edge(to, from)
            || lacks_others(to, Incoming, from)
            || lacks_others(from, Outgoing, to)
        {
            return false;
        }
        // The earliest recorded first, as most detours are short. Depth first, a search would run to the end of
        // a recurrence; breadth first, through a join of its steps to all their gradients.
        let (mut waiting, mut seen) = (BinaryHeap::from([Reverse(from)]), FxHashSet::default());
        while let Some(Reverse(source)) = waiting.pop() {
            for reader in self.edges.neighbors_directed(source, Outgoing) {
                if reader == to && source != from {
                    return true;
                }
                if reader != to && reader <= self.horizon && seen.insert(reader) {
                    waiting.push(Reverse(reader));
                }
            }
        }
        false
    }
}
