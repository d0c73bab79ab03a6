//! A launch's operands and program, inside a shader.
//!
//! A lane takes one element, or four that are consecutive along the last axis.

use super::{Memory, ShaderBuilder, Variable};

use crate::ir::{Program, Val};
use crate::{Layout, Operand, Place};
use smallvec::SmallVec;
use std::iter::repeat_n;

/// The elements that one lane has of an operand.
pub type Lanes<'s> = SmallVec<Val<'s>, 4>;

fn last_stride(layout: &Layout) -> isize {
    layout.strides.last().copied().unwrap_or(0)
}

/// Whether four consecutive elements, from a multiple of four on the last axis, are one access.
pub fn is_vectorizable(operand: &Operand) -> bool {
    let Layout { strides, offset, .. } = &operand.layout;
    last_stride(&operand.layout) == 1
        && offset % 4 == 0
        && strides[..strides.len() - 1].iter().all(|stride| stride % 4 == 0)
}

impl ShaderBuilder {
    /// The n-th index of `shape` in row-major order.
    pub fn unravel<'s>(&'s self, mut nth: Val<'s>, shape: &[usize]) -> Vec<Val<'s>> {
        // Without strides, it is no layout whose own parameters it could be taken for.
        let (mut index, sizes) = (vec![nth; shape.len()], Layout::new(shape, [], 0));
        for axis in (0..shape.len()).rev() {
            if axis == 0 {
                index[0] = nth;
            } else {
                (nth, index[axis]) = nth.div_rem(self.parameter_of(&sizes, axis, shape[axis]));
            }
        }
        index
    }

    /// The position of an element. Only strides of 0 and 1 are baked in; negative ones wrap around.
    pub fn address<'s>(&'s self, layout: &Layout, index: &[Val<'s>]) -> Val<'s> {
        let offset =
            (layout.offset != 0).then(|| self.parameter_of(layout, index.len(), layout.offset));
        let steps =
            layout.strides.iter().zip(index).enumerate().filter_map(|(axis, (&stride, &index))| {
                match stride {
                    0 => None,
                    1 => Some(index),
                    _ => Some(index * self.parameter_of(layout, axis, stride as usize)),
                }
            });
        offset
            .into_iter()
            .chain(steps)
            .reduce(|sum, step| sum + step)
            .unwrap_or_else(|| self.constant(0))
    }

    pub fn memory(&self, operand: &Operand) -> Memory {
        self.buffer(operand.slot(), operand.dtype)
    }

    /// `width` elements of an input, from `index` on.
    pub fn read<'s>(&'s self, input: &Operand, index: &[Val<'s>], width: usize) -> Lanes<'s> {
        let element = |offset: usize| {
            let mut index = index.to_vec();
            if let Some(last) = index.last_mut().filter(|_| offset > 0) {
                *last = *last + self.constant(offset);
            }
            let address = self.address(&input.layout, &index);
            match input.place {
                Place::Position => address,
                _ => self.load(self.memory(input), address, 1)[0],
            }
        };
        if width > 1 && last_stride(&input.layout) == 0 {
            repeat_n(element(0), width).collect()
        } else if width > 1 && input.place != Place::Position && is_vectorizable(input) {
            self.load(self.memory(input), self.address(&input.layout, index), width)
        } else {
            (0..width).map(element).collect()
        }
    }

    /// Stores one element, or four of an output that is vectorizable.
    pub fn write<'s>(&'s self, output: &Operand, index: &[Val<'s>], values: &[Val<'s>]) {
        self.store(self.memory(output), self.address(&output.layout, index), values);
    }

    /// Runs `program` on `width` elements of each input, and gives those of each output. `scalars`
    /// has the number in the run of each of its arguments.
    pub fn apply<'s>(
        &'s self,
        program: &Program,
        inputs: &[Lanes<'s>],
        scalars: &[usize],
        width: usize,
    ) -> Vec<Lanes<'s>> {
        let run = |program: &Program| {
            let mut outputs = vec![Lanes::new(); program.outputs.len()];
            for lane in 0..width {
                let loads: Vec<Val> = inputs.iter().map(|input| input[lane]).collect();
                let values = program
                    .emit(&self.values, &loads, |n, ty| self.scalar(scalars[n as usize], ty));
                outputs.iter_mut().zip(values).for_each(|(output, value)| output.push(value));
            }
            outputs
        };
        let Some(common) = program.common_case() else { return run(program) };
        let mut outputs = run(&common);
        let is_rare =
            outputs.pop().into_iter().flatten().reduce(|a, b| a | b).expect("it has lanes");
        let variables: Vec<Variable> =
            outputs.iter().flatten().map(|&value| self.variable(value)).collect();
        self.when(is_rare, || {
            variables
                .iter()
                .zip(run(program).into_iter().flatten())
                .for_each(|(to, value)| to.set(value));
        });
        variables.chunks(width).map(|lanes| lanes.iter().map(|lane| lane.get()).collect()).collect()
    }
}
