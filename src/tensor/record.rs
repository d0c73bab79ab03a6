//! How an op enters the graph.

use super::{Handle, Tensor, shape};
use crate::error::bail;
use crate::graph::{Descriptor, Edge, Edges, History, Site, Visit, is_tracking};
use crate::{DType, Device, Result, trace};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::Shape;
use std::sync::Arc;

/// Runs the body of a public op. Its nodes, and its error if it has one, get the caller's line.
#[track_caller]
#[inline]
pub fn op(name: &'static str, body: impl FnOnce() -> Result<Tensor>) -> Tensor {
    let visit = Site::of(name).visit();
    finish(visit, body())
}

#[inline(never)]
fn finish(visit: Visit, result: Result<Tensor>) -> Tensor {
    Tensor(Tensor::carrying(result).0.map_err(|error| visit.blame(error)))
}

impl Handle {
    /// Fails unless the two can be operands of one op.
    #[inline]
    pub fn expect_same_device(&self, other: &Self) -> Result<()> {
        if self.device != other.device {
            let (a, b) = (&self.device, &other.device);
            bail!(
                Device,
                "the tensors are on two devices, {a} and {b}; each `Device::cpu()` is a separate \
                 device, so clone one instead, or move a tensor with `to_device`"
            );
        }
        Ok(())
    }

    #[inline]
    pub fn expect_same_dtype(&self, other: &Self) -> Result<()> {
        if self.dtype != other.dtype {
            let (a, b) = (self.dtype, other.dtype);
            let wider = if (a.is_float(), a.size()) >= (b.is_float(), b.size()) { a } else { b };
            bail!(
                DType,
                "the types {a} and {b} differ; convert one with `.cast(DType::{wider:?})`"
            );
        }
        Ok(())
    }

    pub fn expect_float(&self) -> Result<()> {
        if !self.dtype.is_float() {
            bail!(DType, "expected floats, not {}; convert with `.cast(DType::F32)`", self.dtype);
        }
        Ok(())
    }

    pub fn expect_numbers(&self) -> Result<()> {
        if self.dtype == DType::Bool {
            bail!(DType, "expected numbers, not bool; convert with `.cast(DType::F32)`");
        }
        Ok(())
    }

    /// Another node for the same values, with its own history.
    pub fn alias(&self, history: History, also: &[&Handle]) -> Result<Tensor> {
        let inputs: Edges =
            [&self].into_iter().chain(also).map(|input| Edge::Node(input.id)).collect();
        Tensor::record(Kind::View(View::Reshape), &inputs, self.descriptor.clone(), history)
    }
}

impl Descriptor {
    /// Fails unless the device can have such a tensor.
    pub fn new(device: &Device, shape: Shape, dtype: DType) -> Result<Arc<Self>> {
        device.admit(dtype)?;
        shape::check(&shape)?;
        Ok(Arc::new(Self { device: device.clone(), shape, dtype }))
    }
}

impl History {
    /// That of a built-in op's result.
    #[inline]
    pub(crate) fn of(has_tracked_input: bool, dtype: DType) -> Self {
        if has_tracked_input && dtype.is_float() && is_tracking() {
            Self::Op
        } else {
            Self::Untracked
        }
    }
}

impl Tensor {
    /// Records an op of one or more tensors.
    pub(crate) fn derive(
        kind: Kind,
        inputs: &[&Handle],
        shape: Shape,
        dtype: DType,
    ) -> Result<Self> {
        inputs.iter().try_for_each(|input| inputs[0].expect_same_device(input))?;
        let history = History::of(inputs.iter().any(|input| input.is_tracked), dtype);
        let edges: Edges = inputs.iter().map(|input| Edge::Node(input.id)).collect();
        Self::record(kind, &edges, Descriptor::new(&inputs[0].device, shape, dtype)?, history)
    }

    /// Adds a node, and evaluates it if too much is pending behind it.
    #[inline(always)]
    pub(crate) fn record(
        kind: Kind,
        inputs: &[Edge],
        descriptor: Arc<Descriptor>,
        history: History,
    ) -> Result<Self> {
        let is_tracked = history.is_tracked();
        let (id, is_overdue) = descriptor.device.change(|state| {
            let id = state.graph.add(kind, inputs, descriptor.clone(), history);
            (id, state.graph.is_overdue(id))
        });
        let handle = Handle { descriptor, id, is_tracked };
        if trace::is_tracing() {
            trace::note(&handle, inputs);
        }
        let tensor = Self(Ok(handle));
        // A broadcast may be far larger than anything that is made of it.
        if is_overdue && kind != Kind::View(View::Broadcast) {
            crate::eval([&tensor])?;
        }
        Ok(tensor)
    }
}
