//! Walks a program to select the instructions of one block of the column loop.

use super::frame;
use super::graph::{Address, Graph, Id, Kind};
use super::opcodes::{Fused, Op, Target};
use super::schedule::Schedule;
use super::transfer::Span;
use super::vectors::{Parts, binary_op};
use crate::cpu::routine::stage::Stage;
use crate::cpu::routine::{Read, Spec, Write};
use crate::ir::{Binary, Instr, Program, Ty, Unary, Value};

/// The selection of one block.
pub struct Body<'a> {
    graph: &'a mut Graph,
    spec: &'a Spec,
    schedule: &'a Schedule,
    program: &'a Program,
    span: Span,
    /// The registers of each value for 32-bit and for 64-bit lanes. Only a mask may have both.
    values: Vec<[Parts; 2]>,
}

impl<'a> Body<'a> {
    /// Selects the arithmetic of `schedule`, whose program stands in for that of `spec`.
    pub fn new(graph: &'a mut Graph, spec: &'a Spec, schedule: &'a Schedule, span: Span) -> Self {
        let program = &schedule.program;
        let values = vec![Default::default(); program.instrs.len()];
        let mut body = Self { graph, spec, schedule, program, span, values };
        for &value in &schedule.order {
            let is_wide = body.is_wide(value);
            body.values[value.index()][usize::from(is_wide)] = body.select(value, is_wide);
        }
        body
    }

    /// Adds the effects. `totals` has the accumulator of each folded output.
    pub fn write_outputs(mut self, totals: &[Option<Id>], may_stream: bool) {
        let (outputs, rare_flag) = self.program.outputs.split_at(self.spec.writes.len());
        if let [(is_rare, _)] = *rare_flag {
            let mask = self.get(is_rare, false);
            self.graph.leave_if_any(&mask, self.span);
        }
        for (output, &(value, dtype)) in outputs.iter().enumerate() {
            let parts = self.get(value, dtype.ty().is_wide());
            let write = self.spec.writes[output];
            if let (Write::Fold(fold), Some(total)) = (write, totals[output]) {
                self.graph.accumulate(total, fold, dtype.ty(), &parts, self.span);
            } else {
                let operand = (self.spec.reads.len() + output) as u32;
                let streams = may_stream && write == Write::Stream;
                let is_tail = self.span.is_tail && !matches!(write, Write::Accumulate(_));
                self.graph.store(
                    operand,
                    dtype,
                    &parts,
                    Span { is_tail, ..self.span },
                    frame::staging(output),
                    streams,
                );
            }
        }
    }

    /// Whether to compute `value` in 64-bit lanes. Masks stay as wide as they come.
    fn is_wide(&self, value: Value) -> bool {
        match self.program.instrs[value.index()] {
            (Instr::Compare(_, a, _), _) => self.program.ty(a).is_wide(),
            (instr, Ty::Bool) => {
                let is_only_wide = |operand: &Value| self.values[operand.index()][0].is_empty();
                instr.operands().iter().any(is_only_wide)
            }
            (_, ty) => ty.is_wide(),
        }
    }

    fn get(&mut self, value: Value, is_wide: bool) -> Parts {
        let [narrow, wide] = &mut self.values[value.index()];
        if is_wide && wide.is_empty() {
            *wide = self.graph.widen_mask(narrow);
        } else if !is_wide && narrow.is_empty() {
            *narrow = self.graph.narrow_mask(wide);
        }
        if is_wide { wide.clone() } else { narrow.clone() }
    }

    fn instr(&self, value: Value) -> Instr {
        self.program.instrs[value.index()].0
    }

    fn select(&mut self, value: Value, is_wide: bool) -> Parts {
        let (instr, ty) = self.program.instrs[value.index()];
        match instr {
            Instr::Const(bits) => self.graph.splat(ty, bits),
            Instr::Scalar(index) => {
                self.graph.load_uniform(ty, Address::Scalar(index), Stage::Call)
            }
            Instr::Load(input) => {
                let dtype = self.program.inputs[input as usize];
                match self.spec.reads[input as usize] {
                    Read::Dense => self.graph.load_dense(input, dtype, self.span),
                    Read::Splat => self.graph.load_splat(input, dtype),
                }
            }
            Instr::Unary(op, a) => {
                let a = self.get(a, is_wide);
                self.graph.unary(op, ty, &a)
            }
            Instr::Binary(op, a, b) => {
                let a = self.get(a, is_wide);
                if let Instr::Const(count) = self.instr(b)
                    && let Some(shifted) = self.graph.shift(op, ty, &a, count as u8)
                {
                    return shifted;
                }
                let b = self.get(b, is_wide);
                self.graph.binary(op, ty, &a, &b)
            }
            Instr::Compare(op, a, b) => {
                let [left, right] = [a, b].map(|operand| self.get(operand, is_wide));
                self.graph.compare(op, self.program.ty(a), &left, &right)
            }
            Instr::MulAdd(a, b, c) => self.mul_add(ty, a, b, c),
            Instr::Select(condition, a, b) => self.choose(ty, is_wide, condition, a, b),
            Instr::Convert(a) => {
                let from = self.program.ty(a);
                let a = self.get(a, from.is_wide());
                self.graph.convert(from, ty, &a)
            }
            Instr::Bitcast(a) => self.get(a, is_wide),
            Instr::Reduce(..) => unreachable!("a routine has no reductions"),
        }
    }

    /// Absorbs a negation.
    fn mul_add(&mut self, ty: Ty, a: Value, b: Value, c: Value) -> Parts {
        let negated = |value| match self.instr(value) {
            Instr::Unary(Unary::Neg, inner) => Some(inner),
            _ => None,
        };
        let (fused, operands) = match [a, b, c].map(negated) {
            [Some(a), ..] => (Fused::SubMul, [a, b, c]),
            [_, Some(b), _] => (Fused::SubMul, [a, b, c]),
            [.., Some(c)] => (Fused::MulSub, [a, b, c]),
            _ => (Fused::MulAdd, [a, b, c]),
        };
        let [a, b, c] = operands.map(|operand| self.get(operand, ty.is_wide()));
        self.graph.fused(fused, ty, [&a, &b, &c])
    }

    /// A select. Those against zero, which mask gradients, need no blend.
    fn choose(&mut self, ty: Ty, is_wide: bool, condition: Value, a: Value, b: Value) -> Parts {
        let (condition, a, b) = match self.instr(condition) {
            Instr::Unary(Unary::Not, opposite) => (opposite, b, a),
            _ => (condition, a, b),
        };
        let [mask, then, otherwise] = [condition, a, b].map(|operand| self.get(operand, is_wide));
        let is_zero = |value| ty != Ty::Bool && self.instr(value) == Instr::Const(0);
        match (self.graph.target, self.instr(a)) {
            (Target::Avx512, Instr::Binary(op @ (Binary::Add | Binary::Mul), left, right))
                if is_zero(b) && self.schedule.uses[a.index()] == 1 =>
            {
                let [left, right] = [left, right].map(|operand| self.get(operand, is_wide));
                self.graph.emit(
                    Kind::Compute(binary_op(op, ty), None),
                    &[&left, &right],
                    Some(&mask),
                )
            }
            _ if is_zero(b) => self.graph.keep(ty, &mask, &then),
            (Target::Avx2, _) if is_zero(a) => self.graph.op(Op::MaskNotAnd, &[&mask, &otherwise]),
            _ => self.graph.select(ty, &mask, &then, &otherwise),
        }
    }
}
