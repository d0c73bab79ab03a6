//! The GPU algorithms, one for each kind of kernel.

mod indexed;
mod map;
mod matmul;
mod reduce;
mod scan;
mod sort;

use super::choose::Chooser;
use super::shader::ShaderBuilder;
use super::{Dispatch, Sequence};
use crate::ir::Val;
use crate::{Error, Kernel, Launch};

/// Indices are 32 bits, with room to count past the end.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// Adds the dispatches of the `number`-th launch.
pub fn lower(
    launch: &Launch,
    number: usize,
    chooser: &Chooser<'_>,
    sequence: &mut Sequence,
) -> Result<(), Error> {
    let is_too_large =
        |operand: &crate::Operand| operand.layout.extent().1 as usize >= MAX_ELEMENTS;
    if launch.outputs[0].layout.count() > MAX_ELEMENTS
        || launch.reads().chain(&launch.outputs).any(is_too_large)
    {
        let size = launch.outputs[0].dtype.size();
        let bytes = launch.outputs[0].layout.count().max(MAX_ELEMENTS + 1) * size;
        return Err(Error::TooLarge { bytes, most: (MAX_ELEMENTS * size) as u64 });
    }
    match &launch.kernel {
        Kernel::Map(program) => sequence.dispatches.push(map::map(launch, program, chooser)),
        Kernel::Reduce { .. } => reduce::reduce(launch, chooser, sequence),
        Kernel::Matmul { factors, epilogue } => {
            matmul::matmul(launch, factors, epilogue, chooser, sequence)
        }
        Kernel::CheckIndex { bound } => indexed::check(launch, number, *bound, chooser, sequence),
        Kernel::Gather(axis) => sequence.dispatches.push(indexed::gather(launch, *axis, chooser)),
        Kernel::ScatterAdd(axis) => indexed::scatter_add(launch, *axis, chooser, sequence),
        Kernel::Scan => {
            scan::scan(&launch.inputs[0], &launch.outputs[0], chooser.workgroup(), sequence)
        }
        Kernel::Sort => {
            let (keys, places) = (&launch.inputs[0], &launch.outputs[0]);
            let lengths =
                [keys, places].map(|operand| operand.layout.shape[launch.shape().len() - 1]);
            sort::Runs::of(keys, lengths, Some(places), chooser.workgroup(), sequence);
        }
        Kernel::Custom(_) => unreachable!("it has no chooser"),
    }
    Ok(())
}

/// A dispatch in which each of `count` lanes runs `body` with its number.
fn for_each_lane(
    count: usize,
    workgroup: usize,
    body: impl for<'s> FnOnce(&'s ShaderBuilder, Val<'s>),
) -> Dispatch {
    let shader = ShaderBuilder::default();
    let nth = shader.global_lane(workgroup);
    shader.when(nth.lt(shader.parameter(count)), || body(&shader, nth));
    shader.finish(workgroup as u32, count.div_ceil(workgroup))
}
