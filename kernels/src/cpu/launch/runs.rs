//! Walks layouts of one shape together, for the launches that have no routine.

use crate::{Layout, unravel};
use std::ops::Range;

/// Calls `f` for each run of a range of indices along the last axis, with its first position in
/// each layout, its steps and its length.
#[inline(always)]
pub fn for_each_run<const N: usize>(
    layouts: [&Layout; N],
    mut range: Range<usize>,
    mut f: impl FnMut([isize; N], [isize; N], usize),
) {
    let Some((&length, outer)) = layouts[0].shape.split_last() else {
        return range.for_each(|_| f(layouts.map(|layout| layout.offset as isize), [0; N], 1));
    };
    let strides = |axis: usize| layouts.map(|layout| layout.strides[axis]);
    let (steps, mut index) = (strides(outer.len()), unravel(outer, range.start / length));
    let mut column = range.start % length;
    let mut row = layouts.map(|layout| layout.position(range.start - column) as isize);
    while !range.is_empty() {
        let count = range.len().min(length - column);
        f(std::array::from_fn(|k| row[k] + column as isize * steps[k]), steps, count);
        (range.start, column) = (range.start + count, 0);
        // Counting on costs far less than the divisions of a position.
        for axis in (0..outer.len()).rev() {
            let wraps = index[axis] + 1 == outer[axis];
            let by = if wraps { -(index[axis] as isize) } else { 1 };
            index[axis] = index[axis].wrapping_add_signed(by);
            row = std::array::from_fn(|k| row[k] + by * strides(axis)[k]);
            if !wraps {
                break;
            }
        }
    }
}

/// Calls `f` with the position in each layout, for all indices in row-major order.
#[inline(always)]
pub fn for_each<const N: usize>(layouts: [&Layout; N], mut f: impl FnMut([isize; N])) {
    for_each_run(layouts, 0..layouts[0].count(), |first, steps, count| {
        (0..count as isize).for_each(|n| f(std::array::from_fn(|k| first[k] + n * steps[k])));
    });
}
