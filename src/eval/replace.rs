//! The evaluation behind a parameter update.

use super::job::SMALL;
use crate::device::State;
use crate::graph::{Graph, History, NodeId, nodes};
use crate::{Device, ErrorKind, FusionLevel, Result};

/// Evaluates `new`, which take over from `old`; the caller then drops its one handle of each of
/// those. History through the old values is let go, and small results that depend on them are
/// evaluated too, so that their buffers can be overwritten.
pub fn replace(
    device: &Device,
    old: &[NodeId],
    new: &[NodeId],
    level: Option<FusionLevel>,
) -> Result<()> {
    crate::nan::check(device, new, old)?;
    let mut descendants = Descendants::default();
    loop {
        let outcome = device.change(|state| {
            descendants.find(&mut state.graph, old);
            let waiting = state
                .deferred
                .values()
                .filter(|(result, _)| descendants.expire(&state.graph, *result));
            let passes: Vec<_> = waiting.filter_map(|(_, pass)| pass.upgrade()).collect();
            match passes.is_empty() {
                true => Ok(evaluate(device, state, &descendants, [old, new], level)),
                false => Err(passes),
            }
        });
        match outcome {
            Ok(result) => return result,
            // They need the history that is about to go.
            Err(passes) => passes.iter().for_each(|pass| pass.record()),
        }
    }
}

fn evaluate(
    device: &Device,
    State { graph, evaluator, .. }: &mut State,
    descendants: &Descendants,
    [old, new]: [&[NodeId]; 2],
    level: Option<FusionLevel>,
) -> Result<()> {
    // Storing no more than this costs less than the copy of the old values that it would keep.
    let small = SMALL.max(old.iter().map(|&id| graph[id].count()).sum());
    let is_extra = |&id: &NodeId| {
        graph[id].value.is_none() && graph[id].handles > 0 && graph[id].count() <= small
    };
    let mut roots: Vec<NodeId> = descendants.all().filter(is_extra).collect();
    let has_extras = !roots.is_empty();
    roots.extend(new);
    descendants.let_go(graph);
    graph.settle();

    let (backend, level) = (device.backend(), level.unwrap_or(evaluator.level));
    let lesson = evaluator.replays.lesson.take().map(|lesson| (lesson, new));
    match evaluator.evaluate_at(graph, backend, &roots, old, level, lesson) {
        // The fault may be in a result that nobody asked for; reading that will report it.
        Err(error) if has_extras && error.kind() == ErrorKind::Index => {
            evaluator.evaluate_at(graph, backend, new, old, level, None)
        }
        result => result,
    }
}

/// The nodes that depend on some old values, by what they have still to compute or by their history.
#[derive(Default)]
pub struct Descendants {
    /// In the order of recording, each with whether its history goes through those values.
    found: Vec<(NodeId, bool)>,
    walk: u64,
}

const BY_VALUE: u32 = 1;
const BY_HISTORY: u32 = 2;

impl Descendants {
    pub fn find(&mut self, graph: &mut Graph, old: &[NodeId]) {
        self.walk = graph.begin_walk();
        for &id in old {
            let is_tracked = graph[id].history.is_tracked();
            graph[id].mark = (self.walk, if is_tracked { BY_VALUE | BY_HISTORY } else { BY_VALUE });
        }
        let first = old.iter().map(|&id| graph[id].serial).min().unwrap_or(u64::MAX);
        self.found.clear();
        self.found.extend(graph.recorded_after(first).map(|id| (id, false)));
        self.found.retain_mut(|(id, expires)| {
            let node = &graph[*id];
            let marks = nodes(&node.inputs).map(|input| graph[input].mark);
            let mut descent =
                marks.filter(|mark| mark.0 == self.walk).fold(0, |all, mark| all | mark.1);
            if !node.history.needs_inputs() {
                descent &= if node.value.is_some() { 0 } else { BY_VALUE };
            }
            if descent != 0 {
                graph[*id].mark = (self.walk, descent);
            }
            *expires = descent & BY_HISTORY != 0;
            descent != 0
        });
    }

    pub fn all(&self) -> impl Iterator<Item = NodeId> {
        self.found.iter().map(|entry| entry.0)
    }

    /// Whether the node's history goes through the old values. It holds until the next walk.
    pub fn expire(&self, graph: &Graph, id: NodeId) -> bool {
        graph[id].mark.0 == self.walk && graph[id].mark.1 & BY_HISTORY != 0
    }

    /// Expires those histories. The graph is to be settled afterwards.
    pub fn let_go(&self, graph: &mut Graph) {
        for &(id, _) in self.found.iter().filter(|entry| entry.1) {
            graph.cut_history(id, History::Expired);
        }
    }
}
