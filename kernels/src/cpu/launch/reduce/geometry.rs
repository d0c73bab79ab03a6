//! How a reduction's index space is cut into blocks of rows, and each row into pieces.

use super::deal::Deal;
use super::quarters;
use crate::cpu::launch::pass::{Axes, Port};
use crate::cpu::launch::{move_axis, row_axis, task_count};
use crate::ir::Instr;
use crate::{Launch, Shape};
use std::iter::repeat_n;

/// The longest piece when vectors run along a row. Its lanes each add up a few dozen elements.
const PIECE_ALONG_ROW: usize = 2048;
/// The longest piece when vectors run across rows, where a lane adds up the whole piece.
const PIECE_ACROSS_ROWS: usize = 128;
/// The elements in a block, so that what passes hand on stays in L1.
const BLOCK_ALONG_ROW: usize = 2048;
/// The same where the elements are read once, and where they lie.
const BLOCK_OF_ONE_PASS: usize = 1 << 14;
/// The rows in a block when vectors run across them.
const BLOCK_ACROSS_ROWS: usize = 1024;

pub struct Geometry {
    /// The kept axes, then the reduced ones; at least one of each.
    pub shape: Shape,
    /// How many axes are kept.
    pub kept: usize,
    /// Whether vectors run along the last reduced axis, not the last kept one.
    pub along_row: bool,
    pub block_rows: usize,
    pub piece_length: usize,
    pub blocks: usize,
    /// In each row.
    pub pieces: usize,
    pub block_tasks: usize,
    /// A power of two. Below `pieces` only where there are too few blocks for the threads.
    pub pieces_per_task: usize,
    /// A power of two: so many short pieces accumulate in one place before results are combined.
    pub pieces_per_leaf: usize,
    /// If there is one, the rows here are its hands.
    pub deal: Option<Deal>,
}

impl Geometry {
    /// Also gives the launch as it is to run, with its axes in the geometry's order.
    pub fn new(launch: &Launch, threads: usize) -> (Self, Launch) {
        let (mut launch, kept) = launch.with_reduced_last();
        let instrs = launch.program().into_iter().flat_map(|program| &program.instrs);
        let folds = instrs.filter(|instr| matches!(instr.0, Instr::Reduce(..))).count();
        let is_one_pass = folds <= 1 && !launch.outputs.iter().any(|output| output.varies(kept));
        // A fold whose result nothing needs is gone, and only a fold brings hands back to rows.
        let is_one_fold = is_one_pass && folds == 1;
        if is_one_fold {
            quarters::apply(&mut launch, kept);
        }
        let (deal, dealt_shape) = is_one_fold.then(|| Deal::apply(&mut launch)).flatten().unzip();
        let along_row = deal.is_none() && runs_along_row(&launch, kept);
        let rank = launch.shape().len();
        let candidates = if along_row { 0..kept } else { kept..rank };
        let (from, to) = (
            row_axis(
                launch.shape(),
                candidates.clone(),
                launch.shape()[if along_row { rank - 1 } else { kept - 1 }],
            ),
            candidates.end - 1,
        );
        // A pass for each row needs the outputs that it stores consecutive.
        if !along_row || launch.outputs.iter().all(|output| output.varies(kept)) {
            move_axis(launch.operands_mut(), from, to);
        }
        let shape = dealt_shape.unwrap_or_else(|| launch.shape().into());
        let (rows, length) = (shape[kept - 1], shape[rank - 1]);

        let tasks = task_count(&launch, threads);
        let outer: usize = shape[..kept - 1].iter().product();
        let axes = element_axes(along_row, kept, rank);
        let hands_on =
            !is_one_pass || launch.inputs.iter().any(|input| Port::of(input, axes).is_staged());
        let (piece_length, block_rows);
        if along_row {
            piece_length = length.min(PIECE_ALONG_ROW);
            let elements = if hands_on { BLOCK_ALONG_ROW } else { BLOCK_OF_ONE_PASS };
            block_rows =
                (elements / piece_length).min(BLOCK_ALONG_ROW).min((outer * rows).div_ceil(tasks));
        } else {
            piece_length = length.min(PIECE_ACROSS_ROWS);
            // Threads that share the pieces each get whole stretches of memory. Sharing the rows gives
            // them narrow stripes, whose lines the prefetchers pull from core to core.
            let sharers =
                if length > PIECE_ACROSS_ROWS || deal.is_some() { 1 } else { tasks.min(threads) };
            block_rows =
                BLOCK_ACROSS_ROWS.min((outer * rows).div_ceil(sharers).next_multiple_of(64));
        }
        let block_rows = block_rows.min(rows);
        let blocks = outer * rows.div_ceil(block_rows);
        let lines: usize = shape[kept..shape.len() - 1].iter().product();
        let pieces = lines * length.div_ceil(piece_length);
        let splits_rows = blocks < tasks.min(threads) && pieces > blocks;
        let pieces_per_leaf =
            if along_row { 1 } else { 1 << (PIECE_ACROSS_ROWS / piece_length).ilog2() };
        // Rounding up would leave too few tasks to even out the threads.
        let pieces_per_task = match splits_rows {
            true => 1 << pieces.div_ceil(tasks).ilog2(),
            false => pieces.next_power_of_two(),
        };
        let geometry = Self {
            shape,
            kept,
            along_row,
            block_rows,
            piece_length,
            blocks,
            pieces,
            block_tasks: if splits_rows { 1 } else { tasks.min(blocks) },
            pieces_per_task: pieces_per_task.max(pieces_per_leaf),
            pieces_per_leaf,
            deal,
        };
        (geometry, launch)
    }

    /// The most that a pass over elements has.
    pub fn columns(&self) -> usize {
        if self.along_row { self.piece_length } else { self.block_rows }
    }

    /// The axes of a pass over elements.
    pub fn element_axes(&self) -> Axes {
        element_axes(self.along_row, self.kept, self.shape.len())
    }

    /// The axes of a pass that runs once for each row.
    pub fn row_axes(&self) -> Axes {
        element_axes(false, self.kept, self.shape.len())
    }

    /// The first index of a block, and its number of rows.
    pub fn block(&self, number: usize) -> (Shape, usize) {
        let mut origin = Shape::from_iter(repeat_n(0, self.shape.len()));
        let count = locate(&self.shape[..self.kept], self.block_rows, number, &mut origin);
        (origin, count)
    }

    /// Moves a block's first index to one of its pieces, and gives that piece's length.
    pub fn move_to_piece(&self, origin: &mut [usize], piece: usize) -> usize {
        locate(&self.shape[self.kept..], self.piece_length, piece, &mut origin[self.kept..])
    }
}

/// Finds the numbered chunk of `shape`, whose last axis is cut every `chunk` indices.
fn locate(shape: &[usize], chunk: usize, mut number: usize, origin: &mut [usize]) -> usize {
    let last = shape.len() - 1;
    for axis in (1..=last).rev() {
        let count = if axis == last { shape[last].div_ceil(chunk) } else { shape[axis] };
        // Divisions are a good part of what a short piece costs.
        (number, origin[axis]) =
            if number < count { (0, number) } else { (number / count, number % count) };
    }
    origin[0] = number;
    origin[last] *= chunk;
    chunk.min(shape[last] - origin[last])
}

fn element_axes(along_row: bool, kept: usize, rank: usize) -> Axes {
    let (row, column) = if along_row { (kept - 1, rank - 1) } else { (rank - 1, kept - 1) };
    Axes { row, column }
}

/// Chooses the direction in which fewer inputs need staging and vectors are not mostly empty.
fn runs_along_row(launch: &Launch, kept: usize) -> bool {
    let shape = launch.shape();
    if let Some(output) = launch.outputs.iter().find(|output| output.varies(kept)) {
        return output.layout.strides[shape.len() - 1] == 1;
    }
    let cost = |along_row| {
        let axes = element_axes(along_row, kept, shape.len());
        let staged = launch.inputs.iter().filter(|input| Port::of(input, axes).is_staged());
        staged.count() + if shape[axes.column] < 4 { 2 } else { 0 }
    };
    cost(true) <= cost(false)
}
