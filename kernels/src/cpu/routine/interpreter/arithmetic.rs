//! Each instruction as a loop over chunks of lanes, which the compiler vectorizes.

use super::width::Width;
use crate::ir::{Binary, Compare, Instr, Ty, Unary};
use half::f16;
use half::slice::HalfFloatSliceExt;

/// The lanes that one turn of a loop handles.
pub const CHUNK: usize = 16;

/// Chunks of an operand: consecutive ones, or the same one again and again.
#[derive(Clone, Copy)]
pub struct Source {
    pub start: *const u8,
    pub advances: bool,
}

/// The memory of one step.
#[derive(Clone, Copy)]
pub struct Lanes {
    result: *mut u8,
    operands: [Source; 3],
    chunks: usize,
    width: Width,
}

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

macro_rules! float_unary {
    ($lanes:ident, $op:ident, $float:ty) => {
        match $op {
            Unary::Neg => $lanes.map1(|a: $float| -a),
            Unary::Abs => $lanes.map1(<$float>::abs),
            Unary::Sqrt => $lanes.map1(<$float>::sqrt),
            Unary::Round => $lanes.map1(<$float>::round_ties_even),
            Unary::Floor => $lanes.map1(<$float>::floor),
            Unary::Ceil => $lanes.map1(<$float>::ceil),
            _ => unreachable!("{} of a float", $op),
        }
    };
}

macro_rules! float_binary {
    ($lanes:ident, $op:ident, $float:ty) => {
        match $op {
            Binary::Add => $lanes.map2(|a: $float, b| a + b),
            Binary::Sub => $lanes.map2(|a: $float, b| a - b),
            Binary::Mul => $lanes.map2(|a: $float, b| a * b),
            Binary::Div | Binary::Quotient => $lanes.map2(|a: $float, b| a / b),
            Binary::Min => $lanes.map2(|a: $float, b| if a < b { a } else { b }),
            Binary::Max => $lanes.map2(|a: $float, b| if a > b { a } else { b }),
            _ => unreachable!("{} of floats", $op),
        }
    };
}

macro_rules! integer_binary {
    ($lanes:ident, $op:ident, $integer:ty, $unsigned:ty) => {
        match $op {
            Binary::Add => $lanes.map2(<$unsigned>::wrapping_add),
            Binary::Sub => $lanes.map2(<$unsigned>::wrapping_sub),
            Binary::Mul => $lanes.map2(<$unsigned>::wrapping_mul),
            Binary::Min => $lanes.map2(<$integer>::min),
            Binary::Max => $lanes.map2(<$integer>::max),
            Binary::And => $lanes.map2(|a: $unsigned, b| a & b),
            Binary::Or => $lanes.map2(|a: $unsigned, b| a | b),
            Binary::Xor => $lanes.map2(|a: $unsigned, b| a ^ b),
            Binary::ShiftLeft => $lanes.map2(|a: $unsigned, b| a.wrapping_shl(b as u32)),
            Binary::ShiftRight => $lanes.map2(|a: $unsigned, b| a.wrapping_shr(b as u32)),
            Binary::ShiftRightSigned => $lanes.map2(|a: $integer, b| a.wrapping_shr(b as u32)),
            Binary::Div | Binary::Quotient => unreachable!("div of integers"),
        }
    };
}

/// A saturating `as` does not vectorize, and what is out of range may give any value.
macro_rules! truncate {
    ($lanes:ident, $float:ty, $integer:ty) => {
        $lanes.map1(|a: $float| {
            let lowest = <$integer>::MIN as $float;
            let beyond = (<$integer>::MAX as i128 + 1) as $float;
            let raised = if a > lowest { a } else { lowest };
            let in_range = if raised < beyond { raised } else { lowest };
            // SAFETY: the value is in `MIN..MAX + 1`, both of which the float holds exactly.
            unsafe { in_range.to_int_unchecked::<$integer>() }
        })
    };
}

macro_rules! convert {
    ($lanes:ident, $to:ident, $from:ty, $to_integer:ident) => {
        match $to {
            Ty::F32 => cast!($lanes, $from, f32),
            Ty::F64 => cast!($lanes, $from, f64),
            Ty::I32 => $to_integer!($lanes, $from, i32),
            Ty::U32 => $to_integer!($lanes, $from, u32),
            Ty::I64 => $to_integer!($lanes, $from, i64),
            Ty::Bool => unreachable!("conversion to bool"),
        }
    };
}

macro_rules! cast {
    ($lanes:ident, $from:ty, $to:ty) => {
        $lanes.map1(|a: $from| a as $to)
    };
}

impl Lanes {
    /// # Safety
    /// Each pointer is aligned and valid for the chunks that it covers, in the lane type that the
    /// instruction given to [`Lanes::compute`] has there.
    #[inline(always)]
    pub unsafe fn new(result: *mut u8, operands: [Source; 3], chunks: usize, width: Width) -> Self {
        Self { result, operands, chunks, width }
    }

    /// Runs `instr`, which has operands, the first of type `from`.
    pub fn compute(&self, instr: &Instr, from: Ty, to: Ty) {
        let is_wide = to.is_wide();
        match *instr {
            Instr::Unary(Unary::Not, _) => self.map1(|a: u32| !a),
            Instr::Unary(Unary::RoundToF16, _) => self.round_to_f16(),
            Instr::Bitcast(_) | Instr::Unary(Unary::Rarely, _)
                if self.operands[0].start == self.result => {}
            Instr::Bitcast(_) if is_wide => self.map1(|a: u64| a),
            Instr::Bitcast(_) | Instr::Unary(Unary::Rarely, _) => self.map1(|a: u32| a),
            Instr::Unary(op, _) if is_wide => float_unary!(self, op, f64),
            Instr::Unary(op, _) => float_unary!(self, op, f32),
            Instr::Binary(op, ..) => match to {
                Ty::F32 => float_binary!(self, op, f32),
                Ty::F64 => float_binary!(self, op, f64),
                Ty::I32 => integer_binary!(self, op, i32, u32),
                Ty::U32 | Ty::Bool => integer_binary!(self, op, u32, u32),
                Ty::I64 => integer_binary!(self, op, i64, u64),
            },
            Instr::Compare(op, ..) => match from {
                Ty::F32 => self.compare::<f32>(op),
                Ty::F64 => self.compare::<f64>(op),
                Ty::I32 => self.compare::<i32>(op),
                Ty::U32 | Ty::Bool => self.compare::<u32>(op),
                Ty::I64 => self.compare::<i64>(op),
            },
            Instr::MulAdd(..) if is_wide => self.map3(f64::mul_add),
            Instr::MulAdd(..) => self.map3(f32::mul_add),
            Instr::Select(..) if is_wide => self.select::<u64>(),
            Instr::Select(..) => self.select::<u32>(),
            Instr::Convert(_) => match from {
                Ty::F32 => convert!(self, to, f32, truncate),
                Ty::F64 => convert!(self, to, f64, truncate),
                Ty::I32 => convert!(self, to, i32, cast),
                Ty::U32 => convert!(self, to, u32, cast),
                Ty::I64 if to == Ty::F32 => self.map1(rounded_once),
                Ty::I64 => convert!(self, to, i64, cast),
                Ty::Bool => unreachable!("conversion from bool"),
            },
            _ => unreachable!("{instr:?} is not arithmetic"),
        }
    }

    #[inline(always)]
    fn compare<T: Copy + PartialOrd>(&self, op: Compare) {
        match op {
            Compare::Eq => self.map2(|a: T, b| mask(a == b)),
            Compare::Ne => self.map2(|a: T, b| mask(a != b)),
            Compare::Lt => self.map2(|a: T, b| mask(a < b)),
            Compare::Le => self.map2(|a: T, b| mask(a <= b)),
        }
    }

    #[inline(always)]
    fn select<T: Copy + Default>(&self) {
        self.map3(|condition: i32, a: T, b: T| if condition < 0 { a } else { b });
    }

    fn round_to_f16(&self) {
        self.each_chunk(
            #[inline(always)]
            |lanes, chunk| {
                let mut values = lanes.read::<f32>(0, chunk);
                let mut halves = [f16::ZERO; CHUNK];
                halves.convert_from_f32_slice(&values);
                halves.convert_to_f32_slice(&mut values);
                lanes.write(chunk, |lane| values[lane]);
            },
        );
    }

    /// Horner's rule, from the first operand and at the second.
    ///
    /// # Safety
    /// At each offset from `scratch` lies a coefficient of type `ty`.
    pub unsafe fn polynomial(&self, scratch: *const u8, offsets: &[usize], ty: Ty) {
        // SAFETY: the caller's.
        unsafe {
            match ty {
                Ty::F64 => self.horner(scratch, offsets, f64::mul_add),
                _ => self.horner(scratch, offsets, f32::mul_add),
            }
        }
    }

    unsafe fn horner<T: Copy + Default>(
        &self,
        scratch: *const u8,
        offsets: &[usize],
        mul_add: impl Fn(T, T, T) -> T,
    ) {
        self.each_chunk(
            #[inline(always)]
            move |lanes, chunk| {
                let (mut sums, x) = (lanes.read::<T>(0, chunk), lanes.read::<T>(1, chunk));
                for &offset in offsets {
                    // SAFETY: the caller's.
                    let coefficient = unsafe { *scratch.add(offset).cast::<T>() };
                    (0..CHUNK)
                        .for_each(|lane| sums[lane] = mul_add(sums[lane], x[lane], coefficient));
                }
                lanes.write(chunk, |lane| sums[lane]);
            },
        );
    }

    fn map1<A: Copy, R: Copy + Default>(&self, f: impl Fn(A) -> R) {
        self.each_chunk(
            #[inline(always)]
            |lanes, chunk| {
                let a = lanes.read(0, chunk);
                lanes.write(chunk, |lane| f(a[lane]));
            },
        );
    }

    fn map2<A: Copy, R: Copy + Default>(&self, f: impl Fn(A, A) -> R) {
        self.each_chunk(
            #[inline(always)]
            |lanes, chunk| {
                let (a, b) = (lanes.read(0, chunk), lanes.read(1, chunk));
                lanes.write(chunk, |lane| f(a[lane], b[lane]));
            },
        );
    }

    fn map3<A: Copy, B: Copy, R: Copy + Default>(&self, f: impl Fn(A, B, B) -> R) {
        self.each_chunk(
            #[inline(always)]
            |lanes, chunk| {
                let (a, b, c) = (lanes.read(0, chunk), lanes.read(1, chunk), lanes.read(2, chunk));
                lanes.write(chunk, |lane| f(a[lane], b[lane], c[lane]));
            },
        );
    }

    #[inline(always)]
    fn each_chunk(&self, body: impl Fn(Self, usize)) {
        self.width.run(
            #[inline(always)]
            move || {
                let lanes = *self;
                for chunk in 0..lanes.chunks {
                    body(lanes, chunk);
                }
            },
        );
    }

    #[inline(always)]
    fn read<T: Copy>(self, operand: usize, chunk: usize) -> [T; CHUNK] {
        let Source { start, advances } = self.operands[operand];
        let step = usize::from(advances) * size_of::<[T; CHUNK]>();
        // SAFETY: the contract of `new`.
        unsafe { start.add(chunk * step).cast::<[T; CHUNK]>().read() }
    }

    #[inline(always)]
    fn write<T: Copy + Default>(self, chunk: usize, f: impl Fn(usize) -> T) {
        let mut values = [T::default(); CHUNK];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = f(lane);
        }
        // SAFETY: the contract of `new`.
        unsafe { self.result.cast::<[T; CHUNK]>().add(chunk).write(values) };
        // Keeps the compiler from vectorizing across chunks, with gathers, rather than within one.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    }
}
