//! The values of the nodes that do not depend on a model's inputs.

use super::recording::{Node, Recording};
use crate::graph::{Descriptor, Edge, History};
use crate::tensor::shape;
use crate::trace::Input;
use crate::{Result, Tensor};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::Shape;

/// A lazy tensor for each such node. It broadcasts to the node's shape, and may be smaller: what
/// is made from `x.full_like(scale)` is one number.
pub struct Constants<'r> {
    pub recording: &'r Recording,
    values: Vec<Option<Tensor>>,
}

impl<'r> Constants<'r> {
    /// Records the ops anew, as far as `may_fold` allows.
    pub fn of(recording: &'r Recording, may_fold: impl Fn(usize) -> bool) -> Result<Self> {
        let mut constants = Self { recording, values: Vec::new() };
        for (index, node) in recording.nodes.iter().enumerate() {
            let is_known = node.sources().all(|source| constants.values[source].is_some());
            let value = match node.kind {
                Kind::Stored { .. } => node.data.clone(),
                _ if is_known && may_fold(index) => Some(constants.replay(node)?),
                _ => None,
            };
            constants.values.push(value);
        }
        Ok(constants)
    }

    /// The value of a node or a number, unless it depends on the inputs.
    pub fn get(&self, operand: Input) -> Option<Tensor> {
        match operand {
            Input::Node(index) => self.values[index].clone(),
            Input::Scalar(ty, bits) => {
                Some(Tensor::full([], ty.float_value(bits), ty.dtype(), &self.recording.device))
            }
        }
    }

    /// The value of a node that is known to have one, in the node's own shape.
    pub fn whole(&self, index: usize) -> Tensor {
        self.known(index).broadcast_to(&self.recording.nodes[index].shape)
    }

    fn known(&self, index: usize) -> &Tensor {
        self.values[index].as_ref().expect("the node is a constant")
    }

    fn replay(&self, node: &Node) -> Result<Tensor> {
        let device = &self.recording.device;
        let mut shape = node.shape.clone();
        let sources: Vec<Tensor> = match node.kind {
            // Positions are never stored, but a sum is.
            Kind::Position => return Ok(Tensor::positions(&shape, device)? + 0),
            Kind::View(View::Broadcast) | Kind::Map(_) => {
                let sources: Vec<Tensor> = node.sources().map(|i| self.known(i).clone()).collect();
                if node.kind == Kind::View(View::Broadcast) {
                    return Ok(sources[0].clone());
                }
                let join = |all: Shape, next: &Tensor| shape::broadcast(&all, next.shape()?);
                shape = sources.iter().try_fold(Shape::new(), join)?;
                sources
            }
            _ => node.sources().map(|source| self.whole(source)).collect(),
        };
        let mut handles = sources.iter().map(Tensor::handle);
        let edge = |&operand| match operand {
            Input::Scalar(ty, bits) => Ok(Edge::number(ty, bits)),
            Input::Node(_) => {
                let handle = handles.next().expect("each node is a source")?;
                if handle.device != *device {
                    return Err(node.error("a model is exported from one device"));
                }
                Ok(Edge::Node(handle.id))
            }
        };
        let edges: Vec<Edge> = node.operands.iter().map(edge).collect::<Result<_>>()?;
        let descriptor = Descriptor::new(device, shape, node.dtype)?;
        Tensor::record(node.kind, &edges, descriptor, History::Untracked)
    }
}

/// Whether every element of a tensor of bools is true.
pub fn all(condition: &Tensor) -> Result<bool> {
    Ok(condition.numel()? == 0 || condition.min(..).item()?)
}
