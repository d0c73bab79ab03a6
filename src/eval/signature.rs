//! All that decides what an optimizer's step records, plans, stores and overwrites.
//!
//! It covers the loss, the old values, all that descends from those, and all that any of these still
//! refers to. Nothing outside that part of the graph changes in a step, so counts of references can
//! stand for whatever else holds its nodes.

use super::encoding;
use super::replace::Descendants;
use crate::graph::{Edge, Graph, History, NodeId, Tag, Words};
use fusegrad_kernels::ir::Ty;
use std::hash::{Hash, Hasher};

/// Its vectors are reused from one step to the next.
#[derive(Default)]
pub struct Signature {
    pub descendants: Descendants,
    /// Those nodes, with their serial numbers. Each one's mark has its position.
    pub order: Vec<(u64, NodeId)>,
    pub key: Vec<u64>,
    /// What the key leaves out: the optimizer's numbers, and then those of the nodes.
    pub arguments: Vec<(Ty, u64)>,
}

impl Signature {
    /// Adds to the key and the arguments, and tags the nodes' numbers with their places among those.
    /// The descendants have been found.
    pub fn extend(&mut self, graph: &mut Graph, loss: NodeId, old: &[NodeId], options: Options) {
        let roots = || old.iter().copied().chain([loss]);
        graph.walk(roots().chain(self.descendants.all()), |_, node| &node.inputs, &mut self.order);
        let mut words = Words::new(&mut self.key);
        roots().for_each(|root| words.write_u32(graph[root].mark.1));

        for (position, &(_, id)) in self.order.iter().enumerate() {
            let node = &graph[id];
            let storage = node.value.as_ref().map_or(0, |value| 1 + u8::from(value.is_unique()));
            let history = std::mem::discriminant(&node.history);
            (node.dtype, storage, history, node.inputs.len()).hash(&mut words);
            (node.handles, node.readers, node.watchers).hash(&mut words);
            if node.value.is_none() || !node.inputs.is_empty() {
                encoding::write_kind(&mut words, &node.kind, options.has_starts);
                (node.was_computed, node.is_gradient).hash(&mut words);
                if options.has_labels {
                    node.site.op.hash(&mut words);
                }
            }
            if let History::Custom(rule) = &node.history {
                words.write_words(rule.identity.as_deref().unwrap_or_default());
            }
            encoding::write_shape(&mut words, &node.kind, &node.inputs, &node.shape);
            for input in 0..node.inputs.len() {
                let edge = &mut graph[id].inputs[input];
                if let Edge::Scalar(ty, bits, tag) = edge {
                    *tag = Tag::at(self.arguments.len());
                    self.arguments.push((*ty, *bits));
                }
                let edge = *edge;
                encoding::write_edge(&mut words, graph, position, edge);
            }
        }
        words.flush();
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether the key covers where slices start.
    pub has_starts: bool,
    /// Whether it covers what the launches' labels are made of.
    pub has_labels: bool,
}
