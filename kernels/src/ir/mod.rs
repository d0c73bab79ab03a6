//! The scalar IR: straight-line SSA programs that say what happens to one element.
//!
//! Every instruction but [`Binary::Quotient`] has one exact meaning, so back ends that follow it agree bit for bit (up to
//! NaN payloads). Floats round to nearest even and keep subnormals; integers wrap.

mod builder;
mod common_case;
mod print;
mod rewrite;
mod stages;

pub use builder::{Builder, IntoVal, Val};
pub use stages::{Link, Stage};

use crate::DType;
use smallvec::SmallVec;

/// The type of a value in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Ty {
    /// A condition.
    Bool,
    /// Signed; u8 and i8 are held as this too.
    I32,
    /// Unsigned.
    U32,
    /// Signed.
    I64,
    /// The half types are held as this too.
    F32,
    /// IEEE binary64.
    F64,
}

impl Ty {
    /// Whether this is `F32` or `F64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether it takes 64 bits rather than 32.
    pub const fn is_wide(self) -> bool {
        matches!(self, Self::F64 | Self::I64)
    }

    /// The storage type that holds this type without loss.
    pub const fn dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::I32 => DType::I32,
            Self::U32 => DType::U32,
            Self::I64 => DType::I64,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    /// The bits of `value` in this type, zero-extended. Floats round; integers saturate.
    pub fn float_bits(self, value: f64) -> u64 {
        match self {
            Self::Bool => u64::from(value != 0.0),
            Self::I32 => u64::from(value as i32 as u32),
            Self::U32 => u64::from(value as u32),
            Self::I64 => value as i64 as u64,
            Self::F32 => u64::from((value as f32).to_bits()),
            Self::F64 => value.to_bits(),
        }
    }

    /// The number that these bits stand for. Only integers beyond 2⁵³ are rounded.
    pub fn float_value(self, bits: u64) -> f64 {
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::I32 => (bits as i32).into(),
            Self::I64 | Self::U32 | Self::Bool => bits as i64 as f64,
        }
    }

    /// The bits of `value` in this type, zero-extended. Floats round; integers wrap.
    pub fn integer_bits(self, value: i64) -> u64 {
        match self {
            Self::Bool => u64::from(value != 0),
            Self::I32 | Self::U32 => u64::from(value as u32),
            Self::I64 => value as u64,
            Self::F32 => u64::from((value as f32).to_bits()),
            Self::F64 => (value as f64).to_bits(),
        }
    }
}

/// The result of the instruction at this position in its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    /// The position, for indexing.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// An instruction of one operand, whose type the result keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Unary {
    /// Flips a float's sign bit.
    Neg,
    /// Clears a float's sign bit.
    Abs,
    /// The correctly rounded square root.
    Sqrt,
    /// The nearest integer, ties to even.
    Round,
    /// The integer below.
    Floor,
    /// The integer above.
    Ceil,
    /// Rounds an `F32` to the nearest f16 and widens it again.
    RoundToF16,
    /// Negates a `Bool`.
    Not,
    /// A `Bool`, unchanged, with the hint that it is almost never true. A back end may run the
    /// program as if it were false, and run it again in full where it was not.
    Rarely,
}

/// An instruction of two operands of one type, which the result keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Binary {
    /// Floats and integers.
    Add,
    /// Floats and integers.
    Sub,
    /// Floats and integers.
    Mul,
    /// Floats only, correctly rounded.
    Div,
    /// `Div` for a divisor from 2⁻¹²⁵ to 2¹²⁵ and a quotient that cannot overflow; NaN passes. A back
    /// end may refine a reciprocal instead, and round the other way next to a tie or among subnormals.
    Quotient,
    /// `if a < b { a } else { b }`: a NaN in `b` passes, a NaN in `a` is dropped.
    Min,
    /// `if a > b { a } else { b }`: a NaN in `b` passes, a NaN in `a` is dropped.
    Max,
    /// Bitwise, on integers and `Bool`.
    And,
    /// Bitwise, on integers and `Bool`.
    Or,
    /// Bitwise, on integers and `Bool`.
    Xor,
    /// Integers. A count outside `0..bits` gives an unspecified value, as for the other shifts.
    ShiftLeft,
    /// Integers; shifts in zeros, whatever the type's sign.
    ShiftRight,
    /// `I32` only; shifts in the sign.
    ShiftRightSigned,
}

/// A comparison of two floats or integers of one type. Only `Ne` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Compare {
    /// `a == b`.
    Eq,
    /// `a != b`.
    Ne,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
}

/// How a reduction combines floats or integers. `Max` and `Min` give NaN if any element is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Fold {
    /// Integers wrap.
    Sum,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

impl Fold {
    /// The bits of the value that changes nothing when folded in.
    pub fn identity(self, ty: Ty) -> u64 {
        ty.float_bits(match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        })
    }
}

/// One step of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instr {
    /// This element of the numbered input, widened to its register type.
    Load(u32),
    /// The numbered launch argument: bits as for `Const`, the same for every element.
    Scalar(u32),
    /// A constant's bits, zero-extended. A `Bool` is 0 or 1.
    Const(u64),
    /// See [`Unary`].
    Unary(Unary, Value),
    /// See [`Binary`].
    Binary(Binary, Value, Value),
    /// See [`Compare`].
    Compare(Compare, Value, Value),
    /// `a·b + c` on floats, rounded once.
    MulAdd(Value, Value, Value),
    /// `if a { b } else { c }`.
    Select(Value, Value, Value),
    /// Converts between number types (never `Bool`) as Rust's `as` does, but that a float which
    /// the integer type cannot hold gives an unspecified value.
    Convert(Value),
    /// The same bits as another number type of the same width.
    Bitcast(Value),
    /// The fold of a value over the kernel's reduced axes. Only reduction kernels have it.
    Reduce(Fold, Value),
}

impl Instr {
    /// The values that this instruction reads.
    pub fn operands(self) -> SmallVec<Value, 3> {
        let mut operands = SmallVec::new();
        self.map_operands(|value| {
            operands.push(value);
            value
        });
        operands
    }

    /// The same instruction, reading other values.
    pub fn map_operands(self, mut f: impl FnMut(Value) -> Value) -> Self {
        match self {
            Self::Load(_) | Self::Scalar(_) | Self::Const(_) => self,
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Compare(op, a, b) => Self::Compare(op, f(a), f(b)),
            Self::MulAdd(a, b, c) => Self::MulAdd(f(a), f(b), f(c)),
            Self::Select(a, b, c) => Self::Select(f(a), f(b), f(c)),
            Self::Convert(a) => Self::Convert(f(a)),
            Self::Bitcast(a) => Self::Bitcast(f(a)),
            Self::Reduce(fold, a) => Self::Reduce(fold, f(a)),
        }
    }
}

/// A pointwise program with any number of inputs and outputs. It behaves as if every load came
/// before every store, so an output may overwrite an input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// The storage type of each input. An input may go unread.
    pub inputs: Vec<DType>,
    /// The instructions with their result types; each reads only earlier ones.
    pub instrs: Vec<(Instr, Ty)>,
    /// What is stored, and as which type. That type holds the value exactly.
    pub outputs: Vec<(Value, DType)>,
}

impl Program {
    /// The type of `value`.
    pub fn ty(&self, value: Value) -> Ty {
        self.instrs[value.index()].1
    }

    /// How many launch arguments the program reads.
    pub fn scalar_count(&self) -> usize {
        let counts = self.instrs.iter().map(|(instr, _)| match instr {
            Instr::Scalar(index) => *index as usize + 1,
            _ => 0,
        });
        counts.max().unwrap_or(0)
    }
}
