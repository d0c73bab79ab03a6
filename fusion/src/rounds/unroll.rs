//! Writes out a graph's rounds, one after another.

use super::Rounds;
use super::batch::{Batch, Role};
use super::cut::{Cut, Parts};
use crate::{Graph, Input, Kind, Node, View};
use fusegrad_kernels::Op;
use std::ops::Range;

/// `strands` has the items of each of their rounds.
pub fn unroll(graph: &Graph, batch: &Batch, strands: &[Vec<Range<usize>>]) -> Rounds {
    // What no round needs comes last, where it fuses with its readers.
    let mut is_early = vec![false; graph.nodes.len()];
    for (number, node) in graph.nodes.iter().enumerate().rev() {
        if is_early[number] || matches!(batch.roles[number], Role::Cut(_)) {
            node.sources().for_each(|source| is_early[source] = true);
        }
    }
    let uncut = (0..graph.nodes.len()).filter(|&node| !matches!(batch.roles[node], Role::Cut(_)));
    let (early, late): (Vec<usize>, Vec<usize>) = uncut.partition(|&node| is_early[node]);

    let rounds = Rounds { strands: vec![None], ..Rounds::default() };
    let mut unroller = Unroller { graph, batch, rounds, copies: vec![vec![]; graph.nodes.len()] };
    early.into_iter().for_each(|number| unroller.add_whole(number));
    for (strand, rounds) in strands.iter().enumerate() {
        for items in rounds {
            unroller.start_round((strands.len() > 1).then_some(strand));
            for (number, cut) in batch.cuts() {
                unroller.add_part(number, cut, strand, items);
            }
        }
    }
    unroller.start_round(None);
    late.into_iter().for_each(|number| unroller.add_whole(number));
    let outputs = graph.outputs.iter().map(|&output| unroller.whole(output)).collect();
    unroller.rounds.graph.outputs = outputs;
    unroller.rounds
}

struct Unroller<'g> {
    graph: &'g Graph,
    batch: &'g Batch,
    rounds: Rounds,
    /// For each node, those that stand for it so far: all of it, its parts, or each strand's total.
    copies: Vec<Vec<usize>>,
}

impl Unroller<'_> {
    fn start_round(&mut self, strand: Option<usize>) {
        self.rounds.starts.push(self.rounds.origins.len());
        self.rounds.strands.push(strand);
    }

    fn push(&mut self, node: Node, origin: usize) -> usize {
        self.rounds.graph.nodes.push(node);
        self.rounds.origins.push(origin);
        self.rounds.origins.len() - 1
    }

    /// Adds a node with the shape and type of the numbered one.
    fn push_like(&mut self, number: usize, kind: Kind, inputs: &[usize]) -> usize {
        let inputs = inputs.iter().copied().map(Input::Node).collect();
        self.push(Node { kind, inputs, ..self.graph.nodes[number].clone() }, number)
    }

    fn latest(&self, number: usize) -> usize {
        *self.copies[number].last().expect("a node comes after its inputs")
    }

    /// All of a node, once the rounds are over if it is cut.
    fn whole(&mut self, number: usize) -> usize {
        if let Role::Cut(Cut { result, .. }) = self.batch.roles[number]
            && self.copies[number].len() > 1
        {
            let copies = std::mem::take(&mut self.copies[number]);
            let whole = match result {
                Parts::Along(axis) => self.push_like(number, Kind::Concat(axis), &copies),
                Parts::Folded(op) => self.fold(number, op, &copies),
                Parts::Chained => self.fold(number, Op::Add, &copies),
                Parts::Passing => unreachable!("its only reader is cut"),
            };
            self.copies[number].push(whole);
        }
        self.latest(number)
    }

    fn fold(&mut self, number: usize, op: Op, terms: &[usize]) -> usize {
        let step = |total, &term| self.push_like(number, Kind::Map(op), &[total, term]);
        terms[1..].iter().fold(terms[0], step)
    }

    fn add_whole(&mut self, number: usize) {
        let mut node = self.graph.nodes[number].clone();
        for input in &mut node.inputs {
            if let Input::Node(input) = input {
                *input = self.whole(*input);
            }
        }
        self.copies[number] = vec![self.push(node, number)];
    }

    fn add_part(&mut self, number: usize, cut: &Cut, strand: usize, items: &Range<usize>) {
        let mut node = self.graph.nodes[number].clone();
        for (input, &axis) in node.inputs.iter_mut().zip(&cut.inputs) {
            let Input::Node(input) = input else { continue };
            *input = match (&self.batch.roles[*input], axis) {
                (Role::Whole, Some(axis)) => self.slice(*input, axis, items),
                _ => self.latest(*input),
            };
        }
        let has_total = matches!(cut.result, Parts::Folded(_) | Parts::Chained)
            && self.copies[number].len() > strand;
        let total = if has_total { self.copies[number].pop() } else { None };
        match (cut.result, total) {
            (Parts::Along(axis), _) => {
                node.shape[axis] = node.shape[axis] / self.batch.items * items.len();
            }
            (Parts::Chained, Some(total)) => node.inputs[0] = Input::Node(total),
            // Only the first strand starts from the base. A join of no parts is zeros.
            (Parts::Chained, None) if strand > 0 => {
                node.inputs[0] = Input::Node(self.push_like(number, Kind::Concat(0), &[]));
            }
            _ => {}
        }
        let mut copy = self.push(node, number);
        if let (Parts::Folded(op), Some(total)) = (cut.result, total) {
            copy = self.fold(number, op, &[total, copy]);
        }
        self.copies[number].push(copy);
    }

    fn slice(&mut self, number: usize, axis: usize, items: &Range<usize>) -> usize {
        let Node { mut shape, dtype, .. } = self.graph.nodes[number].clone();
        let each = shape[axis] / self.batch.items;
        shape[axis] = each * items.len();
        let kind = Kind::View(View::Slice { axis: axis as u8, start: each * items.start, step: 1 });
        let inputs = [Input::Node(self.latest(number))].into();
        self.push(Node { kind, inputs, shape, dtype }, number)
    }
}
