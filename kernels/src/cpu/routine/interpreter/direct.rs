//! Which streams are read from their input, or computed into their output, without a copy in scratch.

use super::translate::Translation;
use crate::DType;
use crate::cpu::routine::stage::Stage;
use crate::cpu::routine::{Cursor, Spec, Write};
use crate::ir::Program;

/// A set of cursors, as bits. Any beyond the first 63 are always copied.
pub type Cursors = u64;

/// The cursor of a stream that has none. It is in no set.
const NONE: usize = 63;

/// The cursors whose elements are lanes as they lie.
pub struct Direct {
    of_streams: Vec<usize>,
    /// Each with the size of its elements, and whether it must lie apart from all on the other side.
    candidates: Vec<(usize, usize, bool)>,
    inputs: usize,
    first_output: usize,
}

impl Direct {
    pub fn new(program: &Program, spec: &Spec, code: &Translation) -> Self {
        let inputs = program.inputs.len();
        let first_output = inputs + spec.accumulators();
        let (mut of_streams, mut candidates) = (vec![NONE; code.streams.len()], Vec::new());
        let mut offer = |stream: usize, cursor: usize, dtype: DType, must_be_apart: bool| {
            let is_free = code.streams[stream].stage == Stage::Column && of_streams[stream] == NONE;
            if is_free && dtype.size() >= 4 && cursor < NONE {
                of_streams[stream] = cursor;
                candidates.push((cursor, dtype.size(), must_be_apart));
            }
        };
        for (stream, input) in code.streams.iter().map(|stream| stream.input).enumerate() {
            if let Some(input) = input {
                // Outputs are copied out last, and one in its place may come first.
                offer(stream, input, program.inputs[input], code.outputs.contains(&stream));
            }
        }
        for (output, (&stream, write)) in code.outputs.iter().zip(&spec.writes).enumerate() {
            // An input in its place may be read again by a later op.
            if matches!(write, Write::Dense | Write::Stream) && code.streams[stream].input.is_none()
            {
                offer(stream, first_output + output, program.outputs[output].1, true);
            }
        }
        Self { of_streams, candidates, inputs, first_output }
    }

    /// The cursor at which a stream lies, if that is one of `direct`.
    #[inline(always)]
    pub fn cursor(&self, stream: usize, direct: Cursors) -> Option<usize> {
        Some(self.of_streams[stream]).filter(|cursor| direct >> cursor & 1 == 1)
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
