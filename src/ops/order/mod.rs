//! Sorting, and the largest elements.

mod network;

use crate::error::bail;
use crate::graph::Bound;
use crate::graph::Site;
use crate::tensor::{op, shape};
use crate::{DType, Result, Tensor, no_grad};
use fusegrad_kernels::Shape;

/// Tags take two bits more than positions.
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
        let mut result = Shape::from_slice(shape);
        result[position] = count;
        if result.contains(&0) || length == 1 {
            return Self::zeros(result, DType::U32, device).known_below(length);
        }
        result.swap(position, shape.len() - 1);
        let picks = k.is_some_and(|k| k <= device.thresholds().sample.single_pass_top_k_up_to);
        let tags = no_grad(|| {
            let rows = self.transpose(axis, -1).reshape([self.numel()? / length, length]);
            let entries = Entries::of(&rows, descending)?;
            if picks { entries.pick(count) } else { entries.network(count) }
        })?;
        let indices = (tags & (length.next_power_of_two() - 1)).known_below(length)?;
        Ok(indices.reshape(result).transpose(axis, -1))
    }

    /// These integers, which are in `0..bound` by the way they were made. Indexing with them needs no
    /// check, and so no wait for a GPU.
    pub(crate) fn known_below(self, bound: usize) -> Result<Self> {
        let handle = self.handle()?;
        handle.device.lock().graph[handle.id].bound = Bound::below(bound);
        Ok(self)
    }
}

/// Rows whose elements are in a strict order: by their keys, which are never NaN, and then by their
/// tags.
struct Entries {
    keys: Tensor,
    /// An element's position in its row. The bit above tells NaN from +∞, which is the key of both.
    tags: Tensor,
    descending: bool,
}

impl Entries {
    fn of(rows: &Tensor, descending: bool) -> Result<Self> {
        let [count, length] = rows.dims()?;
        let positions = Tensor::positions(&[length], rows.device()?)?;
        let (keys, tags) = if rows.dtype()?.is_float() {
            let (is_nan, later) = (rows.is_nan(), &positions + length.next_power_of_two());
            let [nan, number] = if descending { [positions, later] } else { [later, positions] };
            (is_nan.select(f64::INFINITY, rows), is_nan.select(nan, number))
        } else {
            (rows.clone(), positions.broadcast_to([count, length]))
        };
        let keys = if keys.dtype()? == DType::Bool { keys.cast(DType::U32) } else { keys };
        Ok(Self { keys, tags, descending })
    }

    /// The key that no other comes after.
    fn last_key(&self) -> Result<Tensor> {
        let (dtype, device) = (self.keys.dtype()?, self.keys.device()?);
        Ok(match (dtype.integer_range(), self.descending) {
            (Some((key, _)), true) | (Some((_, key)), false) => {
                Tensor::full([], key, dtype, device)
            }
            (None, true) => Tensor::full([], f64::NEG_INFINITY, dtype, device),
            (None, false) => Tensor::full([], f64::INFINITY, dtype, device),
        })
    }

    fn precedes(&self, other: &Self) -> Tensor {
        let by_key =
            if self.descending { self.keys.gt(&other.keys) } else { self.keys.lt(&other.keys) };
        by_key | (self.keys.eq(&other.keys) & self.tags.lt(&other.tags))
    }

    /// The tags of each row's first `count` entries, each found as the first after the one before.
    fn pick(&self, count: usize) -> Result<Tensor> {
        /// A GPU's code for a long row grows with the square of a kernel's passes.
        const PICKS_PER_KERNEL: usize = 5;

        let (last_key, places) =
            (self.last_key()?, Tensor::positions(&[count], self.keys.device()?)?);
        let (mut picked, mut previous) = (places.zeros_like(), None::<Self>);
        for place in 0..count {
            let is_left = previous.map(|previous| previous.precedes(self));
            let keys = match &is_left {
                Some(is_left) => is_left.select(&self.keys, &last_key),
                None => self.keys.clone(),
            };
            let key = if self.descending { keys.max_keepdim(1) } else { keys.min_keepdim(1) };
            let has_key = is_left.into_iter().fold(self.keys.eq(&key), |a, b| a & b);
            let tag = has_key.select(&self.tags, u32::MAX).min_keepdim(1);
            picked = places.eq(place).select(&tag, picked);
            // Reading the tag back from the result ends the kernel.
            let is_cut = (place + 1) % PICKS_PER_KERNEL == 0;
            let tag = if is_cut { picked.slice(1, place..=place) } else { tag };
            previous = Some(Self { keys: key, tags: tag, descending: self.descending });
        }
        Ok(picked)
    }
}
