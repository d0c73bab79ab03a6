//! The launches of ops that move elements about, and fuse with nothing.

use super::operand;
use crate::Kind;
use crate::work::{Arg, Use, Work};
use fusegrad_kernels::ir::{Builder, Instr, Program};
use fusegrad_kernels::{DType, IndexedAxis, Kernel, Launch, Layout, Operand, collapse};

pub fn launches(work: &Work, number: usize) -> Vec<Launch> {
    let task = &work.tasks[number];
    let mut inputs: Vec<Operand> =
        task.uses().map(|used| operand(work, used.task, used.layout.clone())).collect();
    let mut output = operand(work, number, Layout::contiguous(&task.shape));
    match task.kind {
        Kind::CheckIndex(bound) => vec![launch(Kernel::CheckIndex { bound }, inputs, output)],
        Kind::Scan(axis) => {
            let (before, after) = (&task.shape[..axis], &task.shape[axis + 1..]);
            output.layout = Layout::contiguous(&[
                before.iter().product(),
                task.shape[axis],
                after.iter().product(),
            ]);
            inputs[0].layout = output.layout.clone();
            vec![launch(Kernel::Scan, inputs, output)]
        }
        Kind::Order { .. } => vec![launch(Kernel::Sort, inputs, output)],
        Kind::Gather(axis) => {
            let axis = index_along(&mut inputs[0], axis, &task.shape);
            vec![launch(Kernel::Gather(axis), inputs, output)]
        }
        Kind::ScatterAdd(axis) => {
            let base = match &task.args[0] {
                Arg::Tensor(_) => copy(inputs.remove(0), output.clone()),
                number => fill(number, output.clone()),
            };
            let axis = index_along(&mut output, axis, &inputs[0].layout.shape);
            inputs.reverse();
            vec![base, launch(Kernel::ScatterAdd(axis), inputs, output)]
        }
        Kind::Concat(_) | Kind::Unslice { .. } => {
            let zeros = task.has_gaps().then(|| fill(&Arg::Const(task.dtype.ty(), 0), output));
            let is_sum = matches!(task.args.last(), Some(Arg::Const(..)));
            let program = if is_sum { plus_zero(task.dtype) } else { Builder::copy(task.dtype) };
            let copied = task.parts().filter(|(part, _)| work.tasks[part.task].target.is_none());
            let place = |(part, target): (&Use, &Layout)| {
                let part = operand(work, part.task, part.layout.clone());
                map(program.clone(), vec![part], operand(work, number, target.clone()))
            };
            zeros.into_iter().chain(copied.map(place)).collect()
        }
        Kind::Custom(kernel) => {
            let scalars = task.args.iter().filter_map(|arg| match *arg {
                Arg::Scalar(_, number) => Some(number),
                _ => None,
            });
            let scalars = scalars.collect();
            vec![Launch { scalars, ..launch(Kernel::Custom(kernel), inputs, output) }]
        }
        Kind::CustomOutput(start) => {
            let mut part = Operand { place: inputs[0].place, ..output.clone() };
            part.layout.offset = start / task.dtype.size();
            vec![copy(part, output)]
        }
        kind => unreachable!("{kind} is not standalone"),
    }
}

fn launch(kernel: Kernel, inputs: Vec<Operand>, output: Operand) -> Launch {
    Launch {
        kernel,
        inputs,
        outputs: vec![output],
        scalars: Vec::new(),
        labels: Vec::new(),
        strand: None,
    }
}

/// Lays `operand` over the index tensor's shape, standing still along `axis`.
fn index_along(operand: &mut Operand, axis: usize, shape: &[usize]) -> IndexedAxis {
    let layout = &operand.layout;
    let indexed = IndexedAxis { axis, size: layout.shape[axis], stride: layout.strides[axis] };
    operand.layout = layout.slice(axis, 0, 1, 1).broadcast(shape);
    indexed
}

fn copy(source: Operand, target: Operand) -> Launch {
    map(Builder::copy(target.dtype), vec![source], target)
}

fn map(program: Program, mut inputs: Vec<Operand>, mut output: Operand) -> Launch {
    let operands = inputs.iter_mut().chain([&mut output]);
    collapse(&mut operands.map(|operand| &mut operand.layout).collect::<Vec<_>>());
    launch(Kernel::Map(program), inputs, output)
}

fn fill(number: &Arg, target: Operand) -> Launch {
    let builder = Builder::default();
    let (value, scalars) = match *number {
        Arg::Scalar(ty, scalar) => (builder.push(Instr::Scalar(0), ty), vec![scalar]),
        Arg::Const(ty, bits) => (builder.bits(ty, bits), Vec::new()),
        _ => unreachable!("it is a number"),
    };
    builder.store(value, target.dtype);
    Launch { scalars, ..map(builder.finish(), Vec::new(), target) }
}

fn plus_zero(dtype: DType) -> Program {
    let builder = Builder::default();
    builder.store(builder.load(dtype) + builder.bits(dtype.ty(), 0), dtype);
    builder.finish()
}
