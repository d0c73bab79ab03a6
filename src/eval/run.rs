//! Finds or builds a job's plan, launches it, and stores its results in the graph.

use super::compiled::{Code, Compiled, Failure};
use super::job::Job;
use super::key;
use super::replay::{Lesson, Replays};
use crate::device::{Logging, ptx_folder};
use crate::graph::{Graph, NodeId};
use crate::{Error, Explanation, FusionLevel, Result, Stats};
use fusegrad_fusion::Plan;
use fusegrad_kernels::gpu::Choice;
use fusegrad_kernels::registry::Tuning;
use fusegrad_kernels::{self as kernels, Backend, Cache, Kernel, Launch};
use std::sync::Arc;

/// The nodes that cached plans may add up to: thousands of steps, or a dozen full backlogs.
pub const CACHED_NODES: usize = 1 << 17;

/// A step whose plans do not all fit finds none of them again, so they may also add up to so many times the
/// live graph, within a limit.
const CACHED_PER_LIVE_NODE: usize = 16;
const MOST_CACHED_NODES: usize = 1 << 21;

/// A device's plans, and the vectors that each evaluation reuses.
pub struct Evaluator {
    pub level: FusionLevel,
    /// Only the counts of launches and plans are kept here.
    pub stats: Stats,
    pub replays: Replays,
    logging: Logging,
    tuning: Tuning,
    plans: Cache<Box<[u64]>, Arc<Compiled>>,
    /// The keys of planned jobs with windows, but for where those start.
    outlines: Cache<Vec<u64>, ()>,
    job: Job,
    key: Vec<u64>,
    scalars: Vec<u64>,
}

impl Evaluator {
    pub fn new(level: FusionLevel, logging: Logging) -> Self {
        let (stats, tuning, job, key, scalars) = Default::default();
        Self {
            level,
            stats,
            replays: Replays::default(),
            logging,
            tuning,
            plans: Cache::new(CACHED_NODES),
            outlines: Cache::new(CACHED_NODES),
            job,
            key,
            scalars,
        }
    }

    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// Forgets all plans, since the old tuning chose their kernels.
    pub fn set_tuning(&mut self, tuning: Tuning) {
        (self.tuning, self.plans) = (tuning, Cache::new(CACHED_NODES));
        self.replays = Replays::default();
    }

    pub(super) fn explain(
        &mut self,
        graph: &mut Graph,
        backend: &dyn Backend,
        roots: &[NodeId],
        level: FusionLevel,
    ) -> Result<Explanation> {
        self.job.prepare(graph, roots, &[]);
        self.describe(&self.plan(graph, backend, level), graph, backend)
    }

    /// Gives the roots their values. `retiring` are values that may lose theirs if this succeeds.
    pub fn evaluate(
        &mut self,
        graph: &mut Graph,
        backend: &dyn Backend,
        roots: &[NodeId],
        retiring: &[NodeId],
    ) -> Result<()> {
        self.evaluate_at(graph, backend, roots, retiring, self.level, None)
    }

    /// The same at any level. Given a lesson and the retiring values' successors, it learns the step.
    pub(super) fn evaluate_at(
        &mut self,
        graph: &mut Graph,
        backend: &dyn Backend,
        roots: &[NodeId],
        retiring: &[NodeId],
        level: FusionLevel,
        lesson: Option<(Box<Lesson>, &[NodeId])>,
    ) -> Result<()> {
        // A step of several evaluations is not learned.
        self.replays.lesson = None;
        self.job.prepare(graph, roots, retiring);
        if self.job.order.is_empty() {
            return Ok(());
        }
        let has_labels = self.tuning.is_customized();
        key::write::<true>(&self.job, graph, level, has_labels, &mut self.key, &mut self.scalars);
        let compiled = match self.plans.get(&self.key[..]) {
            Some(compiled) => {
                self.stats.plans_reused += 1;
                compiled.clone()
            }
            None => match self.moving_windows(graph, roots, level) {
                windows if windows.is_empty() => self.compile(graph, backend, level)?,
                windows => {
                    self.evaluate_at(graph, backend, &windows, &[], level, None)?;
                    return self.evaluate_at(graph, backend, roots, retiring, level, None);
                }
            },
        };
        if let Some((lesson, successors)) = lesson {
            self.replays.learn(*lesson, &compiled, (&self.job, graph), [retiring, successors]);
        }
        let launched =
            compiled.launch(graph, |position| self.job.order[position].1, &self.scalars, backend);
        let buffers = launched.map_err(|failure| match failure {
            Failure::Harmless(error @ kernels::Error::IndexOutOfRange { launch, .. }) => {
                Error::from(error).at(self.job.node(graph, compiled.first_nodes[launch]).site)
            }
            Failure::Harmless(error) => error.into(),
            Failure::Harmful(error) => error,
        })?;
        self.stats.kernels_launched += compiled.first_nodes.len() as u64;

        for (position, &slot) in self.job.outputs().zip(&compiled.outputs) {
            graph.store(self.job.order[position].1, buffers.0[slot].clone());
        }
        for &(_, id) in &self.job.order {
            if graph[id].value.is_none() {
                graph.passed_over(id);
            }
        }
        graph.settle();
        Ok(())
    }

    /// The small slices of stored tensors that a node is still to be computed from.
    pub(super) fn windows_of(&mut self, graph: &mut Graph, root: NodeId) -> Vec<NodeId> {
        self.job.prepare(graph, &[root], &[]);
        self.job.windows(graph)
    }

    /// The job's windows, if it was planned before with them elsewhere. Once they are copied out, a
    /// loop that slices its batches from a data set has one plan for all its steps.
    fn moving_windows(
        &mut self,
        graph: &Graph,
        roots: &[NodeId],
        level: FusionLevel,
    ) -> Vec<NodeId> {
        let mut windows = self.job.windows(graph);
        windows.retain(|window| !roots.contains(window));
        if !windows.is_empty() {
            let mut outline = Vec::new();
            key::write::<false>(&self.job, graph, level, false, &mut outline, &mut Vec::new());
            if self.outlines.get(&outline).is_none() {
                self.outlines.insert(outline, (), self.job.order.len());
                windows.clear();
            }
        }
        windows
    }

    fn plan(&self, graph: &Graph, backend: &dyn Backend, level: FusionLevel) -> Plan {
        let mut plan = Plan::new(&self.job.to_fusion_graph(graph), level, backend.limits());
        if backend.capabilities().is_some() {
            plan.label(|position| {
                let node = self.job.node(graph, position);
                (node.site.op, node.is_gradient)
            });
        }
        plan
    }

    fn describe(&self, plan: &Plan, graph: &Graph, backend: &dyn Backend) -> Result<Explanation> {
        let line = |position| self.job.node(graph, position).site.line();
        let generate = |launch: &Launch| {
            let source = match launch.kernel {
                Kernel::Custom(number) => self.tuning.custom_kernel(number).source.clone(),
                _ => backend.source(launch, &self.tuning)?,
            };
            let choice = backend.capabilities().map(|gpu| Choice::of(launch, gpu, &self.tuning));
            Ok((source, choice.transpose()?))
        };
        Explanation::new(plan, line, generate)
    }

    fn compile(
        &mut self,
        graph: &Graph,
        backend: &dyn Backend,
        level: FusionLevel,
    ) -> Result<Arc<Compiled>> {
        let plan = self.plan(graph, backend, level);
        let compiled_before = backend.counters().kernels_compiled;
        let compile = |launches| backend.compile(launches, &self.tuning);
        let code = match self.logging {
            Logging::Time => {
                Code::Apart(plan.launches.chunks(1).map(compile).collect::<Result<_, _>>()?)
            }
            _ => Code::Whole(compile(&plan.launches)?),
        };
        if let Some(folder) = ptx_folder()? {
            kernels::ptx::dump(&plan.launches, &self.tuning, &folder)?;
        }
        let mut log = Vec::new();
        if self.logging > Logging::Quiet {
            let explanation = self.describe(&plan, graph, backend)?;
            let compiles = backend.counters().kernels_compiled - compiled_before;
            eprintln!("fusegrad: new plan, {compiles} compiled, {explanation}");
            if self.logging == Logging::Source {
                eprintln!("{}", explanation.source());
            }
            log.extend(
                explanation.kernels.iter().map(|k| format!("{}: {}", k.title, k.ops.join(", "))),
            );
        }
        let first_nodes = (0..plan.launches.len()).map(|launch| plan.first_node(launch)).collect();
        let Plan { slots, outputs, .. } = plan;
        let compiled = Arc::new(Compiled { code, slots, outputs, first_nodes, log });
        self.stats.plans_built += 1;
        self.plans.reserve(graph.len().saturating_mul(CACHED_PER_LIVE_NODE).min(MOST_CACHED_NODES));
        self.plans.insert(
            self.key[..].into(),
            compiled.clone(),
            compiled.weight(self.job.order.len()),
        );
        Ok(compiled)
    }
}
