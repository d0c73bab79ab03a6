//! The graph that fusion takes. It holds structure only: no data, and no scalar's value.

use fusegrad_kernels::ir::{Fold, Ty};
use fusegrad_kernels::{DType, Layout, Op, Shape};
use smallvec::SmallVec;
use std::fmt;

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 16;

/// A computation, with each node after its inputs.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The nodes.
    pub nodes: Vec<Node>,
    /// The nodes whose values are wanted, in row-major order.
    pub outputs: Vec<usize>,
}

impl Graph {
    /// How often each node is read, or wanted as an output.
    pub(crate) fn reads(&self) -> Vec<usize> {
        let mut reads = vec![0; self.nodes.len()];
        let read = self.nodes.iter().flat_map(Node::sources).chain(self.outputs.iter().copied());
        read.for_each(|node| reads[node] += 1);
        reads
    }
}

/// One tensor of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub kind: Kind,
    /// What from.
    pub inputs: SmallVec<Input, 3>,
    /// Its shape.
    pub shape: Shape,
    /// Its element type.
    pub dtype: DType,
}

impl Node {
    /// The nodes among its inputs.
    pub(crate) fn sources(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|input| match *input {
            Input::Node(node) => Some(node),
            Input::Scalar(..) => None,
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().fold(self.dtype.size(), |bytes, &size| bytes.saturating_mul(size))
    }
}

/// An operand of a node. Only elementwise ops and custom kernels take numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// An earlier node.
    Node(usize),
    /// The scalar with this number among those given at launch.
    Scalar(Ty, usize),
}

/// What a node computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Values that exist already.
    Stored {
        /// Whether nothing will look at them afterwards, so that their buffer may be overwritten.
        reusable: bool,
    },
    /// 0, 1, 2, … in row-major order, as u32. Only elementwise ops and views read it.
    Position,
    /// An elementwise op, whose inputs broadcast.
    Map(Op),
    /// Other indices for the same elements.
    View(View),
    /// A fold over the axes whose bits are set, which the shape may keep or drop.
    Reduce(Fold, u16),
    /// Softmax over the axes whose bits are set, of f32 or f64.
    Softmax(u16),
    /// Its gradient, from (its result, the upstream gradient).
    SoftmaxGradient(u16),
    /// `[.., m, k]` times `[.., k, n]`; the batch axes broadcast.
    Matmul,
    /// Integers as u32, after checking that they are below the bound.
    CheckIndex(usize),
    /// From (source, index), which differ in shape only along the axis.
    Gather(usize),
    /// From (base, index, addend): the reverse of `Gather`.
    ScatterAdd(usize),
    /// Running sums along the axis, of f32, f64 or i64.
    Scan(usize),
    /// As u32, where the first elements of each line along the last axis lie once it is sorted stably,
    /// with NaN as the largest. The shape says how many.
    Order {
        /// Whether the largest come first.
        descending: bool,
    },
    /// The inputs, joined along the axis.
    Concat(usize),
    /// Zeros, with the input where [`View::Slice`] would take it from.
    Unslice {
        /// As in the slice.
        axis: u8,
        /// As in the slice.
        start: usize,
        /// As in the slice.
        step: isize,
    },
    /// A user's kernel, by its number on the device. It takes tensors, and then numbers. If it has
    /// several outputs, this node is the memory that they share.
    Custom(u32),
    /// The output that starts at this byte of a [`Kind::Custom`].
    CustomOutput(usize),
}

/// How a view's indices map to its input's. The node's shape completes the description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// The same row-major order.
    Reshape,
    /// As NumPy broadcasts.
    Broadcast,
    /// The axes in another order.
    Permute(Permutation),
    /// Evenly spaced indices along one axis.
    Slice {
        /// Which axis.
        axis: u8,
        /// The first index taken.
        start: usize,
        /// The distance to the next; negative to go backwards.
        step: isize,
    },
    /// Sliding windows, which may overlap: one axis becomes one for the windows and one for the
    /// elements of each.
    Unfold {
        /// Which axis.
        axis: u8,
        /// The distance from one window to the next.
        step: usize,
        /// The distance between a window's elements.
        dilation: usize,
    },
}

impl View {
    /// The positions in an input of shape `from` that a view of shape `to` shows.
    pub(crate) fn layout(self, from: &[usize], to: &[usize]) -> Layout {
        let whole = Layout::contiguous(from);
        match self {
            Self::Reshape => Layout::contiguous(to),
            Self::Broadcast => whole.broadcast(to),
            Self::Permute(order) => whole.permute(order.axes(to.len())),
            Self::Slice { axis, start, step } => {
                whole.slice(axis.into(), start, step, to[usize::from(axis)])
            }
            Self::Unfold { axis, step, dilation } => {
                let (axis, mut strides) = (usize::from(axis), whole.strides);
                strides.insert(axis + 1, strides[axis].wrapping_mul(dilation as isize));
                strides[axis] = strides[axis].wrapping_mul(step as isize);
                Layout::new(to, strides, 0)
            }
        }
    }
}

/// For each axis of a result, the input's axis that it is; four bits each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permutation(u64);

impl Permutation {
    /// From at most [`MAX_RANK`] axes.
    pub fn new(axes: impl IntoIterator<Item = usize>) -> Self {
        Self(axes.into_iter().enumerate().map(|(to, from)| (from as u64) << (4 * to)).sum())
    }

    /// Leaves the axes as they are.
    pub fn identity(rank: usize) -> Self {
        Self::new(0..rank)
    }

    /// Exchanges two axes.
    pub fn swapping(a: usize, b: usize, rank: usize) -> Self {
        Self::new((0..rank).map(|axis| if axis == a || axis == b { a + b - axis } else { axis }))
    }

    /// The input's axes, in the result's order.
    pub fn axes(self, rank: usize) -> impl Iterator<Item = usize> + Clone {
        (0..rank).map(move |to| (self.0 >> (4 * to)) as usize & 15)
    }

    /// The permutation that undoes this one.
    pub fn inverse(self, rank: usize) -> Self {
        Self(self.axes(rank).enumerate().map(|(to, from)| (to as u64) << (4 * from)).sum())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Map(op) => return op.fmt(f),
            Self::Reduce(fold, _) => return fold.fmt(f),
            Self::Stored { .. } => "stored",
            Self::Position => "position",
            Self::View(View::Reshape) => "reshape",
            Self::View(View::Broadcast) => "broadcast",
            Self::View(View::Permute(_)) => "permute",
            Self::View(View::Slice { .. }) => "slice",
            Self::View(View::Unfold { .. }) => "unfold",
            Self::Softmax(_) => "softmax",
            Self::SoftmaxGradient(_) => "softmax_gradient",
            Self::Matmul => "matmul",
            Self::CheckIndex(_) => "check_index",
            Self::Gather(_) => "gather",
            Self::ScatterAdd(_) => "scatter_add",
            Self::Scan(_) => "cumsum",
            Self::Order { .. } => "order",
            Self::Concat(_) => "concat",
            Self::Unslice { .. } => "unslice",
            Self::Custom(_) => "custom",
            Self::CustomOutput(_) => "custom_output",
        })
    }
}
