//! Elementwise kernels: a lane for each element, or for each four.

use crate::gpu::Dispatch;
use crate::gpu::choose::Chooser;
use crate::gpu::shader::{Lanes, ShaderBuilder, is_vectorizable};
use crate::ir::{Program, Val};
use crate::{Launch, Operand, Place};

pub fn map(launch: &Launch, program: &Program, chooser: &Chooser<'_>) -> Dispatch {
    let (shape, count) = (launch.shape(), launch.outputs[0].layout.count());
    // A last vector that is not full reads padding, which only whole accesses may.
    let is_whole_access = |input: &Operand| {
        input.place == Place::Position || input.layout.strides == [0] || is_vectorizable(input)
    };
    let is_vector = launch.outputs.iter().all(is_vectorizable)
        && (shape[shape.len() - 1] % 4 == 0
            || (shape.len() == 1 && launch.inputs.iter().all(is_whole_access)));
    let (width, workgroup) = chooser.elementwise(count, is_vector);

    let shader = ShaderBuilder::default();
    let s = &shader;
    let first = s.global_lane(workgroup) * s.constant(width);
    let end = s.parameter(count);
    s.when(first.lt(end), || {
        let index = s.unravel(first, shape);
        let inputs: Vec<Lanes> =
            launch.inputs.iter().map(|input| s.read(input, &index, width)).collect();
        for (output, mut values) in
            launch.outputs.iter().zip(s.apply(program, &inputs, &launch.scalars, width))
        {
            if count % width != 0 {
                values = keeping_the_rest(s, output, &index, values, end - first);
            }
            s.write(output, &index, &values);
        }
    });
    shader.finish(workgroup as u32, count.div_ceil(width * workgroup))
}

/// The first `left` of `values`, and after them what the output holds, which may be another part of
/// its tensor.
fn keeping_the_rest<'s>(
    s: &'s ShaderBuilder,
    output: &Operand,
    index: &[Val<'s>],
    values: Lanes<'s>,
    left: Val<'s>,
) -> Lanes<'s> {
    let variables: Vec<_> = values.iter().map(|&value| s.variable(value)).collect();
    s.when(left.lt(s.constant(values.len())), || {
        for (lane, old) in s.read(output, index, values.len()).into_iter().enumerate() {
            variables[lane].set(s.constant(lane).lt(left).select(values[lane], old));
        }
    });
    variables.iter().map(|variable| variable.get()).collect()
}
