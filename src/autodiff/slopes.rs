//! The parts that activations' derivatives are made of, and those parts' own derivatives.

use crate::ops::map;
use crate::tensor::op;
use crate::{Operand, Tensor};
use fusegrad_kernels::{Op, Part};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

impl Tensor {
    pub(crate) fn part(&self, part: Part) -> Self {
        op("part", || map(Op::Part(part), &[self.term()]))
    }
}

pub fn gelu_approx(x: &Tensor) -> Tensor {
    let argument = x.part(Part::GeluApproxArgument);
    // The sigmoid is flat long before here, and the cubic would overflow.
    let near = x.clamp(-32, 32);
    let stretch = &near * gelu_approx_argument_slope(&near);
    stretch.mul_add(argument.part(Part::SigmoidSlope), argument.sigmoid())
}

pub fn elu(x: &Tensor, alpha: impl Operand, g: &Tensor) -> Tensor {
    x.gt(0).select(g, g.times(x.exp() * alpha))
}

/// The gradient at `x`, where the value is `y` and the upstream gradient `g`. Only derivatives of
/// derivatives come here.
pub fn part(part: Part, x: &Tensor, y: &Tensor, g: &Tensor) -> Tensor {
    g.times(match part {
        Part::NormalCdf => x.part(Part::NormalPdf),
        Part::NormalPdf => -x * y,
        Part::SigmoidSlope => y * (x * -0.5).tanh(),
        Part::MishSlope => {
            let (gate, sigmoid) = (x.softplus().tanh(), x.sigmoid());
            let gate_slope = &sigmoid * gate.mul_add(-&gate, 1);
            gate_slope.mul_add(2, &gate_slope * x * ((-x).sigmoid() - gate * sigmoid * 2))
        }
        Part::GeluApproxArgument => gelu_approx_argument_slope(x),
    })
}

/// The slope of 2·√(2/π)·(x + 0.044715x³).
fn gelu_approx_argument_slope(x: &Tensor) -> Tensor {
    let factor = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    x.square().mul_add(3.0 * 0.044715 * factor, factor)
}
