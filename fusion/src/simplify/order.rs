//! The order in which elementwise ops and reductions go through their elements.
//!
//! One that reads a kernel's result with its axes permuted follows that result's own order instead,
//! and is itself seen permuted. So it fuses with that kernel, and a convolution's channels stay last
//! from layer to layer.

use super::Simplifier;
use crate::work::{Arg, Use};
use crate::{FusionLevel, Graph, Input, Kind, Node, Permutation, View};
use fusegrad_kernels::{Layout, Shape};
use smallvec::SmallVec;

/// For each node, whether it is an output or leads to one elementwise. Outputs are row-major.
pub fn pinned(graph: &Graph) -> Vec<bool> {
    let mut is_pinned = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|&output| is_pinned[output] = true);
    let count = |node: &Node| node.shape.iter().product::<usize>();
    for (number, node) in graph.nodes.iter().enumerate().rev() {
        if is_pinned[number] && matches!(node.kind, Kind::Map(_) | Kind::View(View::Reshape)) {
            for &input in &node.inputs {
                if let Input::Node(input) = input {
                    is_pinned[input] |= count(&graph.nodes[input]) == count(node);
                }
            }
        }
    }
    is_pinned
}

impl Simplifier<'_> {
    pub(super) fn map(&mut self, node: &Node, origin: usize) -> Use {
        let rank = node.shape.len();
        let spread = |input: &Input| match *input {
            Input::Scalar(ty, number) => Arg::Scalar(ty, number),
            Input::Node(input) => {
                let used = self.values[input].as_ref().expect("the result is not empty");
                Arg::Tensor(Use { task: used.task, layout: used.layout.broadcast(&node.shape) })
            }
        };
        let mut args: SmallVec<Arg, 3> = node.inputs.iter().map(spread).collect();
        let orders = args.iter().filter_map(Arg::tensor).filter_map(|used| self.own_order(used));
        // Of operands that disagree, one in row-major order wins.
        let order = orders.min_by_key(|&order| order != Permutation::identity(rank));
        let order =
            order.filter(|_| !self.is_pinned[origin]).unwrap_or(Permutation::identity(rank));
        for arg in &mut args {
            if let Arg::Tensor(used) = arg {
                *arg = self.elementwise_arg(used.permuted(order));
            }
        }
        let shape = order.axes(rank).map(|axis| node.shape[axis]).collect();
        self.add(node.kind, args, &shape, node.dtype, origin).permuted(order.inverse(rank))
    }

    pub(super) fn reduce(&mut self, node: &Node, operand: Use, origin: usize) -> Use {
        let (Kind::Reduce(fold, axes), rank) = (node.kind, operand.layout.shape.len()) else {
            unreachable!("it is a reduction")
        };
        let is_reduced = |axis: usize| axes >> axis & 1 == 1;
        let keeps_order =
            |order: &Permutation| order.axes(rank).filter(|&axis| !is_reduced(axis)).is_sorted();
        let order =
            self.own_order(&operand).filter(|order| !self.is_pinned[origin] || keeps_order(order));
        let order = order.unwrap_or(Permutation::identity(rank));

        let size = |axis: usize| if is_reduced(axis) { 1 } else { operand.layout.shape[axis] };
        let shape: Shape = order.axes(rank).map(size).collect();
        let axes = (0..).zip(order.axes(rank)).map(|(to, from)| u16::from(is_reduced(from)) << to);
        let args = [Arg::Tensor(self.under_view(operand.permuted(order)))].into();
        let result = self.add(Kind::Reduce(fold, axes.sum()), args, &shape, node.dtype, origin);
        let Use { task, layout } = result.permuted(order.inverse(rank));
        let layout = layout.compose(&Layout::contiguous(&node.shape));
        Use { task, layout: layout.expect("only axes of size 1 are dropped") }
    }

    /// The order of axes in which `used` is all of a task that no view can be moved behind.
    fn own_order(&self, used: &Use) -> Option<Permutation> {
        if self.level != FusionLevel::Full || self.costs[used.task] != usize::MAX {
            return None;
        }
        let Layout { shape, strides, .. } = &used.layout;
        let mut moving: Shape = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        moving.sort_by_key(|&axis| strides[axis]);
        let next = |axis: usize| if shape[axis] > 1 { moving.pop() } else { Some(axis) };
        let order = Permutation::new((0..shape.len()).filter_map(next));
        used.permuted(order).is_whole(&self.tasks).then_some(order)
    }
}
