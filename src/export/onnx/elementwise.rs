//! Elementwise ops in ONNX.

use super::builder::{Builder, Value, wide};
use super::proto::Attribute;
use crate::{Activation, DType, activations};
use fusegrad_kernels::ir::Compare;
use fusegrad_kernels::{Op, Part};
use std::f64::consts::{FRAC_1_SQRT_2, PI};

/// An op on operands of the given types, with a result of type `dtype`.
pub fn map(graph: &Builder, op: Op, operands: &[(Value, DType)], dtype: DType) -> Value {
    let given = |nth: usize| operands[nth].0;
    match op {
        Op::Cast => return cast(graph, given(0), operands[0].1, dtype),
        Op::Not => return graph.op("Not", &[given(0)]),
        Op::And if dtype == DType::Bool => return graph.op("And", &[given(0), given(1)]),
        Op::Or if dtype == DType::Bool => return graph.op("Or", &[given(0), given(1)]),
        Op::Xor if dtype == DType::Bool => return graph.op("Xor", &[given(0), given(1)]),
        _ => {}
    }
    let numbers = &operands[usize::from(op == Op::Select)..];
    let formulas = Formulas { graph, dtype: wide(numbers[0].1) };
    let widened: Vec<Value> =
        numbers.iter().map(|&(value, from)| graph.cast(value, from, formulas.dtype)).collect();
    let result = match op {
        Op::Compare(compare) => return formulas.compare(compare, widened[0], widened[1]),
        Op::Select => graph.op("Where", &[given(0), widened[0], widened[1]]),
        _ => formulas.arithmetic(op, &widened),
    };
    graph.cast(result, formulas.dtype, dtype)
}

/// ONNX leaves a float that an integer type cannot hold undefined. Here it saturates, and NaN is 0.
fn cast(graph: &Builder, x: Value, from: DType, to: DType) -> Value {
    let range = to.integer_range().filter(|_| from.is_float() && to != DType::Bool);
    let Some((low, high)) = range else { return graph.cast(x, from, to) };
    let (floats, integers) = (wide(from), wide(to));
    let x = graph.cast(x, from, floats);
    let [low, beyond, zero] = [low as f64, high as f64 + 1.0, 0.0].map(|n| graph.number(n, floats));
    let fits = graph.op("Less", &[x, beyond]);
    let inside = graph.op("Where", &[fits, graph.op("Max", &[x, low]), zero]);
    let is_too_large = graph.op("GreaterOrEqual", &[x, beyond]);
    let choices =
        [is_too_large, graph.bits(high as u64, integers), graph.cast(inside, floats, integers)];
    graph.cast(graph.op("Where", &choices), integers, to)
}

/// Ops on values of one type.
pub struct Formulas<'g> {
    graph: &'g Builder,
    dtype: DType,
}

impl Formulas<'_> {
    pub fn number(&self, number: f64) -> Value {
        self.graph.number(number, self.dtype)
    }

    pub fn unary(&self, op_type: &str, x: Value) -> Value {
        self.graph.op(op_type, &[x])
    }

    pub fn unary_with(&self, op_type: &str, x: Value, attribute: Attribute) -> Value {
        self.graph.op_with(op_type, &[x], vec![attribute])
    }

    pub fn binary(&self, op_type: &str, a: Value, b: Value) -> Value {
        self.graph.op(op_type, &[a, b])
    }

    pub fn times(&self, x: Value, factor: f64) -> Value {
        self.binary("Mul", x, self.number(factor))
    }

    pub fn plus(&self, x: Value, addend: f64) -> Value {
        self.binary("Add", x, self.number(addend))
    }

    fn compare(&self, compare: Compare, a: Value, b: Value) -> Value {
        match compare {
            Compare::Eq => self.binary("Equal", a, b),
            Compare::Ne => self.unary("Not", self.binary("Equal", a, b)),
            Compare::Lt => self.binary("Less", a, b),
            Compare::Le => self.binary("LessOrEqual", a, b),
        }
    }

    fn arithmetic(&self, op: Op, operands: &[Value]) -> Value {
        let (a, direct) = (operands[0], |op_type| self.graph.op(op_type, operands));
        let unless_zero = |value| {
            let zero = self.number(0.0);
            self.graph.op("Where", &[self.binary("Equal", a, zero), zero, value])
        };
        match op {
            Op::Activation(Activation::Relu) if !self.dtype.is_float() => {
                self.binary("Max", a, self.number(0.0))
            }
            Op::Activation(activation) => activations::exported(activation, self, a),
            Op::Part(part) => self.part(part, a),
            Op::Elu => {
                let below = self.binary("Mul", self.unary("Elu", a), operands[1]);
                self.graph.op("Where", &[self.binary("Greater", a, self.number(0.0)), a, below])
            }
            Op::Add => direct("Add"),
            Op::Sub => direct("Sub"),
            Op::Mul => direct("Mul"),
            Op::Div => direct("Div"),
            Op::Pow => direct("Pow"),
            Op::Maximum => direct("Max"),
            Op::Minimum => direct("Min"),
            Op::Clamp => direct("Clip"),
            Op::And => direct("BitwiseAnd"),
            Op::Or => direct("BitwiseOr"),
            Op::Xor => direct("BitwiseXor"),
            Op::MulAdd => self.binary("Add", self.binary("Mul", a, operands[1]), operands[2]),
            Op::ClampBetween => self.binary("Min", self.binary("Max", a, operands[1]), operands[2]),
            Op::ChainMul => unless_zero(direct("Mul")),
            Op::ChainDiv => unless_zero(direct("Div")),
            Op::Cast | Op::Not | Op::Compare(_) | Op::Select => unreachable!("`map` writes {op}"),
            Op::OrderKey(_) => unreachable!("only fusion makes keys"),
            Op::Uniform | Op::Normal => unreachable!("the probe refuses draws"),
        }
    }

    fn part(&self, part: Part, x: Value) -> Value {
        let square = |x| self.binary("Mul", x, x);
        let sigmoid = |x| self.unary("Sigmoid", x);
        match part {
            Part::NormalCdf => {
                self.times(self.plus(self.unary("Erf", self.times(x, FRAC_1_SQRT_2)), 1.0), 0.5)
            }
            Part::NormalPdf => {
                self.times(self.unary("Exp", self.times(square(x), -0.5)), (0.5 / PI).sqrt())
            }
            Part::SigmoidSlope => self.binary("Mul", sigmoid(x), sigmoid(self.unary("Neg", x))),
            Part::MishSlope => {
                let tanh = self.unary("Tanh", self.unary("Softplus", x));
                let tanh_slope = self.binary("Sub", self.number(1.0), square(tanh));
                let inner = self.binary("Mul", x, sigmoid(x));
                self.binary("Add", tanh, self.binary("Mul", inner, tanh_slope))
            }
            Part::GeluApproxArgument => {
                let cubic = self.binary("Mul", x, self.plus(self.times(square(x), 0.044715), 1.0));
                self.times(cubic, (8.0 / PI).sqrt())
            }
        }
    }
}
