//! Finds a graph's batch: the first axis of an input, whose items most of the work treats apart.

use super::cut::{Cut, Parts};
use crate::{Graph, Input, Kind, Node, View};
use smallvec::SmallVec;

/// So many of the inputs that are read first are tried.
const CANDIDATES: usize = 8;

/// A join of more whole inputs would take a copy of each in every round.
const MOST_SLICED_INPUTS: usize = 4;

#[derive(Clone)]
pub enum Role {
    /// It is an input with the batch, or does not depend on it.
    Whole,
    Cut(Cut),
    /// It needs the results of all rounds.
    After,
}

pub struct Batch {
    pub items: usize,
    /// The inputs that have it.
    sources: Vec<usize>,
    /// Of each node.
    pub roles: Vec<Role>,
}

impl Batch {
    /// The one that gains the most.
    pub fn find(graph: &Graph) -> Option<Self> {
        let is_source = |&input: &usize| {
            let Node { kind, shape, .. } = &graph.nodes[input];
            shape.first().is_some_and(|&items| items > 1)
                && matches!(
                    kind,
                    Kind::Stored { .. }
                        | Kind::CheckIndex(_)
                        | Kind::View(View::Slice { axis: 0, .. })
                )
        };
        let mut candidates: Vec<usize> = Vec::new();
        for source in graph.nodes.iter().flat_map(Node::sources).filter(is_source) {
            if candidates.len() < CANDIDATES && !candidates.contains(&source) {
                candidates.push(source);
            }
        }
        let reads = graph.reads();
        let rated = |sources| {
            let batch = Self::of(graph, &reads, sources);
            (batch.cut_bytes(graph).saturating_sub(batch.joined_bytes(graph)), batch)
        };
        let batches = candidates.iter().map(|&source| rated(vec![source]));
        let (mut gain, mut batch) = batches.max_by_key(|(gain, _)| *gain)?;
        // Other inputs may have the same batch, or only its size.
        for source in candidates {
            if graph.nodes[source].shape[0] == batch.items && !batch.sources.contains(&source) {
                let wider = rated([&batch.sources[..], &[source]].concat());
                if wider.0 > gain {
                    (gain, batch) = wider;
                }
            }
        }
        batch.cut_what_is_read_in_parts(graph);
        Some(batch)
    }

    fn of(graph: &Graph, reads: &[usize], sources: Vec<usize>) -> Self {
        let items = graph.nodes[sources[0]].shape[0];
        let mut this = Self { items, sources, roles: Vec::with_capacity(graph.nodes.len()) };
        for node in &graph.nodes {
            let role = this.transposed_sum(node, reads);
            this.roles.push(role.unwrap_or_else(|| this.role(graph, node)));
        }
        this
    }

    /// Such as the masks of dropout, which would otherwise all be made before the first round.
    fn cut_what_is_read_in_parts(&mut self, graph: &Graph) {
        // For each node that is read, the axis along which all its readers cut it.
        let mut wanted: Vec<Option<Option<usize>>> = vec![None; graph.nodes.len()];
        graph.outputs.iter().for_each(|&output| wanted[output] = Some(None));
        for (number, node) in graph.nodes.iter().enumerate().rev() {
            if let (Role::Whole, Some(Some(axis))) = (&self.roles[number], wanted[number])
                && node.inputs.len() <= MOST_SLICED_INPUTS
                && let Some(cut) = Cut::along(graph, node, axis)
                && cut.divides(graph, node, self.items)
            {
                self.roles[number] = Role::Cut(cut);
            }
            for (position, &input) in node.inputs.iter().enumerate() {
                let Input::Node(input) = input else { continue };
                let axis = if let Role::Cut(cut) = &self.roles[number] {
                    cut.inputs[position]
                } else {
                    None
                };
                wanted[input] =
                    Some(axis.filter(|_| wanted[input].is_none_or(|other| other == axis)));
            }
        }
    }

    /// The gradient of a transposed weight is best summed in the weight's own order.
    fn transposed_sum(&mut self, node: &Node, reads: &[usize]) -> Option<Role> {
        let is_permutation = matches!(node.kind, Kind::View(View::Permute(_)));
        let input = node.sources().next().filter(|&input| is_permutation && reads[input] == 1)?;
        let Role::Cut(Cut { result: result @ Parts::Folded(_), .. }) = &mut self.roles[input]
        else {
            return None;
        };
        let result = std::mem::replace(result, Parts::Passing);
        Some(Role::Cut(Cut { inputs: [None].into(), result }))
    }

    fn role(&self, graph: &Graph, node: &Node) -> Role {
        // The positions of the inputs that are cut, each with its axis.
        let [mut given, mut from_source]: [SmallVec<(usize, usize), 3>; 2] = Default::default();
        for (position, &input) in node.inputs.iter().enumerate() {
            let Input::Node(input) = input else { continue };
            match self.roles[input] {
                Role::Whole if self.sources.contains(&input) => from_source.push((position, 0)),
                Role::Whole => {}
                Role::Cut(Cut { result: Parts::Along(axis), .. }) => given.push((position, axis)),
                _ => return Role::After,
            }
        }
        let fits = |cut: &Cut| {
            cut.divides(graph, node, self.items)
                && node.inputs.len() - given.len() <= MOST_SLICED_INPUTS
                && given.iter().chain(&from_source).all(|&(n, axis)| cut.inputs[n] == Some(axis))
        };
        let cut = given.first().or(from_source.last()).and_then(|&by| Cut::of(graph, node, by));
        match cut.filter(fits) {
            Some(cut) => Role::Cut(cut),
            None if given.is_empty() => Role::Whole,
            None => Role::After,
        }
    }

    /// The nodes that are cut.
    pub fn cuts(&self) -> impl Iterator<Item = (usize, &Cut)> {
        self.roles.iter().enumerate().filter_map(|(number, role)| match role {
            Role::Cut(cut) => Some((number, cut)),
            _ => None,
        })
    }

    pub fn is_in_parts(&self, node: usize) -> bool {
        matches!(self.roles[node], Role::Cut(Cut { result: Parts::Along(_), .. }))
    }

    /// What the results that are computed in parts add up to.
    pub fn cut_bytes(&self, graph: &Graph) -> usize {
        let is_view = |node: usize| matches!(graph.nodes[node].kind, Kind::View(_));
        bytes(graph, (0..self.roles.len()).filter(|&node| self.is_in_parts(node) && !is_view(node)))
    }

    /// What later nodes want whole, and the outputs that no round can store as their parts interleave.
    pub fn joined_bytes(&self, graph: &Graph) -> usize {
        let late = graph.nodes.iter().zip(&self.roles).filter(|node| matches!(node.1, Role::After));
        let interleaves = |&node: &usize| {
            matches!(self.roles[node], Role::Cut(Cut { result: Parts::Along(axis), .. })
                if graph.nodes[node].shape[..axis].iter().any(|&size| size > 1))
        };
        let read = late.flat_map(|(node, _)| node.sources()).filter(|&node| self.is_in_parts(node));
        bytes(graph, read.chain(graph.outputs.iter().copied().filter(interleaves)))
    }

    /// What every round goes through again, however few its items: weights, and their gradients.
    pub fn repeated_bytes(&self, graph: &Graph) -> usize {
        let mut repeated = Vec::new();
        for (number, cut) in self.cuts() {
            let node = &graph.nodes[number];
            repeated
                .extend(matches!(cut.result, Parts::Folded(_) | Parts::Chained).then_some(number));
            if node.kind == Kind::Matmul {
                let factors = node.sources().zip(&cut.inputs);
                repeated.extend(factors.filter(|(_, axis)| axis.is_none()).map(|factor| factor.0));
            }
        }
        bytes(graph, repeated.into_iter())
    }
}

fn bytes(graph: &Graph, nodes: impl Iterator<Item = usize>) -> usize {
    nodes.fold(0, |sum, node| sum.saturating_add(graph.nodes[node].bytes()))
}
