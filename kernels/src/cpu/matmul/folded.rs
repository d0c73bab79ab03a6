//! A left operand whose rows and columns lie at listed offsets: a convolution's windows, which are
//! never copied.

use super::kernel::Left;
use crate::{Layout, unravel};

/// Where the elements of a folded operand lie, counted from its [`Matrix`](super::Matrix)'s start.
#[derive(Clone, Copy)]
pub struct Folded<'a> {
    /// Whether it is the product's right operand.
    pub is_right: bool,
    /// Along the result's rows, or for a right operand its columns.
    pub side: &'a Layout,
    /// Along the shared dimension.
    pub depth: &'a Layout,
}

/// Fills `offsets` with those of the layout's indices from the `first` on.
pub fn list(layout: &Layout, first: usize, mut offsets: &mut [isize]) {
    let (last, mut index) = (layout.shape.len() - 1, unravel(&layout.shape, first));
    let (shape, strides, index) = (&layout.shape[..], &layout.strides[..], &mut index[..]);
    let mut next: isize = index.iter().zip(strides).map(|(&i, s)| i as isize * s).sum();
    while !offsets.is_empty() {
        let run;
        (run, offsets) = offsets.split_at_mut(offsets.len().min(shape[last] - index[last]));
        for offset in run {
            *offset = next;
            next += strides[last];
        }
        index[last] = shape[last];
        for axis in (1..=last).rev() {
            if index[axis] < shape[axis] {
                break;
            }
            next += strides[axis - 1] - shape[axis] as isize * strides[axis];
            (index[axis], index[axis - 1]) = (0, index[axis - 1] + 1);
        }
    }
}

/// Part of such an operand.
#[derive(Clone, Copy)]
pub struct Listed<'a, T> {
    pub start: *const T,
    pub rows: &'a [isize],
    pub columns: &'a [isize],
}

impl<T: Copy> Left<T> for Listed<'_, T> {
    #[inline(always)]
    fn below(&self, rows: usize) -> Self {
        Self { rows: &self.rows[rows..], ..*self }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> *const T {
        self.start.wrapping_offset(self.rows[row])
    }

    #[inline(always)]
    fn columns(&self, depth: usize) -> impl Iterator<Item = isize> {
        self.columns[..depth].iter().copied()
    }
}
