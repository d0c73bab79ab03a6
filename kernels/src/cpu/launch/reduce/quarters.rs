//! A long row that is read as four quarters side by side, whose elements are folded in registers.
//!
//! From one stretch of memory at a time, a core reads as little as half of what it can.

use crate::ir::{Builder, Instr, Program, Val};
use crate::{Kernel, Launch};

const QUARTERS: usize = 4;
/// With fewer elements from one quarter to the next, all of them are in cache.
const LEAST_DISTANCE: usize = 1 << 15;
/// A longer program does not wait for memory.
const MOST_INSTRUCTIONS: usize = 12;

/// For a launch with a single fold, whose axes after the first `kept` are reduced.
pub fn apply(launch: &mut Launch, kept: usize) {
    let last = launch.shape().len() - 1;
    let quarter = launch.shape()[last] / QUARTERS;
    let mut varying = (0..launch.inputs.len()).filter(|&input| launch.inputs[input].varies(kept));
    let (Some(input), None) = (varying.next(), varying.next()) else { return };
    let distance = launch.inputs[input].layout.strides[last] * quarter as isize;
    let gains = quarter * QUARTERS == launch.shape()[last] && distance >= LEAST_DISTANCE as isize;
    let Kernel::Reduce { program, .. } = &mut launch.kernel else { return };
    if !gains || program.instrs.len() > MOST_INSTRUCTIONS {
        return;
    }
    *program = quartered(program, input);
    for nth in 1..QUARTERS {
        let mut further = launch.inputs[input].clone();
        further.layout.offset += nth * distance as usize;
        launch.inputs.push(further);
    }
    launch.operands_mut().for_each(|operand| operand.layout.shape[last] = quarter);
}

/// The program with three more inputs, for the later quarters of `input`.
fn quartered(program: &Program, input: usize) -> Program {
    let builder = Builder::default();
    let mut loads: Vec<_> =
        program.inputs.iter().map(|&dtype| [builder.load(dtype); QUARTERS]).collect();
    loads[input][1..].fill_with(|| builder.load(program.inputs[input]));
    let mut values: Vec<[Val<'_>; QUARTERS]> = Vec::new();
    for &(instr, ty) in &program.instrs {
        values.push(match instr {
            Instr::Load(input) => loads[input as usize],
            Instr::Reduce(fold, value) => {
                let [a, b, c, d] = values[value.index()];
                [a.fold(fold, b).fold(fold, c.fold(fold, d)).reduce(fold); QUARTERS]
            }
            _ => std::array::from_fn(|nth| {
                builder.push(instr.map_operands(|value| values[value.index()][nth].value()), ty)
            }),
        });
    }
    for &(value, dtype) in &program.outputs {
        builder.store(values[value.index()][0], dtype);
    }
    builder.finish()
}
