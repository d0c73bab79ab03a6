//! Compiles a reduction's stages, and lays out the scratch through which they hand values on.

use super::geometry::Geometry;
use super::{Frame, Step};
use crate::Launch;
use crate::cpu::compiler::Compiler;
use crate::cpu::launch::pass::{Pass, Port};
use crate::cpu::launch::scratch::Allotment;
use crate::cpu::routine::{OVERWRITE, Read, Write};
use crate::cpu::streams::Streams;
use crate::ir::{Builder, Fold, Link, Program, Stage, Ty, Value};
use rustc_hash::FxHashMap;

/// The regions of a pass over elements.
const BLOCK: usize = 0;
const FRAME: usize = 1;

/// The steps of the launch, and the bytes of scratch that a block needs.
pub fn steps(
    launch: &Launch,
    program: &Program,
    geometry: &Geometry,
    compiler: &Compiler,
    streams: &Streams,
) -> (Vec<Step>, usize) {
    let stages = program.stages(
        |input| launch.inputs[input].varies(geometry.kept),
        |output| launch.outputs[output].varies(geometry.kept),
        geometry.pieces == 1,
    );
    let (scratch, offsets) = Default::default();
    let mut binder = Binder { launch, program, geometry, compiler, streams, scratch, offsets };
    let steps = stages.into_iter().map(|stage| binder.step(stage)).collect();
    (steps, binder.scratch.bytes)
}

struct Binder<'a> {
    launch: &'a Launch,
    program: &'a Program,
    geometry: &'a Geometry,
    compiler: &'a Compiler,
    streams: &'a Streams,
    scratch: Allotment,
    /// Where each value that is handed on lies in the block's scratch.
    offsets: FxHashMap<Value, usize>,
}

/// One fold of a pass.
struct Folded {
    fold: Fold,
    ty: Ty,
    output: usize,
    /// In the frame.
    offset: usize,
}

impl Binder<'_> {
    fn step(&mut self, stage: Stage) -> Step {
        let (frame_offset, mut frame, mut folds) =
            (self.scratch.bytes, Allotment::default(), vec![]);
        for (output, &link) in stage.outputs.iter().enumerate() {
            if let Link::Fold(fold, value) = link {
                let offset = frame.take(self.geometry.block_rows * self.size(value) + OVERWRITE);
                self.offsets.insert(value, frame_offset + offset);
                folds.push(Folded { fold, ty: self.program.ty(value), output, offset });
            }
        }
        self.scratch.take(frame.bytes);

        let mut ports = Vec::new();
        for (links, operands) in
            [(&stage.inputs, &self.launch.inputs), (&stage.outputs, &self.launch.outputs)]
        {
            let geometry = self.geometry;
            let axes = if stage.per_row { geometry.row_axes() } else { geometry.element_axes() };
            ports.extend(links.iter().map(|&link| match link {
                Link::Operand(index) => Port::of(&operands[index], axes),
                Link::Row(value) => {
                    let offset = self.offset(value, 1);
                    self.row_port(BLOCK, offset, self.size(value), stage.per_row)
                }
                Link::Elements(value) => self.elements_port(value),
                Link::Fold(_, value) => self.row_port(
                    FRAME,
                    self.offsets[&value] - frame_offset,
                    self.size(value),
                    false,
                ),
            }));
        }

        let mut writes = vec![Write::Dense; stage.outputs.len()];
        let program = stage.program;
        if stage.per_row {
            return Step::Rows(Pass::new(program, ports, writes, self.compiler));
        }
        for (write, link) in writes.iter_mut().zip(&stage.outputs) {
            if let Link::Operand(output) = *link {
                *write = self.streams.write(&self.launch.outputs[output], self.geometry.columns());
            }
        }
        let mut accumulators = Vec::new();
        for folded in &folds {
            if self.geometry.along_row {
                writes[folded.output] = Write::Fold(folded.fold);
            } else {
                let size = folded.ty.dtype().size();
                let total = self.row_port(FRAME, folded.offset, size, false);
                ports.insert(program.inputs.len() + accumulators.len(), total);
                writes[folded.output] = Write::Accumulate(folded.fold);
                accumulators.push((folded.offset, size, folded.fold.identity(folded.ty)));
            }
        }
        let has_parts = self.geometry.pieces > 1 || self.geometry.deal.is_some();
        let combine = (has_parts && !folds.is_empty()).then(|| self.combine(&folds));
        let frame = Frame { offset: frame_offset, bytes: frame.bytes, accumulators, combine };
        Step::Elements(Pass::new(program, ports, writes, self.compiler), frame)
    }

    fn size(&self, value: Value) -> usize {
        self.program.ty(value).dtype().size()
    }

    /// Where `value` lies, which has `per_row` elements for each row.
    fn offset(&mut self, value: Value, per_row: usize) -> usize {
        let bytes = self.geometry.block_rows * per_row * self.size(value);
        *self.offsets.entry(value).or_insert_with(|| self.scratch.take(bytes))
    }

    fn row_port(&self, region: usize, offset: usize, size: usize, per_row: bool) -> Port {
        let (row_stride, read) = match self.geometry.along_row && !per_row {
            true => (size as isize, Read::Splat),
            false => (0, Read::Dense),
        };
        Port::Local { region, offset, row_stride: Some(row_stride), read }
    }

    fn elements_port(&mut self, value: Value) -> Port {
        let (piece_length, columns) = (self.geometry.piece_length, self.geometry.columns());
        Port::Local {
            region: BLOCK,
            offset: self.offset(value, piece_length),
            row_stride: Some((columns * self.size(value)) as isize),
            read: Read::Dense,
        }
    }

    /// The pass that folds the frame in region 1 into the one in region 0.
    fn combine(&self, folds: &[Folded]) -> Pass {
        let builder = Builder::default();
        let port = |region, folded: &Folded| self.row_port(region, folded.offset, 0, true);
        let mut ports = Vec::new();
        for folded in folds {
            let dtype = folded.ty.dtype();
            builder.store(builder.load(dtype).fold(folded.fold, builder.load(dtype)), dtype);
            ports.extend([port(0, folded), port(1, folded)]);
        }
        ports.extend(folds.iter().map(|folded| port(0, folded)));
        Pass::new(builder.finish(), ports, vec![Write::Dense; folds.len()], self.compiler)
    }
}
