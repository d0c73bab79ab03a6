//! Takes a large batch through the graph in rounds of a few items each.
//!
//! Each thread runs a *strand* of rounds by itself, so threads neither wait for each other nor read each
//! other's caches. A round's activations stay in cache from the forward pass to the backward one, and the
//! next round reuses their memory. Nothing is computed twice. Sums over the batch, such as the gradients
//! of weights, grow from round to round, and those of the strands are added up at the end.

mod batch;
mod cut;
mod unroll;

use crate::Graph;
use batch::Batch;
use std::ops::Range;

/// A round's intermediate results are to fit into about a core's share of the caches.
const ROUND_BYTES: usize = 1 << 20;

/// With less than this for each, threads had better share out each kernel.
const LEAST_STRAND_BYTES: usize = 32 << 10;

/// A round may go through weights and their gradients of so many times its intermediate results. With
/// fewer items, its products would spend too much on reading and packing those.
const MOST_REPEATED: usize = 4;

/// Bounds the time to plan.
const MOST_NODES: usize = 1 << 14;

/// Bounds the length of a sum of partial results.
const MOST_ROUNDS_PER_STRAND: usize = 32;

/// A graph with the same outputs, in which each round has nodes of its own. What they all need comes
/// first, as round 0, and what needs them all is the last round.
#[derive(Default)]
pub struct Rounds {
    pub graph: Graph,
    /// For each node, the one that it came from.
    pub origins: Vec<usize>,
    /// The first node of each round after round 0.
    pub starts: Vec<usize>,
    /// The strand of each round that runs beside others.
    pub strands: Vec<Option<usize>>,
}

impl Rounds {
    /// For a graph with a batch that is worth cutting into so many `strands`. `scratch_of` gives the most
    /// bytes that the chosen nodes take at one time, besides the graph's inputs and outputs.
    pub fn of(
        graph: &Graph,
        scratch_of: impl Fn(&dyn Fn(usize) -> bool) -> usize,
        strands: usize,
    ) -> Option<Self> {
        let least = if strands == 1 { ROUND_BYTES } else { LEAST_STRAND_BYTES };
        let share = |bytes: usize| Some(bytes / strands).filter(|&each| each > least);
        let scratch = scratch_of(&|_| true);
        let batch = share(scratch).and_then(|_| Batch::find(graph))?;
        let longest = batch.items.div_ceil(strands);
        let is_even = 8 * batch.items >= 7 * longest * strands;
        if !is_even
            || batch.cut_bytes(graph) < scratch / 2
            || batch.joined_bytes(graph) > scratch / 4
        {
            return None;
        }
        // Rounds do not shrink the rest, such as quantized weights.
        let each = share(scratch_of(&|node| batch.is_in_parts(node)))?;
        let worthwhile = each / batch.repeated_bytes(graph).div_ceil(MOST_REPEATED).max(1);
        let affordable = MOST_NODES / strands / batch.cuts().count().max(1);
        let bounds = [longest, worthwhile, affordable, MOST_ROUNDS_PER_STRAND];
        let count = bounds.into_iter().fold(each.div_ceil(ROUND_BYTES), usize::min);
        let rounds = parts(0..batch.items, strands).map(|items| parts(items, count).collect());
        (count * strands > 1).then(|| unroll::unroll(graph, &batch, &rounds.collect::<Vec<_>>()))
    }
}

/// Up to `count` near-equal parts. The larger come first, so that the others fit into their buffers.
fn parts(whole: Range<usize>, count: usize) -> impl Iterator<Item = Range<usize>> {
    let length = whole.len();
    let start = move |part: usize| whole.start + length / count * part + part.min(length % count);
    (0..count.min(length)).map(move |part| start(part)..start(part + 1))
}
