//! Copies that widen an operand and lay it out as the kernels read it.

use super::Matrix;
use super::vector::{Element, MAX_LANES, Vector, prefetch};
use super::view::{Panels, View};
use crate::cpu::memory::CacheLine;

/// So many dense rows are copied side by side, which makes long runs of both reads and writes.
const ROWS_AT_ONCE: usize = 16;

/// A transpose reads more runs side by side than the processor's own prefetcher follows.
const AHEAD_BYTES: usize = 4 * LINE_BYTES;
const LINE_BYTES: usize = size_of::<CacheLine>();

/// Copies `rows` by `columns` elements into panels with dense rows, a whole number of vectors wide.
///
/// # Safety
/// The machine has `V`. The source is readable, with a vector's worth behind it. The target is
/// writable with its columns rounded up to whole vectors, and that padding gets arbitrary values.
pub unsafe fn pack<V: Vector, E: Element<V>>(
    source: Matrix,
    rows: usize,
    columns: usize,
    target: Panels<V::Scalar>,
) {
    let source = View::<E>::of(source);
    // SAFETY: the caller's contract covers each of the three copies.
    unsafe {
        V::enabled(
            #[inline(always)]
            move || {
                if source.column_stride == 1 {
                    copy_rows::<V, E>(source, rows, columns, target);
                    return;
                }
                for (index, first) in (0..columns).step_by(target.width).enumerate() {
                    let width = target.width.min(columns - first);
                    for offset in (0..width).step_by(V::LANES) {
                        let source = source.skip(0, first + offset);
                        let target = target.panel(index).skip(0, offset);
                        let lanes = V::LANES.min(width - offset);
                        let done = transpose_columns::<V, E>(source, rows, lanes, target);
                        gather::<V, E>(source, done..rows, lanes, target);
                    }
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn copy_rows<V: Vector, E: Element<V>>(
    source: View<E>,
    rows: usize,
    columns: usize,
    target: Panels<V::Scalar>,
) {
    let ahead = ROWS_AT_ONCE as isize * source.row_stride;
    for first_row in (0..rows).step_by(ROWS_AT_ONCE) {
        let (mut first_column, mut panel) = (0, 0);
        while first_column < columns {
            let vectors = target.width.min(columns - first_column).div_ceil(V::LANES);
            for row in first_row..rows.min(first_row + ROWS_AT_ONCE) {
                let from = source.at(row, 0).wrapping_add(first_column);
                let to = target.panel(panel).at(row, 0);
                for offset in (0..vectors).map(|vector| vector * V::LANES) {
                    prefetch(from.wrapping_add(offset).wrapping_offset(ahead));
                    // SAFETY: the vector starts within the row on both sides.
                    unsafe { E::load(from.add(offset)).store(to.add(offset)) };
                }
            }
            first_column += target.width;
            panel += 1;
        }
    }
}

/// If the source's columns are dense, copies up to a vector's worth of them a square at a time.
/// Returns how many rows that covers.
#[inline(always)]
unsafe fn transpose_columns<V: Vector, E: Element<V>>(
    source: View<E>,
    rows: usize,
    columns: usize,
    target: View<V::Scalar>,
) -> usize {
    if source.row_stride != 1 {
        return 0;
    }
    // Lanes past the last column repeat it, as nothing may be there.
    let mut lines = [source.start; MAX_LANES];
    for (lane, line) in lines[..V::LANES].iter_mut().enumerate() {
        *line = source.at(0, lane.min(columns - 1));
    }
    let is_wide = size_of::<E>() == size_of::<V::Scalar>();
    let step = if is_wide { V::SEGMENT_LANES } else { V::LANES };
    let covered = rows - rows % step;
    for row in (0..covered).step_by(step) {
        if (row * size_of::<E>()).is_multiple_of(LINE_BYTES) {
            lines[..V::LANES]
                .iter()
                .for_each(|line| prefetch(line.wrapping_add(row).wrapping_byte_add(AHEAD_BYTES)));
        }
        // SAFETY: `step` rows from `row` on exist on both sides, and the stage holds a square.
        unsafe {
            if is_wide {
                transpose_segments::<V>(|lane| lines[lane].add(row).cast(), target.skip(row, 0));
                continue;
            }
            let mut stage = [V::zero(); MAX_LANES];
            for lane in 0..V::LANES {
                stage[lane] = E::load(lines[lane].add(row));
            }
            for part in (0..V::LANES).step_by(V::SEGMENT_LANES) {
                let line = |lane| stage.as_ptr().add(lane).cast::<V::Scalar>().add(part);
                transpose_segments::<V>(line, target.skip(row + part, 0));
            }
        }
    }
    covered
}

/// Reads a segment from each lane's line, and stores the segments' first elements as one row, their
/// second as the next, and so on. The loads cross the segments, so no shuffle has to.
#[inline(always)]
unsafe fn transpose_segments<V: Vector>(
    line: impl Fn(usize) -> *const V::Scalar,
    target: View<V::Scalar>,
) {
    let count = V::SEGMENT_LANES;
    // SAFETY: the caller vouches for a segment of each line and for `count` rows of the target.
    unsafe {
        let mut vectors = [V::zero(); 4];
        for (index, vector) in vectors[..count].iter_mut().enumerate() {
            *vector = V::load_segments(|segment| line(segment * count + index));
        }
        for _ in 0..count.ilog2() {
            let before = vectors;
            for pair in 0..count / 2 {
                [vectors[2 * pair], vectors[2 * pair + 1]] =
                    before[pair].interleave(before[pair + count / 2]);
            }
        }
        for (row, vector) in vectors[..count].iter().enumerate() {
            vector.store(target.at(row, 0));
        }
    }
}

/// Copies up to a vector's worth of columns, an element at a time.
#[inline(always)]
unsafe fn gather<V: Vector, E: Element<V>>(
    source: View<E>,
    rows: std::ops::Range<usize>,
    columns: usize,
    target: View<V::Scalar>,
) {
    for row in rows {
        let to = target.at(row, 0);
        // SAFETY: the row exists on both sides, and the target's is a vector wide.
        unsafe {
            // Stale padding could be subnormal, which some processors multiply slowly.
            V::zero().store(to);
            for column in 0..columns {
                *to.add(column) = (*source.at(row, column)).into();
            }
        }
    }
}
