//! Matrix products with prologues and an epilogue.

mod blocks;
mod cores;
mod panels;
mod sliced;
mod thirds;
mod tile;
mod tiled;

use super::reduce::reduce;
use crate::gpu::Sequence;
use crate::gpu::choose::{Chooser, Product, Tiling};
use crate::ir::{Builder, Fold, Instr, Program};
use crate::{Factor, Kernel, Launch, Layout, Operand};
use tile::Job;

pub fn matmul(
    launch: &Launch,
    factors: &[Factor; 2],
    epilogue: &Program,
    chooser: &Chooser<'_>,
    sequence: &mut Sequence,
) {
    let shape = launch.shape();
    let (rank, k) = (shape.len(), factors[0].sizes()[1]);
    let sums = epilogue.inputs[0];
    let factors = [factors[0].clone(), factors[1].transposed()];
    let product = Product {
        batches: shape[..rank - 2].iter().product(),
        sizes: [shape[rank - 2], shape[rank - 1], k],
        dtype: factors[0].dtype(),
        stores_vectors: tile::stores_vectors(launch),
        has_packed_halves: factors
            .iter()
            .all(|f| f.dtype().is_half() && tile::has_runs(f, cores::RUN)),
    };
    let Some((tiling, splits)) = chooser.tiling(product) else {
        return reduce(&summing(launch, epilogue, &spread(&factors)), chooser, sequence);
    };
    let dispatch = |launch, epilogue| {
        let job = Job { launch, epilogue, factors, splits };
        match tiling {
            Tiling::Sliced { side } => sliced::dispatch(&job, side),
            Tiling::Tiled { per_lane, depth } => tiled::dispatch(&job, per_lane, depth),
            Tiling::Cores { side } => cores::dispatch(&job, side),
            Tiling::Thirds { squares } => thirds::dispatch(&job, squares),
        }
    };
    if splits == 1 {
        return sequence.dispatches.push(dispatch(launch, epilogue));
    }
    let parts = sequence.add_scratch(&[&[splits], shape].concat(), sums);
    let store = Launch {
        inputs: launch.inputs[..1].to_vec(),
        outputs: vec![parts.clone()],
        ..launch.clone()
    };
    let copy = Builder::copy(sums);
    sequence.dispatches.push(dispatch(&store, &copy));
    let terms = Operand { layout: parts.layout.permute((1..=rank).chain([0])), ..parts };
    let terms = Factor { inputs: vec![terms], axes: [1, 1], prologue: None };
    reduce(&summing(launch, epilogue, &[terms]), chooser, sequence);
}

/// Both factors over `[batch.., rows.., columns.., depth..]`, with the depth as their columns.
fn spread(factors: &[Factor; 2]) -> [Factor; 2] {
    let [[batch, rows, left_depth], [_, columns, right_depth]] =
        factors.each_ref().map(Factor::groups);
    let depth = if left_depth.len() > 1 { left_depth } else { right_depth };
    let shape = [batch, rows, columns, depth].concat();
    let middle = batch.len() + rows.len();
    [(0, middle..middle + columns.len()), (1, batch.len()..middle)].map(|(factor, across)| {
        let own = Layout::over_axes(&shape, |axis| !across.contains(&axis));
        let inputs = factors[factor].inputs.iter().map(|input| seen_through(input, &own)).collect();
        let axes = [rows.len() + columns.len(), depth.len()];
        Factor { inputs, axes, prologue: factors[factor].prologue.clone() }
    })
}

/// `view` only splits the operand's axes, and repeats it along others.
fn seen_through(operand: &Operand, view: &Layout) -> Operand {
    Operand { layout: operand.layout.compose(view).expect("split axes stay affine"), ..*operand }
}

/// The launch that multiplies `terms`, sums over their columns, and runs the epilogue on that.
fn summing(launch: &Launch, epilogue: &Program, terms: &[Factor]) -> Launch {
    let builder = Builder::default();
    let scalar = |number, ty| builder.push(Instr::Scalar(number), ty);
    let element = |term: &Factor| {
        let loads: Vec<_> = term.inputs.iter().map(|input| builder.load(input.dtype)).collect();
        term.prologue
            .as_ref()
            .map_or(loads[0], |prologue| prologue.emit(&builder, &loads, scalar)[0])
    };
    let product = terms.iter().map(element).reduce(|a, b| a * b);
    let mut loads = vec![product.expect("there is a term").reduce(Fold::Sum)];
    loads.extend(epilogue.inputs[1..].iter().map(|&dtype| builder.load(dtype)));
    let values = epilogue.emit(&builder, &loads, scalar);
    values
        .into_iter()
        .zip(&epilogue.outputs)
        .for_each(|(value, output)| builder.store(value, output.1));

    let shape = &terms[0].lead().layout.shape;
    let kept = shape.len() - terms[0].axes[1];
    let results = Layout::over_axes(shape, |axis| axis < kept);
    let extended = |operand: &Operand| seen_through(operand, &results);
    let reduced = (0..shape.len()).map(|axis| axis >= kept).collect();
    let read = terms.iter().flat_map(|term| &term.inputs).cloned();
    Launch {
        kernel: Kernel::Reduce { program: builder.finish(), reduced },
        inputs: read.chain(launch.inputs[1..].iter().map(extended)).collect(),
        outputs: launch.outputs.iter().map(extended).collect(),
        ..launch.clone()
    }
}
