//! The interpreter. It cuts a block into tiles: pieces of a long row, or several short rows. A tile's inputs and
//! outputs are streams of lanes, through which the [`machine`] goes strip by strip.

mod direct;
mod layout;
mod machine;
mod operations;
mod transfer;
mod translate;
mod width;

use super::stage::Stage;
use super::{Cursor, Spec, Write, scratch};
use crate::DType;
use crate::cpu::Isa;
use crate::ir::{Instr, Ty};
use direct::Cursors;
use layout::Layout;
use machine::STRIP_BYTES;
use operations::mask;
use std::slice::from_raw_parts_mut;
use translate::Stream;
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
        self.prepare(common);
        for row in (0..self.rows).step_by(tile_rows) {
            for column in (0..self.columns).step_by(common.lanes) {
                let rows = tile_rows.min(self.rows - row);
                let columns = common.lanes.min(self.columns - column);
                let direct = direct[usize::from(rows > 1)];
                let mut tile = Tile { row, rows, column, columns, direct };
                self.evaluate(common, tile, column == 0);
                let mut layout = common;
                if let Some(rare) = rare.as_ref().filter(|_| self.is_rare(tile)) {
                    (layout, tile.direct) = (rare, 0);
                    self.prepare(rare);
                    self.evaluate(rare, tile, true);
                }
                self.write_outputs(layout, tile);
            }
        }
    }

    /// Lends `work` the machine's pointers.
    #[inline(always)]
    fn with_places(&self, layout: &Layout, work: impl FnOnce(&mut [*mut u8])) {
        // SAFETY: the layout has room for them, and this is their only borrow.
        work(unsafe {
            from_raw_parts_mut(self.scratch.add(layout.pointers).cast(), layout.code.places)
        });
    }

    /// Computes what is the same for the whole call.
    fn prepare(&self, layout: &Layout) {
        let (width, code) = (self.interpreter.width, &layout.code);
        self.with_places(layout, |places| {
            for (place, &offset) in places.iter_mut().zip(&layout.offsets) {
                *place = self.scratch.wrapping_add(offset);
            }
            width.run(
                #[inline(always)]
                || {
                    for &(place, instr, ty) in &code.uniforms {
                        // SAFETY: the place is a strip.
                        unsafe {
                            *places[place as usize].cast() = [self.word(instr, ty); STRIP_BYTES / 8]
                        };
                    }
                },
            );
            // SAFETY: these ops name only strips.
            unsafe { machine::run(width, code.of(Stage::Call, Stage::Call), places, &[], 1) };
        });
    }

    /// Eight bytes of lanes that hold a constant or an argument.
    #[inline(always)]
    fn word(&self, instr: Instr, ty: Ty) -> u64 {
        let bits = match instr {
            Instr::Scalar(index) => self.scalars[index as usize],
            Instr::Const(bits) => bits,
            _ => unreachable!("{instr:?} is not uniform"),
        };
        let narrow = u64::from(if ty == Ty::Bool { mask(bits != 0) } else { bits as u32 });
        if ty.is_wide() { bits } else { narrow << 32 | narrow }
    }

    /// Fills the streams of the tile's outputs. Within a row, what is the same along it is computed once.
    fn evaluate(&self, layout: &Layout, tile: Tile, is_new_row: bool) {
        let (width, code) = (self.interpreter.width, &layout.code);
        self.with_places(layout, |places| {
            for (number, stream) in code.streams.iter().enumerate() {
                places[number] = self.address(layout, number, tile);
                let is_there = layout.direct.cursor(number, tile.direct).is_some()
                    || stream.stage == Stage::Row && !is_new_row;
                if let Some(input) = stream.input.filter(|_| !is_there) {
                    self.read_input(input, stream, places[number], tile);
                }
            }
            let is_one_row = tile.rows == 1;
            let ops = code.of(if is_one_row { Stage::Column } else { Stage::Row }, Stage::Column);
            let steps = &layout.steps[usize::from(!is_one_row)];
            let (strips, rest) = (
                tile.lanes() >> layout.strip_lanes.ilog2(),
                tile.lanes() & (layout.strip_lanes - 1),
            );
            // SAFETY: a stream in scratch holds whole strips. A direct one holds the tile, whose last part is
            // moved to scratch.
            unsafe {
                if is_one_row && is_new_row {
                    machine::run(width, code.of(Stage::Row, Stage::Row), places, &[], 1);
                }
                machine::run(width, ops, places, steps, strips);
                if rest == 0 || ops.is_empty() {
                    return;
                }
                let ends = || self.direct_ends(layout, tile, rest);
                for (number, end, spare, bytes) in ends() {
                    places[number] = spare;
                    if code.streams[number].input.is_some() {
                        spare.copy_from_nonoverlapping(end, bytes);
                    }
                }
                machine::run(width, ops, places, &[], 1);
                for (_, end, spare, bytes) in ends().filter(|it| code.streams[it.0].input.is_none())
                {
                    end.copy_from_nonoverlapping(spare, bytes);
                }
            }
        });
    }

    /// For each direct stream: its number, its last `rest` lanes, its room in scratch, and those lanes' bytes.
    fn direct_ends(
        &self,
        layout: &Layout,
        tile: Tile,
        rest: usize,
    ) -> impl Iterator<Item = (usize, *mut u8, *mut u8, usize)> {
        layout.code.streams.iter().enumerate().filter_map(move |(number, stream)| {
            layout.direct.cursor(number, tile.direct)?;
            let size = stream.lane_bytes;
            let end = self.address(layout, number, tile).wrapping_add((tile.lanes() - rest) * size);
            Some((number, end, self.scratch.wrapping_add(layout.offsets[number]), rest * size))
        })
    }

    fn read_input(&self, input: usize, stream: &Stream, lanes: *mut u8, tile: Tile) {
        let (dtype, cursor) = (self.interpreter.inputs[input], self.cursors[input]);
        let (width, size) = (self.interpreter.width, stream.lane_bytes);
        // SAFETY: the tile lies inside the input, and fits the stream, which has a spare strip.
        unsafe {
            if stream.stage == Stage::Column {
                let (runs, length) = tile.runs(cursor, dtype);
                for run in 0..runs {
                    let from = cursor.row(tile.row + run).add(tile.column * dtype.size());
                    width.load(dtype, from, lanes.add(run * length * size), length);
                }
                return;
            }
            let length = if tile.rows == 1 { STRIP_BYTES / size } else { tile.columns };
            if dtype.size() == size {
                return width.splat(size, cursor.starting_at(tile.row), lanes, [tile.rows, length]);
            }
            let mut lane = 0u32;
            let widened = Cursor { start: (&raw mut lane).cast(), row_stride: 0 };
            for row in 0..tile.rows {
                width.load(dtype, cursor.row(tile.row + row), widened.start, 1);
                width.splat(size, widened, lanes.add(row * length * size), [1, length]);
            }
        }
    }

    /// Whether the common case, which has just run, does not cover the tile.
    fn is_rare(&self, tile: Tile) -> bool {
        let Interpreter { common, outputs, width, .. } = self.interpreter;
        let masks = self.address(common, common.code.outputs[outputs.len()], tile);
        // SAFETY: the stream holds that many masks.
        let masks = unsafe { std::slice::from_raw_parts(masks.cast::<u32>(), tile.lanes()) };
        let mut any = 0;
        width.run(
            #[inline(always)]
            || any = masks.iter().fold(0, |any, mask| any | mask),
        );
        any != 0
    }

    fn write_outputs(&self, layout: &Layout, tile: Tile) {
        let Interpreter { outputs, width, .. } = self.interpreter;
        for (output, (&(dtype, write), &stream)) in
            outputs.iter().zip(&layout.code.outputs).enumerate()
        {
            let number = self.cursors.len() - outputs.len() + output;
            if layout.direct.cursor(stream, tile.direct) == Some(number) {
                continue;
            }
            let cursor = self.cursors[number];
            let (lanes, size) =
                (self.address(layout, stream, tile), layout.code.streams[stream].lane_bytes);
            // SAFETY: a stream holds a whole tile, and the tile lies inside the output.
            unsafe {
                if let Write::Fold(op) = write {
                    // An input may lie in the result's place, so only the end of a row goes there.
                    let total =
                        Cursor { start: self.scratch.add(output * TOTAL_BYTES), row_stride: 0 };
                    let is_whole = tile.columns == self.columns;
                    let totals = if is_whole { cursor.starting_at(tile.row) } else { total };
                    width.fold(
                        op,
                        dtype.ty(),
                        lanes,
                        [tile.rows, tile.columns],
                        totals,
                        tile.column == 0,
                    );
                    if !is_whole && tile.column + tile.columns == self.columns {
                        width.store(dtype, total.start, cursor.row(tile.row), 1);
                    }
                } else if let Write::Accumulate(op) = write {
                    let totals = cursor.start.add(tile.column * size);
                    width.accumulate(op, dtype.ty(), lanes, [tile.rows, tile.columns], totals);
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

    /// Where a stream's first lane lies.
    #[inline(always)]
    fn address(&self, layout: &Layout, stream: usize, tile: Tile) -> *mut u8 {
        let Some(cursor) = layout.direct.cursor(stream, tile.direct) else {
            return self.scratch.wrapping_add(layout.offsets[stream]);
        };
        let size = layout.code.streams[stream].lane_bytes;
        self.cursors[cursor].row(tile.row).wrapping_add(tile.column * size)
    }
}

impl Tile {
    fn lanes(self) -> usize {
        self.rows * self.columns
    }

    /// The number and length of the runs of consecutive elements that the tile has in an operand.
    fn runs(self, cursor: Cursor, dtype: DType) -> (usize, usize) {
        let is_gapless = cursor.row_stride == (self.columns * dtype.size()) as isize;
        if is_gapless { (1, self.lanes()) } else { (self.rows, self.columns) }
    }
}

impl Cursor {
    fn starting_at(self, row: usize) -> Self {
        Self { start: self.row(row), ..self }
    }

    fn row(self, row: usize) -> *mut u8 {
        self.start.wrapping_offset(row as isize * self.row_stride)
    }
}
