//! Which values are read from their input, or computed into their output, without a copy in scratch.

use super::layout::Slot;
use crate::DType;
use crate::cpu::routine::stage::Stage;
use crate::cpu::routine::{Cursor, Write};
use crate::ir::{Instr, Program};

/// A set of cursors, as bits. Any beyond the first 63 are always copied.
pub type Cursors = u64;

/// The cursor of a value that has none. It is in no set.
pub const NONE: u8 = 63;

/// The cursors whose elements are lanes as they lie.
pub struct Direct {
    /// Each with the size of its elements, and whether it must lie apart from all on the other side.
    candidates: Vec<(usize, usize, bool)>,
    inputs: usize,
    first_output: usize,
}

impl Direct {
    /// Gives the slot of each such value its cursor.
    pub fn assign(program: &Program, writes: &[Write], slots: &mut [Slot]) -> Self {
        let inputs = program.inputs.len();
        let accumulators = writes.iter().filter(|write| matches!(write, Write::Accumulate(_)));
        let (first_output, mut candidates) = (inputs + accumulators.count(), Vec::new());
        let mut offer = |slot: &mut Slot, cursor: usize, dtype: DType, must_be_apart: bool| {
            let is_free = slot.stage == Stage::Column && slot.cursor == NONE;
            if is_free && dtype.size() >= 4 && cursor < NONE.into() {
                slot.cursor = cursor as u8;
                candidates.push((cursor, dtype.size(), must_be_apart));
            }
        };
        for (index, &(instr, _)) in program.instrs.iter().enumerate() {
            if let Instr::Load(input) = instr {
                // Outputs are copied out last, and one in its place may come first.
                let is_output = program.outputs.iter().any(|output| output.0.index() == index);
                offer(&mut slots[index], input as usize, program.inputs[input as usize], is_output);
            }
        }
        for (cursor, (&(value, dtype), write)) in
            (first_output..).zip(program.outputs.iter().zip(writes))
        {
            // An input in its place may be read again by a later step.
            if matches!(write, Write::Dense | Write::Stream) {
                offer(&mut slots[value.index()], cursor, dtype, true);
            }
        }
        Self { candidates, inputs, first_output }
    }

    /// Those that are direct in a tile of one row, and in a tile of several rows of so many columns.
    #[inline(always)]
    pub fn among(&self, cursors: &[Cursor], columns: usize) -> [Cursors; 2] {
        let (inputs, outputs) = (&cursors[..self.inputs], &cursors[self.first_output..]);
        let mut sets = [0; 2];
        for &(number, size, must_be_apart) in &self.candidates {
            let (cursor, others) =
                (cursors[number], if number < self.inputs { outputs } else { inputs });
            if !must_be_apart || others.iter().all(|other| other.start != cursor.start) {
                sets[0] |= 1 << number;
                sets[1] |= Cursors::from(cursor.row_stride == (columns * size) as isize) << number;
            }
        }
        sets
    }
}
