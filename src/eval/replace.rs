//! The evaluation behind a parameter update.

use super::job::SMALL;
use crate::graph::{Graph, History, NodeId, nodes};
use crate::{Device, FusionLevel, Result};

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
    device.change(|state| {
        let (graph, evaluator) = (&mut state.graph, &mut state.evaluator);
        let mut roots = let_go(graph, old);
        let has_extras = !roots.is_empty();
        roots.extend(new);
        evaluator.at_level(level, |evaluator| {
            match evaluator.evaluate(graph, device.backend(), &roots, old) {
                // The fault may be in a result that nobody asked for; reading that will report it.
                Err(error) if has_extras && error.kind() == crate::ErrorKind::Index => {
                    evaluator.evaluate(graph, device.backend(), new, old)
                }
                result => result,
            }
        })
    })
}

/// Expires the history of all that descends from `old`, and gives the small pending results among
/// those descendants that the user holds.
fn let_go(graph: &mut Graph, old: &[NodeId]) -> Vec<NodeId> {
    const BY_VALUE: u32 = 1;
    const BY_HISTORY: u32 = 2;

    let walk = graph.begin_walk();
    for &id in old {
        let is_tracked = graph[id].history.is_tracked();
        graph[id].mark = (walk, if is_tracked { BY_VALUE | BY_HISTORY } else { BY_VALUE });
    }
    let first = old.iter().map(|&id| graph[id].serial).min().unwrap_or(u64::MAX);
    // Storing no more than this costs less than the copy of the old values that it would keep.
    let small = SMALL.max(old.iter().map(|&id| graph[id].count()).sum());
    let mut held = Vec::new();
    for id in graph.recorded_after(first).collect::<Vec<_>>() {
        let node = &graph[id];
        let marks =
            nodes(&node.inputs).map(|input| graph[input].mark).filter(|mark| mark.0 == walk);
        let mut descent = marks.fold(0, |descent, mark| descent | mark.1);
        if !node.history.needs_inputs() {
            descent &= if node.value.is_some() { 0 } else { BY_VALUE };
        }
        if descent == 0 {
            continue;
        }
        if node.value.is_none() && node.handles > 0 && node.count() <= small {
            held.push(id);
        }
        graph[id].mark = (walk, descent);
        if descent & BY_HISTORY != 0 {
            graph.cut_history(id, History::Expired);
        }
    }
    graph.settle();
    held
}
