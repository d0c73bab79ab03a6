//! Joining tensors, and moving elements by index.

use crate::error::bail;
use crate::tensor::{Handle, op, shape};
use crate::{DType, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Shape;
use std::borrow::Borrow;
use std::iter::repeat_n;

impl Tensor {
    /// Joins tensors whose shapes differ only along `axis`.
    #[track_caller]
    pub fn concat<T: Borrow<Self>>(tensors: impl IntoIterator<Item = T>, axis: isize) -> Self {
        let tensors: Vec<T> = tensors.into_iter().collect();
        let tensors: Vec<&Self> = tensors.iter().map(T::borrow).collect();
        op("concat", || Self::joined(&tensors, axis))
    }

    fn joined(tensors: &[&Self], axis: isize) -> Result<Self> {
        let parts: Vec<&Handle> =
            tensors.iter().map(|tensor| tensor.handle()).collect::<Result<_>>()?;
        let Some(first) = parts.first() else { bail!(Argument, "there are no tensors to join") };
        let axis = shape::axis(axis, &first.shape)?;
        let mut shape = first.shape.clone();
        for part in &parts[1..] {
            first.expect_same_dtype(part)?;
            let (a, b) = (&first.shape, &part.shape);
            if a.len() != b.len() || (0..a.len()).any(|other| other != axis && a[other] != b[other])
            {
                bail!(Shape, "the shapes {a:?} and {b:?} differ in more than axis {axis}");
            }
            shape[axis] = shape[axis].saturating_add(b[axis]);
        }
        Self::derive(Kind::Concat(axis), &parts, shape, first.dtype)
    }

    /// Picks elements along `axis`: for axis 1 of a matrix, `out[i][j] = self[i][index[i][j]]`.
    ///
    /// `index` holds integers, and is no larger than this tensor on the other axes. An index that is
    /// negative or too large fails the evaluation.
    #[track_caller]
    pub fn gather(&self, axis: isize, index: &Self) -> Self {
        op("gather", || {
            let axis = self.indexed_axis(axis, index)?;
            let mut source = self.clone();
            for (other, &size) in index.shape()?.iter().enumerate() {
                if other != axis && size < self.shape()?[other] {
                    source = source.slice(other as isize, ..size);
                }
            }
            source.gather_checked(axis, &index.checked_below(self.shape()?[axis])?)
        })
    }

    /// Picks whole slices along `axis`, whose place the axes of `index` take. With axis 0 of a table,
    /// this is an embedding.
    #[track_caller]
    pub fn index_select(&self, axis: isize, index: &Self) -> Self {
        op("index_select", || {
            let from = self.shape()?;
            let axis = shape::axis(axis, from)?;
            let (mut along, mut picked) =
                (Shape::from_iter(repeat_n(1, from.len())), Shape::from(from));
            (along[axis], picked[axis]) = (index.numel()?, index.numel()?);
            let spread = index.checked_below(from[axis])?.reshape(along).broadcast_to(picked);
            let shape = [&from[..axis], index.shape()?, &from[axis + 1..]].concat();
            Ok(self.gather_checked(axis, &spread)?.reshape(shape))
        })
    }

    /// This tensor plus `addend`, whose elements `index` sends along `axis`: for axis 1 of a matrix,
    /// `out[i][index[i][j]] += addend[i][j]`. Repeated indices add up, in a fixed order.
    ///
    /// `addend` broadcasts to the shape of `index`, which is this tensor's on the other axes.
    #[track_caller]
    pub fn scatter_add(&self, axis: isize, index: &Self, addend: &Self) -> Self {
        op("scatter_add", || {
            let axis = self.indexed_axis(axis, index)?;
            let (shape, indices) = (self.shape()?, index.shape()?);
            if (0..shape.len()).any(|other| other != axis && shape[other] != indices[other]) {
                bail!(
                    Shape,
                    "the shape {shape:?} and the index's {indices:?} differ in more than axis {axis}"
                );
            }
            self.handle()?.expect_same_dtype(addend.handle()?)?;
            self.handle()?.expect_numbers()?;
            self.scatter_checked(
                axis,
                &index.checked_below(shape[axis])?,
                &addend.broadcast_to(indices),
            )
        })
    }

    fn indexed_axis(&self, axis: isize, index: &Self) -> Result<usize> {
        let (shape, indices) = (self.shape()?, index.shape()?);
        let axis = shape::axis(axis, shape)?;
        let fits = |other: usize| other == axis || indices[other] <= shape[other];
        if indices.len() != shape.len() || !(0..shape.len()).all(fits) {
            bail!(Shape, "an index of shape {indices:?} does not fit {shape:?} along axis {axis}");
        }
        Ok(axis)
    }

    /// These integers as u32. Evaluating anything that depends on them fails if one is outside
    /// `0..bound`.
    pub(crate) fn checked_below(&self, bound: usize) -> Result<Self> {
        let handle = self.handle()?;
        if handle.dtype.is_float() || handle.dtype == DType::Bool {
            bail!(
                DType,
                "indices are integers, not {}; convert with `.cast(DType::U32)`",
                handle.dtype
            );
        }
        if bound == 0 && handle.count() > 0 {
            bail!(Index, "every index is out of range for a size of 0");
        }
        if u32::try_from(bound).is_err() {
            bail!(Shape, "an indexed axis has at most {} elements, not {bound}", u32::MAX);
        }
        if self.known_bound(None)?.is_some_and(|known| known <= bound) {
            return Ok(self.cast(DType::U32));
        }
        Self::derive(Kind::CheckIndex(bound), &[handle], handle.shape.clone(), DType::U32)
    }

    /// A bound that these integers are known to be below, without being negative, but for those that
    /// equal `ignored`.
    pub(crate) fn known_bound(&self, ignored: Option<i64>) -> Result<Option<usize>> {
        let handle = self.handle()?;
        Ok(handle.device.lock().graph[handle.id].bound.and_then(|bound| bound.end(ignored)))
    }

    pub(crate) fn gather_checked(&self, axis: usize, index: &Self) -> Result<Self> {
        let (source, index) = (self.handle()?, index.handle()?);
        Self::derive(Kind::Gather(axis), &[source, index], index.shape.clone(), source.dtype)
    }

    pub(crate) fn scatter_checked(&self, axis: usize, index: &Self, addend: &Self) -> Result<Self> {
        self.widened(|base| {
            let addend = addend.cast(base.dtype()?);
            let inputs = [base.handle()?, index.handle()?, addend.handle()?];
            Self::derive(Kind::ScatterAdd(axis), &inputs, inputs[0].shape.clone(), inputs[0].dtype)
        })
    }
}
