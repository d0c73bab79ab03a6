//! The order in which regions run.

use crate::Kind;
use crate::regions::Regions;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxBuildHasher;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Follows the order of recording, which frees a layer's activations as its gradient passes, with
/// two exceptions that let parameters be updated in place.
pub fn schedule(regions: &Regions<'_>) -> Vec<usize> {
    let work = regions.work;
    let mut edges = regions.edges.clone();

    // A region that no other reads can wait for the other readers of a buffer that it may overwrite.
    let is_last = |&id: &usize| regions.edges.neighbors_directed(id, Outgoing).next().is_none();
    for (task, readers) in work.tasks.iter().zip(&work.readers) {
        if task.kind == (Kind::Stored { reusable: true }) {
            let mut ids: Vec<usize> = readers.iter().map(|&reader| regions.owner[reader]).collect();
            ids.sort_unstable();
            ids.dedup();
            let (last, others): (Vec<usize>, Vec<usize>) = ids.into_iter().partition(is_last);
            edges.extend(others.iter().flat_map(|&other| last.iter().map(move |&id| (other, id))));
        }
    }
    in_order(regions, &edges)
}

/// The most bytes of the chosen nodes that pass between kernels at one time. It ignores which inputs may
/// be overwritten, so that what is decided by it does not change with the handles that a user holds.
pub fn scratch_bytes(regions: &Regions<'_>, is_chosen: &dyn Fn(usize) -> bool) -> usize {
    let (work, order) = (regions.work, in_order(regions, &regions.edges));
    let mut places = vec![0; work.tasks.len()];
    order.iter().enumerate().for_each(|(place, &id)| places[id] = place);
    let mut changes = vec![0; order.len() + 1];
    for (number, task) in work.tasks.iter().enumerate() {
        let place = |task: usize| places[regions.owner[task]];
        let last = work.readers[number].iter().map(|&reader| place(reader)).max();
        let has_buffer = task.is_computed() && task.target.is_none() && !work.is_output[number];
        let counts = |&last: &usize| has_buffer && last > place(number) && is_chosen(task.origin);
        if let Some(last) = last.filter(counts) {
            changes[place(number)] += task.bytes() as i128;
            changes[last + 1] -= task.bytes() as i128;
        }
    }
    let (_, peak) = changes.iter().fold((0, 0), |(now, peak), by| (now + by, peak.max(now + by)));
    usize::try_from(peak).unwrap_or(usize::MAX)
}

fn in_order(regions: &Regions<'_>, edges: &DiGraphMap<usize, (), FxBuildHasher>) -> Vec<usize> {
    let work = regions.work;
    // Nothing is overwritten while a check can still fail, so checks go first.
    let rank = |id: usize| {
        let is_check = matches!(work.tasks[id].kind, Kind::CheckIndex(_));
        (is_check, Reverse(regions.region(id).tasks[0]), id)
    };
    let mut waiting_for = vec![0; work.tasks.len()];
    for id in regions.ids() {
        waiting_for[id] = edges.neighbors_directed(id, Incoming).count();
    }
    let mut ready: BinaryHeap<_> =
        regions.ids().filter(|&id| waiting_for[id] == 0).map(rank).collect();
    let mut order = Vec::new();
    while let Some((.., id)) = ready.pop() {
        order.push(id);
        for reader in edges.neighbors_directed(id, Outgoing) {
            waiting_for[reader] -= 1;
            if waiting_for[reader] == 0 {
                ready.push(rank(reader));
            }
        }
    }
    debug_assert_eq!(order.len(), edges.node_count(), "regions form a cycle");
    order
}
