//! Hands finished sums to the sink.

use std::ops::Range;

use super::block::with_dense_rows;
use super::scratch::Buffer;
use super::source::Source;
use super::vector::Vector;
use super::view::View;
use super::{Sink, Tile};

/// How many rows of the result are transposed back at once.
const TRANSPOSED_ROWS: usize = 32;

/// A block's place in the result.
pub struct Output<'a> {
    pub sink: Sink<'a>,
    /// The rows and columns of one product of the result.
    pub shape: [usize; 2],
    pub batch: usize,
    /// Whether the block is one of the transposed product.
    pub transposed: bool,
    /// The block's first row and column, in its own orientation.
    pub corner: [usize; 2],
}

impl Output<'_> {
    /// The block within the result, if kernels that store whole vectors can write it there.
    pub fn in_place<V: Vector>(&self, columns: usize) -> Option<View<V::Scalar>> {
        let Sink::Store(start) = self.sink else { return None };
        let result = self.product(start);
        let result = if self.transposed { result.transposed() } else { result };
        (result.column_stride == 1 && columns.is_multiple_of(V::LANES))
            .then(|| result.skip(self.corner[0], self.corner[1]))
    }

    fn product<T>(&self, result: *mut u8) -> View<T> {
        let [m, n] = self.shape;
        View::row_major(result.cast(), n).skip(self.batch * m, 0)
    }

    /// Delivers these rows of the block. `sums` starts at the first of them.
    ///
    /// # Safety
    /// The machine has `V`, `sums` lies in a [`Buffer`], and the sink is as [`super::multiply`]
    /// requires.
    pub unsafe fn deliver<V: Vector>(
        &self,
        sums: View<V::Scalar>,
        rows: Range<usize>,
        columns: usize,
        buffer: &mut Buffer,
    ) {
        let [row, column] = [self.corner[0] + rows.start, self.corner[1]];
        // SAFETY: every tile lies within `sums`, or its copy, and within the block.
        unsafe {
            if !self.transposed {
                return self.deliver_tile::<V>(sums, [row, column], [rows.len(), columns]);
            }
            let at_once = if rows.len() == 1 { columns } else { TRANSPOSED_ROWS };
            for first in (0..columns).step_by(at_once) {
                let count = at_once.min(columns - first);
                let part = sums.skip(0, first).transposed();
                let tile = with_dense_rows(
                    Source::<V>::of::<V::Scalar>(part.matrix()),
                    count,
                    rows.len(),
                    buffer,
                );
                self.deliver_tile::<V>(tile, [column + first, row], [count, rows.len()]);
            }
        }
    }

    unsafe fn deliver_tile<V: Vector>(
        &self,
        sums: View<V::Scalar>,
        [row, column]: [usize; 2],
        [rows, columns]: [usize; 2],
    ) {
        match self.sink {
            Sink::Store(start) => {
                // SAFETY: the tile lies within the result, and no other thread has it.
                unsafe { copy::<V>(sums, self.product(start).skip(row, column), rows, columns) }
            }
            Sink::Epilogue { run, .. } => run(Tile {
                batch: self.batch,
                row,
                column,
                rows,
                columns,
                start: sums.start.cast(),
                row_stride: sums.row_stride * size_of::<V::Scalar>() as isize,
            }),
        }
    }
}

/// Copies dense rows, and writes nothing past their ends.
unsafe fn copy<V: Vector>(
    source: View<V::Scalar>,
    target: View<V::Scalar>,
    rows: usize,
    columns: usize,
) {
    // SAFETY: every access lies within a row, for which the caller vouches.
    unsafe {
        V::enabled(
            #[inline(always)]
            move || {
                for row in 0..rows {
                    let (from, to) = (source.at(row, 0), target.at(row, 0));
                    if columns < V::LANES {
                        for lane in (0..V::LANES).filter(|&lane| lane < columns) {
                            *to.add(lane) = *from.add(lane);
                        }
                        continue;
                    }
                    // The last vector overlaps the one before.
                    for vector in 0..columns.div_ceil(V::LANES) {
                        let column = (vector * V::LANES).min(columns - V::LANES);
                        V::load(from.add(column)).store(to.add(column));
                    }
                }
            },
        );
    }
}
