//! Computes one block of the output on one thread, and hands it to the sink while it is in cache.

use std::ops::Range;

use super::folded::{Folded, Listed, list};
use super::kernel::{self, DOT_COLUMNS, Step, TILE_ROWS};
use super::output::Output;
use super::plan::{CHAIN, Cut, Kernel, L1_BYTES, Method, RIGHT_BYTES};
use super::scratch::{Buffer, Scratch};
use super::source::Source;
use super::vector::{Float, Vector};
use super::view::{Panels, View};

/// How far along the shared dimension sums are added up in their own type. Longer ones continue in
/// f64, so the rounding error of an f32 product does not grow with its length.
pub const SPAN: usize = 4096;

/// A band is the rows that are packed, and finished, together. This many make whole tiles and whole
/// vectors.
const BAND_UNIT: usize = 8 * TILE_ROWS;

/// So many strips read a right operand from the second-level cache in less time than packing it takes.
const FEW_STRIPS: usize = 12;

/// Rows and columns of one product, in the orientation of its method.
pub struct Block<'a, V: Vector> {
    pub method: &'a Method<V>,
    /// From the block's first row on, unless it is folded.
    pub left: Source<V>,
    /// Where the elements of a folded left operand lie, and the block's first row and column of it.
    pub folded: Option<(Folded<'a>, [usize; 2])>,
    /// From the block's first column on.
    pub right: Source<V>,
    pub rows: usize,
    pub columns: usize,
    pub k: usize,
}

impl<V: Vector> Block<'_, V> {
    /// # Safety
    /// The machine has `V`, the operands are as [`super::multiply`] requires, and `output` is this
    /// block's place in the result.
    pub unsafe fn compute(&self, output: &Output, scratch: &mut Scratch) {
        let Scratch { left, right, sums, totals, transposed, .. } = scratch;
        let (rows, columns) = (self.rows, self.columns);
        let stride = padded_stride::<V>(columns);
        let is_one_step = self.k <= self.method.depth;
        let packs = &mut [left, right];
        // SAFETY: `sums` has room for what each case keeps, in rows of whole vectors.
        unsafe {
            let mut deliver = |band: Range<usize>, sums| {
                output.deliver::<V>(sums, band, columns, transposed);
            };
            if self.k > SPAN {
                let sums = View::row_major(sums.reserve(rows * stride), stride);
                self.sum_spans(sums, packs, totals);
                deliver(0..rows, sums);
            } else if let Some(result) = output.in_place::<V>(columns)
                // Threads that pass again and again over the same rows prefetch each other's lines.
                && (is_one_step || columns == self.method.columns)
            {
                self.sum(0..self.k, packs, &|row| result.skip(row, 0), &mut |_, _| {});
            } else if self.method.transposed {
                // A band would make short rows of the result.
                let sums = View::row_major(sums.reserve(rows * stride), stride);
                self.sum(0..self.k, packs, &|row| sums.skip(row, 0), &mut |_, _| {});
                deliver(0..rows, sums);
            } else if !is_one_step {
                let sums = View::row_major(sums.reserve(rows * stride), stride);
                self.sum(0..self.k, packs, &|row| sums.skip(row, 0), &mut deliver);
            } else {
                // One step finishes a band, so all bands share the same memory.
                let sums = View::row_major(sums.reserve(rows.min(BAND_UNIT) * stride), stride);
                self.sum(0..self.k, packs, &|_| sums, &mut deliver);
            }
        }
    }

    /// Sums a long shared dimension into `sums`, whose rows follow each other.
    unsafe fn sum_spans(
        &self,
        sums: View<V::Scalar>,
        packs: &mut [&mut Buffer; 2],
        totals: &mut Buffer,
    ) {
        let count = self.rows * sums.row_stride as usize;
        // SAFETY: both buffers hold `count` values, and no slice of `sums` outlives a span.
        unsafe {
            let totals = std::slice::from_raw_parts_mut(totals.reserve::<f64>(count), count);
            totals.fill(0.0);
            for start in (0..self.k).step_by(SPAN) {
                let span = start..self.k.min(start + SPAN);
                self.sum(span, packs, &|row| sums.skip(row, 0), &mut |_, _| {});
                let sums = std::slice::from_raw_parts(sums.start, count);
                totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum.into());
            }
            let sums = std::slice::from_raw_parts_mut(sums.start, count);
            sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = Float::narrow(*total));
        }
    }

    /// Sums over `span`. The band that starts at a row is kept at `sums_at` that row.
    unsafe fn sum(
        &self,
        span: Range<usize>,
        [left_pack, right_pack]: &mut [&mut Buffer; 2],
        sums_at: &dyn Fn(usize) -> View<V::Scalar>,
        finished: &mut dyn FnMut(Range<usize>, View<V::Scalar>),
    ) {
        for part in Cut::new(span.len(), 16, self.method.depth).iter() {
            let (inner, depth) = (span.start + part.start, part.len());
            let right = self.right.skip(inner, 0);
            // SAFETY: each step lies within the block, and the packs have room for it.
            unsafe {
                let panels = (self.method.kernel == Kernel::Outer)
                    .then(|| self.right_panels(right, depth, right_pack));
                let mut listed = self.folded.map(|(folded, corner)| {
                    let mut columns = [0; CHAIN];
                    list(folded.depth, corner[1] + inner, &mut columns[..depth]);
                    (folded.side, corner[0], [0; BAND_UNIT], columns)
                });
                for row in (0..self.rows).step_by(BAND_UNIT) {
                    let (rows, columns) = (BAND_UNIT.min(self.rows - row), self.columns);
                    let (sums, accumulate) = (sums_at(row), part.start > 0);
                    if let (Some((side, first, starts, offsets)), Some(panels)) =
                        (&mut listed, &panels)
                    {
                        list(side, *first + row, &mut starts[..rows]);
                        let start = self.left.wide().expect("halves are not folded").start;
                        let left = Listed { start, rows: starts, columns: offsets };
                        let step = Step { left, sums, rows, columns, depth, accumulate };
                        kernel::outer_products::<V, _>(&step, panels);
                    } else {
                        let left =
                            self.left_band(self.left.skip(row, inner), rows, depth, left_pack);
                        let step = Step { left, sums, rows, columns, depth, accumulate };
                        match &panels {
                            Some(panels) => kernel::outer_products::<V, _>(&step, panels),
                            None => dot_step(&step, right.transposed(), right_pack),
                        }
                    }
                    if part.end == span.len() {
                        finished(row..row + rows, sums);
                    }
                }
            }
        }
    }

    /// Packs only if it must, or if several strips would each drag scattered lines through the cache.
    unsafe fn right_panels(
        &self,
        right: Source<V>,
        depth: usize,
        buffer: &mut Buffer,
    ) -> Panels<V::Scalar> {
        let width = kernel::tile_vectors::<V>(self.method.rows) * V::LANES;
        let reach = depth * right.matrix.row_stride.unsigned_abs() * right.size;
        let farthest = match self.rows.div_ceil(TILE_ROWS) {
            ..=2 => usize::MAX,
            3..=FEW_STRIPS => RIGHT_BYTES / 2,
            _ => L1_BYTES,
        };
        if let Some(right) = right.wide()
            && (right.column_stride == 1 || self.columns == 1)
            && (self.method.is_streamed || reach <= farthest)
        {
            return Panels::in_place(View { column_stride: 1, ..right }, width);
        }
        // The spare row keeps the panels from starting in the same cache sets.
        let row_stride = width.min(self.columns.next_multiple_of(V::LANES));
        let step = (depth + 1) * row_stride;
        let start = buffer.reserve(step * self.columns.div_ceil(width));
        let panels =
            Panels { first: View::row_major(start, row_stride), width, step: step as isize };
        // SAFETY: the buffer holds every panel, and the caller vouches for the operand.
        unsafe { right.pack(depth, self.columns, panels) };
        panels
    }

    /// Outer products take any strides. Packing pays only if many panels would each reread a line
    /// for every element.
    unsafe fn left_band(
        &self,
        left: Source<V>,
        rows: usize,
        depth: usize,
        buffer: &mut Buffer,
    ) -> View<V::Scalar> {
        let reach = depth * left.matrix.column_stride.unsigned_abs() * left.size;
        if let Some(left) = left.wide()
            && self.method.kernel == Kernel::Outer
            && (reach <= L1_BYTES || self.columns <= 4 * V::LANES)
        {
            return left;
        }
        // SAFETY: the caller vouches for the operand.
        unsafe { with_dense_rows(left, rows, depth, buffer) }
    }
}

/// If `right` needs packing, that goes a few rows at a time, which stay in the first-level cache.
unsafe fn dot_step<V: Vector>(step: &Step<V::Scalar>, right: Source<V>, buffer: &mut Buffer) {
    let at_once = match (right.matrix.column_stride, right.wide()) {
        (1, Some(_)) => step.columns,
        _ => DOT_COLUMNS,
    };
    let mut column = 0;
    while column < step.columns {
        let columns = at_once.min(step.columns - column);
        let step = Step { sums: step.sums.skip(0, column), columns, ..*step };
        // SAFETY: these columns lie within the step, for which the caller vouches.
        unsafe {
            let right = with_dense_rows(right.skip(column, 0), columns, step.depth, buffer);
            kernel::dot_products::<V>(&step, &right);
        }
        column += columns;
    }
}

/// The matrix itself if it is wide and has dense rows, or else such a copy in `buffer`.
///
/// # Safety
/// The machine has `V`, and the source is readable with a vector's worth behind it.
pub unsafe fn with_dense_rows<V: Vector>(
    source: Source<V>,
    rows: usize,
    columns: usize,
    buffer: &mut Buffer,
) -> View<V::Scalar> {
    if let Some(source) = source.wide()
        && (source.column_stride == 1 || columns == 1)
    {
        return View { column_stride: 1, ..source };
    }
    let stride = padded_stride::<V>(columns);
    let copy = View::row_major(buffer.reserve(rows * stride), stride);
    // SAFETY: the buffer holds `rows` rows of whole vectors.
    unsafe { source.pack(rows, columns, Panels::in_place(copy, stride)) };
    copy
}

/// Whole vectors, and not a large power of two, whose rows would compete for the same cache sets.
fn padded_stride<V: Vector>(columns: usize) -> usize {
    let stride = columns.next_multiple_of(V::LANES);
    if stride.is_multiple_of(128) { stride + 16 } else { stride }
}
