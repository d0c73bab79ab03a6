//! Launches with reductions.
//!
//! A block of rows goes through all passes while it is in cache. A long row is cut into pieces
//! whose results are combined pairwise, so a sum's error grows with the logarithm of its length.
//! The tree of pieces is the same for any number of threads.

mod bind;
mod deal;
mod geometry;
mod quarters;

use super::pass::{Block, Pass};
use super::scratch::with_scratch;
use super::{Address, Context, share};
use crate::cpu::compiler::Compiler;
use crate::cpu::routine::Cursor;
use crate::cpu::streams::Streams;
use crate::{Launch, Shape};
use deal::Deal;
use geometry::Geometry;
use std::ops::Range;

pub struct Reduce {
    geometry: Geometry,
    steps: Vec<Step>,
    /// The scratch for what the passes of one block hand on.
    block_bytes: usize,
}

enum Step {
    Rows(Pass),
    Elements(Pass, Frame),
}

/// The results of one pass's folds for a block of rows.
struct Frame {
    /// Where the final results go in the block's scratch.
    offset: usize,
    bytes: usize,
    /// The offset, element size and starting bits of each result that accumulates in memory.
    accumulators: Vec<(usize, usize, u64)>,
    /// Folds a second frame into a first.
    combine: Option<Pass>,
}

/// A block of rows on its way through the passes.
struct Rows<'a> {
    context: Context<'a>,
    geometry: &'a Geometry,
    origin: Shape,
    /// After a [`Deal`] these are hands, until they are gathered.
    count: usize,
    scratch: Address,
}

impl Reduce {
    pub fn new(launch: &Launch, compiler: &Compiler, threads: usize, streams: &Streams) -> Self {
        let (geometry, launch) = Geometry::new(launch, threads);
        let program = launch.program().expect("a reduction has a program");
        let (steps, block_bytes) = bind::steps(&launch, program, &geometry, compiler, streams);
        Self { geometry, steps, block_bytes }
    }

    /// # Safety
    /// As for [`super::Prepared::run`].
    pub unsafe fn run(&self, context: Context<'_>) {
        let geometry = &self.geometry;
        context.threads.run(geometry.block_tasks, &|task| {
            with_scratch(self.block_bytes, |scratch| {
                for block in share(geometry.blocks, task, geometry.block_tasks) {
                    let (origin, count) = geometry.block(block);
                    let mut rows = Rows { context, geometry, origin, count, scratch };
                    for step in &self.steps {
                        // SAFETY: blocks are disjoint, and the scratch has the size bound for it.
                        unsafe {
                            match step {
                                Step::Rows(pass) => rows.run_per_row(pass, [scratch; 2]),
                                Step::Elements(pass, frame) => {
                                    rows.run_pieces(pass, frame);
                                    rows.gather_hands(pass, frame);
                                }
                            }
                        }
                    }
                }
            });
            for step in &self.steps {
                let (Step::Rows(pass) | Step::Elements(pass, _)) = step;
                pass.fence();
            }
        });
    }
}

/// Every method requires the contract of [`super::Prepared::run`], a block that no other thread
/// has, and frames of the size that the pass was bound for.
impl Rows<'_> {
    unsafe fn run_per_row(&self, pass: &Pass, regions: [Address; 2]) {
        let block = Block { origin: &self.origin, rows: 1, columns: self.count };
        // SAFETY: the caller's.
        unsafe { pass.run(self.context, block, &regions.map(local)) }
    }

    unsafe fn run_pieces(&self, pass: &Pass, frame: &Frame) {
        let (pieces, per_task) = (self.geometry.pieces, self.geometry.pieces_per_task);
        let results = self.scratch.offset(frame.offset);
        if per_task >= pieces {
            // SAFETY: the caller's.
            return unsafe { self.fold(pass, frame, 0..pieces, results) };
        }
        let tasks = pieces.div_ceil(per_task);
        with_scratch(tasks * frame.bytes, |partials| {
            let partial =
                |task| if task == 0 { results } else { partials.offset(task * frame.bytes) };
            self.context.threads.run(tasks, &|task| {
                let range = task * per_task..pieces.min((task + 1) * per_task);
                // SAFETY: each task has its own pieces and its own frame.
                unsafe { self.fold(pass, frame, range, partial(task)) };
                pass.fence();
            });
            for level in 0..tasks.next_power_of_two().ilog2() {
                for task in (0..tasks - (1 << level)).step_by(2 << level) {
                    // SAFETY: both frames are complete.
                    unsafe { self.combine(frame, partial(task), partial(task + (1 << level))) }
                }
            }
        });
    }

    /// After a [`Deal`], adds what is left over, and leaves one result for each row of the launch.
    unsafe fn gather_hands(&mut self, pass: &Pass, frame: &Frame) {
        let Some(Deal { rows, hands, longer }) = self.geometry.deal else { return };
        let (results, size) = (self.scratch.offset(frame.offset), frame.accumulators[0].1);
        let rest = Block { origin: &[0, self.geometry.shape[1]], rows: 1, columns: longer };
        // SAFETY: the caller's. The rest are the inputs' last elements, and halves do not overlap.
        unsafe {
            if longer > 0 {
                self.count = longer;
                with_scratch(frame.bytes, |spare| {
                    self.reset(frame, spare);
                    pass.run(self.context, rest, &[self.scratch, spare].map(local));
                    self.combine(frame, results, spare);
                });
            }
            for level in (0..hands.ilog2()).rev() {
                self.count = rows << level;
                self.combine(frame, results, results.offset(self.count * size));
            }
        }
    }

    /// Runs the pass on `pieces`, and leaves their folds in `results`.
    unsafe fn fold(&self, pass: &Pass, frame: &Frame, pieces: Range<usize>, results: Address) {
        let levels =
            pieces.len().div_ceil(self.geometry.pieces_per_leaf).next_power_of_two().ilog2();
        // SAFETY: the caller's, and there is a spare frame for each level.
        with_scratch(levels as usize * frame.bytes, |spares| unsafe {
            self.fold_tree(pass, frame, pieces, [results, spares]);
        });
    }

    unsafe fn fold_tree(
        &self,
        pass: &Pass,
        frame: &Frame,
        pieces: Range<usize>,
        [results, spares]: [Address; 2],
    ) {
        if pieces.len() > self.geometry.pieces_per_leaf {
            let middle = pieces.start + pieces.len().next_power_of_two() / 2;
            // SAFETY: the caller's; each half has a level less.
            return unsafe {
                self.fold_tree(pass, frame, pieces.start..middle, [results, spares]);
                self.fold_tree(
                    pass,
                    frame,
                    middle..pieces.end,
                    [spares, spares.offset(frame.bytes)],
                );
                self.combine(frame, results, spares);
            };
        }
        // SAFETY: the caller's.
        unsafe { self.reset(frame, results) };
        let mut origin = self.origin.clone();
        for piece in pieces {
            let length = self.geometry.move_to_piece(&mut origin, piece);
            let (rows, columns) =
                if self.geometry.along_row { (self.count, length) } else { (length, self.count) };
            let block = Block { origin: &origin, rows, columns };
            // SAFETY: the caller's.
            unsafe { pass.run(self.context, block, &[self.scratch, results].map(local)) }
        }
    }

    unsafe fn reset(&self, frame: &Frame, results: Address) {
        for &(offset, size, bits) in &frame.accumulators {
            let start = results.offset(offset).0;
            // SAFETY: the frame has one aligned element of this size for each row.
            unsafe {
                match size {
                    4 => std::slice::from_raw_parts_mut(start.cast(), self.count).fill(bits as u32),
                    _ => std::slice::from_raw_parts_mut(start.cast(), self.count).fill(bits),
                }
            }
        }
    }

    unsafe fn combine(&self, frame: &Frame, first: Address, second: Address) {
        if let Some(combine) = &frame.combine {
            // SAFETY: the caller's.
            unsafe { self.run_per_row(combine, [first, second]) }
        }
    }
}

fn local(region: Address) -> Cursor {
    Cursor { start: region.0, row_stride: 0 }
}
