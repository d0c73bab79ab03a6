//! The ways to write axes, sizes and ranges.

use std::ops::{self, Bound, RangeBounds, RangeFull};
use std::range;

/// Some of a tensor's axes: `..` for all, an `isize`, or an array or slice of them. Negative ones
/// count from the end.
pub trait Axes {
    /// The axes, or `None` for all.
    fn list(&self) -> Option<&[isize]>;
}

impl Axes for RangeFull {
    fn list(&self) -> Option<&[isize]> {
        None
    }
}

impl Axes for isize {
    fn list(&self) -> Option<&[isize]> {
        Some(std::slice::from_ref(self))
    }
}

impl<const N: usize> Axes for [isize; N] {
    fn list(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl Axes for [isize] {
    fn list(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl Axes for Vec<isize> {
    fn list(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl<A: Axes + ?Sized> Axes for &A {
    fn list(&self) -> Option<&[isize]> {
        (**self).list()
    }
}

/// An integer that stands for a size or an index, in a place where a negative one has a meaning.
pub trait Size: Copy {
    /// The integer, in a type that holds them all.
    fn widen(self) -> i128;
}

macro_rules! sizes {
    ($($integer:ty),*) => {$(
        impl Size for $integer {
            fn widen(self) -> i128 {
                self as i128
            }
        }
    )*};
}

sizes!(usize, isize, i32, i64);

/// A range of indices along an axis, such as `2..5` or `-3..`. Negative ones count from the end.
pub trait Span {
    /// Where it starts and ends.
    fn bounds(&self) -> [Bound<i128>; 2];
}

impl Span for RangeFull {
    fn bounds(&self) -> [Bound<i128>; 2] {
        [Bound::Unbounded; 2]
    }
}

macro_rules! spans {
    ($module:ident: $($range:ident),*) => {$(
        impl<S: Size> Span for $module::$range<S> {
            fn bounds(&self) -> [Bound<i128>; 2] {
                [self.start_bound(), self.end_bound()].map(|bound| bound.map(|size: &S| size.widen()))
            }
        }
    )*};
}

spans!(ops: Range, RangeFrom, RangeTo, RangeInclusive, RangeToInclusive);
spans!(range: Range, RangeFrom, RangeInclusive, RangeToInclusive);
