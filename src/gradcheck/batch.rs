//! A traced op, carried out for many values of its operands at once, with its floats as f64.
//!
//! A batch is a tensor with one more axis, in front.

use crate::graph::{Descriptor, Edge, Edges, History};
use crate::trace::Node;
use crate::{DType, Device, Result, Tensor};
use fusegrad_fusion::{Kind, Permutation, View};
use fusegrad_kernels::Shape;
use fusegrad_kernels::ir::Ty;

/// An operand of a replayed op.
#[derive(Clone)]
pub enum Argument {
    Batch(Tensor),
    /// The same for every member of the batch.
    Shared(Tensor),
    Scalar(Ty, u64),
}

impl Argument {
    fn edge(&self) -> Result<Edge> {
        Ok(match *self {
            Self::Batch(ref tensor) | Self::Shared(ref tensor) => Edge::Node(tensor.handle()?.id),
            Self::Scalar(Ty::F32, bits) => {
                Edge::number(Ty::F64, Ty::F32.float_value(bits).to_bits())
            }
            Self::Scalar(ty, bits) => Edge::number(ty, bits),
        })
    }

    fn tensor(&self) -> &Tensor {
        match self {
            Self::Batch(tensor) | Self::Shared(tensor) => tensor,
            Self::Scalar(..) => unreachable!("only elementwise ops take numbers"),
        }
    }
}

pub fn widened(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

/// The shape of a batch of `size` tensors of `shape`.
pub fn stacked(size: usize, shape: &[usize]) -> Shape {
    [size].into_iter().chain(shape.iter().copied()).collect()
}

/// A batch whose members have `rank` axes, so that it broadcasts as they do.
pub fn aligned(batch: &Tensor, rank: usize) -> Result<Tensor> {
    let mut shape = Shape::from(batch.shape()?);
    while shape.len() <= rank {
        shape.insert(1, 1);
    }
    batch.view(View::Reshape, shape)
}

/// Records one op as it is, without history.
pub fn record(
    kind: Kind,
    arguments: &[Argument],
    shape: Shape,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let edges: Edges = arguments.iter().map(Argument::edge).collect::<Result<_>>()?;
    Tensor::record(kind, &edges, Descriptor::new(device, shape, dtype)?, History::Untracked)
}

/// The op of `node` on `arguments`, at least one of which is a batch of `size`.
pub fn apply(node: &Node, arguments: &[Argument], size: usize, device: &Device) -> Result<Tensor> {
    let rank = node.shape.len();
    let broadcasts = matches!(node.kind, Kind::Map(_) | Kind::Matmul | Kind::View(View::Broadcast));
    let fitted = arguments.iter().map(|argument| {
        Ok(match argument {
            Argument::Batch(batch) if broadcasts => Argument::Batch(aligned(batch, rank)?),
            Argument::Shared(one) if !broadcasts => {
                Argument::Batch(one.broadcast_to(stacked(size, one.shape()?)))
            }
            _ => argument.clone(),
        })
    });
    let arguments: Vec<Argument> = fitted.collect::<Result<_>>()?;
    let kind = match node.kind {
        Kind::Matmul => return arguments[0].tensor().matmul(arguments[1].tensor()).check(),
        Kind::View(View::Permute(order)) => {
            let axes = [0].into_iter().chain(order.axes(rank).map(|axis| axis + 1));
            Kind::View(View::Permute(Permutation::new(axes)))
        }
        Kind::View(View::Slice { axis, start, step }) => {
            Kind::View(View::Slice { axis: axis + 1, start, step })
        }
        Kind::View(View::Unfold { axis, step, dilation }) => {
            Kind::View(View::Unfold { axis: axis + 1, step, dilation })
        }
        Kind::Unslice { axis, start, step } => Kind::Unslice { axis: axis + 1, start, step },
        Kind::Reduce(fold, axes) => Kind::Reduce(fold, axes << 1),
        Kind::Scan(axis) => Kind::Scan(axis + 1),
        Kind::Gather(axis) => Kind::Gather(axis + 1),
        Kind::ScatterAdd(axis) => Kind::ScatterAdd(axis + 1),
        Kind::Concat(axis) => Kind::Concat(axis + 1),
        Kind::Map(_)
        | Kind::View(View::Reshape | View::Broadcast)
        | Kind::CheckIndex(_)
        | Kind::Order { .. } => node.kind,
        Kind::Stored { .. } | Kind::Position => unreachable!("it has no operands"),
        Kind::Softmax(_) | Kind::SoftmaxGradient(_) => unreachable!("a trace has its parts"),
        Kind::Custom(_) | Kind::CustomOutput(_) => unreachable!("it is never replayed"),
    };
    record(kind, &arguments, stacked(size, &node.shape), widened(node.dtype), device)
}
