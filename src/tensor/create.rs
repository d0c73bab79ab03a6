//! Tensors from data, constants, ranges and random draws.

use super::{Element, Operand, Tensor, Term, op, shape};
use crate::error::bail;
use crate::graph::{Bound, Descriptor, Edge, History, Site};
use crate::{DType, Device, Result};
use fusegrad_fusion::Kind;
use fusegrad_kernels::ir::Ty;
use fusegrad_kernels::{Buffer, Op};
use std::sync::OnceLock;

impl Tensor {
    /// A copy of `values`, which are in row-major order.
    #[track_caller]
    pub fn from_slice<T: Element>(
        values: &[T],
        shape: impl AsRef<[usize]>,
        device: &Device,
    ) -> Result<Self> {
        let bytes = bytemuck::cast_slice(values);
        Site::of("from_slice").enter(|| Self::from_bytes(bytes, shape.as_ref(), T::DTYPE, device))
    }

    pub(crate) fn from_bytes(
        bytes: &[u8],
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::uploaded(shape, dtype, device, |count| match bytes.len() / dtype.size() {
            given if given == count => {
                Ok((device.backend().upload(bytes)?, Bound::of(bytes, dtype)))
            }
            given => bail!(Shape, "the shape {shape:?} takes {count} values, not {given}"),
        })
    }

    /// Floats that `read` puts straight into the device's memory, as a [`Fill`](fusegrad_kernels::Fill) does.
    pub(crate) fn from_reader(
        read: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::uploaded(shape, dtype, device, |count| {
            let failure = OnceLock::new();
            let buffer = device.backend().upload_with(count * dtype.size(), &|start, piece| {
                if let Err(error) = read(start, piece) {
                    failure.get_or_init(|| error);
                }
            })?;
            failure.into_inner().map_or(Ok((buffer, None)), Err)
        })
    }

    /// `upload` gets the number of elements, once the shape and the type have been checked.
    fn uploaded(
        shape: &[usize],
        dtype: DType,
        device: &Device,
        upload: impl FnOnce(usize) -> Result<(Buffer, Option<Bound>)>,
    ) -> Result<Self> {
        let tensor = Self::source(Kind::Stored { reusable: false }, &[], shape, dtype, device)?;
        let handle = tensor.handle()?;
        let (buffer, bound) = upload(handle.count())?;
        device.change(|state| {
            state.graph[handle.id].bound = bound;
            state.graph.store(handle.id, buffer);
            state.graph.settle();
        });
        if !crate::trace::is_tracing() {
            crate::eval::bound_hoard(device, handle.bytes());
        }
        Ok(tensor)
    }

    /// One number in every element. It takes no memory until it has to.
    #[track_caller]
    pub fn full(
        shape: impl AsRef<[usize]>,
        value: impl Operand,
        dtype: DType,
        device: &Device,
    ) -> Self {
        op("full", || match value.term() {
            Term::Tensor(_) => {
                bail!(Argument, "expected a number; `broadcast_to` repeats a tensor")
            }
            number => {
                let inputs = &[number.edge(dtype)?];
                Self::source(Kind::Map(Op::Cast), inputs, shape.as_ref(), dtype, device)
            }
        })
    }

    /// Zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Self {
        op("zeros", || Ok(Self::full(shape, 0, dtype, device)))
    }

    /// Ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Self {
        op("ones", || Ok(Self::full(shape, 1, dtype, device)))
    }

    /// One number, with this tensor's shape, type and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Operand) -> Self {
        op("full_like", || Ok(Self::full(self.shape()?, value, self.dtype()?, self.device()?)))
    }

    /// Zeros with this tensor's shape, type and device.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        op("zeros_like", || Ok(self.full_like(0)))
    }

    /// Ones with this tensor's shape, type and device.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        op("ones_like", || Ok(self.full_like(1)))
    }

    /// `start`, `start + step`, … up to but not including `end`.
    #[track_caller]
    pub fn arange(
        start: impl Operand,
        end: impl Operand,
        step: impl Operand,
        dtype: DType,
        device: &Device,
    ) -> Self {
        op("arange", || {
            let terms = [start.term(), end.term(), step.term()];
            let [Some(first), Some(last), Some(stride)] = terms.map(Term::number) else {
                bail!(Argument, "expected numbers, not tensors");
            };
            let steps = match terms {
                // As f64, large integers would lose their last digits.
                [Term::Integer(start), Term::Integer(end), _] => (end - start) as f64 / stride,
                _ => (last - first) / stride,
            };
            if !(steps >= 0.0 && steps.is_finite()) {
                bail!(Argument, "steps of {stride} do not lead from {first} to {last}");
            }
            let count = steps.ceil() as usize;
            if !dtype.is_float() && count > 0 {
                start.term().edge(dtype)?;
                Term::Float(first + (count - 1) as f64 * stride).edge(dtype)?;
            }
            let wide = match dtype.is_float() {
                true if device.supports(DType::F64) => DType::F64,
                true => DType::F32,
                false if device.supports(DType::I64) => DType::I64,
                false => DType::I32,
            };
            Ok(Self::positions(&[count], device)?.cast(wide).mul_add(step, start).cast(dtype))
        })
    }

    /// Uniform draws from `0..1`, the next in the device's random stream.
    #[track_caller]
    pub fn rand(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Self {
        op("rand", || Self::draw(Op::Uniform, shape.as_ref(), dtype, device))
    }

    /// Standard normal draws, the next in the device's random stream.
    #[track_caller]
    pub fn randn(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Self {
        op("randn", || Self::draw(Op::Normal, shape.as_ref(), dtype, device))
    }

    fn draw(distribution: Op, shape: &[usize], dtype: DType, device: &Device) -> Result<Self> {
        if !dtype.is_float() {
            bail!(DType, "draws are floats, not {dtype}");
        }
        Self::positions(shape, device)?.drawn(distribution, device.next_key(), dtype)
    }

    /// A draw for each of these positions, which depends on it and on the key alone.
    pub(crate) fn drawn(&self, distribution: Op, key: [u32; 2], dtype: DType) -> Result<Self> {
        let positions = self.handle()?;
        let [low, high] = key.map(|word| Edge::number(Ty::U32, word.into()));
        let inputs = &[Edge::Node(positions.id), low, high];
        Self::source(Kind::Map(distribution), inputs, &positions.shape, dtype, &positions.device)
    }

    /// Each element's row-major position as u32, for elementwise ops to read.
    pub(crate) fn positions(shape: &[usize], device: &Device) -> Result<Self> {
        shape::check(shape)?;
        if u32::try_from(shape.iter().product::<usize>()).is_err() {
            bail!(
                Shape,
                "the shape {shape:?} is too large; the limit here is {} elements",
                u32::MAX
            );
        }
        Self::source(Kind::Position, &[], shape, DType::U32, device)
    }

    fn source(
        kind: Kind,
        inputs: &[Edge],
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::record(
            kind,
            inputs,
            Descriptor::new(device, shape.into(), dtype)?,
            History::Untracked,
        )
    }
}
