//! What each instruction does to a lane, for each of its operands that may be in the accumulator.

use super::machine::{Accumulator, Vector};
use crate::ir::Ty::{self, Bool, F32, F64, I32, I64, U32};
use crate::ir::{Binary, Compare, Instr, Unary};
use half::f16;

/// Each row has an instruction with its result's type, and its meaning on lanes of type `T`, that of its
/// last operand. Then come the codes for each `T`: with the accumulator as operand 0, and as those numbered.
/// The first `T` that fits is taken.
macro_rules! operations {
    ($($pattern:pat => $meaning:expr, { $($lane:ty: $first:ident $($position:literal $other:ident)*),+ })+) => {
        /// What an op does to the accumulator.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Code {
            /// Nothing.
            Keep,
            /// Takes consecutive narrow lanes from memory into the low half of each vector.
            Spread,
            /// The reverse.
            Pack,
            /// A multiply-add whose addend is alike in all lanes. So are the next ops, until one `is_last`.
            HornerF32,
            HornerF64,
            $($($first, $($other,)*)+)+
        }

        impl Code {
            /// The code for `instr`, if there is one with the accumulator at that position.
            pub fn of(instr: Instr, from: Ty, to: Ty, position: usize) -> Option<Self> {
                $($(if matches!((instr, to), $pattern) && <$lane>::TYPES.contains(&from) {
                    return match position {
                        0 => Some(Self::$first),
                        $($position => Some(Self::$other),)*
                        _ => None,
                    };
                })+)+
                unreachable!("{instr:?} of {from} is not arithmetic")
            }
        }

        impl<V: Vector> Accumulator<'_, V> {
            /// # Safety
            /// As for [`super::machine::run`].
            #[inline(always)]
            pub unsafe fn compute(&mut self, code: Code) {
                // SAFETY: the caller's.
                unsafe {
                    match code {
                        Code::Keep => {}
                        Code::Spread => self.spread(),
                        Code::Pack => self.pack(),
                        Code::HornerF32 => self.horner(f32::mul_add),
                        Code::HornerF64 => self.horner(f64::mul_add),
                        $($(
                            Code::$first => operations!(@apply self, 0, $lane, $meaning),
                            $(Code::$other => operations!(@apply self, $position, $lane, $meaning),)*
                        )+)+
                    }
                }
            }
        }
    };
    (@apply $accumulator:ident, $position:literal, $lane:ty, $meaning:expr) => {{
        type T = $lane;
        $accumulator.apply::<$position, _, T, _>($meaning)
    }};
}

/// A saturating `as` does not vectorize, and what is out of range may give any value.
macro_rules! truncate {
    ($a:ident, $integer:ty) => {{
        let lowest = <$integer>::MIN as T;
        let beyond = (<$integer>::MAX as i128 + 1) as T;
        let raised = if $a > lowest { $a } else { lowest };
        // The value is in `MIN..MAX + 1`, both of which the float holds exactly.
        (if raised < beyond { raised } else { lowest }).to_int_unchecked::<$integer>()
    }};
}

operations! {
    (Instr::Unary(Unary::Neg, _), _) => |a: T, _, _| -a, { f32: NegF32, f64: NegF64 }
    (Instr::Unary(Unary::Abs, _), _) => |a: T, _, _| a.abs(), { f32: AbsF32, f64: AbsF64 }
    (Instr::Unary(Unary::Sqrt, _), _) => |a: T, _, _| a.sqrt(), { f32: SqrtF32, f64: SqrtF64 }
    (Instr::Unary(Unary::Round, _), _) => |a: T, _, _| a.round_ties_even(), { f32: RoundF32, f64: RoundF64 }
    (Instr::Unary(Unary::Floor, _), _) => |a: T, _, _| a.floor(), { f32: FloorF32, f64: FloorF64 }
    (Instr::Unary(Unary::Ceil, _), _) => |a: T, _, _| a.ceil(), { f32: CeilF32, f64: CeilF64 }
    (Instr::Unary(Unary::RoundToF16, _), _) => |a: T, _, _| round_to_f16(a), { f32: RoundToF16 }
    (Instr::Unary(Unary::Not, _), _) => |a: T, _, _| !a, { u32: Not }

    (Instr::Binary(Binary::Add, ..), F32 | F64) => |a: T, b, _| a + b, { f32: AddF32, f64: AddF64 }
    (Instr::Binary(Binary::Sub, ..), F32 | F64) => |a: T, b, _| a - b,
        { f32: SubF32 1 SubFromF32, f64: SubF64 1 SubFromF64 }
    (Instr::Binary(Binary::Mul, ..), F32 | F64) => |a: T, b, _| a * b, { f32: MulF32, f64: MulF64 }
    (Instr::Binary(Binary::Div | Binary::Quotient, ..), _) => |a: T, b, _| a / b,
        { f32: DivF32 1 DivIntoF32, f64: DivF64 1 DivIntoF64 }
    (Instr::Binary(Binary::Min, ..), _) => |a: T, b, _| if a < b { a } else { b },
        { f32: MinF32 1 AtMostF32, f64: MinF64 1 AtMostF64, i32: MinI32, i64: MinI64, u32: MinU32 }
    (Instr::Binary(Binary::Max, ..), _) => |a: T, b, _| if a > b { a } else { b },
        { f32: MaxF32 1 AtLeastF32, f64: MaxF64 1 AtLeastF64, i32: MaxI32, i64: MaxI64, u32: MaxU32 }
    (Instr::MulAdd(..), _) => |a: T, b, c| a.mul_add(b, c),
        { f32: MulAddF32 2 AddProductF32, f64: MulAddF64 2 AddProductF64 }

    (Instr::Binary(Binary::Add, ..), _) => |a: T, b, _| a.wrapping_add(b), { u32: Add32, u64: Add64 }
    (Instr::Binary(Binary::Sub, ..), _) => |a: T, b, _| a.wrapping_sub(b), { u32: Sub32, u64: Sub64 }
    (Instr::Binary(Binary::Mul, ..), _) => |a: T, b, _| a.wrapping_mul(b), { u32: Mul32, u64: Mul64 }
    (Instr::Binary(Binary::And, ..), _) => |a: T, b, _| a & b, { u32: And32, u64: And64 }
    (Instr::Binary(Binary::Or, ..), _) => |a: T, b, _| a | b, { u32: Or32, u64: Or64 }
    (Instr::Binary(Binary::Xor, ..), _) => |a: T, b, _| a ^ b, { u32: Xor32, u64: Xor64 }
    (Instr::Binary(Binary::ShiftLeft, ..), _) => |a: T, b, _| a.wrapping_shl(b as _), { u32: Left32, u64: Left64 }
    (Instr::Binary(Binary::ShiftRight, ..), _) => |a: T, b, _| a.wrapping_shr(b as _), { u32: Right32, u64: Right64 }
    (Instr::Binary(Binary::ShiftRightSigned, ..), _) => |a: T, b, _| a.wrapping_shr(b as _), { i32: RightSigned }

    (Instr::Compare(Compare::Eq, ..), _) => |a: T, b, _| mask(a == b), { f32: EqF32, f64: EqF64, u32: Eq32, u64: Eq64 }
    (Instr::Compare(Compare::Ne, ..), _) => |a: T, b, _| mask(a != b), { f32: NeF32, f64: NeF64, u32: Ne32, u64: Ne64 }
    (Instr::Compare(Compare::Lt, ..), _) => |a: T, b, _| mask(a < b),
        { f32: LtF32 1 GtF32, f64: LtF64, i32: LtI32, i64: LtI64, u32: LtU32 }
    (Instr::Compare(Compare::Le, ..), _) => |a: T, b, _| mask(a <= b),
        { f32: LeF32 1 GeF32, f64: LeF64, i32: LeI32, i64: LeI64, u32: LeU32 }
    (Instr::Select(..), _) => |a: i32, b: T, c| if a < 0 { b } else { c },
        { u32: Select32 1 KeepIf32 2 KeepUnless32, u64: Select64 1 KeepIf64 }

    (Instr::Convert(_), F32) => |a: T, _, _| rounded_once(a), { i64: I64ToF32 }
    (Instr::Convert(_), F32) => |a: T, _, _| a as f32, { f64: F64ToF32, i32: I32ToF32, u32: U32ToF32 }
    (Instr::Convert(_), F64) => |a: T, _, _| a as f64, { f32: F32ToF64, i32: I32ToF64, i64: I64ToF64, u32: U32ToF64 }
    (Instr::Convert(_), I32) => |a: T, _, _| truncate!(a, i32), { f32: F32ToI32, f64: F64ToI32 }
    (Instr::Convert(_), U32) => |a: T, _, _| truncate!(a, u32), { f32: F32ToU32, f64: F64ToU32 }
    (Instr::Convert(_), I64) => |a: T, _, _| truncate!(a, i64), { f32: F32ToI64, f64: F64ToI64 }
    (Instr::Convert(_), I64) => |a: T, _, _| i64::from(a), { i32: I32ToI64, u32: U32ToI64 }
    (Instr::Convert(_), I32 | U32) => |a: T, _, _| a as u32, { u64: I64To32 }
}

/// What a lane is computed as. Unsigned lanes also stand for mere bits.
trait Lane {
    const TYPES: &[Ty];
}

macro_rules! lanes {
    ($($lane:ty: $types:expr),*) => {$(
        impl Lane for $lane {
            const TYPES: &[Ty] = &$types;
        }
    )*};
}
lanes!(f32: [F32], f64: [F64], i32: [I32], i64: [I64], u32: [U32, I32, F32, Bool], u64: [I64, F64]);

/// A `Bool` in a lane: all ones or all zeros.
#[inline(always)]
pub fn mask(condition: bool) -> u32 {
    u32::from(condition).wrapping_neg()
}

/// `a as f32`. For aarch64, Rust 1.89 vectorizes that by way of f64, which rounds twice. So the digits
/// that f64 would lose first become one sticky bit.
#[inline(always)]
fn rounded_once(a: i64) -> f32 {
    const LOST: i64 = 0x7ff;
    let sticky = (a | ((a & LOST) + LOST)) & !LOST;
    (if a.unsigned_abs() >> 53 == 0 { a } else { sticky }) as f32
}

/// Adding a power of two rounds away the digits that an f16 lacks. `half` would convert by a call, for which
/// the accumulator would leave its registers.
#[inline(always)]
fn round_to_f16(a: f32) -> f32 {
    const LEAST: f32 = f16::MIN_POSITIVE.to_f32_const();
    const MOST: f32 = f16::MAX.to_f32_const();
    const LOST: f32 = (1 << (f32::MANTISSA_DIGITS - f16::MANTISSA_DIGITS)) as f32;
    let power =
        f32::from_bits(a.abs().clamp(LEAST, MOST).to_bits() & f32::INFINITY.to_bits()) * LOST;
    let rounded = (a.abs() + power) - power;
    (if rounded > MOST { f32::INFINITY } else { rounded }).copysign(a)
}
