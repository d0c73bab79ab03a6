//! Scalar instructions in PTX. Arithmetic names its rounding, which forbids the assembler to contract
//! it, and keeps subnormals.

use super::{Printer, Register, emit, typed, untyped};
use crate::ir::{Binary, Compare, Instr, Ty, Unary, Value};

impl Printer<'_> {
    pub(super) fn define(&mut self, value: Value) {
        let to @ Register(ty, _) = self.register(value);
        match self.shader.instr(value) {
            Instr::Const(bits) => emit!(self, "mov.{} {to}, {bits:#x}", untyped(ty)),
            Instr::Scalar(word) => self.parameter(to, word),
            Instr::Unary(op, a) => self.unary(op, to, self.register(a)),
            Instr::Binary(op @ (Binary::Min | Binary::Max), a, b) if ty.is_float() => {
                self.bound(op, to, a, b)
            }
            Instr::Binary(op, a, b) => self.binary(op, to, self.register(a), self.register(b)),
            Instr::Compare(op, a, b) => {
                let [a, b] = [a, b].map(|value| self.register(value));
                // `ne` is false for NaN.
                let unordered = if op == Compare::Ne && a.0.is_float() { "u" } else { "" };
                emit!(self, "setp.{op}{unordered}.{} {to}, {a}, {b}", typed(a.0));
            }
            Instr::MulAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|value| self.register(value));
                emit!(self, "fma.rn.{ty} {to}, {a}, {b}, {c}");
            }
            Instr::Select(condition, a, b) => {
                let [condition, a, b] = [condition, a, b].map(|value| self.register(value));
                if ty == Ty::Bool {
                    self.copy(to, b);
                    emit!(self, "@{condition} mov.pred {to}, {a}");
                } else {
                    emit!(self, "selp.{} {to}, {a}, {b}, {condition}", untyped(ty));
                }
            }
            Instr::Convert(a) => {
                let a @ Register(from, _) = self.register(a);
                let rounding = match (from, ty) {
                    (Ty::F32, Ty::F64) => "",
                    (_, Ty::F32 | Ty::F64) => ".rn",
                    (Ty::F32 | Ty::F64, _) => ".rzi",
                    _ => "",
                };
                emit!(self, "cvt{rounding}.{}.{} {to}, {a}", typed(ty), typed(from));
            }
            Instr::Bitcast(a) => self.copy(to, self.register(a)),
            Instr::Load(_) | Instr::Reduce(..) => unreachable!("statements define these"),
        }
    }

    fn parameter(&mut self, to: Register, word: u32) {
        let offset = 4 * (self.arguments.words + word as usize);
        if to.0.dtype().size() == 4 {
            return emit!(self, "ld.param.b32 {to}, [arguments+{offset}]");
        }
        emit!(self, "ld.param.b32 %word0, [arguments+{offset}]");
        if to.0 == Ty::Bool {
            return emit!(self, "setp.ne.u32 {to}, %word0, 0");
        }
        emit!(self, "ld.param.b32 %word1, [arguments+{}]", offset + 4);
        emit!(self, "mov.b64 {to}, {{%word0, %word1}}");
    }

    fn unary(&mut self, op: Unary, to: Register, a: Register) {
        let ty = to.0;
        match op {
            Unary::Neg | Unary::Abs => emit!(self, "{op}.{ty} {to}, {a}"),
            Unary::Sqrt => emit!(self, "sqrt.rn.{ty} {to}, {a}"),
            Unary::Round => emit!(self, "cvt.rni.{ty}.{ty} {to}, {a}"),
            Unary::Floor => emit!(self, "cvt.rmi.{ty}.{ty} {to}, {a}"),
            Unary::Ceil => emit!(self, "cvt.rpi.{ty}.{ty} {to}, {a}"),
            Unary::RoundToF16 => {
                emit!(self, "cvt.rn.f16.f32 %half0, {a}");
                emit!(self, "cvt.f32.f16 {to}, %half0");
            }
            Unary::Not => emit!(self, "not.pred {to}, {a}"),
            Unary::Rarely => self.copy(to, a),
        }
    }

    fn binary(&mut self, op: Binary, to: Register, a: Register, b: Register) {
        let ty = to.0;
        let (number, bits) = (typed(ty), untyped(ty));
        let instruction = match op {
            Binary::Quotient if ty == Ty::F32 => return self.quotient(to, a, b),
            Binary::Quotient => format!("div.rn.{number}"),
            _ if ty.is_float() => format!("{op}.rn.{number}"),
            Binary::Mul => format!("mul.lo.{number}"),
            Binary::And | Binary::Or | Binary::Xor => format!("{op}.{bits}"),
            Binary::ShiftLeft => format!("shl.{bits}"),
            Binary::ShiftRight => format!("shr.{bits}"),
            Binary::ShiftRightSigned => format!("shr.{number}"),
            _ => format!("{op}.{number}"),
        };
        if ty == Ty::I64 && matches!(op, Binary::ShiftLeft | Binary::ShiftRight) {
            emit!(self, "cvt.u32.u64 %word0, {b}");
            emit!(self, "{instruction} {to}, {a}, %word0");
        } else {
            emit!(self, "{instruction} {to}, {a}, {b}");
        }
    }

    /// Four instructions, where a division takes ten and a branch. Subtracting the excess, instead of
    /// adding the shortfall, keeps the sign of a zero.
    fn quotient(&mut self, to: Register, a: Register, b: Register) {
        emit!(self, "rcp.approx.ftz.f32 %word0, {b}");
        emit!(self, "mul.rn.f32 {to}, {a}, %word0");
        emit!(self, "neg.f32 %word1, {a}");
        emit!(self, "fma.rn.f32 %word1, {b}, {to}, %word1");
        emit!(self, "neg.f32 %word1, %word1");
        emit!(self, "fma.rn.f32 {to}, %word1, %word0, {to}");
    }

    /// `Min` or `Max` of floats. The hardware's differ from them where `a` is NaN, or both are zeros.
    fn bound(&mut self, op: Binary, to: Register, a: Value, b: Value) {
        let ty = to.0;
        let is_plain = matches!(self.shader.instr(a), Instr::Const(bits)
            if ty == Ty::F32 && f32::from_bits(bits as u32).is_normal());
        let [a, b] = [a, b].map(|value| self.register(value));
        if is_plain && self.target.generation >= 80 {
            return emit!(self, "{op}.NaN.f32 {to}, {a}, {b}");
        }
        let order = if op == Binary::Min { "lt" } else { "gt" };
        emit!(self, "setp.{order}.{ty} %flag, {a}, {b}");
        emit!(self, "selp.{ty} {to}, {a}, {b}, %flag");
    }
}
