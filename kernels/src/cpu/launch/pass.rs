//! A routine bound to operands: finds their addresses for a block.

use super::Context;
use super::scratch::{Allotment, with_scratch};
use super::stage::Window;
use crate::cpu::Isa;
use crate::cpu::compiler::Compiler;
use crate::cpu::routine::{Cursor, Read, Routine, Spec, Write};
use crate::ir::Program;
use crate::{Operand, Place};

use std::sync::Arc;

/// The cursors of so many operands lie on the stack.
const FEW_PORTS: usize = 16;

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
    /// An operand of the launch, with the axes that it moves along. Strides and steps count elements.
    Operand {
        place: Place,
        size: usize,
        offset: isize,
        moves: Vec<(usize, isize)>,
        steps: [isize; 2],
    },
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
            moves: layout.strides.iter().copied().enumerate().filter(|axis| axis.1 != 0).collect(),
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
    isa: Isa,
    routine: Arc<Routine>,
    ports: Vec<Port>,
    /// The bytes of scratch that each element of a block takes.
    staged_bytes: usize,
}

impl Pass {
    /// `ports` has one for each of the routine's cursors. Only inputs are staged.
    pub fn new(
        program: Program,
        ports: Vec<Port>,
        writes: Vec<Write>,
        compiler: &Compiler,
    ) -> Self {
        let reads = ports[..program.inputs.len()].iter().map(Port::read).collect();
        let staged = ports.iter().zip(&program.inputs).filter(|(port, _)| port.is_staged());
        let staged_bytes = staged.map(|(_, dtype)| dtype.size()).sum();
        Self {
            isa: compiler.path().isa(),
            routine: compiler.routine(Spec { program, reads, writes }),
            ports,
            staged_bytes,
        }
    }

    /// Ends a thread's runs, if they may have [streamed](Write::Stream).
    pub fn fence(&self) {
        self.routine.fence();
    }

    /// # Safety
    /// As for [`super::Prepared::run`]; also the block lies inside the launch, no other thread has
    /// any of it, and `locals` hold what the local ports refer to.
    pub unsafe fn run(&self, context: Context<'_>, block: Block<'_>, locals: &[Cursor]) {
        let bytes = match self.staged_bytes {
            0 => 0,
            each => each * Window::room(block) + 64 * self.ports.len(),
        };
        let unset = Cursor { start: std::ptr::null_mut(), row_stride: 0 };
        let (mut few, mut many) = ([unset; FEW_PORTS], Vec::new());
        let cursors = few.get_mut(..self.ports.len()).unwrap_or_else(|| {
            many.resize(self.ports.len(), unset);
            &mut many
        });
        with_scratch(bytes, |scratch| {
            let mut staging = Allotment::default();
            for (cursor, port) in cursors.iter_mut().zip(&self.ports) {
                *cursor = match *port {
                    Port::Local { region, offset, row_stride, .. } => Cursor {
                        start: locals[region].start.wrapping_add(offset),
                        row_stride: row_stride.unwrap_or(locals[region].row_stride),
                    },
                    Port::Operand { place, size, offset, ref moves, steps } => {
                        let moves = moves.iter().map(|&(axis, s)| block.origin[axis] as isize * s);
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
                                let target =
                                    scratch.offset(staging.take(Window::room(block) * size));
                                // SAFETY: the window lies in the slot, and scratch has room for it.
                                unsafe {
                                    Window::new(first, steps, block)
                                        .stage(self.isa, source, size, target)
                                }
                            }
                        }
                    }
                };
            }
            // SAFETY: the cursors describe the block, which the caller vouches for.
            unsafe { self.routine.run(cursors, context.scalars, block.rows, block.columns) }
        })
    }
}
