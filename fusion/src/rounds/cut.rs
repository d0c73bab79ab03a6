//! How a node is cut along the batch, once one of its inputs is.

use crate::{Graph, Input, Kind, Node, View};
use fusegrad_kernels::ir::Fold;
use fusegrad_kernels::{DType, Op};
use smallvec::SmallVec;

/// The axes along which a node and its inputs are cut. Each is a multiple of the batch, whose items
/// follow each other along it.
#[derive(Clone)]
pub struct Cut {
    /// None for an input that every round takes whole.
    pub inputs: SmallVec<Option<usize>, 3>,
    pub result: Parts,
}

/// How the rounds' results make up the node's.
#[derive(Clone, Copy, PartialEq)]
pub enum Parts {
    /// They follow each other along this axis.
    Along(usize),
    /// Each is a partial result, and this op takes two to one.
    Folded(Op),
    /// Each takes the one before as its first input.
    Chained,
    /// Each is a partial result, and its only reader is a view that is folded in its place.
    Passing,
}

impl Cut {
    /// The cut of `node` whose parts follow each other along `axis`, if there is one.
    pub fn along(graph: &Graph, node: &Node, axis: usize) -> Option<Self> {
        let rank = |input: Input| match input {
            Input::Node(input) => graph.nodes[input].shape.len(),
            Input::Scalar(..) => 0,
        };
        let inputs = node.inputs.iter().enumerate();
        let axes =
            inputs.flat_map(|(position, &input)| (0..rank(input)).map(move |n| (position, n)));
        let mut cuts = axes.filter_map(|by| {
            Self::of(graph, node, by).filter(|cut| cut.inputs[by.0] == Some(by.1))
        });
        cuts.rfind(|cut| cut.result == Parts::Along(axis))
    }

    /// Whether each axis that is cut has the same number of indices for each of so many items.
    pub fn divides(&self, graph: &Graph, node: &Node, items: usize) -> bool {
        let inputs = node.inputs.iter().zip(&self.inputs).filter_map(|pair| match pair {
            (&Input::Node(input), &Some(axis)) => Some(graph.nodes[input].shape[axis]),
            _ => None,
        });
        let result =
            if let Parts::Along(axis) = self.result { Some(node.shape[axis]) } else { None };
        node.bytes() > 0 && inputs.chain(result).all(|size| size.is_multiple_of(items))
    }

    /// The cut of `node` in which its input at `position` is cut along `axis`, if there is one.
    pub fn of(graph: &Graph, node: &Node, (position, axis): (usize, usize)) -> Option<Self> {
        let shape_of = |position: usize| match node.inputs[position] {
            Input::Node(input) => &graph.nodes[input].shape[..],
            Input::Scalar(..) => &[],
        };
        let (from, rank) = (shape_of(position), node.shape.len());
        let each = |axis_of: &dyn Fn(usize) -> Option<usize>, result| {
            Some(Self { inputs: (0..node.inputs.len()).map(axis_of).collect(), result })
        };
        let alike = |to: usize| each(&|_| Some(axis), Parts::Along(to));
        // The result's axis whose outer ones have so many indices in all.
        let after = |count: usize| {
            alike((0..rank).rfind(|&to| node.shape[..to].iter().product::<usize>() == count)?)
        };
        let broadcast = |to: usize| {
            let axis_of = |other: usize| {
                let shape = shape_of(other);
                (to + shape.len()).checked_sub(rank).filter(|&own| shape[own] != 1)
            };
            each(&axis_of, Parts::Along(to))
        };
        // Partial results of other types would be rounded or could not be combined.
        let is_wide = matches!(node.dtype, DType::F32 | DType::F64);
        match node.kind {
            Kind::Map(_) | Kind::View(View::Broadcast) => broadcast(axis + rank - from.len()),
            Kind::View(View::Reshape) => after(from[..axis].iter().product()),
            Kind::View(View::Permute(order)) => alike(order.axes(rank).position(|a| a == axis)?),
            Kind::View(View::Unfold { axis: own, .. }) if usize::from(own) != axis => {
                alike(axis + usize::from(usize::from(own) < axis))
            }
            Kind::View(View::Slice { axis: own, .. }) | Kind::Unslice { axis: own, .. } => {
                alike(axis).filter(|_| usize::from(own) != axis)
            }
            Kind::Concat(own) | Kind::Scan(own) | Kind::Gather(own) | Kind::ScatterAdd(own)
                if own != axis =>
            {
                alike(axis)
            }
            Kind::Order { .. } if axis + 1 != rank => alike(axis),
            Kind::Gather(_) => each(&|input| (input == 1).then_some(axis), Parts::Along(axis)),
            Kind::ScatterAdd(_) if is_wide => {
                each(&|input| (input > 0).then_some(axis), Parts::Chained)
            }
            Kind::Reduce(_, axes) if axes >> axis & 1 == 0 => {
                after((0..axis).filter(|other| axes >> other & 1 == 0).map(|n| from[n]).product())
            }
            Kind::Reduce(fold, _) if is_wide => {
                let op = match fold {
                    Fold::Sum => Op::Add,
                    Fold::Max => Op::Maximum,
                    Fold::Min => Op::Minimum,
                };
                each(&|_| Some(axis), Parts::Folded(op))
            }
            Kind::Matmul => {
                let inner = |factor: usize| shape_of(factor).len() - 1 - factor;
                let to = axis + rank - from.len();
                if axis + 2 < from.len() {
                    broadcast(to)
                } else if axis == inner(position) {
                    each(&|factor| Some(inner(factor)), Parts::Folded(Op::Add)).filter(|_| is_wide)
                } else {
                    each(&|factor| (factor == position).then_some(axis), Parts::Along(to))
                }
            }
            _ => None,
        }
    }
}
