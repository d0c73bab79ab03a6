//! The paths along which a change of the variables reaches a result. All else is held.
//!
//! They are those of the backward pass, so a detached tensor is held and a surrogate stands in for
//! its values; but they lead through the forward of a custom rule, which is what it is checked against.

use crate::trace::{Input, Node, Role, Trace};
use fusegrad_fusion::{Kind, View};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeSet;

/// A node that changes. One node has several links if a custom rule sees more of it than others do.
pub struct Link {
    pub node: usize,
    /// For each operand, its link if it changes. A variable has no operands.
    pub operands: SmallVec<Option<usize>, 3>,
}

pub struct Paths<'t> {
    trace: &'t Trace,
    /// Each after those of its operands.
    pub links: Vec<Link>,
    /// Each node's link, if it changes.
    pub link_of: Vec<Option<usize>>,
    /// The links of nodes that change only as part of a custom rule's forward.
    reopened: FxHashMap<usize, usize>,
}

impl<'t> Paths<'t> {
    /// The paths from `variables` to `output`. If that is made of gradients, `primal` is the result
    /// that they are the gradients of.
    pub fn new(
        trace: &'t Trace,
        variables: &[usize],
        output: usize,
        primal: Option<usize>,
    ) -> Self {
        let link_of = vec![None; trace.nodes.len()];
        let mut paths = Self { trace, links: Vec::new(), link_of, reopened: FxHashMap::default() };
        for &node in variables {
            if paths.link_of[node].is_none() {
                paths.link_of[node] = Some(paths.links.len());
                paths.links.push(Link { node, operands: SmallVec::new() });
            }
        }
        let is_needed = trace.ancestry(output);
        let is_forward = primal.map_or_else(|| is_needed.clone(), |primal| forward(trace, primal));
        // A rule may read its forward's values, though the gradients do not come from its result.
        for index in (0..=output).filter(|&index| is_needed[index] || is_forward[index]) {
            paths.link_of[index] = match trace.nodes[index].role {
                Role::Constant(_) => continue,
                Role::Custom => paths.through_forward(index),
                // A rule that detaches what it computes with has a wrong derivative, not a held one.
                _ if !is_forward[index] => paths.link(index, |paths, input| {
                    paths.reopened.get(&input).copied().or(paths.link_of[input])
                }),
                Role::Op | Role::Surrogate => {
                    paths.link(index, |paths, input| paths.link_of[input])
                }
                Role::Untracked | Role::Leaf => continue,
            };
        }
        paths
    }

    /// For each link, whether the change of the node `output` comes from it.
    pub fn leading_to(&self, output: usize) -> Vec<bool> {
        let mut leads = vec![false; self.links.len()];
        if let Some(last) = self.link_of[output] {
            leads[last] = true;
        }
        for (index, link) in self.links.iter().enumerate().rev() {
            if leads[index] {
                link.operands.iter().flatten().for_each(|&operand| leads[operand] = true);
            }
        }
        leads
    }

    /// A new link for the node, if `link_of` says that one of its operands changes.
    fn link(
        &mut self,
        index: usize,
        link_of: impl Fn(&Self, usize) -> Option<usize>,
    ) -> Option<usize> {
        let node = &self.trace.nodes[index];
        let operands: SmallVec<Option<usize>, 3> =
            followed(node).iter().map(|input| link_of(self, input.node()?)).collect();
        (node.dtype.is_float() && operands.iter().any(Option::is_some)).then(|| {
            self.links.push(Link { node: index, operands });
            self.links.len() - 1
        })
    }

    /// The link of the forward of a node with a custom rule.
    ///
    /// A forward is often computed from detached inputs, or inside `no_grad`, since its history is of
    /// no use. So where a listed input has no tracked path to it, the untracked ones count.
    fn through_forward(&mut self, custom: usize) -> Option<usize> {
        let nodes = &self.trace.nodes;
        let mut inputs = nodes[custom].inputs.iter().filter_map(|input| input.node());
        let mut forward = inputs.next()?;
        let listed: Vec<usize> = inputs.filter(|&input| self.link_of[input].is_some()).collect();
        // Recording the rule has detached the forward.
        if let (Role::Untracked, Kind::View(View::Reshape), &[Input::Node(tracked)]) =
            (&nodes[forward].role, nodes[forward].kind, &nodes[forward].inputs[..])
            && nodes[tracked].shape == nodes[forward].shape
            && self.link_of[tracked].is_some()
        {
            forward = tracked;
        }

        let tracked = self.between(&listed, forward, |index| self.link_of[index].is_some());
        let hidden = listed.iter().filter(|input| !tracked.contains(input));
        let mut opened: FxHashMap<usize, usize> =
            hidden.filter_map(|&input| Some((input, self.link_of[input]?))).collect();
        if opened.is_empty() {
            return self.link_of[forward];
        }
        for index in self.between(&listed, forward, |_| true) {
            let mut inputs = followed(&nodes[index]).iter().filter_map(|input| input.node());
            if listed.contains(&index) || !inputs.any(|input| opened.contains_key(&input)) {
                continue;
            }
            let link = self.link(index, |paths, input| {
                opened.get(&input).copied().or(paths.link_of[index].and(paths.link_of[input]))
            });
            if let Some(link) = link {
                opened.insert(index, link);
                self.reopened.insert(index, link);
            }
        }
        opened.get(&forward).copied().or(self.link_of[forward])
    }

    /// The nodes from `last` back to `firsts`, by way of those that are `passable`.
    fn between(
        &self,
        firsts: &[usize],
        last: usize,
        passable: impl Fn(usize) -> bool,
    ) -> BTreeSet<usize> {
        let earliest = firsts.iter().copied().min().unwrap_or(usize::MAX);
        let (mut reached, mut waiting) = (BTreeSet::new(), vec![last]);
        while let Some(index) = waiting.pop() {
            if index >= earliest
                && passable(index)
                && reached.insert(index)
                && !firsts.contains(&index)
            {
                let node = &self.trace.nodes[index];
                // An inner rule stands between its result and its listed inputs.
                let is_inner = matches!(node.role, Role::Custom);
                let inputs = if is_inner { &node.inputs } else { followed(node) };
                waiting.extend(inputs.iter().filter_map(|input| input.node()));
            }
        }
        reached
    }
}

/// For each node, whether `primal` comes from it other than as an untracked input of a custom rule.
fn forward(trace: &Trace, primal: usize) -> Vec<bool> {
    trace.ancestry_by([primal], |node, position, input| {
        let is_listed = matches!(node.role, Role::Custom) && position > 0;
        !(is_listed && matches!(input.role, Role::Untracked))
    })
}

/// The inputs that a node changes with.
fn followed(node: &Node) -> &[Input] {
    match node.role {
        Role::Surrogate => &node.inputs[1..],
        _ => node.operands(),
    }
}
