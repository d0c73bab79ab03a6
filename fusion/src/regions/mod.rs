//! Groups tasks into regions, each of which becomes one kernel.
//!
//! Every task starts alone. Regions merge greedily along edges, in the order of recording, and then
//! with independent regions of the same size.

mod boundary;
mod space;

pub use boundary::Boundary;
pub use space::{Core, Space};

use crate::work::{Use, Work};
use crate::{FusionLevel, Kind};
use fusegrad_kernels::{Activation, Limits, Op};
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// How many earlier regions of its size a region tries to join. It bounds the quadratic search.
const SIBLINGS_TRIED: usize = 8;

pub struct Region {
    /// In the order of recording, once merging is done.
    pub tasks: Vec<usize>,
    pub space: Space,
    /// What it counts for against the limit on ops.
    weight: usize,
}

/// A driver's compiler takes far more than linear time over a long kernel. Trigonometry and powers
/// carry hundreds of instructions for their rare cases.
fn weight(kind: Kind) -> usize {
    use Activation::{Cos, Sin, Tan};
    match kind {
        Kind::Map(Op::Activation(Sin | Cos | Tan) | Op::Pow) => 16,
        Kind::Map(op) if !op.is_cheap() => 4,
        _ => 1,
    }
}

/// A partition of the computed tasks. A region is known by the number of one of its tasks.
pub struct Regions<'w> {
    pub work: &'w Work,
    level: FusionLevel,
    limits: Limits,
    pub regions: Vec<Option<Region>>,
    /// The region of each task.
    pub owner: Vec<usize>,
    /// Which regions read which. It has no cycles.
    pub edges: DiGraphMap<usize, (), FxBuildHasher>,
    /// Tasks after this one are still alone, so no path through them leads back.
    horizon: usize,
    /// For a task and a reader in another region, what kept them apart.
    pub boundaries: FxHashMap<(usize, usize), Boundary>,
}

impl<'w> Regions<'w> {
    pub fn form(work: &'w Work, level: FusionLevel, limits: Limits) -> Self {
        // Half way through, a chain needs a buffer for every value that its gradient will read. So
        // the limit on buffers applies only if the finished regions break it.
        let mut regions = Self::merged(work, level, Limits { buffers: usize::MAX, ..limits });
        if regions.ids().any(|id| regions.buffer_count(&[id]) > limits.buffers) {
            regions = Self::merged(work, level, limits);
        }
        regions.regions.iter_mut().flatten().for_each(|region| region.tasks.sort_unstable());
        regions
    }

    pub fn ids(&self) -> impl Iterator<Item = usize> {
        (0..self.regions.len()).filter(|&id| self.regions[id].is_some())
    }

    pub fn region(&self, id: usize) -> &Region {
        self.regions[id].as_ref().expect("the region has not been merged away")
    }

    /// Whether the task's values must reach memory, if its kernel is made of `ids`.
    pub fn escapes(&self, task: usize, ids: &[usize]) -> bool {
        let outside = |&reader: &usize| !ids.contains(&self.owner[reader]);
        self.work.is_output[task] || self.work.readers[task].iter().any(outside)
    }

    fn merged(work: &'w Work, level: FusionLevel, limits: Limits) -> Self {
        let mut this = Self {
            work,
            level,
            limits,
            regions: Vec::new(),
            owner: (0..work.tasks.len()).collect(),
            edges: DiGraphMap::default(),
            horizon: 0,
            boundaries: FxHashMap::default(),
        };
        for (id, task) in work.tasks.iter().enumerate() {
            let weight = weight(task.kind);
            let region = || Region { tasks: vec![id], space: Space::of(task), weight };
            this.regions.push(task.is_computed().then(region));
            if task.is_computed() {
                this.edges.add_node(id);
                for source in this.sources(id) {
                    this.edges.add_edge(source, id, ());
                }
            }
        }
        // A merge can remove the region that lay between two others.
        while this.merge_along_edges() || this.merge_siblings() {}
        this
    }

    /// The computed tasks that a task reads, the latest first.
    fn sources(&self, task: usize) -> Vec<usize> {
        let tasks = &self.work.tasks;
        let uses = tasks[task].uses().map(|used| used.task);
        let mut sources: Vec<usize> = uses.filter(|&source| tasks[source].is_computed()).collect();
        sources.sort_unstable_by(|a, b| b.cmp(a));
        sources
    }

    fn merge_along_edges(&mut self) -> bool {
        let before = self.edges.node_count();
        self.boundaries.clear();
        for task in 0..self.work.tasks.len() {
            self.horizon = self.horizon.max(task);
            for source in self.sources(task) {
                if self.owner[source] != self.owner[task]
                    && let Err(boundary) = self.merge(self.owner[source], self.owner[task])
                {
                    self.boundaries.insert((source, task), boundary);
                }
            }
        }
        self.edges.node_count() < before
    }

    /// Joins regions that share no value, such as a chain and a gradient that needs none of it.
    fn merge_siblings(&mut self) -> bool {
        let before = self.edges.node_count();
        let mut by_count: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        for id in self.ids().collect::<Vec<_>>() {
            let siblings = by_count.entry(self.region(id).space.count()).or_default();
            let joined = siblings.iter().rev().take(SIBLINGS_TRIED).any(|&sibling| {
                let sibling = self.owner[sibling];
                self.suit_each_other(sibling, id) && self.merge(sibling, id).is_ok()
            });
            if !joined {
                siblings.push(id);
            }
        }
        self.edges.node_count() < before
    }

    /// Maps always gain by sharing a launch. Other regions only gain by sharing a read.
    fn suit_each_other(&self, a: usize, b: usize) -> bool {
        let read = |id: usize| {
            let uses = self.region(id).tasks.iter().flat_map(|&task| self.work.tasks[task].uses());
            uses.filter(|used| used.layout.count() == used.layout.distinct())
        };
        match [a, b].map(|id| &self.region(id).space.core) {
            [Core::None, Core::None] => true,
            [Core::None | Core::Reduce(_), Core::None | Core::Reduce(_)] => {
                let first: FxHashSet<&Use> = read(a).collect();
                read(b).any(|used| first.contains(used))
            }
            _ => false,
        }
    }

    fn merge(&mut self, a: usize, b: usize) -> Result<(), Boundary> {
        let larger_first = self.region(a).tasks.len() >= self.region(b).tasks.len();
        let (large, small) = if larger_first { (a, b) } else { (b, a) };
        let space = self.check(large, small)?;

        let absorbed = self.regions[small].take().expect("it was just checked");
        for &task in &absorbed.tasks {
            self.owner[task] = large;
        }
        let region = self.regions[large].as_mut().expect("it was just checked");
        region.tasks.extend(absorbed.tasks);
        region.space = space;
        region.weight += absorbed.weight;
        let sources = self.edges.neighbors_directed(small, Incoming).map(|source| (source, large));
        let readers = self.edges.neighbors_directed(small, Outgoing).map(|reader| (large, reader));
        let moved: Vec<_> = sources.chain(readers).filter(|(from, to)| from != to).collect();
        self.edges.remove_node(small);
        self.edges.extend(moved);
        Ok(())
    }

    /// How many tensors a kernel made of `ids` reads and writes.
    fn buffer_count(&self, ids: &[usize]) -> usize {
        if self.region(ids[0]).space.core == Core::Alone {
            return 0; // It is launched part by part.
        }
        let members = || ids.iter().flat_map(|&id| &self.region(id).tasks);
        let uses = members().flat_map(|&task| self.work.tasks[task].uses());
        let reads: FxHashSet<usize> =
            uses.map(|used| used.task).filter(|&task| !ids.contains(&self.owner[task])).collect();
        reads.len() + members().filter(|&&task| self.escapes(task, ids)).count()
    }
}
