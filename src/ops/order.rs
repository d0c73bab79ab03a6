//! Sorting, and the largest elements.

use crate::error::bail;
use crate::graph::Bound;
use crate::graph::Site;
use crate::tensor::{op, shape};
use crate::{DType, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Shape;

/// Places are u32, and a GPU counts past the last one.
const LONGEST: usize = 1 << 30;

impl Tensor {
    /// The values in order along an axis, and as u32 where each came from. Equal values keep their
    /// order, and NaN counts as the largest. The gradient flows through the values.
    #[track_caller]
    pub fn sort(&self, axis: isize, descending: bool) -> (Self, Self) {
        self.with_values(Site::of("sort"), axis, None, descending)
    }

    /// The indices of [`sort`](Self::sort).
    #[track_caller]
    pub fn argsort(&self, axis: isize, descending: bool) -> Self {
        op("argsort", || self.leading_indices(axis, None, descending))
    }

    /// The first `k` values and indices of a descending [`sort`](Self::sort), for much less work.
    #[track_caller]
    pub fn topk(&self, k: usize, axis: isize) -> (Self, Self) {
        self.with_values(Site::of("topk"), axis, Some(k), true)
    }

    /// The first `k` values and indices of an ascending [`sort`](Self::sort): PyTorch's `topk` with
    /// `largest=False`.
    #[track_caller]
    pub fn bottomk(&self, k: usize, axis: isize) -> (Self, Self) {
        self.with_values(Site::of("bottomk"), axis, Some(k), false)
    }

    fn with_values(
        &self,
        site: Site,
        axis: isize,
        k: Option<usize>,
        descending: bool,
    ) -> (Self, Self) {
        let both = site.enter(|| {
            let indices = self.leading_indices(axis, k, descending)?;
            Ok((self.gather(axis, &indices), indices))
        });
        both.unwrap_or_else(|error| (Self(Err(error.clone())), Self(Err(error))))
    }

    /// The first `k` indices of the sorted order, or without a `k` all.
    fn leading_indices(&self, axis: isize, k: Option<usize>, descending: bool) -> Result<Self> {
        let (shape, device) = (self.shape()?, self.device()?);
        let position = shape::axis(axis, shape)?;
        let (length, count) = (shape[position], k.unwrap_or(shape[position]));
        if count > length {
            bail!(Shape, "axis {position} of {shape:?} does not have {count} elements");
        }
        if length > LONGEST {
            bail!(Shape, "an ordered axis has at most {LONGEST} elements, not {length}");
        }
        let mut result = Shape::from(shape);
        result[position] = count;
        if result.contains(&0) || length == 1 {
            return Self::zeros(result, DType::U32, device).known_below(length);
        }
        result.swap(position, shape.len() - 1);
        let mut lines = self.transpose(axis, -1);
        if self.dtype()? == DType::Bool {
            lines = lines.cast(DType::I32);
        }
        let indices =
            Self::derive(Kind::Order { descending }, &[lines.handle()?], result, DType::U32)?;
        Ok(indices.known_below(length)?.transpose(axis, -1))
    }

    /// These integers, which are in `0..bound` by the way they were made. Indexing with them needs no
    /// check, and so no wait for a GPU.
    pub(crate) fn known_below(self, bound: usize) -> Result<Self> {
        let handle = self.handle()?;
        handle.device.lock().graph[handle.id].bound = Bound::below(bound);
        Ok(self)
    }
}
