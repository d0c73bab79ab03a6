//! A job's structure as a string of words. Jobs with equal keys share a plan.

use super::encoding;
use super::job::Job;
use crate::FusionLevel;
use crate::graph::{Edge, Graph, Words};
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
        let (kind, operands, node) = job.structure(graph, position);
        let mut fields = Words::new(key);
        encoding::write_kind(&mut fields, kind, WITH_STARTS);
        (node.dtype, fate.is_output).hash(&mut fields);
        if has_labels && node.value.is_none() {
            (node.site.op, node.is_gradient).hash(&mut fields);
        }
        fields.write_usize(operands.len());
        encoding::write_shape(&mut fields, kind, operands, &node.shape);
        for &edge in operands {
            encoding::write_edge(&mut fields, graph, position, edge);
            if let Edge::Scalar(_, bits, _) = edge {
                scalars.push(bits);
            }
        }
        fields.flush();
    }
}
