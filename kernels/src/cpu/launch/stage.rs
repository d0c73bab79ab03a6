//! Copies the operands that a routine cannot read where they lie into scratch.

use super::Address;
use super::pass::Block;
use crate::cpu::routine::Cursor;
use crate::cpu::{Isa, matmul};

/// From this many rows and columns, a transpose goes through vectors.
const VECTORS_FROM: usize = 8;

/// Half a cache line of f32.
const ROWS_AT_ONCE: usize = 8;

/// The distinct elements that an operand has in a block.
pub struct Window {
    first: isize,
    steps: [isize; 2],
    rows: usize,
    columns: usize,
}

impl Window {
    pub fn new(first: isize, steps: [isize; 2], block: Block<'_>) -> Self {
        let rows = if steps[0] == 0 { 1 } else { block.rows };
        let columns = if steps[1] == 0 { 1 } else { block.columns };
        Self { first, steps, rows, columns }
    }

    /// The most elements that a copy takes, with its padding.
    pub fn room(block: Block<'_>) -> usize {
        let unit = if block.columns < VECTORS_FROM { 1 } else { matmul::MAX_LANES };
        block.rows * block.columns.next_multiple_of(unit)
    }

    fn count(&self) -> usize {
        self.rows * self.columns
    }

    /// Writes the elements of `source`, or without one their positions, row by row to `target`.
    ///
    /// # Safety
    /// The machine has `isa`, the window lies in a slot, and the target has [room](Self::room).
    pub unsafe fn stage(
        &self,
        isa: Isa,
        source: Option<Address>,
        size: usize,
        target: Address,
    ) -> Cursor {
        let (&Self { first, steps, rows, columns }, start) = (self, target.0);
        if let (Some(from), 4 | 8, 1) = (source, size, steps[0])
            && rows.min(columns) >= VECTORS_FROM
        {
            let from = from.0.wrapping_offset(first * size as isize);
            let source = matmul::Matrix { start: from, row_stride: 1, column_stride: steps[1] };
            // SAFETY: the caller's.
            let stride = unsafe { matmul::copy_to_rows(isa, source, size, [rows, columns], start) };
            return Cursor { start, row_stride: (stride * size) as isize };
        }
        // SAFETY: the caller's; the types have the elements' size and take any bits.
        unsafe {
            match (source, size) {
                (None, _) => self.fill(target, |position| position as u32),
                (Some(from), 1) => self.fill(target, |at| *from.0.offset(at)),
                (Some(from), 2) => self.fill(target, |at| *from.0.cast::<u16>().offset(at)),
                (Some(from), 4) => self.fill(target, |at| *from.0.cast::<u32>().offset(at)),
                (Some(from), _) => self.fill(target, |at| *from.0.cast::<u64>().offset(at)),
            }
        }
        let row_stride = if self.steps[0] == 0 { 0 } else { self.columns * size };
        Cursor { start: target.0, row_stride: row_stride as isize }
    }

    unsafe fn fill<T>(&self, target: Address, element: impl Fn(isize) -> T) {
        // SAFETY: the caller gives aligned scratch with room for the window.
        let target = unsafe { std::slice::from_raw_parts_mut(target.0.cast::<T>(), self.count()) };
        // A transpose reads its cache lines one after another, since they may all fall into one set.
        if self.rows >= ROWS_AT_ONCE && self.steps[0].abs() < self.steps[1].abs() {
            for first_row in (0..self.rows).step_by(ROWS_AT_ONCE) {
                // The last rows overlap those before.
                let first_row = first_row.min(self.rows - ROWS_AT_ONCE);
                let lines = target[first_row * self.columns..].as_mut_ptr();
                for column in 0..self.columns {
                    let start = self.first
                        + first_row as isize * self.steps[0]
                        + column as isize * self.steps[1];
                    for row in 0..ROWS_AT_ONCE {
                        // SAFETY: the window has these rows.
                        unsafe {
                            *lines.add(row * self.columns + column) =
                                element(start + row as isize * self.steps[0])
                        }
                    }
                }
            }
            return;
        }
        let step = self.steps[1];
        for (row, line) in target.chunks_mut(self.columns).enumerate() {
            let mut position = self.first + row as isize * self.steps[0];
            let (runs, rest) = line.as_chunks_mut::<ROWS_AT_ONCE>();
            for run in runs {
                *run = std::array::from_fn(|nth| element(position + nth as isize * step));
                position += ROWS_AT_ONCE as isize * step;
            }
            (0..).zip(rest).for_each(|(nth, slot)| *slot = element(position + nth * step));
        }
    }
}
