//! Compiles a routine to x86-64 machine code, for AVX2 or AVX-512.
//!
//! [`blocks`] splits a routine into straight-line blocks. For those of the column loop, [`schedule`]
//! orders the program and [`body`] turns it into a [`graph`] of machine instructions, which
//! [`vectors`] and [`transfer`] select from [`opcodes`]. [`homes`] places what outlives a block.
//! [`loops`] emits the function, and [`allocate`] each block inside it.

mod allocate;
mod assembler;
mod blocks;
mod body;
mod frame;
mod graph;
mod homes;
mod legalize;
mod loops;
mod opcodes;
mod schedule;
mod transfer;
mod vectors;

use super::{Cursor, Read, Spec, Write, scratch};
use crate::cpu::CpuPath;
use crate::ir::{Builder, Instr, Val};
use memmap2::{Mmap, MmapMut};
use opcodes::Target;
use std::borrow::Cow;

/// Takes the cursors, the scalars, the rows, the columns and the frame.
type Entry = unsafe extern "sysv64" fn(*mut Cursor, *const u64, usize, usize, *mut u8);

/// A routine as a function in executable memory, which is unmapped on drop.
pub struct MachineCode {
    memory: Mmap,
    entry: usize,
    frame_bytes: usize,
}

impl MachineCode {
    /// `None` if `path` is interpreted, or if the system refuses executable memory.
    pub fn compile(spec: &Spec, path: CpuPath) -> Option<Self> {
        let target = match path {
            CpuPath::Avx2 => Target::Avx2,
            CpuPath::Avx512 => Target::Avx512,
            _ => return None,
        };
        let loops::Function { bytes, entry, frame_bytes } =
            loops::generate(&with_totals_as_inputs(spec), target);
        let mut writable = MmapMut::map_anon(bytes.len()).ok()?;
        writable.copy_from_slice(&bytes);
        Some(Self { memory: writable.make_exec().ok()?, entry, frame_bytes })
    }

    /// # Safety
    /// As for [`super::Routine::run`], on a machine that has the path's instructions.
    pub unsafe fn run(&self, cursors: &mut [Cursor], scalars: &[u64], rows: usize, columns: usize) {
        // SAFETY: a function of this signature starts there.
        let entry =
            unsafe { std::mem::transmute::<*const u8, Entry>(self.memory[self.entry..].as_ptr()) };
        scratch::with(self.frame_bytes, |frame| {
            // SAFETY: the function touches its frame, and what the caller vouches for.
            unsafe { entry(cursors.as_mut_ptr(), scalars.as_ptr(), rows, columns, frame) }
        });
    }
}

/// The same routine, with one more input for each output that accumulates.
fn with_totals_as_inputs(spec: &Spec) -> Cow<'_, Spec> {
    let Spec { program, reads, writes } = spec;
    if spec.accumulators() == 0 {
        return Cow::Borrowed(spec);
    }
    let (builder, mut reads) = (Builder::default(), reads.clone());
    let loads: Vec<Val> = program.inputs.iter().map(|&dtype| builder.load(dtype)).collect();
    let values =
        program.emit(&builder, &loads, |number, ty| builder.push(Instr::Scalar(number), ty));
    for ((mut value, &(_, dtype)), write) in values.into_iter().zip(&program.outputs).zip(writes) {
        if let Write::Accumulate(fold) = *write {
            value = builder.load(dtype).fold(fold, value);
            reads.push(Read::Dense);
        }
        builder.store(value, dtype);
    }
    Cow::Owned(Spec { program: builder.finish(), reads, writes: writes.clone() })
}
