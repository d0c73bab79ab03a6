//! What is known about integers without looking at them again.
//!
//! Indices that are known to be in range need no check, which saves a kernel, and on a GPU a wait.
//! Labels are looked at once, when they are uploaded; shuffling and batching keep what was learned.

use super::{Descriptor, Edge, Graph, nodes};
use crate::DType;
use bytemuck::Pod;
use fusegrad_fusion::Kind;
use fusegrad_kernels::Op;
use fusegrad_kernels::ir::Fold;
use std::num::{NonZeroI32, NonZeroU32};

/// Each element is in `0..below`, or is the marker.
#[derive(Clone, Copy)]
pub struct Bound {
    pub below: NonZeroU32,
    /// The only negative value that there may be, such as a label that is to be ignored.
    pub marker: Option<NonZeroI32>,
}

impl Bound {
    /// Of integers in `0..end`.
    pub fn below(end: usize) -> Option<Self> {
        Some(Self { below: NonZeroU32::new(end.try_into().ok()?)?, marker: None })
    }

    /// Of some stored elements.
    pub fn of(bytes: &[u8], dtype: DType) -> Option<Self> {
        let (least, _) = dtype.integer_range()?;
        match (dtype.size(), least < 0) {
            (1, false) => Self::of_all::<u8>(bytes),
            (1, true) => Self::of_all::<i8>(bytes),
            (4, false) => Self::of_all::<u32>(bytes),
            (4, true) => Self::of_all::<i32>(bytes),
            _ => Self::of_all::<i64>(bytes),
        }
    }

    fn of_all<T: Pod + Ord + Into<i64>>(bytes: &[u8]) -> Option<Self> {
        let elements = || bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>);
        let (least, most): (i64, i64) = (elements().min()?.into(), elements().max()?.into());
        if least < 0 && elements().map(T::into).any(|element| element < 0 && element != least) {
            return None;
        }
        let below = NonZeroU32::MIN.checked_add(most.max(0).try_into().ok()?)?;
        Some(Self { below, marker: NonZeroI32::new(least.min(0).try_into().ok()?) })
    }

    /// What all elements are below without being negative, but for those that equal `ignored`.
    pub fn end(self, ignored: Option<i64>) -> Option<usize> {
        let is_ignored = |marker: NonZeroI32| Some(marker.get().into()) == ignored;
        self.marker.is_none_or(is_ignored).then_some(self.below.get() as usize)
    }

    fn join(self, other: Self) -> Option<Self> {
        let agree = self.marker.zip(other.marker).is_none_or(|(one, other)| one == other);
        let (below, marker) = (self.below.max(other.below), self.marker.or(other.marker));
        agree.then_some(Self { below, marker })
    }

    fn fits(self, dtype: DType) -> bool {
        let least = i64::from(self.marker.map_or(0, NonZeroI32::get));
        let most = i64::from(self.below.get() - 1);
        dtype.integer_range().is_some_and(|(low, high)| low <= least && most <= high)
    }
}

impl Graph {
    /// The bound of a new node of integers.
    pub(super) fn bound(&self, kind: Kind, inputs: &[Edge], result: &Descriptor) -> Option<Bound> {
        let mut bounds = nodes(inputs).map(|input| self[input].bound);
        let bound = match kind {
            Kind::Position => Bound::below(result.count()),
            Kind::CheckIndex(end) => Bound::below(end),
            Kind::View(_) | Kind::Gather(_) | Kind::Map(Op::Cast) => bounds.next()?,
            Kind::Reduce(Fold::Max | Fold::Min, _) => bounds.next()?,
            Kind::Concat(_) => bounds.reduce(|all, next| all?.join(next?))?,
            _ => None,
        };
        bound.filter(|bound| bound.fits(result.dtype))
    }
}
