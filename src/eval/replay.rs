//! Steps that record neither their backward pass nor their update.
//!
//! The first step with some [`Signature`] is recorded and evaluated like anything else, and teaches
//! where each buffer and number of its plan came from, and where each result went. A later one has
//! the same plan, so it is launched at once on the present buffers and numbers.

use super::compiled::{Compiled, Failure};
use super::job::Job;
use super::run::{CACHED_NODES, Evaluator};
use super::signature::{Options, Signature};
use crate::autodiff::{Deferred, Stage};
use crate::device::State;
use crate::graph::{Edge, Graph, History, NodeId, Tag};
use crate::tensor::Handle;
use crate::{Device, Result};
use fusegrad_fusion::{Kind, Slot};
use fusegrad_kernels::ir::Ty;
use fusegrad_kernels::{Backend, Cache, Op};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use std::thread::{self, ThreadId};

/// An optimizer's part of a step.
#[derive(Default)]
pub struct Update {
    /// Updates with equal keys record the same ops, and differ only in `numbers`.
    pub key: Vec<u64>,
    /// They enter ops tagged with their places here.
    pub numbers: Vec<f64>,
}

pub struct Replays {
    known: Cache<Vec<u64>, Arc<Replay>>,
    /// Their signatures but for where slices start.
    outlines: Cache<Vec<u64>, ()>,
    signature: Signature,
    /// The step that is being recorded to be learned. Any other use of the device calls that off.
    pub lesson: Option<Box<Lesson>>,
}

pub struct Lesson {
    thread: ThreadId,
    key: Vec<u64>,
    old: Vec<NodeId>,
    /// By serial number: each node's position in the signature, and whether its buffer was its own.
    nodes: FxHashMap<u64, (usize, bool)>,
    /// The serial number of the first node that the step records.
    since: u64,
}

/// It knows nodes by their positions in the signature.
pub struct Replay {
    compiled: Arc<Compiled>,
    /// For each node of the plan's job.
    nodes: Vec<Option<usize>>,
    scalars: Vec<Source>,
    /// The nodes that get a value, each with its slot.
    stored: Vec<(usize, usize)>,
    /// The nodes that are computed without getting one.
    passed_over: Vec<usize>,
    /// The slot of each old value's successor.
    successors: Vec<usize>,
}

/// Where a number of the plan comes from.
enum Source {
    Literal(u64),
    Argument(usize, Ty),
}

/// Runs the step for the gradients of `pass`, and moves the `slots` on to their new values, if such a
/// step is known. If not, the device is set to learn from the update that this thread records next.
pub fn replay(pass: &Deferred, slots: &mut [&mut Handle], update: &Update) -> Result<bool> {
    let mut stage = pass.stage();
    let Stage::Waiting(loss) = *stage else { return Ok(false) };
    let old: SmallVec<NodeId, 32> = slots.iter().map(|slot| slot.id).collect();
    let (device, backend) = (pass.device(), pass.device().backend());
    device.change(|state| {
        let Some(known) = find(state, backend, loss, &old, update)? else { return Ok(false) };
        let has_run = known.run(&mut state.graph, &mut state.evaluator, backend, slots)?;
        if has_run {
            *stage = Stage::Spent;
            pass.release(state, loss);
            state.graph.settle();
        }
        Ok(has_run)
    })
}

/// Calls off this thread's lesson, if its step never came to be evaluated.
pub fn end_lesson(device: &Device) {
    device.lock().evaluator.replays.lesson = None;
}

fn find(
    State { graph, evaluator, deferred, .. }: &mut State,
    backend: &dyn Backend,
    loss: NodeId,
    old: &[NodeId],
    update: &Update,
) -> Result<Option<Arc<Replay>>> {
    let descendants = &mut evaluator.replays.signature.descendants;
    descendants.find(graph, old);
    // Another pass that needs this history has to be recorded first.
    let waiting = deferred.values().filter(|(result, _)| descendants.expire(graph, *result));
    if waiting.count() != 1 || !descendants.expire(graph, loss) {
        return Ok(None);
    }
    let (level, has_labels) = (evaluator.level, evaluator.tuning().is_customized());
    let sign = |replays: &mut Replays, graph: &mut Graph, has_starts| {
        let signature = &mut replays.signature;
        signature.key.clear();
        signature.key.extend([level as u64, update.key.len() as u64]);
        signature.key.extend(&update.key);
        signature.arguments.clear();
        signature.arguments.extend(update.numbers.iter().map(|number| (Ty::F64, number.to_bits())));
        signature.extend(graph, loss, old, Options { has_starts, has_labels });
    };
    let look_up = |replays: &mut Replays, graph: &mut Graph| {
        sign(replays, graph, true);
        replays.known.get(&replays.signature.key).cloned()
    };
    if let Some(known) = look_up(&mut evaluator.replays, graph) {
        return Ok(Some(known));
    }

    // Batches that are sliced from a data set are copied out once they are seen to move.
    let windows = evaluator.windows_of(graph, loss);
    if !windows.is_empty() {
        let replays = &mut evaluator.replays;
        sign(replays, graph, false);
        if replays.outlines.get(&replays.signature.key).is_some() {
            evaluator.evaluate(graph, backend, &windows, &[])?;
            evaluator.replays.signature.descendants.find(graph, old);
        } else {
            replays.outlines.insert(
                replays.signature.key.clone(),
                (),
                replays.signature.order.len(),
            );
        }
        if let Some(known) = look_up(&mut evaluator.replays, graph) {
            return Ok(Some(known));
        }
    }
    evaluator.replays.begin_lesson(graph, old);
    Ok(None)
}

impl Default for Replays {
    fn default() -> Self {
        let (known, outlines) = (Cache::new(CACHED_NODES), Cache::new(CACHED_NODES));
        Self { known, outlines, signature: Signature::default(), lesson: None }
    }
}

impl Replays {
    /// Another thread may change what holds the lesson's nodes, and with it what may be overwritten.
    #[inline]
    pub fn notice_thread(&mut self) {
        if self.lesson.as_ref().is_some_and(|lesson| lesson.thread != thread::current().id()) {
            self.lesson = None;
        }
    }

    fn begin_lesson(&mut self, graph: &Graph, old: &[NodeId]) {
        let nodes = self.signature.order.iter().enumerate().map(|(position, &(serial, id))| {
            (serial, (position, graph[id].value.as_ref().is_some_and(|value| value.is_unique())))
        });
        self.lesson = Some(Box::new(Lesson {
            thread: thread::current().id(),
            key: self.signature.key.clone(),
            old: old.to_vec(),
            nodes: nodes.collect(),
            since: graph.next_serial(),
        }));
    }

    /// Learns from a job that is about to give `old` the successors `new`.
    pub(super) fn learn(
        &mut self,
        lesson: Lesson,
        compiled: &Arc<Compiled>,
        (job, graph): (&Job, &Graph),
        [old, new]: [&[NodeId]; 2],
    ) {
        if lesson.old == old
            && let Some(replay) = Replay::of(&lesson, compiled, job, graph, new)
        {
            let weight = replay.compiled.weight(job.order.len());
            self.known.insert(lesson.key, Arc::new(replay), weight);
        }
    }
}

impl Replay {
    /// `None` unless the job follows from the lesson's signature alone.
    fn of(
        lesson: &Lesson,
        compiled: &Arc<Compiled>,
        job: &Job,
        graph: &Graph,
        new: &[NodeId],
    ) -> Option<Self> {
        let (mut nodes, mut scalars, mut stored, mut passed_over) =
            (vec![], vec![], vec![], vec![]);
        let slots: FxHashMap<usize, usize> =
            job.outputs().zip(compiled.outputs.iter().copied()).collect();
        for (position, &(serial, _)) in job.order.iter().enumerate() {
            let (kind, operands, _) = job.structure(graph, position);
            let known = lesson.nodes.get(&serial).map(|node| node.0);
            let is_stored = matches!(kind, Kind::Stored { .. });
            match (known, slots.get(&position)) {
                (Some(_), _) if is_stored => {}
                (Some(node), Some(&slot)) => stored.push((node, slot)),
                (Some(node), None) => passed_over.push(node),
                _ if is_stored || serial < lesson.since => return None,
                _ if matches!(kind, Kind::Map(Op::Uniform | Op::Normal)) => return None,
                _ => {}
            }
            nodes.push(known);
            scalars.extend(operands.iter().filter_map(|edge| match *edge {
                Edge::Scalar(_, bits, Tag::NONE) => Some(Source::Literal(bits)),
                Edge::Scalar(ty, _, tag) => Some(Source::Argument(tag.place(), ty)),
                Edge::Node(_) => None,
            }));
        }
        let was_shared = |slot: &Slot| matches!(*slot, Slot::Given { node, overwritten: true } if !lesson.nodes[&job.order[node].0].1);
        if compiled.slots.iter().any(was_shared) {
            return None;
        }
        let slot_of = |&id: &NodeId| {
            let position = graph[id].value.is_none().then_some(graph[id].mark.1 as usize)?;
            slots.get(&position).copied()
        };
        let successors = new.iter().map(slot_of).collect::<Option<_>>()?;
        Some(Self { compiled: compiled.clone(), nodes, scalars, stored, passed_over, successors })
    }

    /// Whether it ran. A failure that changed nothing is left for a recorded step to report.
    fn run(
        &self,
        graph: &mut Graph,
        evaluator: &mut Evaluator,
        backend: &dyn Backend,
        slots: &mut [&mut Handle],
    ) -> Result<bool> {
        let Signature { descendants, order, arguments, .. } = &evaluator.replays.signature;
        let scalars = self.scalars.iter().map(|source| match *source {
            Source::Literal(bits) => bits,
            Source::Argument(place, ty) => match arguments[place] {
                (given, bits) if given == ty => bits,
                (given, bits) => ty.float_bits(given.float_value(bits)),
            },
        });
        let node_at = |position: usize| order[self.nodes[position].expect("it was stored")].1;
        let buffers =
            match self.compiled.launch(graph, node_at, &scalars.collect::<Vec<_>>(), backend) {
                Ok(buffers) => buffers,
                Err(Failure::Harmless(_)) => return Ok(false),
                Err(Failure::Harmful(error)) => return Err(error),
            };

        descendants.let_go(graph);
        self.stored
            .iter()
            .for_each(|&(node, slot)| graph.store(order[node].1, buffers.0[slot].clone()));
        self.passed_over.iter().for_each(|&node| graph.passed_over(order[node].1));
        for (handle, &slot) in slots.iter_mut().zip(&self.successors) {
            let history = if handle.is_tracked { History::Leaf } else { History::Untracked };
            let next = graph.add(
                Kind::Stored { reusable: false },
                &[],
                handle.descriptor.clone(),
                history,
            );
            graph.store(next, buffers.0[slot].clone());
            graph.drop_handle(std::mem::replace(&mut handle.id, next));
        }
        let stats = &mut evaluator.stats;
        stats.kernels_launched += self.compiled.first_nodes.len() as u64;
        stats.plans_reused += 1;
        stats.steps_replayed += 1;
        Ok(true)
    }
}
