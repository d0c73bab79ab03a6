//! The table of derivatives, but for the activations'.
//!
//! A rule gives one input's gradient from the upstream `g`. It may leave it broadcast, or in f32
//! for a half type. Each is linear in `g`.

use super::slopes;
use super::step::Step;
use crate::error::bail;
use crate::ops::{Slide, map};
use crate::tensor::op;
use crate::tensor::shape::AxisSet;
use crate::{DType, Operand, Result, Tensor, activations};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::Op;
use fusegrad_kernels::ir::Fold;

impl Tensor {
    /// This upstream gradient times a slope; zero where it is zero, even if the slope is not finite.
    pub(crate) fn times(&self, slope: impl Operand) -> Self {
        op("times", || map(Op::ChainMul, &[self.term(), slope.term()]))
    }

    /// As [`times`](Self::times), with the reciprocal of the slope.
    pub(crate) fn over(&self, divisor: impl Operand) -> Self {
        op("over", || map(Op::ChainDiv, &[self.term(), divisor.term()]))
    }
}

pub fn gradient(step: &Step, input: usize, g: &Tensor) -> Result<Tensor> {
    let x = || step.input(input);
    Ok(match step.kind {
        Kind::Map(op) => return elementwise(op, step, input, g),
        Kind::View(View::Reshape) => g.view(View::Reshape, x().shape()?.into())?,
        Kind::View(View::Broadcast) => g.clone(),
        Kind::View(View::Permute(order)) => g.permuted(order.inverse(g.rank()?))?,
        Kind::View(View::Slice { axis, start, step }) => {
            let kind = Kind::Unslice { axis, start, step };
            Tensor::derive(kind, &[g.handle()?], x().shape()?.into(), g.dtype()?)?
        }
        Kind::View(View::Unfold { axis, step: stride, dilation }) => {
            let (axis, padding) = (usize::from(axis), 0);
            let slide = Slide { size: g.shape()?[axis + 1], stride, padding, dilation };
            g.overlaid_along(axis, slide, x().shape()?[axis])?
        }
        Kind::Unslice { axis, start, step } => {
            g.view(View::Slice { axis, start, step }, x().shape()?.into())?
        }
        Kind::Concat(axis) => g.slice(axis as isize, step.starts[input]..step.starts[input + 1]),
        Kind::Reduce(fold, axes) => reduction(fold, AxisSet(axes), step, g)?,
        Kind::Softmax(axes) => step.result.softmax_gradient(g, AxisSet(axes))?,
        Kind::SoftmaxGradient(axes) if input == 1 => {
            step.input(0).softmax_gradient(g, AxisSet(axes))?
        }
        Kind::SoftmaxGradient(axes) => {
            let (y, first) = (x(), step.input(1));
            let weighted =
                |terms: &Tensor| terms.times(y).sum_to(&AxisSet(axes).squashed(y.shape()?));
            g.times(first - weighted(first)?) - weighted(g)?.times(first)
        }
        Kind::Scan(axis) => g.flip(axis as isize).cumsum(axis as isize).flip(axis as isize),
        Kind::Matmul if input == 0 => g.matmul(&step.input(1).t()),
        Kind::Matmul => step.input(0).t().matmul(g),
        Kind::Gather(axis) => x().zeros_like().scatter_checked(axis, step.input(1), g)?,
        Kind::ScatterAdd(_) if input == 0 => g.clone(),
        Kind::ScatterAdd(axis) => g.gather_checked(axis, step.input(1))?,
        Kind::Custom(_) | Kind::CustomOutput(_) => bail!(
            Gradient,
            "a custom kernel has no gradient of its own; give its result one with `with_backward`, \
             or `detach` it"
        ),
        Kind::Stored { .. } | Kind::Position | Kind::CheckIndex(_) | Kind::Order { .. } => {
            unreachable!("it is never tracked")
        }
    })
}

fn reduction(fold: Fold, axes: AxisSet, step: &Step, g: &Tensor) -> Result<Tensor> {
    let x = step.input(0);
    let shape = x.shape()?;
    let per_row = |tensor: &Tensor| tensor.reshape(axes.squashed(shape));
    if fold == Fold::Sum {
        return Ok(per_row(g).broadcast_to(shape));
    }
    let is_chosen = x.eq(per_row(&step.result)) | x.is_nan();
    per_row(g).widened(|g| {
        let ties = is_chosen.cast(g.dtype()?).sum_to(g.shape()?)?;
        Ok(is_chosen.select(g / ties, 0))
    })
}

fn elementwise(op: Op, step: &Step, input: usize, g: &Tensor) -> Result<Tensor> {
    let is_exact =
        matches!(op, Op::Cast | Op::Add | Op::Sub | Op::Select | Op::Clamp | Op::ClampBetween);
    if g.dtype()?.is_half() && !is_exact {
        return elementwise(op, &step.widened(op)?, input, &g.cast(DType::F32));
    }
    let (x, y) = (step.input(input), &step.result);
    let other = || step.term(1 - input);
    Ok(match (op, input) {
        (Op::Cast | Op::Add, _) | (Op::Sub, 0) | (Op::MulAdd, 2) => g.clone(),
        (Op::Sub, _) => -g,
        (Op::Mul | Op::ChainMul | Op::MulAdd, _) => g.times(other()),
        (Op::Div | Op::ChainDiv, 0) => g.over(other()),
        (Op::Div | Op::ChainDiv, _) => -g.times(y).over(x),
        (Op::Pow, 0) => {
            let exponent = step.tensor(1);
            let lowered = &exponent - 1;
            let power = x.pow(&lowered);
            // A huge exponent is even, and so is what one less than it rounds to.
            let stays_even = exponent.abs().gt(1e6) & (&exponent - lowered).ne(1);
            g.times(exponent.times((stays_even & x.lt(0)).select(-&power, &power)))
        }
        (Op::Pow, _) => {
            // 0ᵇ is flat in b wherever it is finite.
            let base = step.tensor(0);
            g.times(y * (base.eq(0) & x.ge(0)).select(1, &base).log())
        }
        (Op::Maximum, _) => x.lt(other()).select(0, x.eq(other()).select(g * 0.5, g)),
        (Op::Minimum, _) => x.gt(other()).select(0, x.eq(other()).select(g * 0.5, g)),
        (Op::Clamp, _) => y.eq(x).select(g, 0),
        (Op::ClampBetween, _) => {
            let [value, low, high] = [0, 1, 2].map(|position| step.tensor(position));
            let takes_it = match input {
                0 => value.ge(low) & value.le(high),
                1 => value.lt(&low) & low.le(high),
                _ => value.gt(&high) | low.gt(&high),
            };
            takes_it.select(g, 0)
        }
        (Op::Select, 1) => step.input(0).select(g, 0),
        (Op::Select, _) => step.input(0).select(0, g),
        (Op::Activation(activation), _) => activations::gradient(activation, x, y, g),
        (Op::Elu, 0) => slopes::elu(x, other(), g),
        (Op::Elu, _) => g.times(step.input(0).minimum(0).elu()),
        (Op::Part(part), _) => slopes::part(part, x, y, g),
        (
            Op::Compare(_)
            | Op::And
            | Op::Or
            | Op::Xor
            | Op::Not
            | Op::OrderKey(_)
            | Op::Uniform
            | Op::Normal,
            _,
        ) => {
            unreachable!("it is never tracked")
        }
    })
}
