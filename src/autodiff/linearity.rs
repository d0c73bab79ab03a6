//! Whether a custom rule is linear in its upstream gradient, judged by the ops that it records.
//!
//! Forward mode transposes the backward pass, and only a linear map has a transpose.

use crate::error::bail;
use crate::trace::{Input, Node, Role, Trace};
use crate::{Activation, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Op;
use fusegrad_kernels::ir::Fold;

/// How a tensor depends on the upstream gradient.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// It is all zeros, and so both constant and linear.
    Zero,
    Constant,
    Linear,
    /// In some other way, from this node of the trace on.
    Other(usize),
}

/// The gradients that `rule` gives, after checking that those of the tracked `inputs` are linear.
pub fn apply_linear(
    rule: impl FnOnce(&Tensor) -> Result<Vec<Tensor>>,
    inputs: &[Tensor],
    upstream: &Tensor,
) -> Result<Vec<Tensor>> {
    // Tracked, so that the trace shows where the rule cuts it off.
    let upstream = upstream.requires_grad();
    let (gradients, mut trace) = Trace::of(|| rule(&upstream));
    let (gradients, source) = (gradients?, trace.index_of(&upstream)?);
    let mut forms = Vec::new();
    for (gradient, _) in gradients.iter().zip(inputs).filter(|(_, input)| input.is_tracked()) {
        let index = trace.index_of(gradient)?;
        for next in forms.len()..=index {
            forms.push(if next == source { Form::Linear } else { form(&trace, next, &forms) });
        }
        let why = match forms[index] {
            Form::Zero | Form::Linear => continue,
            Form::Constant => "its gradient does not come from the upstream gradient".into(),
            Form::Other(index) => {
                let site = trace.nodes[index].site;
                format!("{} at {} is not", site.op, site.line())
            }
        };
        bail!(
            Gradient,
            "forward mode needs a rule that is linear in its upstream gradient, but {why}"
        );
    }
    Ok(gradients)
}

fn form(trace: &Trace, index: usize, earlier: &[Form]) -> Form {
    let node = &trace.nodes[index];
    let of = |input: &Input| match *input {
        Input::Node(input) => earlier[input],
        Input::Scalar(_, 0) => Form::Zero,
        Input::Scalar(..) => Form::Constant,
    };
    if node.is_linear
        && let [_, first, others @ ..] = &node.inputs[..]
        && others.iter().all(|other| matches!(of(other), Form::Zero | Form::Constant))
    {
        return of(first);
    }
    let operands: Vec<Form> = node.operands().iter().map(of).collect();
    if let Some(&other) = operands.iter().find(|form| matches!(form, Form::Other(_))) {
        return other;
    }
    match combined(node, &operands) {
        Some(Form::Linear) if matches!(node.role, Role::Op) => Form::Linear,
        Some(Form::Linear) | None => Form::Other(index),
        Some(form) => form,
    }
}

/// `None` if the result is neither linear nor constant.
fn combined(node: &Node, operands: &[Form]) -> Option<Form> {
    match (node.kind, operands) {
        (Kind::Map(Op::Mul | Op::ChainMul) | Kind::Matmul, &[a, b]) => product(a, b),
        (Kind::Map(Op::MulAdd), &[a, b, c]) => sum(&[product(a, b)?, c]),
        (Kind::Map(Op::Div | Op::ChainDiv), &[a, Form::Constant]) => Some(a),
        (Kind::Map(Op::Select), &[_, a, b]) | (Kind::ScatterAdd(_), &[a, _, b]) => sum(&[a, b]),
        (Kind::Gather(_), &[source, _]) => Some(source),
        (
            Kind::Map(Op::Cast | Op::Add | Op::Sub | Op::Activation(Activation::Neg))
            | Kind::View(_)
            | Kind::Reduce(Fold::Sum, _)
            | Kind::Concat(_)
            | Kind::Scan(_)
            | Kind::Unslice { .. },
            _,
        ) => sum(operands),
        _ => (!operands.contains(&Form::Linear)).then_some(Form::Constant),
    }
}

fn sum(terms: &[Form]) -> Option<Form> {
    let mut terms = terms.iter().filter(|&&term| term != Form::Zero);
    let first = *terms.next().unwrap_or(&Form::Zero);
    terms.all(|&term| term == first).then_some(first)
}

fn product(a: Form, b: Form) -> Option<Form> {
    match (a, b) {
        (Form::Zero, _) | (_, Form::Zero) => Some(Form::Zero),
        (Form::Constant, other) | (other, Form::Constant) => Some(other),
        _ => None,
    }
}
