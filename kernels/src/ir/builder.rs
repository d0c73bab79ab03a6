//! Writes programs with ordinary operators. Equal instructions are shared as they are added, which
//! is how a function and its derivative come to share their exponentials.

use super::{Binary, Compare, Fold, Instr, Program, Ty, Unary, Value};
use crate::DType;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops;

/// A program under construction.
#[derive(Default)]
pub struct Builder {
    program: RefCell<Program>,
    known: RefCell<FxHashMap<(Instr, Ty), Value>>,
}

/// A value of a program under construction.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    builder: &'b Builder,
    value: Value,
    ty: Ty,
}

impl Builder {
    /// Adds an input and loads from it.
    pub fn load(&self, dtype: DType) -> Val<'_> {
        let Program { inputs, instrs, .. } = &mut *self.program.borrow_mut();
        let (value, ty) = (Value(instrs.len() as u32), dtype.ty());
        instrs.push((Instr::Load(inputs.len() as u32), ty));
        inputs.push(dtype);
        Val { builder: self, value, ty }
    }

    /// A constant, from its bits.
    pub fn bits(&self, ty: Ty, bits: u64) -> Val<'_> {
        self.push(Instr::Const(bits), ty)
    }

    /// Adds an output.
    pub fn store(&self, value: Val<'_>, dtype: DType) {
        debug_assert_eq!(value.ty, dtype.ty());
        self.program.borrow_mut().outputs.push((value.value, dtype));
    }

    /// Adds an instruction, or finds an existing value with the same bits.
    pub fn push(&self, instr: Instr, ty: Ty) -> Val<'_> {
        let value = self.shortcut(instr, ty).unwrap_or_else(|| {
            let instrs = &mut self.program.borrow_mut().instrs;
            *self.known.borrow_mut().entry((instr, ty)).or_insert_with(|| {
                instrs.push((instr, ty));
                Value(instrs.len() as u32 - 1)
            })
        });
        Val { builder: self, value, ty }
    }

    /// The number of instructions so far.
    pub(crate) fn len(&self) -> usize {
        self.program.borrow().instrs.len()
    }

    /// Runs `f`, and then forgets what it added, so that nothing after it shares those values.
    pub(crate) fn scoped(&self, f: impl FnOnce()) {
        let start = self.len();
        f();
        let mut known = self.known.borrow_mut();
        for key in self.program.borrow().instrs[start..]
            .iter()
            .filter(|key| !matches!(key.0, Instr::Load(_)))
        {
            known.remove(key);
        }
    }

    /// The program that copies one input.
    pub fn copy(dtype: DType) -> Program {
        let builder = Self::default();
        builder.store(builder.load(dtype), dtype);
        builder.finish()
    }

    /// The program with every value where it was added.
    pub(crate) fn finish_unpruned(self) -> Program {
        self.program.into_inner()
    }

    /// The finished program, without unused instructions.
    pub fn finish(self) -> Program {
        self.program.into_inner().pruned()
    }

    /// Rewrites that change no result.
    fn shortcut(&self, instr: Instr, ty: Ty) -> Option<Value> {
        let source = |value: Value| self.program.borrow().instrs[value.index()];
        match instr {
            Instr::Unary(outer, a) => match (outer, source(a).0) {
                (Unary::Neg, Instr::Unary(Unary::Neg, b)) => Some(b),
                (Unary::Abs, Instr::Unary(Unary::Neg | Unary::Abs, b)) => {
                    Some(self.push(Instr::Unary(Unary::Abs, b), ty).value)
                }
                _ => None,
            },
            Instr::Select(condition, a, b) => match source(condition).0 {
                Instr::Const(bits) => Some(if bits == 0 { b } else { a }),
                _ => (a == b).then_some(a),
            },
            Instr::Convert(a) | Instr::Bitcast(a) if source(a).1 == ty => Some(a),
            Instr::Bitcast(a) => match source(a).0 {
                Instr::Bitcast(b) => Some(self.push(Instr::Bitcast(b), ty).value),
                _ => None,
            },
            _ => None,
        }
    }
}

/// A value, or a number that takes the type of the value beside it.
pub trait IntoVal<'b> {
    /// This, as a value of `like`'s type.
    fn into_val(self, like: Val<'b>) -> Val<'b>;
}

impl<'b> IntoVal<'b> for Val<'b> {
    fn into_val(self, like: Val<'b>) -> Val<'b> {
        debug_assert_eq!(self.ty, like.ty);
        self
    }
}

impl<'b> IntoVal<'b> for f64 {
    fn into_val(self, like: Val<'b>) -> Val<'b> {
        like.builder.bits(like.ty, like.ty.float_bits(self))
    }
}

impl<'b> IntoVal<'b> for i64 {
    fn into_val(self, like: Val<'b>) -> Val<'b> {
        like.builder.bits(like.ty, like.ty.integer_bits(self))
    }
}

macro_rules! unary_methods {
    ($($name:ident $op:ident),*) => {$(
        #[doc = concat!("See [`Unary::", stringify!($op), "`].")]
        pub fn $name(self) -> Self {
            self.builder.push(Instr::Unary(Unary::$op, self.value), self.ty)
        }
    )*};
}

macro_rules! compare_methods {
    ($($name:ident $op:ident $symbol:literal $swap:literal),*) => {$(
        #[doc = concat!("`self ", $symbol, " other`.")]
        pub fn $name(self, other: impl IntoVal<'b>) -> Self {
            let other = other.into_val(self);
            let (a, b) = if $swap { (other, self) } else { (self, other) };
            self.builder.push(Instr::Compare(Compare::$op, a.value, b.value), Ty::Bool)
        }
    )*};
}

impl<'b> Val<'b> {
    /// The register type.
    pub fn ty(self) -> Ty {
        self.ty
    }

    /// The position in the program under construction.
    pub fn value(self) -> Value {
        self.value
    }

    /// The builder that this value belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// `number` as a constant of this value's type.
    pub fn constant(self, number: impl IntoVal<'b>) -> Self {
        number.into_val(self)
    }

    unary_methods!(abs Abs, sqrt Sqrt, round Round, floor Floor, ceil Ceil);
    unary_methods!(round_to_f16 RoundToF16, rarely Rarely);
    compare_methods!(eq Eq "==" false, ne Ne "!=" false);
    compare_methods!(lt Lt "<" false, le Le "<=" false, gt Lt ">" true, ge Le ">=" true);

    /// See [`Binary`].
    pub fn binary(self, op: Binary, other: impl IntoVal<'b>) -> Self {
        let other = other.into_val(self);
        self.builder.push(Instr::Binary(op, self.value, other.value), self.ty)
    }

    /// See [`Binary::Quotient`].
    pub fn over(self, divisor: Self) -> Self {
        self.binary(Binary::Quotient, divisor)
    }

    /// The larger of the two. A NaN in `self` passes; a NaN bound is ignored.
    pub fn at_least(self, bound: impl IntoVal<'b>) -> Self {
        bound.into_val(self).binary(Binary::Max, self)
    }

    /// The smaller of the two. A NaN in `self` passes; a NaN bound is ignored.
    pub fn at_most(self, bound: impl IntoVal<'b>) -> Self {
        bound.into_val(self).binary(Binary::Min, self)
    }

    /// The quotient and remainder of a `U32`, which only shaders have.
    pub(crate) fn div_rem(self, divisor: Self) -> (Self, Self) {
        let instr = self.builder.program.borrow().instrs[divisor.value.index()].0;
        match instr {
            Instr::Const(bits) if bits.is_power_of_two() => {
                (self >> i64::from(bits.ilog2()), self & (bits as i64 - 1))
            }
            _ => (self / divisor, self - self / divisor * divisor),
        }
    }

    /// Whether this is NaN.
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// `self·factor + addend`, rounded once.
    pub fn mul_add(self, factor: impl IntoVal<'b>, addend: impl IntoVal<'b>) -> Self {
        let (factor, addend) = (factor.into_val(self), addend.into_val(self));
        self.builder.push(Instr::MulAdd(self.value, factor.value, addend.value), self.ty)
    }

    /// `if self { then } else { otherwise }`.
    pub fn select(self, then: Self, otherwise: impl IntoVal<'b>) -> Self {
        debug_assert_eq!(self.ty, Ty::Bool);
        let otherwise = otherwise.into_val(then);
        self.builder.push(Instr::Select(self.value, then.value, otherwise.value), then.ty)
    }

    /// See [`Instr::Convert`].
    pub fn convert(self, ty: Ty) -> Self {
        self.builder.push(Instr::Convert(self.value), ty)
    }

    /// See [`Instr::Bitcast`].
    pub fn bitcast(self, ty: Ty) -> Self {
        self.builder.push(Instr::Bitcast(self.value), ty)
    }

    /// One step of a reduction. Unlike `at_least` and `at_most`, it passes a NaN on either side.
    pub fn fold(self, fold: Fold, other: Self) -> Self {
        let picked = match fold {
            Fold::Sum => return self + other,
            Fold::Max => self.at_least(other),
            Fold::Min => self.at_most(other),
        };
        if self.ty.is_float() { other.is_nan().select(other, picked) } else { picked }
    }

    /// See [`Instr::Reduce`].
    pub fn reduce(self, fold: Fold) -> Self {
        self.builder.push(Instr::Reduce(fold, self.value), self.ty)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: IntoVal<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<'b> ops::$trait<Val<'b>> for f64 {
            type Output = Val<'b>;
            fn $method(self, other: Val<'b>) -> Val<'b> {
                other.constant(self).binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl ShiftLeft, Shr shr ShiftRight);

impl ops::Neg for Val<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if self.ty.is_float() {
            self.builder.push(Instr::Unary(Unary::Neg, self.value), self.ty)
        } else {
            0.0 - self
        }
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.builder.push(Instr::Unary(Unary::Not, self.value), self.ty)
    }
}
