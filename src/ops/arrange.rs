//! Stacking tensors, and cutting one into several.

use crate::error::bail;
use crate::graph::Site;
use crate::tensor::{op, shape};
use crate::{Result, Tensor};
use fusegrad_kernels::Shape;
use std::borrow::Borrow;
use std::iter::repeat_n;

/// The gradient of a slice is as large as what it was cut from. Cutting no tensor into more than this
/// many keeps the backward pass through n parts at n·log n rather than n².
const MOST_CUTS: usize = 4;

impl Tensor {
    /// Joins tensors of one shape along a new axis, at this position of the result.
    #[track_caller]
    pub fn stack<T: Borrow<Self>>(tensors: impl IntoIterator<Item = T>, axis: isize) -> Self {
        let tensors: Vec<T> = tensors.into_iter().collect();
        op("stack", || {
            for [a, b] in tensors.array_windows() {
                let (a, b) = (a.borrow().shape()?, b.borrow().shape()?);
                if a != b {
                    bail!(Shape, "the shapes {a:?} and {b:?} differ");
                }
            }
            Ok(Self::concat(tensors.iter().map(|tensor| tensor.borrow().unsqueeze(axis)), axis))
        })
    }

    /// Views of `size` indices along an axis; the last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, axis: isize) -> Result<Vec<Self>> {
        Site::of("split").enter(|| {
            let length = self.length(axis)?;
            if size == 0 && length > 0 {
                bail!(Argument, "parts of size 0 do not add up to {length}");
            }
            let starts = (0..length.max(1)).step_by(size.max(1));
            shape::check_pieces(starts.len(), "parts")?;
            self.split_sizes(starts.map(|start| size.min(length - start)).collect::<Vec<_>>(), axis)
        })
    }

    /// Views of these sizes along an axis, which they must add up to.
    #[track_caller]
    pub fn split_sizes(&self, sizes: impl AsRef<[usize]>, axis: isize) -> Result<Vec<Self>> {
        Site::of("split_sizes").enter(|| {
            let (sizes, length) = (sizes.as_ref(), self.length(axis)?);
            if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(length) {
                bail!(
                    Shape,
                    "the sizes {sizes:?} do not add up to axis {axis} of {:?}",
                    self.shape()?
                );
            }
            let mut parts = Vec::with_capacity(sizes.len());
            self.cut(
                sizes,
                shape::axis(axis, self.shape()?)?,
                Self::with_elementwise_gradient,
                &mut parts,
            )?;
            Ok(parts)
        })
    }

    /// [`split`](Self::split) into parts of ⌈length / `count`⌉. As in PyTorch, there may be fewer than
    /// `count` if that does not divide the length.
    #[track_caller]
    pub fn chunk(&self, count: usize, axis: isize) -> Result<Vec<Self>> {
        Site::of("chunk").enter(|| match self.length(axis)? {
            _ if count == 0 => bail!(Argument, "the number of chunks is 0"),
            length => self.split(length.div_ceil(count), axis),
        })
    }

    /// A view for each index along an axis, without that axis: the reverse of [`stack`](Self::stack).
    #[track_caller]
    pub fn unbind(&self, axis: isize) -> Result<Vec<Self>> {
        Site::of("unbind").enter(|| {
            let length = self.length(axis)?;
            shape::check_pieces(length, "parts")?;
            let parts = self.split_sizes(vec![1; length], axis)?;
            Ok(parts.iter().map(|part| part.squeeze(axis)).collect())
        })
    }

    fn length(&self, axis: isize) -> Result<usize> {
        let shape = self.shape()?;
        Ok(shape[shape::axis(axis, shape)?])
    }

    /// So many equal parts along an axis, which record less than those of [`split`](Self::split) do,
    /// and whose gradients take more kernels.
    pub(crate) fn plain_parts(&self, count: usize, axis: usize) -> Result<Vec<Self>> {
        let (sizes, mut parts) =
            (vec![self.shape()?[axis] / count; count], Vec::with_capacity(count));
        self.cut(&sizes, axis, |part, _, _| Ok(part), &mut parts).map(|()| parts)
    }

    /// A slice that is one of several equal ones goes through `equal`, with its whole and its place.
    fn cut(
        &self,
        sizes: &[usize],
        axis: usize,
        equal: fn(Self, &Self, [usize; 3]) -> Result<Self>,
        parts: &mut Vec<Self>,
    ) -> Result<()> {
        let (length, mut start) = (self.shape()?[axis], 0);
        for group in sizes.chunks(sizes.len().div_ceil(MOST_CUTS).max(1)) {
            let size: usize = group.iter().sum();
            let mut part = self.slice(axis as isize, start..start + size);
            if size > 0 && length % size == 0 && start % size == 0 {
                part = equal(part, self, [axis, start / size, length / size])?;
            }
            match group {
                [_] => parts.push(part),
                _ => part.cut(group, axis, equal, parts)?,
            }
            start += size;
        }
        Ok(())
    }

    fn with_elementwise_gradient(self, whole: &Self, place: [usize; 3]) -> Result<Self> {
        self.with_shortcut([whole], place, |&place, _, g| op("split", || among_zeros(g, place)))
    }
}

/// `part` as number `nth` of `count` along an axis, where the others are zeros. It is elementwise, so
/// the gradients of all parts add up in one kernel, where each slice's would take two more.
fn among_zeros(part: &Tensor, [axis, nth, count]: [usize; 3]) -> Result<Tensor> {
    let mut shape = Shape::from(part.shape()?);
    let mut places = Shape::from_iter(repeat_n(1, shape.len() + 1 - axis));
    (places[0], shape[axis]) = (count, count * shape[axis]);
    let is_own = Tensor::positions(&places, part.device()?)?.eq(nth);
    Ok(is_own.select(part.unsqueeze(axis as isize), 0).reshape(shape))
}
