//! The part of the graph that one evaluation covers: which nodes it stores besides those asked for,
//! and which buffers it may overwrite.

use crate::graph::{Edge, Graph, Node, NodeId, nodes};
use fusegrad_fusion::{self as fusion, Input, Kind, View};

/// A result with at most this many elements costs next to nothing to store.
pub const SMALL: usize = 1 << 14;

/// A join of more parts would keep them all pending, with the work behind each.
const MOST_CHEAP_PARTS: usize = 4;

/// Its vectors are reused from one evaluation to the next.
#[derive(Default)]
pub struct Job {
    /// In the order of recording. Each node's mark has its position.
    pub order: Vec<(u64, NodeId)>,
    pub fates: Vec<Fate>,
}

#[derive(Clone, Copy, Default)]
pub struct Fate {
    /// Its value is asked for, or worth keeping.
    pub is_output: bool,
    /// It has a value, which nothing will look at afterwards.
    pub is_reusable: bool,
    /// The user holds it, or a view of it.
    is_held: bool,
    /// It comes after work that an earlier evaluation did and threw away.
    is_redone: bool,
    /// It is a parameter's value that this evaluation replaces.
    is_retiring: bool,
    /// How many of its readers are in the job, and how many of those will let go of it.
    readers: u32,
    departing: u32,
}

fn pending_operands(node: &Node) -> &[Edge] {
    if node.value.is_some() { &[] } else { node.operands() }
}

impl Job {
    /// Covers the pending `roots`. `retiring` are the values that a parameter update replaces: each
    /// has one handle that goes with it.
    pub fn prepare(&mut self, graph: &mut Graph, roots: &[NodeId], retiring: &[NodeId]) {
        let pending = roots.iter().copied().filter(|&root| graph[root].value.is_none());
        let pending: smallvec::SmallVec<NodeId, 32> = pending.collect();
        graph.walk(pending.iter().copied(), |_, node| pending_operands(node), &mut self.order);
        self.fates.clear();
        let Some(&(_, last)) = self.order.last() else { return };
        let position = |id: NodeId| graph[id].mark.1 as usize;

        for &(_, id) in &self.order {
            let node = &graph[id];
            let mut is_redone = node.was_computed && node.value.is_none();
            for input in nodes(pending_operands(node)) {
                let input = &mut self.fates[position(input)];
                input.readers += 1;
                is_redone |= input.is_redone;
            }
            self.fates.push(Fate { is_redone, is_held: node.handles > 0, ..Fate::default() });
        }
        for &root in &pending {
            self.fates[position(root)].is_output = true;
        }
        for &id in retiring.iter().filter(|&&id| graph[id].mark.0 == graph[last].mark.0) {
            self.fates[position(id)].is_retiring = true;
        }

        // Readers come first, so each node knows which of them stay.
        for (index, &(_, id)) in self.order.iter().enumerate().rev() {
            let (node, fate) = (&graph[id], &mut self.fates[index]);
            let survives =
                node.handles > u32::from(fate.is_retiring) || node.readers > fate.departing;
            if let Some(value) = &node.value {
                fate.is_reusable = !survives && value.is_unique();
                continue;
            }
            fate.is_output |= survives && is_worth_storing(node, fate, !retiring.is_empty());
            let departs = !survives || (fate.is_output && !node.history.needs_inputs());
            let holds_input = fate.is_held && !fate.is_output && matches!(node.kind, Kind::View(_));
            for input in nodes(node.operands()) {
                let input = &mut self.fates[position(input)];
                input.departing += u32::from(departs);
                input.is_held |= holds_input;
            }
        }
    }

    pub fn node<'g>(&self, graph: &'g Graph, position: usize) -> &'g Node {
        &graph[self.order[position].1]
    }

    /// The positions of the nodes to store.
    pub fn outputs(&self) -> impl Iterator<Item = usize> {
        (0..self.fates.len()).filter(|&position| self.fates[position].is_output)
    }

    /// The pending slices that take a small part of a stored tensor.
    pub fn windows(&self, graph: &Graph) -> Vec<NodeId> {
        let mut shows_stored = Vec::with_capacity(self.order.len());
        let mut windows = Vec::new();
        for &(_, id) in &self.order {
            let node = &graph[id];
            let source =
                nodes(pending_operands(node)).next().filter(|_| matches!(node.kind, Kind::View(_)));
            let source =
                source.map(|id| &graph[id]).filter(|source| shows_stored[source.mark.1 as usize]);
            let is_slice = matches!(node.kind, Kind::View(View::Slice { .. }));
            let is_window =
                is_slice && source.is_some_and(|source| node.count() <= source.count() / 8);
            windows.extend(is_window.then_some(id));
            shows_stored.push(node.value.is_some() || (source.is_some() && !is_window));
        }
        windows
    }

    /// What fusion sees of a node. A copy of its kind would take longer than writing that into a key.
    #[inline]
    pub fn structure<'g>(
        &self,
        graph: &'g Graph,
        position: usize,
    ) -> (&'g Kind, &'g [Edge], &'g Node) {
        let node = self.node(graph, position);
        match node.value {
            Some(_) if self.fates[position].is_reusable => {
                (&Kind::Stored { reusable: true }, &[], node)
            }
            Some(_) => (&Kind::Stored { reusable: false }, &[], node),
            None => (&node.kind, node.operands(), node),
        }
    }

    /// The job as fusion takes it. Scalars are numbered in the order of their edges.
    pub fn to_fusion_graph(&self, graph: &Graph) -> fusion::Graph {
        let mut scalars = 0..;
        let nodes = (0..self.order.len()).map(|position| {
            let (kind, operands, node) = self.structure(graph, position);
            let inputs = operands.iter().map(|&edge| match edge {
                Edge::Node(id) => Input::Node(graph[id].mark.1 as usize),
                Edge::Scalar(ty, ..) => Input::Scalar(ty, scalars.next().expect("it is endless")),
            });
            fusion::Node {
                kind: *kind,
                inputs: inputs.collect(),
                shape: node.shape.clone(),
                dtype: node.dtype,
            }
        });
        fusion::Graph { nodes: nodes.collect(), outputs: self.outputs().collect() }
    }
}

/// Whether to store a node that outlives the evaluation, though nobody asked for it.
///
/// Holding a tensor says little: temporaries live to the end of their statement.
fn is_worth_storing(node: &Node, fate: &Fate, is_update: bool) -> bool {
    let is_dear = match node.kind {
        _ if node.is_transient => return false,
        Kind::View(_) | Kind::Position => return false,
        Kind::Matmul
        | Kind::Reduce(..)
        | Kind::ScatterAdd(_)
        | Kind::Scan(_)
        | Kind::Order { .. }
        | Kind::Custom(_)
        | Kind::Softmax(_)
        | Kind::SoftmaxGradient(_) => true,
        Kind::Concat(_) => node.operands().len() > MOST_CHEAP_PARTS,
        _ => false,
    };
    let is_read_elsewhere = node.readers > fate.readers;
    if is_update {
        // Left pending, it would keep the old parameters and the step's activations alive.
        fate.is_held || (is_read_elsewhere && (is_dear || node.count() <= SMALL))
    } else if fate.is_held {
        is_dear || fate.is_redone
    } else {
        // Where work is done a second time, its edge is kept, or each later read would start over.
        // A large chain with history is cheaper to redo for its gradient than to store.
        let is_edge = fate.is_redone
            && is_read_elsewhere
            && (!node.history.needs_inputs() || node.count() <= SMALL);
        // A backward pass may follow, but seldom a second one.
        is_edge || (is_dear && (is_read_elsewhere || !node.is_gradient))
    }
}
