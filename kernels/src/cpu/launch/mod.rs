//! Runs launches on the CPU by cutting their index space into blocks for routines.

mod indexed;
mod map;
mod pass;
mod product;
mod reduce;
mod runs;
mod scan;
mod scratch;
mod sort;
mod spread;
mod stage;

use super::compiler::Compiler;
use super::streams::Streams;
use super::threads::Threads;
use crate::{Error, Kernel, Launch, Operand};
use std::ops::Range;

/// The memory and arguments of one launch.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub slots: &'a [Address],
    pub scalars: &'a [u64],
    pub threads: &'a Threads,
}

/// A pointer that the threads of one launch share.
#[derive(Clone, Copy)]
pub struct Address(pub *mut u8);

// SAFETY: the tasks of a launch write disjoint elements, and read none that another writes.
unsafe impl Sync for Address {}

impl Address {
    fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// A launch with its routines compiled and its blocks chosen.
pub enum Prepared {
    Map(map::Map),
    Reduce(reduce::Reduce),
    Product(Box<product::Product>),
    Spread(Launch),
    Scan(Launch),
    Sort(Launch),
    Indexed(Launch),
}

impl Prepared {
    pub fn new(launch: &Launch, compiler: &Compiler, threads: usize, streams: &Streams) -> Self {
        match &launch.kernel {
            Kernel::Map(program) if spread::applies(launch, program) => {
                Self::Spread(launch.clone())
            }
            Kernel::Map(program) => {
                Self::Map(map::Map::new(launch, program, compiler, threads, streams))
            }
            Kernel::Reduce { .. } => {
                Self::Reduce(reduce::Reduce::new(launch, compiler, threads, streams))
            }
            Kernel::Matmul { factors, epilogue } => {
                Self::Product(Box::new(product::Product::new(launch, factors, epilogue, compiler)))
            }
            Kernel::Scan => Self::Scan(launch.clone()),
            Kernel::Sort => Self::Sort(launch.clone()),
            _ => Self::Indexed(launch.clone()),
        }
    }

    /// Runs it as the `number`-th launch of its sequence.
    ///
    /// # Safety
    /// Every operand lies inside its slot, which has the routines' overread behind it, and nothing
    /// else uses the elements that are written. The scalars are this launch's.
    pub unsafe fn run(&self, context: Context<'_>, number: usize) -> Result<(), Error> {
        // SAFETY: each has this function's contract.
        unsafe {
            match self {
                Self::Map(map) => map.run(context),
                Self::Reduce(reduce) => reduce.run(context),
                Self::Product(product) => product.run(context),
                Self::Spread(launch) => spread::run(launch, context),
                Self::Scan(launch) => return scan::run(launch, context),
                Self::Sort(launch) => return sort::run(launch, context),
                Self::Indexed(launch) => return indexed::run(launch, context, number),
            }
        }
        Ok(())
    }
}

/// The start of the slot that an operand lies in.
fn elements<T>(operand: &Operand, context: Context<'_>) -> *mut T {
    context.slots[operand.slot()].0.cast()
}

/// How many tasks to cut a launch into: one, unless the work outweighs a fork and the cache misses
/// that come with it.
fn task_count(launch: &Launch, threads: usize) -> usize {
    /// In units of one instruction on one element, or one byte moved: some 6 µs.
    const WORK_PER_FORK: usize = 300_000;
    /// More tasks than threads let a fast thread make up for a slow one.
    const TASKS_PER_THREAD: usize = 4;

    let instructions = launch.program().map_or(32, |program| program.instrs.len());
    let bytes: usize = launch.reads().chain(&launch.outputs).map(|o| o.dtype.size()).sum();
    let first = launch.inputs.first().unwrap_or(&launch.outputs[0]);
    let work = first.layout.count().saturating_mul(instructions + bytes);
    match work / (WORK_PER_FORK / 2) {
        tasks if threads == 1 || tasks < 2 => 1,
        tasks if tasks < threads => tasks,
        tasks => (tasks / threads).min(TASKS_PER_THREAD) * threads,
    }
}

/// Of `axes`, the one for a routine's rows: the innermost that is long enough to make up for the
/// cost of a call, or else the longest.
fn row_axis(shape: &[usize], axes: Range<usize>, columns: usize) -> usize {
    const FEWEST_ROWS: usize = 7;
    const ELEMENTS_PER_CALL: usize = 512;
    /// Beyond this many, rows that lie far apart would each come from memory.
    const CACHED_ELEMENTS: usize = 1 << 18;

    let is_cached = shape.iter().product::<usize>() <= CACHED_ELEMENTS;
    let long_enough = FEWEST_ROWS.max(if is_cached { ELEMENTS_PER_CALL / columns } else { 0 });
    axes.max_by_key(|&axis| shape[axis].min(long_enough)).expect("there is an axis")
}

/// Moves an axis of the operands to a later position.
fn move_axis<'o>(operands: impl Iterator<Item = &'o mut Operand>, from: usize, to: usize) {
    for Operand { layout, .. } in operands {
        layout.shape[from..=to].rotate_left(1);
        layout.strides[from..=to].rotate_left(1);
    }
}

/// The `task`-th of `tasks` near-equal parts of `0..count`.
fn share(count: usize, task: usize, tasks: usize) -> Range<usize> {
    count * task / tasks..count * (task + 1) / tasks
}
