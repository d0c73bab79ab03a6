//! Views: other indices for the same elements. Kernels read through them; nothing is copied.

use crate::error::bail;
use crate::graph::is_tracking;
use crate::tensor::op;
use crate::tensor::shape::{self, AxisSet};
use crate::{Axes, Result, Size, Span, Tensor};
use fusegrad_fusion::{Kind, Permutation, View};
use fusegrad_kernels::Shape;
use smallvec::SmallVec;
use std::ops::Bound;

impl Tensor {
    /// The same elements in row-major order under another shape. One size may be −1, and is inferred.
    #[track_caller]
    pub fn reshape<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        let mut sizes = SmallVec::<i128, 8>::new();
        shape.as_ref().iter().for_each(|size| sizes.push(size.widen()));
        op("reshape", || self.reshaped(&sizes))
    }

    fn reshaped(&self, sizes: &[i128]) -> Result<Self> {
        let (from, count) = (self.shape()?, self.numel()?);
        let known = sizes.iter().copied().filter(|&size| size != -1).fold(1, i128::saturating_mul);
        let fits = match sizes.iter().filter(|&&size| size == -1).count() {
            _ if sizes.iter().any(|&size| size < -1) => false,
            0 => known == count as i128,
            1 => known != 0 && count as i128 % known == 0,
            _ => false,
        };
        if !fits {
            bail!(Shape, "the {count} elements of {from:?} do not determine the shape {sizes:?}");
        }
        let size = |&size| if size == -1 { count / known as usize } else { size as usize };
        self.view(View::Reshape, sizes.iter().map(size).collect())
    }

    /// All elements along one axis.
    #[track_caller]
    pub fn flatten(&self) -> Self {
        op("flatten", || Ok(self.reshape([self.numel()?])))
    }

    /// Drops the given axes, which must have size 1; `..` drops every axis of size 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Axes) -> Self {
        op("squeeze", || {
            let shape = self.shape()?;
            let dropped = match axes.list() {
                None => AxisSet::of(shape.len(), |axis| shape[axis] == 1),
                list => AxisSet::listed(list, shape)?,
            };
            if dropped.count(shape) != 1 {
                let axes = axes.list().unwrap_or_default();
                bail!(Shape, "the axes {axes:?} of {shape:?} do not all have size 1");
            }
            self.view(View::Reshape, dropped.removed(shape))
        })
    }

    /// Adds an axis of size 1, at this position of the result.
    #[track_caller]
    pub fn unsqueeze(&self, axis: isize) -> Self {
        op("unsqueeze", || {
            let mut shape = Shape::from(self.shape()?);
            shape.insert(shape::position(axis, shape.len() + 1, &shape)?, 1);
            self.view(View::Reshape, shape)
        })
    }

    /// Repeats the elements over `shape`, as NumPy broadcasts.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Self {
        op("broadcast_to", || {
            let (from, to) = (self.shape()?, shape.as_ref());
            if !shape::expands(from, to) {
                bail!(Shape, "the shape {from:?} does not broadcast to {to:?}");
            }
            self.view(View::Broadcast, to.into())
        })
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn transpose(&self, a: isize, b: isize) -> Self {
        op("transpose", || {
            let shape = self.shape()?;
            let [a, b] = [a, b].map(|axis| shape::position(axis, shape.len().max(1), shape));
            self.permuted(Permutation::swapping(a?, b?, shape.len()))
        })
    }

    /// Exchanges the last two axes.
    #[track_caller]
    pub fn t(&self) -> Self {
        op("t", || Ok(self.transpose(if self.rank()? < 2 { -1 } else { -2 }, -1)))
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this.
    #[track_caller]
    pub fn permute(&self, axes: impl AsRef<[isize]>) -> Self {
        op("permute", || {
            let (shape, axes) = (self.shape()?, axes.as_ref());
            AxisSet::listed(Some(axes), shape)?;
            if axes.len() != shape.len() {
                bail!(Shape, "the axes {axes:?} do not name each axis of {shape:?}");
            }
            let rank = shape.len() as isize;
            self.permuted(Permutation::new(axes.iter().map(|axis| axis.rem_euclid(rank) as usize)))
        })
    }

    /// The indices in `range` along an axis, as in `x.slice(0, 2..5)` or `x.slice(-1, -3..)`.
    #[track_caller]
    pub fn slice(&self, axis: isize, range: impl Span) -> Self {
        op("slice", || Ok(self.slice_step(axis, range, 1)))
    }

    /// Every `step`-th index in `range`: from its first, or backwards from its last if `step` is
    /// negative.
    #[track_caller]
    pub fn slice_step(&self, axis: isize, range: impl Span, step: isize) -> Self {
        op("slice_step", || self.sliced(axis, range.bounds(), step))
    }

    fn sliced(&self, axis: isize, bounds: [Bound<i128>; 2], step: isize) -> Result<Self> {
        let mut shape = Shape::from(self.shape()?);
        let axis = shape::axis(axis, &shape)?;
        let size = shape[axis] as i128;
        let index = |index: i128| if index < 0 { index + size } else { index };
        let [start, end] = match bounds {
            [Bound::Included(start), end] => [index(start), end_of(end, size, index)],
            [Bound::Excluded(start), end] => {
                [index(start).saturating_add(1), end_of(end, size, index)]
            }
            [Bound::Unbounded, end] => [0, end_of(end, size, index)],
        };
        if start < 0 || start > end || end > size {
            bail!(Shape, "the range {start}..{end} is not within axis {axis} of {shape:?}");
        }
        if step == 0 {
            bail!(Argument, "the step is 0");
        }
        shape[axis] = ((end - start) as usize).div_ceil(step.unsigned_abs());
        let start = if step > 0 { start } else { (end - 1).max(0) } as usize;
        self.view(View::Slice { axis: axis as u8, start, step }, shape)
    }

    /// Reverses an axis.
    #[track_caller]
    pub fn flip(&self, axis: isize) -> Self {
        op("flip", || Ok(self.slice_step(axis, .., -1)))
    }

    pub(crate) fn permuted(&self, order: Permutation) -> Result<Self> {
        let shape = self.shape()?;
        self.view(View::Permute(order), order.axes(shape.len()).map(|axis| shape[axis]).collect())
    }

    /// The result of an op that has nothing to do. Unlike a clone, it has no history inside `no_grad`.
    pub(crate) fn unchanged(&self) -> Result<Self> {
        self.view(View::Reshape, self.shape()?.into())
    }

    pub(crate) fn view(&self, view: View, shape: Shape) -> Result<Self> {
        let handle = self.handle()?;
        let changes_nothing =
            matches!(view, View::Reshape | View::Broadcast) && shape == handle.shape;
        if changes_nothing && (is_tracking() || !handle.is_tracked) {
            return Ok(self.clone());
        }
        Self::derive(Kind::View(view), &[handle], shape, handle.dtype)
    }
}

/// One past the last index of a range.
fn end_of(end: Bound<i128>, size: i128, index: impl Fn(i128) -> i128) -> i128 {
    match end {
        Bound::Included(last) => index(last) + 1,
        Bound::Excluded(end) => index(end),
        Bound::Unbounded => size,
    }
}
