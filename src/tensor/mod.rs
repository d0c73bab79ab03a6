//! The tensor handle, what its methods take, and how it is made and read.

mod arguments;
mod create;
mod display;
mod element;
mod operand;
mod read;
mod record;
pub(crate) mod shape;

pub use arguments::{Axes, Size, Span};
pub use element::Element;
pub use operand::Operand;
pub(crate) use operand::Term;
pub(crate) use record::op;

use crate::error::bail;
use crate::graph::{Descriptor, Graph, NodeId, Site};
use crate::{DType, Device, Result};
use std::ops::Deref;
use std::sync::Arc;

/// An immutable array of numbers on a device. Clones are cheap and share it.
///
/// Ops only record what to do; kernels run when a value is read. They never panic and need no `?`:
/// a mistake travels with the tensor, and the first read returns it.
#[derive(Clone)]
pub struct Tensor(pub(crate) Result<Handle>);

/// A counted reference to a node. It reads as the node's descriptor, which needs no lock.
pub(crate) struct Handle {
    pub descriptor: Arc<Descriptor>,
    pub id: NodeId,
    pub is_tracked: bool,
}

impl Handle {
    /// A further handle for a live node of a locked graph.
    #[inline]
    pub fn to(graph: &mut Graph, id: NodeId) -> Self {
        let node = &mut graph[id];
        node.handles += 1;
        Self { descriptor: Arc::clone(node), id, is_tracked: node.history.is_tracked() }
    }
}

impl Deref for Handle {
    type Target = Descriptor;

    #[inline]
    fn deref(&self) -> &Descriptor {
        &self.descriptor
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self::to(&mut self.device.lock().graph, self.id)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.device.change(|state| state.graph.drop_handle(self.id));
    }
}

impl Tensor {
    #[inline]
    pub(crate) fn handle(&self) -> Result<&Handle> {
        self.0.as_ref().map_err(Clone::clone)
    }

    /// The reverse of [`check`](Self::check).
    #[inline]
    pub(crate) fn carrying(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self(Err(error)))
    }

    /// Whether the two are clones of one tensor.
    pub(crate) fn is_same(&self, other: &Self) -> Result<bool> {
        let (own, other) = (self.handle()?, other.handle()?);
        Ok(own.device == other.device && own.id == other.id)
    }

    /// The tensor, or the mistake that it carries. It evaluates nothing.
    pub fn check(self) -> Result<Self> {
        Ok(Self(Ok(self.0?)))
    }

    /// The size of each axis.
    pub fn shape(&self) -> Result<&[usize]> {
        Ok(&self.handle()?.shape)
    }

    /// The shape as an array, to take apart: `let [rows, columns] = x.dims()?`.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        Site::of("dims").enter(|| match self.shape()?.try_into() {
            Ok(dims) => Ok(dims),
            Err(_) => bail!(Shape, "expected {N} axes, but the shape is {:?}", self.shape()?),
        })
    }

    /// The number of axes.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.shape()?.len())
    }

    /// The number of elements.
    pub fn numel(&self) -> Result<usize> {
        Ok(self.handle()?.count())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.handle()?.dtype)
    }

    /// Where the tensor lives.
    pub fn device(&self) -> Result<&Device> {
        Ok(&self.handle()?.device)
    }

    /// Whether it comes from a tensor that requires a gradient, and was recorded with its history.
    pub fn is_tracked(&self) -> bool {
        self.0.as_ref().is_ok_and(|handle| handle.is_tracked)
    }
}
