//! The tile interpreter: runs each instruction over a tile of some hundred elements before the
//! next, so that dispatch costs little. A tile is a piece of a long row, or several short rows.

mod arithmetic;
mod direct;
mod layout;
mod transfer;
mod width;

use super::stage::Stage;
use super::{Cursor, Spec, Write, scratch};
use crate::DType;
use crate::cpu::Isa;
use crate::ir::{Instr, Ty};
use arithmetic::{CHUNK, Lanes, Source, mask};
use direct::Cursors;
use layout::{Layout, Slot, lane_bytes};
use width::Width;

/// Scratch starts with the running total of each output, in this many bytes.
const TOTAL_BYTES: usize = 8;

/// A [`Spec`], ready to be interpreted.
pub struct Interpreter {
    width: Width,
    inputs: Vec<DType>,
    outputs: Vec<(DType, Write)>,
    /// What runs first. If there is a `rare` layout, the last output says when that is needed.
    common: Layout,
    rare: Option<Layout>,
}

/// The elements that are in the lanes, row after row without gaps.
#[derive(Clone, Copy)]
struct Tile {
    row: usize,
    rows: usize,
    column: usize,
    columns: usize,
    direct: Cursors,
}

/// One call. Its methods rely on the promises made to [`Interpreter::run`], and on `scratch`
/// being large enough for both layouts.
struct Call<'a> {
    interpreter: &'a Interpreter,
    cursors: &'a [Cursor],
    scalars: &'a [u64],
    rows: usize,
    columns: usize,
    scratch: *mut u8,
}

impl Interpreter {
    pub fn new(spec: &Spec, isa: Isa) -> Self {
        let Spec { program, writes, .. } = spec;
        let start = (writes.len() * TOTAL_BYTES).next_multiple_of(scratch::ALIGNMENT);
        let common_case = program.common_case();
        let common = Layout::new(common_case.as_ref().unwrap_or(program), spec, start, None);
        let rare = common_case.map(|_| Layout::new(program, spec, common.end, Some(common.lanes)));
        let dtypes = program.outputs.iter().map(|output| output.1);
        let outputs = dtypes.zip(writes.iter().copied()).collect();
        Self { width: Width::of(isa), inputs: program.inputs.clone(), outputs, common, rare }
    }

    /// # Safety
    /// As for [`super::Routine::run`].
    pub unsafe fn run(&self, cursors: &[Cursor], scalars: &[u64], rows: usize, columns: usize) {
        scratch::with(self.rare.as_ref().unwrap_or(&self.common).end, |scratch| {
            Call { interpreter: self, cursors, scalars, rows, columns, scratch }.run();
        });
    }
}

impl Call<'_> {
    fn run(&self) {
        let Interpreter { common, rare, .. } = self.interpreter;
        let tile_rows = (common.lanes / self.columns).max(1);
        let direct = common.direct.among(self.cursors, self.columns);
        for row in (0..self.rows).step_by(tile_rows) {
            for column in (0..self.columns).step_by(common.lanes) {
                let rows = tile_rows.min(self.rows - row);
                let columns = common.lanes.min(self.columns - column);
                // Steps take whole chunks, which must not reach past the tile.
                let is_whole = (rows * columns).is_multiple_of(CHUNK);
                let direct = if is_whole { direct[usize::from(rows > 1)] } else { 0 };
                let mut tile = Tile { row, rows, column, columns, direct };
                let outermost = match (row, column) {
                    (0, 0) => Stage::Call,
                    (_, 0) => Stage::Row,
                    _ => Stage::Column,
                };
                self.evaluate(common, outermost, tile);
                let mut layout = common;
                if let Some(rare) = rare.as_ref().filter(|_| self.is_rare(tile)) {
                    (layout, tile.direct) = (rare, 0);
                    self.evaluate(rare, Stage::Call, tile);
                }
                self.write_outputs(layout, tile);
            }
        }
    }

    /// Runs the steps of `outermost` and of the stages inside it.
    fn evaluate(&self, layout: &Layout, outermost: Stage, tile: Tile) {
        let width = self.interpreter.width;
        for step in &layout.steps[layout.stage_starts[outermost as usize]..] {
            let (result, ty) = (self.address(step.result, tile), step.result.ty);
            let lanes = if tile.varies(step.result) { tile.lanes() } else { CHUNK };
            match step.instr {
                Instr::Const(bits) => self.broadcast(bits, step.result),
                Instr::Scalar(index) => self.broadcast(self.scalars[index as usize], step.result),
                Instr::Load(input) if tile.lies_at(step.result, input as usize) => {}
                Instr::Load(input) => self.read_input(input as usize, step.result, tile),
                ref instr => {
                    let source = |slot| Source {
                        start: self.address(slot, tile),
                        advances: tile.varies(slot),
                    };
                    let [a, b, c] = step.operands;
                    let operands = [source(a), source(b), source(c)];
                    // SAFETY: a slot has its value's type, and holds a whole tile if that varies. So
                    // does a direct operand, of whose tile the chunks cover no more.
                    let lanes =
                        unsafe { Lanes::new(result, operands, lanes.div_ceil(CHUNK), width) };
                    match &step.coefficients[..] {
                        [] => lanes.compute(instr, a.ty, ty),
                        // SAFETY: each of those slots is a chunk of the result's type.
                        offsets => unsafe { lanes.polynomial(self.scratch, offsets, ty) },
                    }
                }
            }
        }
    }

    fn broadcast(&self, bits: u64, slot: Slot) {
        let address = self.scratch.wrapping_add(slot.offset);
        // SAFETY: every slot holds a chunk.
        unsafe {
            match slot.ty {
                Ty::F64 | Ty::I64 => *address.cast() = [bits; CHUNK],
                Ty::Bool => *address.cast() = [mask(bits != 0); CHUNK],
                Ty::F32 | Ty::I32 | Ty::U32 => *address.cast() = [bits as u32; CHUNK],
            }
        }
    }

    fn read_input(&self, input: usize, slot: Slot, tile: Tile) {
        let (dtype, cursor) = (self.interpreter.inputs[input], self.cursors[input]);
        let (width, size) = (self.interpreter.width, lane_bytes(slot.ty));
        let is_splat = slot.stage == Stage::Row;
        let (runs, length) = match is_splat {
            true if tile.rows == 1 => (1, CHUNK),
            true => (tile.rows, tile.columns),
            false => tile.runs(cursor, dtype),
        };
        for run in 0..runs {
            let row = cursor.row(tile.row + run);
            // SAFETY: the tile lies inside the input, and fits the slot.
            unsafe {
                let lanes = self.address(slot, tile).add(run * length * size);
                if is_splat {
                    width.load(dtype, row, lanes, 1);
                    width.fill(size, lanes, lanes, length);
                } else {
                    width.load(dtype, row.add(tile.column * dtype.size()), lanes, length);
                }
            }
        }
    }

    /// Whether the common case, which has just run, does not cover the tile.
    fn is_rare(&self, tile: Tile) -> bool {
        let slot = self.interpreter.common.outputs[self.interpreter.outputs.len()];
        let count = if tile.varies(slot) { tile.lanes() } else { 1 };
        // SAFETY: the slot holds that many masks.
        let masks =
            unsafe { std::slice::from_raw_parts(self.address(slot, tile).cast::<u32>(), count) };
        let mut any = 0;
        self.interpreter.width.run(
            #[inline(always)]
            || any = masks.iter().fold(0, |any, mask| any | mask),
        );
        any != 0
    }

    fn write_outputs(&self, layout: &Layout, tile: Tile) {
        let Interpreter { outputs, width, .. } = self.interpreter;
        for (output, (&(dtype, write), &slot)) in outputs.iter().zip(&layout.outputs).enumerate() {
            let number = self.cursors.len() - outputs.len() + output;
            if tile.lies_at(slot, number) {
                continue;
            }
            let cursor = self.cursors[number];
            let (lanes, size) = (self.address(slot, tile), lane_bytes(slot.ty));
            // SAFETY: an output's slot holds a whole tile, and the tile lies inside the output.
            unsafe {
                if !tile.varies(slot) {
                    width.fill(size, lanes, lanes, tile.lanes());
                }
                if let Write::Fold(op) = write {
                    let total = self.scratch.add(output * TOTAL_BYTES);
                    for row in 0..tile.rows {
                        let lanes = lanes.add(row * tile.columns * size);
                        width.fold(op, slot.ty, lanes, tile.columns, total, tile.column == 0);
                        if tile.column + tile.columns == self.columns {
                            width.fill(size, total, cursor.row(tile.row + row), 1);
                        }
                    }
                } else if let Write::Accumulate(op) = write {
                    let totals = cursor.start.add(tile.column * size);
                    width.accumulate(op, slot.ty, lanes, [tile.rows, tile.columns], totals);
                } else {
                    let (runs, length) = tile.runs(cursor, dtype);
                    for run in 0..runs {
                        let to = cursor.row(tile.row + run).add(tile.column * dtype.size());
                        width.store(dtype, lanes.add(run * length * size), to, length);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn address(&self, slot: Slot, tile: Tile) -> *mut u8 {
        if !tile.is_direct(slot) {
            return self.scratch.wrapping_add(slot.offset);
        }
        let row = self.cursors[usize::from(slot.cursor)].row(tile.row);
        row.wrapping_add(tile.column * lane_bytes(slot.ty))
    }
}

impl Tile {
    fn lanes(self) -> usize {
        self.rows * self.columns
    }

    fn is_direct(self, slot: Slot) -> bool {
        self.direct >> slot.cursor & 1 == 1
    }

    fn lies_at(self, slot: Slot, cursor: usize) -> bool {
        self.is_direct(slot) && usize::from(slot.cursor) == cursor
    }

    /// Whether the slot's value differs across the tile. If not, only one chunk of it is computed.
    fn varies(self, slot: Slot) -> bool {
        slot.stage > if self.rows == 1 { Stage::Row } else { Stage::Call }
    }

    /// The number and length of the runs of consecutive elements that the tile has in an operand.
    fn runs(self, cursor: Cursor, dtype: DType) -> (usize, usize) {
        let is_gapless = cursor.row_stride == (self.columns * dtype.size()) as isize;
        if is_gapless { (1, self.lanes()) } else { (self.rows, self.columns) }
    }
}

impl Cursor {
    fn row(self, row: usize) -> *mut u8 {
        self.start.wrapping_offset(row as isize * self.row_stride)
    }
}
