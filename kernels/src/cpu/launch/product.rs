//! Matrix products, with the epilogue run on each tile while it is in cache.

use super::Context;
use super::pass::{Axes, Block, Pass, Port};
use crate::cpu::Isa;
use crate::cpu::compiler::Compiler;
use crate::cpu::matmul::{self, Folded, Matrix, Sink, Tile};
use crate::cpu::routine::{Cursor, Write};
use crate::ir::{Instr, Program};
use crate::{Factor, Launch, Layout, Operand, Place, Shape, unravel};

pub struct Product {
    isa: Isa,
    /// A folded one has no strides here, but on its batch axes.
    factors: [Operand; 2],
    /// Whether that is the right one, and its layouts along its side and its depth.
    folded: Option<(bool, [Layout; 2])>,
    /// The sizes of the batch axes.
    batch: Shape,
    finish: Finish,
}

enum Finish {
    /// The product goes to this slot as it is.
    Store(usize),
    Epilogue {
        pass: Pass,
        cost: usize,
    },
}

impl Product {
    pub fn new(
        launch: &Launch,
        factors: &[Factor; 2],
        epilogue: &Program,
        compiler: &Compiler,
    ) -> Self {
        let rank = launch.shape().len();
        let finish = match (&epilogue.instrs[..], &launch.outputs[..]) {
            ([(Instr::Load(0), _)], [Operand { place: Place::Slot(slot), dtype, layout }])
                if *dtype == epilogue.inputs[0] && layout.is_contiguous() =>
            {
                Finish::Store(*slot)
            }
            _ => {
                let axes = Axes { row: rank - 2, column: rank - 1 };
                let operands = launch.inputs.iter().chain(&launch.outputs);
                let ports = operands.map(|operand| Port::of(operand, axes)).collect();
                let writes = vec![Write::Dense; launch.outputs.len()];
                let pass = Pass::new(epilogue.clone(), ports, writes, compiler);
                Finish::Epilogue { pass, cost: epilogue.instrs.len() }
            }
        };
        let batch = launch.shape()[..rank - 2].into();
        let folded = factors.iter().position(Factor::is_folded).map(|position| {
            let is_right = position == 1;
            (is_right, folds(&if is_right { factors[1].transposed() } else { factors[0].clone() }))
        });
        let factors = factors.each_ref().map(unfolded);
        Self { isa: compiler.path().isa(), factors, folded, batch, finish }
    }

    /// # Safety
    /// As for [`super::Prepared::run`].
    pub unsafe fn run(&self, context: Context<'_>) {
        let [left, right] = &self.factors;
        let rank = self.batch.len();
        let product = matmul::Product {
            dtype: left.dtype,
            batches: self.batch.iter().product(),
            m: left.layout.shape[rank],
            k: left.layout.shape[rank + 1],
            n: right.layout.shape[rank + 1],
            operands: &|batch| [left, right].map(|factor| matrix(factor, batch, context)),
            folded: self.folded.as_ref().map(|(is_right, [side, depth])| Folded {
                is_right: *is_right,
                side,
                depth,
            }),
        };
        let run_epilogue;
        let sink = match &self.finish {
            Finish::Store(slot) => Sink::Store(context.slots[*slot].0),
            Finish::Epilogue { pass, cost } => {
                run_epilogue = move |tile: Tile| {
                    let mut origin = unravel(&self.batch, tile.batch);
                    origin.extend([tile.row, tile.column]);
                    let block = Block { origin: &origin, rows: tile.rows, columns: tile.columns };
                    let sums = Cursor { start: tile.start.cast_mut(), row_stride: tile.row_stride };
                    // SAFETY: tiles are disjoint parts of the launch, and hold the product.
                    unsafe { pass.run(context, block, &[sums]) }
                };
                Sink::Epilogue { run: &run_epilogue, cost: *cost }
            }
        };
        // SAFETY: the factors and the output lie inside their slots, and the machine has the ISA.
        unsafe { matmul::multiply(self.isa, context.threads, &product, sink) }
    }
}

/// The layouts of a factor's rows and of its columns.
fn folds(factor: &Factor) -> [Layout; 2] {
    let ([batch, rows, columns], strides) = (factor.groups(), &factor.lead().layout.strides);
    let from = |axis: usize| strides[axis..].iter().copied();
    [
        Layout::new(rows, from(batch.len()), 0),
        Layout::new(columns, from(batch.len() + rows.len()), 0),
    ]
}

/// The factor over `[batch.., rows, columns]`; a folded one stays at each matrix's first element.
fn unfolded(factor: &Factor) -> Operand {
    let (operand, batch) = (factor.lead(), factor.groups()[0]);
    if !factor.is_folded() {
        return operand.clone();
    }
    let strides = operand.layout.strides[..batch.len()].iter().copied().chain([0, 0]);
    Operand {
        layout: Layout::new(&[batch, &factor.sizes()].concat(), strides, operand.layout.offset),
        ..*operand
    }
}

fn matrix(factor: &Operand, batch: usize, context: Context<'_>) -> Matrix {
    let (layout, slot) = (&factor.layout, factor.slot());
    let rank = layout.shape.len() - 2;
    let first = match batch {
        0 => layout.offset,
        _ => layout.position(batch * layout.shape[rank] * layout.shape[rank + 1]),
    };
    // An axis of size 1 has any stride; 1 is the one that needs no packing.
    let stride = |axis: usize| if layout.shape[axis] == 1 { 1 } else { layout.strides[axis] };
    Matrix {
        start: context.slots[slot].offset(first * factor.dtype.size()).0,
        row_stride: stride(rank),
        column_stride: stride(rank + 1),
    }
}
