//! Scalar instructions as WGSL expressions, guarded against the liberties that WGSL allows.

use super::Printer;
use crate::ir::{Binary, Compare, Instr, Ty, Unary, Value};

impl Printer<'_> {
    pub(super) fn expression(&mut self, value: Value) -> String {
        let ty = self.shader.ty(value);
        match self.shader.instr(value) {
            Instr::Const(bits) => constant(ty, bits),
            Instr::Scalar(word) => self.parameter(word, ty),
            Instr::Unary(op, a) => self.unary(op, a, ty),
            Instr::Binary(op, a, b) if ty.is_float() => self.float_binary(op, a, b, ty),
            Instr::Binary(op, a, b) => integer_binary(op, a, b, ty),
            Instr::Compare(op, a, b) => self.compare(op, a, b),
            Instr::MulAdd(a, b, c) => {
                // A constant factor can be distributed over an inner `fma`. The steps of a polynomial
                // have none, and stay unguarded.
                let has_constant = [a, b]
                    .iter()
                    .any(|&factor| matches!(self.shader.instr(factor), Instr::Const(_)));
                let merges = if has_constant { is_arithmetic } else { is_rounded };
                let [a, b, c] =
                    [self.apart(a, merges), self.apart(b, merges), self.apart(c, is_rounded)];
                self.call("fused", ty, format!("{a}, {b}, {c}"))
            }
            Instr::Select(condition, a, b) => format!("select({b}, {a}, {condition})"),
            // The compiler would extend its sign.
            Instr::Convert(a) if (self.shader.ty(a), ty) == (Ty::U32, Ty::I64) => {
                format!("bitcast<i64>(u64({a}))")
            }
            Instr::Convert(a) => {
                format!("{ty}({})", self.apart(a, |instr| matches!(instr, Instr::Convert(_))))
            }
            Instr::Bitcast(a) => format!("bitcast<{ty}>({a})"),
            Instr::Load(_) | Instr::Reduce(..) => unreachable!("statements define these"),
        }
    }

    /// An operand, hidden if it is the result of an instruction that a compiler could merge with its
    /// reader.
    fn apart(&mut self, value: Value, merges: impl Fn(Instr) -> bool) -> String {
        let ty = self.shader.ty(value);
        // Compilers see through sign changes and choices.
        let source = |value: Value| match self.shader.instr(value) {
            Instr::Unary(Unary::Neg | Unary::Abs, inner) => self.shader.instr(inner),
            instr => instr,
        };
        let can_merge = match source(value) {
            Instr::Select(_, a, b) => merges(source(a)) || merges(source(b)),
            instr => merges(instr),
        };
        if ty.is_float() && can_merge {
            self.call("hide", ty, value.to_string())
        } else {
            value.to_string()
        }
    }

    fn parameter(&self, number: u32, ty: Ty) -> String {
        let word = |number: u32| match self.words {
            // Hidden, since a constant expression must not be infinite or NaN.
            Some(words) if ty.is_float() => format!("({}u ^ zero)", words[number as usize]),
            Some(words) => format!("{}u", words[number as usize]),
            None if self.dialect.traces_uniforms => {
                format!("(words[{}][{}] ^ zero)", number / 4, number % 4)
            }
            None => format!("words[{}][{}]", number / 4, number % 4),
        };
        match ty {
            Ty::U32 => word(number),
            Ty::Bool => format!("{} != 0u", word(number)),
            Ty::I32 | Ty::F32 => format!("bitcast<{ty}>({})", word(number)),
            Ty::I64 | Ty::F64 => {
                format!("bitcast<{ty}>(u64({}) | (u64({}) << 32u))", word(number), word(number + 1))
            }
        }
    }

    fn unary(&mut self, op: Unary, a: Value, ty: Ty) -> String {
        match op {
            // `-x` may be 0 − x, which loses the sign of zero.
            Unary::Neg => {
                format!("bitcast<{ty}>(bitcast<{}>({a}) ^ {})", unsigned(ty), sign_bit(ty))
            }
            Unary::Not => format!("!{a}"),
            Unary::Rarely => a.to_string(),
            Unary::Sqrt if ty == Ty::F32 => self.call("root", ty, a.to_string()),
            Unary::Round if ty == Ty::F64 => self.call("round", ty, a.to_string()),
            Unary::RoundToF16 => self.call("round_to_f16", ty, a.to_string()),
            Unary::Abs | Unary::Sqrt | Unary::Round | Unary::Floor | Unary::Ceil => {
                format!("{op}({a})")
            }
        }
    }

    fn float_binary(&mut self, op: Binary, a: Value, b: Value, ty: Ty) -> String {
        let mut infix = |symbol, merges: fn(Instr) -> bool| {
            format!("{} {symbol} {}", self.apart(a, merges), self.apart(b, merges))
        };
        match op {
            Binary::Add => infix('+', is_arithmetic),
            // x − x is not 0 for infinities.
            Binary::Sub if a == b => format!("{a} - {}", self.apart(b, |_| true)),
            Binary::Sub => infix('-', is_arithmetic),
            Binary::Mul => infix('*', is_arithmetic),
            Binary::Quotient if ty == Ty::F32 => self.call("quotient", ty, format!("{a}, {b}")),
            Binary::Div | Binary::Quotient => {
                let merges = |instr| is_rounded(instr) || matches!(instr, Instr::Const(_));
                let (a, b) = (self.apart(a, is_rounded), self.apart(b, merges));
                if ty == Ty::F32 {
                    self.call("divide", ty, format!("{a}, {b}"))
                } else {
                    format!("{a} / {b}")
                }
            }
            // In plain sight this would become `min` or `max`, which drop NaN.
            Binary::Min => format!("select({b}, {a}, {} < {b})", self.apart(a, |_| true)),
            Binary::Max => format!("select({b}, {a}, {} > {b})", self.apart(a, |_| true)),
            _ => unreachable!("{op} does not take floats"),
        }
    }

    fn compare(&mut self, op: Compare, a: Value, b: Value) -> String {
        let ty = self.shader.ty(a);
        match op {
            Compare::Ne if a == b && ty.is_float() => self.call("is_nan", ty, a.to_string()),
            Compare::Eq | Compare::Le if a == b && ty.is_float() => {
                format!("!{}", self.call("is_nan", ty, a.to_string()))
            }
            // `!=` is false for NaN.
            Compare::Ne => format!("!({a} == {b})"),
            Compare::Eq => format!("{a} == {b}"),
            Compare::Lt => format!("({a} < {b})"),
            Compare::Le => format!("({a} <= {b})"),
        }
    }
}

/// Whether it rounds a result that a merge would leave exact.
fn is_rounded(instr: Instr) -> bool {
    matches!(
        instr,
        Instr::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Quotient, ..)
    )
}

fn is_arithmetic(instr: Instr) -> bool {
    is_rounded(instr) || matches!(instr, Instr::MulAdd(..))
}

fn unsigned(ty: Ty) -> &'static str {
    if ty.is_wide() { "u64" } else { "u32" }
}

fn sign_bit(ty: Ty) -> &'static str {
    if ty == Ty::F64 { "0x8000000000000000lu" } else { "0x80000000u" }
}

fn constant(ty: Ty, bits: u64) -> String {
    match ty {
        Ty::Bool => (bits != 0).to_string(),
        Ty::U32 => format!("{bits}u"),
        Ty::I32 => format!("i32({})", bits as i32),
        Ty::I64 => format!("bitcast<i64>({bits:#x}lu)"),
        // The shortest decimal that reads back as the same bits.
        Ty::F32 if f32::from_bits(bits as u32).is_normal() => {
            format!("{:e}f", f32::from_bits(bits as u32))
        }
        Ty::F64 if f64::from_bits(bits).is_normal() => format!("{:e}lf", f64::from_bits(bits)),
        // The others have no literal, or invite rewrites such as x·0 = 0.
        Ty::F32 => format!("bitcast<f32>({bits:#x}u ^ zero)"),
        Ty::F64 => format!("bitcast<f64>({bits:#x}lu ^ u64(zero))"),
    }
}

fn integer_binary(op: Binary, a: Value, b: Value, ty: Ty) -> String {
    let symbol = match op {
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div | Binary::Quotient => "/",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor if ty == Ty::Bool => "!=",
        Binary::Xor => "^",
        Binary::Min | Binary::Max => return format!("{op}({a}, {b})"),
        Binary::ShiftLeft => return format!("{a} << u32({b})"),
        Binary::ShiftRightSigned => return format!("{a} >> u32({b})"),
        Binary::ShiftRight if ty == Ty::U32 => ">>",
        Binary::ShiftRight => {
            return format!("bitcast<{ty}>(bitcast<{}>({a}) >> u32({b}))", unsigned(ty));
        }
    };
    format!("{a} {symbol} {b}")
}
