//! The lazy graph: an arena of nodes with counted references.
//!
//! A node lives while a tensor or another node refers to it. Its history lives only while a
//! backward pass could still reach it. Nothing here recurses.

mod backlog;
mod bounds;
mod context;
mod node;
mod words;

use backlog::Backlog;
pub use bounds::Bound;
pub use context::{
    Site, Visit, differentiating, in_backward, is_differentiating, is_tracking, no_grad, scoped,
    transient, with_grad,
};
pub use node::{Backward, Descriptor, Edge, Edges, History, Node, NodeId, Rule, Tag, nodes};
pub use words::Words;

use fusegrad_fusion::Kind;
use fusegrad_kernels::Buffer;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// Enough views for a part of the longest `unbind`.
const LONGEST_REFRESHED_CHAIN: usize = 32;

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    /// The live nodes and some freed ones, in the order of their serial numbers.
    timeline: Vec<(u64, NodeId)>,
    serial: u64,
    walks: u64,
    /// The bytes uploaded since the last look for hoarders.
    uploaded: usize,
    /// Nodes that have lost a reference.
    unsettled: Vec<NodeId>,
    /// Rules that the device drops once it is unlocked, and whether it is doing so.
    pub dead_rules: Vec<Rule>,
    pub is_collecting: bool,
}

impl Graph {
    /// The number of live nodes.
    pub fn len(&self) -> usize {
        self.nodes.len() - self.vacant.len()
    }

    /// The serial number of the next node.
    pub fn next_serial(&self) -> u64 {
        self.serial + 1
    }

    /// Adds a node with one handle.
    #[inline]
    pub fn add(
        &mut self,
        kind: Kind,
        inputs: &[Edge],
        descriptor: Arc<Descriptor>,
        history: History,
    ) -> NodeId {
        let (backward_since, watches) = (context::backward_since(), history.needs_inputs());
        let (mut backlog, mut has_expired) = (Backlog::NONE, false);
        let mut is_opaque = matches!(kind, Kind::Custom(_) | Kind::CustomOutput(_))
            || matches!(&history, History::Custom(rule) if rule.identity.is_none());
        for input in nodes(inputs) {
            if self[input].backlog.is_old() {
                self.refresh_view(input);
            }
            let input = &mut self[input];
            input.readers += 1;
            is_opaque |= input.is_opaque;
            input.watchers += u32::from(watches);
            has_expired |= watches && matches!(input.history, History::Expired);
            // The forward pass is bounded already. Counting it again would flush its gradient
            // at every op.
            if input.serial >= backward_since {
                backlog = backlog.join(input.backlog);
            }
        }
        let only_shows = matches!(kind, Kind::View(_)) || nodes(inputs).next().is_none();
        let backlog = backlog.shown().filter(|_| only_shows).unwrap_or_else(|| backlog.next());
        let bound =
            if descriptor.dtype.is_float() { None } else { self.bound(kind, inputs, &descriptor) };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::vacant());
            NodeId(self.nodes.len() as u32 - 1)
        });
        self.serial += 1;
        // Field by field: building a whole node and moving it in costs as much as all the rest.
        let node = &mut self.nodes[id.0 as usize];
        inputs.iter().for_each(|&input| node.inputs.push(input));
        (node.kind, node.descriptor, node.history) = (kind, Some(descriptor), history);
        (node.site, node.serial, node.handles) = (Site::current(), self.serial, 1);
        (node.backlog, node.is_gradient, node.was_computed) = (backlog, backward_since != 0, false);
        (node.bound, node.was_overdue, node.is_opaque) = (bound, false, is_opaque && watches);
        node.is_transient = context::is_transient();
        if has_expired && context::is_differentiating() {
            // Any other pass will fail, and must do so at the call of `backward`.
            node.is_opaque = true;
        } else if has_expired {
            self.cut_history(id, History::Expired);
            self.settle();
        }
        if self.timeline.len() > 2 * self.len() + 1024 {
            self.timeline.retain(|&(serial, id)| self.nodes[id.0 as usize].serial == serial);
        }
        self.timeline.push((self.serial, id));
        id
    }

    /// A view may have been waiting, such as for its turn in a loop, while what it shows got its value.
    #[cold]
    fn refresh_view(&mut self, id: NodeId) {
        let mut chain =
            std::iter::successors(Some(id), |&id| self.viewed_by(id)).take(LONGEST_REFRESHED_CHAIN);
        if let Some(backlog) = chain.find_map(|id| self[id].backlog.shown()) {
            self[id].backlog = backlog;
        }
    }

    /// The node that this one shows, if it is a view.
    fn viewed_by(&self, id: NodeId) -> Option<NodeId> {
        match (self[id].kind, self[id].operands()) {
            (Kind::View(_), &[Edge::Node(input)]) => Some(input),
            _ => None,
        }
    }

    /// The live nodes recorded after `serial`, in order.
    pub fn recorded_after(&self, serial: u64) -> impl Iterator<Item = NodeId> {
        let later = &self.timeline[self.timeline.partition_point(|entry| entry.0 <= serial)..];
        later.iter().filter(|&&(serial, id)| self[id].serial == serial).map(|entry| entry.1)
    }

    /// A number that no node's mark has yet.
    pub fn begin_walk(&mut self) -> u64 {
        self.walks += 1;
        self.walks
    }

    /// Fills `order` with the nodes that `follow` leads to from `roots`, in the order of recording,
    /// and marks each with its position. Stored nodes where the walk ends come first, as it finds
    /// them: their age says nothing about the structure.
    pub fn walk(
        &mut self,
        roots: impl IntoIterator<Item = NodeId>,
        follow: impl Fn(NodeId, &Node) -> &[Edge],
        order: &mut Vec<(u64, NodeId)>,
    ) {
        let walk = self.begin_walk();
        let reach = |graph: &mut Self, id, order: &mut Vec<_>| {
            let node: &mut Node = &mut graph[id];
            if std::mem::replace(&mut node.mark.0, walk) != walk {
                order.push((node.serial, id));
            }
        };
        order.clear();
        roots.into_iter().for_each(|root| reach(self, root, order));
        let (mut next, mut stored) = (0, 0);
        while let Some(&(_, id)) = order.get(next) {
            for position in 0..follow(id, &self[id]).len() {
                if let Edge::Node(input) = follow(id, &self[id])[position] {
                    reach(self, input, order);
                }
            }
            if self[id].value.is_some() && follow(id, &self[id]).is_empty() {
                order.swap(stored, next);
                stored += 1;
            }
            next += 1;
        }
        self.number(order, stored);
    }

    /// Sorts what a walk found, but for its first `stored` nodes, and marks each with its position.
    fn number(&mut self, order: &mut [(u64, NodeId)], stored: usize) {
        order[stored..].sort_unstable_by_key(|entry| entry.0);
        for (position, &(_, id)) in order.iter().enumerate() {
            self[id].mark.1 = position as u32;
        }
    }

    /// Whether the node waits on so much that it should be evaluated now.
    pub fn is_overdue(&self, id: NodeId) -> bool {
        self[id].backlog.is_over_limit()
    }

    /// Gives the node its value. The graph is to be settled afterwards, as after the next two.
    pub fn store(&mut self, id: NodeId, value: Buffer) {
        let node = &mut self[id];
        node.was_overdue = node.backlog.is_over_limit();
        node.backlog = Backlog::stored(node.bytes());
        node.value = Some(value);
        self.unsettled.push(id);
    }

    /// Accounts for an evaluation that computed the node, or saw through it, without storing it.
    pub fn passed_over(&mut self, id: NodeId) {
        match self.viewed_by(id) {
            Some(input) => {
                if let Some(backlog) = self[input].backlog.shown() {
                    self[id].backlog = backlog;
                }
            }
            None => self[id].was_computed = true,
        }
    }

    /// Accounts for an upload. When pending work alone keeps too many bytes alive, it gives the held
    /// tensors that are pending, oldest first.
    pub fn hoarders(&mut self, uploaded: usize) -> Vec<NodeId> {
        self.uploaded += uploaded;
        if self.uploaded < backlog::HOARD_BYTES {
            return Vec::new();
        }
        self.uploaded = 0;
        let is_hoarded =
            |node: &&Node| node.value.is_some() && node.handles == 0 && node.watchers == 0;
        let hoarded = self.nodes.iter().filter(is_hoarded).map(|node| node.bytes());
        if hoarded.sum::<usize>() < backlog::HOARD_BYTES / 2 {
            return Vec::new();
        }
        self.recorded_after(0)
            .filter(|&id| {
                self[id].handles > 0 && self[id].value.is_none() && !self[id].inputs.is_empty()
            })
            .collect()
    }

    /// Replaces the node's history by one that does not need its inputs.
    pub fn cut_history(&mut self, id: NodeId, rest: History) {
        let node = &mut self.nodes[id.0 as usize];
        let was_watching = node.history.needs_inputs();
        if let History::Custom(rule) = std::mem::replace(&mut node.history, rest) {
            self.dead_rules.push(rule);
        }
        if was_watching {
            for position in 0..node.inputs.len() {
                if let Edge::Node(input) = self[id].inputs[position] {
                    self[input].watchers -= 1;
                    self.unsettled.push(input);
                }
            }
            self.unsettled.push(id);
        }
    }

    /// Accounts for a dropped tensor.
    #[inline]
    pub fn drop_handle(&mut self, id: NodeId) {
        let node = &mut self[id];
        node.handles -= 1;
        let has_history_to_lose = node.watchers == 0 && node.history.needs_inputs();
        if node.handles == 0 && (node.readers == 0 || has_history_to_lose) {
            self.unsettled.push(id);
            self.settle();
        }
    }

    /// Lets go of all that the latest changes made unreachable.
    pub fn settle(&mut self) {
        while let Some(id) = self.unsettled.pop() {
            let node = &self[id];
            if node.serial == 0 {
                continue;
            }
            if node.handles == 0 && node.watchers == 0 && node.history.needs_inputs() {
                self.cut_history(id, History::Untracked);
                continue;
            }
            let node = &mut self.nodes[id.0 as usize];
            let is_dead = node.handles == 0 && node.readers == 0;
            let needed = match node.value {
                _ if node.history.needs_inputs() => node.inputs.len(),
                None if !is_dead => node.operands().len(),
                _ => 0,
            };
            if is_dead {
                (node.serial, node.value, node.descriptor) = (0, None, None);
                self.vacant.push(id);
            }
            while self[id].inputs.len() > needed {
                if let Some(Edge::Node(input)) = self[id].inputs.pop() {
                    let node = &mut self[input];
                    node.readers -= 1;
                    if node.readers == 0 && node.handles == 0 {
                        self.unsettled.push(input);
                    }
                }
            }
        }
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Graph {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}
