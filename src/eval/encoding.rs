//! How a node's structure is written into a key, be it a job's or a step's.

use crate::graph::{Edge, Graph, Words};
use fusegrad_fusion::{Kind, View};
use std::hash::{Hash, Hasher};

/// Without `has_starts`, slices that differ only in where they start are of one kind.
#[inline(always)]
pub fn write_kind(words: &mut Words<'_>, kind: &Kind, has_starts: bool) {
    match *kind {
        Kind::View(View::Slice { axis, step, .. }) if !has_starts => {
            Kind::View(View::Slice { axis, start: 0, step }).hash(words);
        }
        _ => kind.hash(words),
    }
}

#[inline(always)]
pub fn write_shape(words: &mut Words<'_>, kind: &Kind, operands: &[Edge], shape: &[usize]) {
    // An elementwise op's shape follows from its operands', if it has any.
    if !matches!((kind, operands), (Kind::Map(_), [Edge::Node(_), ..])) {
        words.write_usize(shape.len());
        shape.iter().for_each(|&size| words.write_usize(size));
    }
}

/// An operand of the node at `position` of the last walk: how far back it is, or a number's type.
#[inline(always)]
pub fn write_edge(words: &mut Words<'_>, graph: &Graph, position: usize, edge: Edge) {
    words.write_usize(match edge {
        Edge::Node(id) => 2 * (position - graph[id].mark.1 as usize),
        Edge::Scalar(ty, ..) => 2 * ty as usize + 1,
    });
}
