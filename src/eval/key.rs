//! A job's structure as a string of words. Jobs with equal keys share a plan.

use super::job::Job;
use crate::FusionLevel;
use crate::graph::{Edge, Graph, Words};
use fusegrad_fusion::{Kind, View};
use std::hash::{Hash, Hasher};

/// Writes the key of all that [`Job::to_fusion_graph`] would hold, and the scalars that it leaves out.
///
/// Without `WITH_STARTS`, jobs that differ only in where their slices start have one key.
/// With `has_labels`, the key also covers what the launches' labels are made of.
pub fn write<const WITH_STARTS: bool>(
    job: &Job,
    graph: &Graph,
    level: FusionLevel,
    has_labels: bool,
    key: &mut Vec<u64>,
    scalars: &mut Vec<u64>,
) {
    key.clear();
    scalars.clear();
    key.push(level as u64);
    for (position, fate) in job.fates.iter().enumerate() {
        let (mut kind, operands, node) = job.structure(graph, position);
        if let (false, Kind::View(View::Slice { start, .. })) = (WITH_STARTS, &mut kind) {
            *start = 0;
        }
        let mut fields = Words::new(key);
        (kind, node.dtype, fate.is_output).hash(&mut fields);
        if has_labels && node.value.is_none() {
            (node.site.op, node.is_gradient).hash(&mut fields);
        }
        fields.write_usize(operands.len());
        // An elementwise op's shape follows from its operands', if it has any.
        if !matches!((kind, operands), (Kind::Map(_), [Edge::Node(_), ..])) {
            fields.write_usize(node.shape.len());
            node.shape.iter().for_each(|&size| fields.write_usize(size));
        }
        for &edge in operands {
            fields.write_usize(match edge {
                Edge::Node(id) => 2 * (position - graph[id].mark.1 as usize),
                Edge::Scalar(ty, bits, _) => {
                    scalars.push(bits);
                    2 * ty as usize + 1
                }
            });
        }
        fields.flush();
    }
}
