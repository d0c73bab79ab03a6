//! A block of operands in memory, with what a routine should make of it.

use crate::{generate, reference};
use fastrand::Rng;
use fusegrad_kernels::DType;
use fusegrad_kernels::cpu::routine::{Cursor, OVERREAD, OVERWRITE, Read, Routine, Spec, Write};
use fusegrad_kernels::ir::Compare;

/// Where an operand lies in the block's memory.
#[derive(Clone, Copy, Debug)]
struct Operand {
    dtype: DType,
    start: usize,
    row_stride: isize,
    columns: usize,
}

impl Operand {
    fn offset(self, row: usize, column: usize) -> usize {
        let row_start = self.start.wrapping_add_signed(row as isize * self.row_stride);
        row_start + column.min(self.columns - 1) * self.dtype.size()
    }

    fn offsets(self, rows: usize) -> impl Iterator<Item = usize> {
        (0..rows).flat_map(move |row| (0..self.columns).map(move |column| self.offset(row, column)))
    }
}

pub struct Block<'a> {
    spec: &'a Spec,
    scalars: &'a [u64],
    rows: usize,
    columns: usize,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl<'a> Block<'a> {
    pub fn new(
        rng: &mut Rng,
        spec: &'a Spec,
        scalars: &'a [u64],
        rows: usize,
        columns: usize,
    ) -> Self {
        let (inputs, outputs, before, after) = Default::default();
        let mut block = Self { spec, scalars, rows, columns, inputs, outputs, before, after };
        let is_aligned = rng.bool();
        for (&dtype, &read) in spec.program.inputs.iter().zip(&spec.reads) {
            let columns = if read == Read::Dense { columns } else { 1 };
            let input = block.allocate(rng, dtype, columns, is_aligned);
            block.inputs.push(input);
        }
        let mut reusable = block.inputs.clone();
        for (&(_, dtype), write) in spec.program.outputs.iter().zip(&spec.writes) {
            let columns = if matches!(write, Write::Fold(_)) { 1 } else { columns };
            let alike = |it: &Operand| (it.dtype, it.columns) == (dtype, columns);
            let twin = reusable.iter().position(|it| alike(it) && it.row_stride != 0);
            let output = match (write, twin) {
                (Write::Accumulate(_), _) => {
                    Operand { row_stride: 0, ..block.allocate(rng, dtype, columns, is_aligned) }
                }
                (_, Some(twin)) if rng.bool() => reusable.swap_remove(twin),
                _ => block.allocate(rng, dtype, columns, is_aligned),
            };
            block.outputs.push(output);
        }
        block.after = block.expected();
        block
    }

    /// Adds an operand with random values, and random bytes around its rows.
    fn allocate(
        &mut self,
        rng: &mut Rng,
        dtype: DType,
        columns: usize,
        is_aligned: bool,
    ) -> Operand {
        let mut gap = || if is_aligned { 0 } else { rng.usize(..3) * dtype.size() };
        let mut start = self.before.len().next_multiple_of(64) + 64 + gap();
        let pitch = columns * dtype.size() + gap();
        let end = start + pitch * self.rows + OVERREAD.max(OVERWRITE);
        self.before.resize_with(end, || rng.u8(..));
        let row_stride = pitch as isize * generate::pick(rng, &[1, 1, 1, 1, 1, 1, -1, 0]);
        if row_stride < 0 {
            start += pitch * (self.rows - 1);
        }
        let operand = Operand { dtype, start, row_stride, columns };
        for offset in operand.offsets(self.rows) {
            reference::store(dtype, &mut self.before[offset..], generate::value(rng, dtype.ty()));
        }
        operand
    }

    fn expected(&self) -> Vec<u8> {
        let mut memory = self.before.clone();
        for row in 0..self.rows {
            let evaluate = |column| {
                let load =
                    |it: &Operand| reference::load(it.dtype, &memory[it.offset(row, column)..]);
                let inputs: Vec<u64> = self.inputs.iter().map(load).collect();
                reference::evaluate(&self.spec.program, &inputs, self.scalars)
            };
            let results: Vec<Vec<u64>> = (0..self.columns).map(evaluate).collect();
            for (index, output) in self.outputs.iter().enumerate() {
                let mut values: Vec<u64> = results.iter().map(|result| result[index]).collect();
                if let Write::Fold(op) = self.spec.writes[index] {
                    let fold = |total, next| reference::fold(op, output.dtype.ty(), total, next);
                    values = values.into_iter().reduce(fold).into_iter().collect();
                }
                for (column, mut bits) in values.into_iter().enumerate() {
                    let place = &mut memory[output.offset(row, column)..];
                    if let Write::Accumulate(op) = self.spec.writes[index] {
                        let total = reference::load(output.dtype, place);
                        bits = reference::fold(op, output.dtype.ty(), total, bits);
                    }
                    reference::store(output.dtype, place, bits);
                }
            }
        }
        memory
    }

    /// Runs `routine` on a copy of the block, and describes the first difference.
    pub fn check(&self, routine: &Routine) -> Result<(), String> {
        let mut buffer = vec![0; self.before.len() + 64];
        let aligned = buffer.as_ptr().align_offset(64);
        let memory = &mut buffer[aligned..][..self.before.len()];
        memory.copy_from_slice(&self.before);
        let base = memory.as_mut_ptr();
        let cursor =
            |it: &Operand| Cursor { start: base.wrapping_add(it.start), row_stride: it.row_stride };
        let writes = self.outputs.iter().zip(&self.spec.writes);
        let totals = writes.filter(|it| matches!(it.1, Write::Accumulate(_))).map(|it| it.0);
        let mut cursors: Vec<Cursor> =
            self.inputs.iter().chain(totals).chain(&self.outputs).map(cursor).collect();
        // SAFETY: `allocate` made room for every row, and operands overlap exactly or not at all.
        unsafe { routine.run(&mut cursors, self.scalars, self.rows, self.columns) };
        routine.fence();

        for (index, output) in self.outputs.iter().enumerate() {
            let (ty, is_fold) = (
                output.dtype.ty(),
                matches!(self.spec.writes[index], Write::Fold(_) | Write::Accumulate(_)),
            );
            for (element, offset) in output.offsets(self.rows).enumerate() {
                let [actual, expected] =
                    [&*memory, &self.after].map(|it| reference::load(output.dtype, &it[offset..]));
                let both_nan = reference::is_nan(ty, actual) && reference::is_nan(ty, expected);
                // The order of a fold decides the sign of a zero.
                let folds_alike = is_fold && reference::compare(Compare::Eq, ty, actual, expected);
                if actual != expected && !both_nan && !folds_alike {
                    return Err(format!("out{index}[{element}] is {actual:#x}, not {expected:#x}"));
                }
                let bytes = offset..offset + output.dtype.size();
                memory[bytes.clone()].copy_from_slice(&self.after[bytes]);
            }
            if matches!(self.spec.writes[index], Write::Accumulate(_)) {
                let end = output.offset(0, output.columns);
                memory[end..][..OVERWRITE].copy_from_slice(&self.after[end..][..OVERWRITE]);
            }
        }
        match memory.iter().zip(&self.after).position(|(actual, expected)| actual != expected) {
            Some(offset) => {
                Err(format!("byte {offset} is outside {:?}, but changed", self.outputs))
            }
            None => Ok(()),
        }
    }
}
