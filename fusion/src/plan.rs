//! The result of fusion, and the stages that lead to it.

use crate::regions::{Boundary, Regions};
use crate::rounds::Rounds;
use crate::schedule::{schedule, scratch_bytes};
use crate::waits::Waits;
use crate::work::Arg;
use crate::{Graph, Kind, buffers, composite, generate, simplify};
use fusegrad_kernels::{Launch, Limits, Op, Overlap, Place};

/// How much is merged into one kernel. No level changes an elementwise result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum FusionLevel {
    /// Every op runs on a kernel of its own.
    Off,
    /// Arithmetic, round/clamp chains and the region-fusable activations merge. The other five
    /// activations, reductions and matrix products run standalone.
    Regions,
    /// All elementwise work merges, also with the reductions and products around it.
    #[default]
    Full,
}

impl FusionLevel {
    /// The three levels, from least to most.
    pub const ALL: [Self; 3] = [Self::Off, Self::Regions, Self::Full];

    pub(crate) fn fuses(self, op: Op) -> bool {
        self == Self::Full || (self == Self::Regions && op.region_fusable())
    }
}

/// How to evaluate a graph.
pub struct Plan {
    /// What to run, in order.
    pub launches: Vec<Launch>,
    /// The buffers to run it on.
    pub slots: Vec<Slot>,
    /// The slot that ends up with each output of the graph. Equal outputs share one.
    pub outputs: Vec<usize>,
    /// Where each launch came from.
    pub(crate) origins: Vec<Origin>,
}

/// A buffer that a plan needs.
#[derive(Clone, Copy, Debug)]
pub enum Slot {
    /// That of a stored node.
    Given {
        /// Which node.
        node: usize,
        /// Whether the plan writes to it.
        overwritten: bool,
    },
    /// A new one.
    Fresh {
        /// Its size.
        bytes: usize,
    },
}

pub(crate) struct Origin {
    /// The ops, each with its graph node.
    pub ops: Vec<(Kind, usize)>,
    /// The earlier launches whose results it reads.
    pub sources: Vec<usize>,
    /// The ops that read its results, and why they are in other kernels.
    pub boundaries: Vec<(Boundary, Kind)>,
}

impl Plan {
    /// Plans `graph` for a back end with these limits.
    pub fn new(graph: &Graph, level: FusionLevel, limits: Limits) -> Self {
        let (graph, origins) = composite::expand(graph);
        let work = simplify::simplify(&graph, &[], level, limits);
        let whole = Regions::form(&work, level, limits);
        if let (FusionLevel::Full, Overlap::Strands(strands)) = (level, limits.overlap)
            && let Some(rounds) = Rounds::of(&graph, |of| scratch_bytes(&whole, of), strands)
        {
            let work = simplify::simplify(&rounds.graph, &rounds.starts, level, limits);
            let plan =
                Self::of(&Regions::form(&work, level, limits), &rounds.strands, limits.overlap);
            return plan.traced_to(&rounds.origins).traced_to(&origins);
        }
        Self::of(&whole, &[None], limits.overlap).traced_to(&origins)
    }

    /// The same, with each graph node replaced by its entry in `nodes`.
    fn traced_to(mut self, nodes: &[usize]) -> Self {
        for slot in &mut self.slots {
            if let Slot::Given { node, .. } = slot {
                *node = nodes[*node];
            }
        }
        let ops = self.origins.iter_mut().flat_map(|origin| &mut origin.ops);
        ops.for_each(|(_, node)| *node = nodes[*node]);
        self
    }

    /// `strands` has that of each round.
    fn of(regions: &Regions<'_>, strands: &[Option<usize>], overlap: Overlap) -> Self {
        let work = regions.work;
        let (mut launches, mut origins) = (Vec::new(), Vec::new());
        let mut writers = vec![Vec::new(); work.tasks.len()];
        for id in schedule(regions) {
            for launch in generate::launches(regions, id) {
                let mut origin = Origin::of(regions, id);
                for operand in launch.reads() {
                    if let Place::Slot(task) = operand.place {
                        origin.sources.extend(&writers[task]);
                    }
                }
                for output in &launch.outputs {
                    if let Place::Slot(task) = output.place {
                        writers[task].push(launches.len());
                    }
                }
                launches.push(Launch { strand: strands[work.tasks[id].round], ..launch });
                origins.push(origin);
            }
        }
        let waits = (overlap == Overlap::Independent).then(|| Waits::of(work, &launches, &origins));
        let (slots, outputs) = buffers::assign(work, &mut launches, waits);
        Self { launches, slots, outputs, origins }
    }

    /// Gives each launch the names that it may have in a registry: that of the public op which
    /// recorded all of it, and that of its only op. `recorder` gives a graph node's public op, and
    /// whether the node belongs to its gradient.
    pub fn label<'n>(&mut self, recorder: impl Fn(usize) -> (&'n str, bool)) {
        for (launch, Origin { ops, .. }) in self.launches.iter_mut().zip(&self.origins) {
            let recorders = || ops.iter().map(|op| recorder(op.1));
            let (name, _) = recorder(ops[0].1);
            if recorders().all(|(other, _)| other == name) {
                let is_gradient = recorders().any(|(_, is_gradient)| is_gradient);
                launch.labels.push(format!("{name}{}", if is_gradient { "_backward" } else { "" }));
            }
            if let [(only, _)] = ops[..] {
                launch.labels.push(only.to_string());
            }
        }
    }

    /// The graph node of a launch's first op.
    pub fn first_node(&self, launch: usize) -> usize {
        self.origins[launch].ops[0].1
    }
}

impl Origin {
    fn of(regions: &Regions<'_>, id: usize) -> Self {
        let (work, tasks) = (regions.work, &regions.region(id).tasks);
        // A part that is stored into its whole stands for that.
        let whole = |task: usize| work.tasks[task].target.as_ref().map_or(task, |to| to.task);
        let mut boundaries = Vec::new();
        for task in tasks.iter().copied().map(whole) {
            for &reader in &work.readers[task] {
                if let Some(&boundary) = regions.boundaries.get(&(task, reader)) {
                    boundaries.push((boundary, work.tasks[whole(reader)].kind));
                }
            }
        }
        // Storing is no op, unless the kernel does nothing else.
        let mut shown: Vec<usize> = tasks.iter().copied().filter(|&t| whole(t) == t).collect();
        if shown.is_empty() {
            shown.push(whole(tasks[0]));
        }
        let ops = shown.iter().map(|&task| &work.tasks[task]).flat_map(|task| {
            let prologues = task.args.iter().filter_map(|arg| match *arg {
                Arg::Apply { op, origin, .. } => Some((Kind::Map(op), origin)),
                _ => None,
            });
            prologues.chain([(task.kind, task.origin)])
        });
        Self { ops: ops.collect(), sources: Vec::new(), boundaries }
    }
}
