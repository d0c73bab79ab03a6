//! A routine bound to operands: finds their addresses for a block, and copies those that are not
//! consecutive along a row into scratch first.

use super::scratch::{Allotment, with_scratch};
use super::{Address, Context};
use crate::cpu::compiler::Compiler;
use crate::cpu::routine::{Cursor, Read, Routine, Spec, Write};
use crate::ir::Program;
use crate::{Operand, Place, Strides};
use smallvec::SmallVec;
use std::sync::Arc;

/// The two axes of a launch that a routine's rows and columns run along.
#[derive(Clone, Copy)]
pub struct Axes {
    pub row: usize,
    pub column: usize,
}

/// Part of a launch's index space.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The index of the first element.
    pub origin: &'a [usize],
    pub rows: usize,
    pub columns: usize,
}

/// Where one operand of a routine lies.
pub enum Port {
    /// An operand of the launch. Steps count elements.
    Operand { place: Place, size: usize, offset: isize, strides: Strides, steps: [isize; 2] },
    /// In the numbered region given to the run, whose own row stride holds if none is given here.
    Local { region: usize, offset: usize, row_stride: Option<isize>, read: Read },
}

impl Port {
    pub fn of(operand: &Operand, axes: Axes) -> Self {
        if operand.place == Place::Product {
            return Self::Local { region: 0, offset: 0, row_stride: None, read: Read::Dense };
        }
        let layout = &operand.layout;
        // A single column counts as consecutive, so that length 1 needs no routine of its own.
        let column_step =
            if layout.shape[axes.column] == 1 { 1 } else { layout.strides[axes.column] };
        Self::Operand {
            place: operand.place,
            size: operand.dtype.size(),
            offset: layout.offset as isize,
            strides: layout.strides.clone(),
            steps: [layout.strides[axes.row], column_step],
        }
    }

    fn read(&self) -> Read {
        match self {
            Self::Operand { steps: [_, 0], .. } => Read::Splat,
            Self::Operand { .. } => Read::Dense,
            Self::Local { read, .. } => *read,
        }
    }

    /// Whether a routine cannot read it where it lies.
    pub fn is_staged(&self) -> bool {
        matches!(self, Self::Operand { place, steps: [_, step], .. }
            if *place == Place::Position || !matches!(step, 0 | 1))
    }
}

pub struct Pass {
    routine: Arc<Routine>,
    ports: Vec<Port>,
    /// The bytes of scratch that each element of a block takes.
    staged_bytes: usize,
}

impl Pass {
    /// `ports` has the inputs, then the outputs, which are never staged.
    pub fn new(
        program: Program,
        ports: Vec<Port>,
        writes: Vec<Write>,
        compiler: &Compiler,
    ) -> Self {
        let reads = ports[..program.inputs.len()].iter().map(Port::read).collect();
        let staged = ports.iter().zip(&program.inputs).filter(|(port, _)| port.is_staged());
        let staged_bytes = staged.map(|(_, dtype)| dtype.size()).sum();
        Self { routine: compiler.routine(Spec { program, reads, writes }), ports, staged_bytes }
    }

    /// # Safety
    /// As for [`super::Prepared::run`]; also the block lies inside the launch, no other thread has
    /// any of it, and `locals` hold what the local ports refer to.
    pub unsafe fn run(&self, context: Context<'_>, block: Block<'_>, locals: &[Cursor]) {
        let padding = if self.staged_bytes == 0 { 0 } else { 64 * self.ports.len() };
        with_scratch(self.staged_bytes * block.rows * block.columns + padding, |scratch| {
            let mut staging = Allotment::default();
            let mut cursors = SmallVec::<[Cursor; 16]>::new();
            for port in &self.ports {
                cursors.push(match *port {
                    Port::Local { region, offset, row_stride, .. } => Cursor {
                        start: locals[region].start.wrapping_add(offset),
                        row_stride: row_stride.unwrap_or(locals[region].row_stride),
                    },
                    Port::Operand { place, size, offset, ref strides, steps } => {
                        let moves = block.origin.iter().zip(strides).map(|(&i, s)| i as isize * s);
                        let first = offset + moves.sum::<isize>();
                        let source = match place {
                            Place::Slot(slot) => Some(context.slots[slot]),
                            _ => None,
                        };
                        match source {
                            Some(source) if matches!(steps[1], 0 | 1) => Cursor {
                                start: source.0.wrapping_offset(first * size as isize),
                                row_stride: steps[0] * size as isize,
                            },
                            _ => {
                                let window = Window::new(first, steps, block);
                                let target = scratch.offset(staging.take(window.count() * size));
                                // SAFETY: the window lies in the slot, and scratch has room for it.
                                unsafe { window.stage(source, size, target) }
                            }
                        }
                    }
                });
            }
            // SAFETY: the cursors describe the block, which the caller vouches for.
            unsafe { self.routine.run(&mut cursors, context.scalars, block.rows, block.columns) }
        })
    }
}

/// Half a cache line of f32.
const ROWS_AT_ONCE: usize = 8;

/// The distinct elements that an operand has in a block.
struct Window {
    first: isize,
    steps: [isize; 2],
    rows: usize,
    columns: usize,
}

impl Window {
    fn new(first: isize, steps: [isize; 2], block: Block<'_>) -> Self {
        let rows = if steps[0] == 0 { 1 } else { block.rows };
        let columns = if steps[1] == 0 { 1 } else { block.columns };
        Self { first, steps, rows, columns }
    }

    fn count(&self) -> usize {
        self.rows * self.columns
    }

    /// Writes the elements of `source`, or without one their positions, row by row to `target`.
    unsafe fn stage(&self, source: Option<Address>, size: usize, target: Address) -> Cursor {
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
        for (row, line) in target.chunks_exact_mut(self.columns).enumerate() {
            let start = self.first + row as isize * self.steps[0];
            for (column, slot) in line.iter_mut().enumerate() {
                *slot = element(start + column as isize * self.steps[1]);
            }
        }
    }
}
