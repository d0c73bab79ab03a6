//! A routine runs one program over a block of rows and columns, on one thread. It is the unit of
//! compilation: it knows no sizes, so a new shape reuses it.

mod interpreter;
#[cfg(target_arch = "x86_64")]
mod jit;
mod scratch;
mod stage;

use super::CpuPath;
use crate::ir::{Fold, Program};
use interpreter::Interpreter;

/// How many bytes past an input's last element a routine may read, and ignore.
pub const OVERREAD: usize = 64;

/// How many bytes past an accumulator's last element a routine may overwrite with anything.
pub const OVERWRITE: usize = 128;

/// How an input varies along a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// Consecutive elements.
    Dense,
    /// One element for the whole row.
    Splat,
}

/// What becomes of an output along a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// Stored as consecutive elements, and nothing past the last.
    Dense,
    /// As `Dense`, with the hint that the output is too large to stay in cache. Any alignment works.
    /// [`Routine::fence`] must come before the next use of it.
    Stream,
    /// Folded into one element for the row, which is overwritten. The output's storage type is its
    /// register type, and never `Bool`. The order is fixed for a given routine and length.
    Fold(Fold),
    /// Folded, row after row, into what its one row holds. The types are as for `Fold`. Its cursor has a
    /// row stride of zero, and also comes between the inputs and the outputs. It is stored in whole vectors,
    /// as the next row would wait long for one that was stored in parts: see [`OVERWRITE`].
    Accumulate(Fold),
}

/// Everything that is baked into a routine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    /// A program without `Reduce` instructions.
    pub program: Program,
    /// One for each input.
    pub reads: Vec<Read>,
    /// One for each output.
    pub writes: Vec<Write>,
}

impl Spec {
    /// How many outputs accumulate, and so have a second cursor.
    fn accumulators(&self) -> usize {
        self.writes.iter().filter(|write| matches!(write, Write::Accumulate(_))).count()
    }
}

/// Where an operand's first row starts, and how many bytes on the next one does.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cursor {
    /// The first element, aligned to its size.
    pub start: *mut u8,
    /// May be zero or negative.
    pub row_stride: isize,
}

/// A compiled [`Spec`].
pub struct Routine {
    engine: Engine,
    streams: bool,
}

enum Engine {
    Interpreter(Box<Interpreter>),
    #[cfg(target_arch = "x86_64")]
    MachineCode(jit::MachineCode),
}

impl Routine {
    /// Compiles for `path`, which this machine must have.
    pub fn compile(spec: &Spec, path: CpuPath) -> Self {
        assert!(path.isa().is_available(), "this machine cannot run the {path} path");
        let streams = spec.writes.contains(&Write::Stream);
        #[cfg(target_arch = "x86_64")]
        if let Some(code) = jit::MachineCode::compile(spec, path) {
            return Self { engine: Engine::MachineCode(code), streams };
        }
        Self { engine: Engine::Interpreter(Box::new(Interpreter::new(spec, path.isa()))), streams }
    }

    /// Whether this is generated code. On a path that generates code, it is unless the system
    /// refuses executable memory.
    pub fn is_machine_code(&self) -> bool {
        !matches!(self.engine, Engine::Interpreter(_))
    }

    /// Waits for what this thread's runs have streamed. After each short run, that would take as long as
    /// streaming saves.
    pub fn fence(&self) {
        if self.streams {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 processor has the instruction.
            unsafe {
                std::arch::x86_64::_mm_sfence();
            }
        }
    }

    /// Runs the rows in order; both counts are at least 1. `cursors` has the inputs, then the
    /// outputs. The routine may leave other pointers in it.
    ///
    /// # Safety
    /// Every input row is readable, with [`OVERREAD`] bytes behind it, and every output row is
    /// writable and written by no other thread, an accumulator's with [`OVERWRITE`] bytes behind it. An output
    /// overlaps an input only where each element lies exactly on its counterpart. `scalars` has every argument
    /// that the program reads. Streamed outputs are not used before a [`fence`](Self::fence).
    pub unsafe fn run(&self, cursors: &mut [Cursor], scalars: &[u64], rows: usize, columns: usize) {
        // SAFETY: the caller's promise; `compile` checked that the machine has the instructions.
        unsafe {
            match &self.engine {
                Engine::Interpreter(engine) => engine.run(cursors, scalars, rows, columns),
                #[cfg(target_arch = "x86_64")]
                Engine::MachineCode(engine) => engine.run(cursors, scalars, rows, columns),
            }
        }
    }
}
