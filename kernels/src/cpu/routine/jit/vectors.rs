//! Instruction selection for arithmetic. It works on several vectors at once and emits each
//! instruction for all of them in turn, which interleaves their dependency chains.

use super::graph::{Graph, Id, Kind};
use super::opcodes::{Fused, Op, Target, View};
use crate::cpu::routine::stage::Stage;
use crate::ir::{Binary, Compare, Fold, Ty, Unary};
use smallvec::SmallVec;

/// The registers of a value: one for each vector, or two if it is 64 bits wide. A value that is
/// the same in every vector lists them once. A mask is as wide as the type that it is used with.
pub type Parts = SmallVec<Id, 8>;

/// The register at `index`, with the list repeated as needed.
pub fn part(parts: &[Id], index: usize) -> Id {
    parts[index % parts.len()]
}

/// Rounding control: to nearest even, down and up, without raising the inexact flag.
const NEAREST: u8 = 8;
const DOWN: u8 = 9;
const UP: u8 = 10;

impl Graph {
    pub fn emit(&mut self, kind: Kind, sources: &[&[Id]], mask: Option<&[Id]>) -> Parts {
        let count = sources.iter().chain(&mask).map(|parts| parts.len()).max().unwrap_or(0);
        let emit_one = |index| {
            let ids = [0, 1, 2].map(|source| part(sources[source.min(sources.len() - 1)], index));
            self.add(kind, &ids[..sources.len()], mask.map(|mask| part(mask, index)), Stage::Call)
        };
        (0..count).map(emit_one).collect()
    }

    pub fn op(&mut self, op: Op, sources: &[&[Id]]) -> Parts {
        self.emit(Kind::Compute(op, None), sources, None)
    }

    pub fn op_with(&mut self, op: Op, sources: &[&[Id]], immediate: u8) -> Parts {
        self.emit(Kind::Compute(op, Some(immediate)), sources, None)
    }

    /// `bits` in every lane.
    pub fn splat(&mut self, ty: Ty, bits: u64) -> Parts {
        [match ty {
            Ty::Bool => self.constant([bits.wrapping_neg(); 8], View::Mask),
            Ty::F64 | Ty::I64 => self.constant([bits; 8], View::Full),
            Ty::F32 | Ty::I32 | Ty::U32 => self.constant([bits << 32 | bits; 8], View::Full),
        }]
        .into()
    }

    pub fn unary(&mut self, op: Unary, ty: Ty, a: &[Id]) -> Parts {
        let round = if ty.is_wide() { Op::RoundF64 } else { Op::RoundF32 };
        let sign = ty.float_bits(-0.0);
        match op {
            Unary::Neg => self.with_constant(Op::Xor, a, ty, sign),
            Unary::Abs => self.with_constant(Op::And, a, ty, sign - 1),
            Unary::Sqrt => self.op(if ty.is_wide() { Op::SqrtF64 } else { Op::SqrtF32 }, &[a]),
            Unary::Round => self.op_with(round, &[a], NEAREST),
            Unary::Floor => self.op_with(round, &[a], DOWN),
            Unary::Ceil => self.op_with(round, &[a], UP),
            Unary::RoundToF16 => {
                let halves = self.op_with(Op::F32ToF16, &[a], 0);
                self.op(Op::F16ToF32, &[&halves])
            }
            Unary::Not if self.target == Target::Avx2 => self.with_constant(Op::MaskXor, a, ty, 1),
            Unary::Not => self.op(Op::MaskNot, &[a]),
            Unary::Rarely => a.into(),
        }
    }

    fn with_constant(&mut self, op: Op, a: &[Id], ty: Ty, bits: u64) -> Parts {
        let constant = self.splat(ty, bits);
        self.op(op, &[a, &constant])
    }

    pub fn binary(&mut self, op: Binary, ty: Ty, a: &[Id], b: &[Id]) -> Parts {
        match (self.target, ty, op) {
            (Target::Avx2, Ty::I64, Binary::Mul) => self.multiply_by_halves(a, b),
            (Target::Avx2, Ty::I64, Binary::Min | Binary::Max) => {
                let is_less = self.compare(Compare::Lt, ty, a, b);
                let (if_less, otherwise) = if op == Binary::Min { (a, b) } else { (b, a) };
                self.select(ty, &is_less, if_less, otherwise)
            }
            _ => self.op(binary_op(op, ty), &[a, b]),
        }
    }

    fn multiply_by_halves(&mut self, a: &[Id], b: &[Id]) -> Parts {
        let [a_high, b_high] = [a, b].map(|x| self.op_with(Op::ShiftRight64By, &[x], 32));
        let factors: [[&[Id]; 2]; 3] = [[a, b], [&a_high, b], [a, &b_high]];
        let [low, left, right] = factors.map(|factors| self.op(Op::MulLowHalves, &factors));
        let middle = self.op(Op::AddI64, &[&left, &right]);
        let high = self.op_with(Op::ShiftLeft64By, &[&middle], 32);
        self.op(Op::AddI64, &[&high, &low])
    }

    /// A shift by a constant, or `None` if `op` is no shift.
    pub fn shift(&mut self, op: Binary, ty: Ty, a: &[Id], count: u8) -> Option<Parts> {
        let op = match (op, ty.is_wide()) {
            (Binary::ShiftLeft, false) => Op::ShiftLeft32By,
            (Binary::ShiftLeft, true) => Op::ShiftLeft64By,
            (Binary::ShiftRight, false) => Op::ShiftRight32By,
            (Binary::ShiftRight, true) => Op::ShiftRight64By,
            (Binary::ShiftRightSigned, _) => Op::ShiftSigned32By,
            _ => return None,
        };
        Some(self.op_with(op, &[a], count))
    }

    pub fn fused(&mut self, fused: Fused, ty: Ty, sources: [&[Id]; 3]) -> Parts {
        self.emit(Kind::Fused(fused, ty.is_wide()), &sources, None)
    }

    /// A mask as wide as `ty`.
    pub fn compare(&mut self, op: Compare, ty: Ty, a: &[Id], b: &[Id]) -> Parts {
        let predicate = match op {
            Compare::Eq => 0,
            Compare::Lt => 1,
            Compare::Le => 2,
            Compare::Ne => 4,
        };
        let instruction = match ty {
            Ty::F32 => Op::CompareF32,
            Ty::F64 => Op::CompareF64,
            _ if self.target == Target::Avx2 => {
                return self.compare_without_predicate(op, ty, a, b);
            }
            Ty::I32 => Op::CompareI32,
            Ty::U32 => Op::CompareU32,
            Ty::I64 => Op::CompareI64,
            Ty::Bool => unreachable!("comparison of bools"),
        };
        self.op_with(instruction, &[a, b], predicate)
    }

    /// AVX2 compares integers only for "equal" and signed "greater".
    fn compare_without_predicate(&mut self, op: Compare, ty: Ty, a: &[Id], b: &[Id]) -> Parts {
        let (equal, greater) = if ty.is_wide() {
            (Op::Equal64, Op::GreaterI64)
        } else {
            (Op::Equal32, Op::GreaterI32)
        };
        let opposite = match (op, ty) {
            (Compare::Eq, _) => return self.op(equal, &[a, b]),
            (Compare::Le, Ty::U32) => {
                let larger = self.op(Op::MaxU32, &[a, b]);
                return self.op(equal, &[&larger, b]);
            }
            (Compare::Lt, Ty::U32) => self.compare(Compare::Le, ty, b, a),
            (Compare::Lt, _) => return self.op(greater, &[b, a]),
            (Compare::Le, _) => self.op(greater, &[a, b]),
            (Compare::Ne, _) => self.op(equal, &[a, b]),
        };
        self.unary(Unary::Not, Ty::Bool, &opposite)
    }

    pub fn select(&mut self, ty: Ty, mask: &[Id], then: &[Id], otherwise: &[Id]) -> Parts {
        if ty == Ty::Bool {
            let set = self.op(Op::MaskAnd, &[mask, then]);
            let clear = self.op(Op::MaskNotAnd, &[mask, otherwise]);
            return self.op(Op::MaskOr, &[&set, &clear]);
        }
        let blend = if ty.is_wide() { Op::Blend64 } else { Op::Blend32 };
        self.emit(Kind::Compute(blend, None), &[otherwise, then], Some(mask))
    }

    /// The number `a` where `mask` is set, and zero elsewhere.
    pub fn keep(&mut self, ty: Ty, mask: &[Id], a: &[Id]) -> Parts {
        match self.target {
            Target::Avx2 => self.op(Op::And, &[mask, a]),
            Target::Avx512 => self.emit(Kind::Compute(move_op(ty), None), &[a], Some(mask)),
        }
    }

    pub fn fold(&mut self, fold: Fold, ty: Ty, a: &[Id], b: &[Id]) -> Parts {
        let op = match fold {
            Fold::Sum => Binary::Add,
            Fold::Max => Binary::Max,
            Fold::Min => Binary::Min,
        };
        let folded = self.binary(op, ty, a, b);
        if fold == Fold::Sum || !ty.is_float() {
            return folded;
        }
        let is_nan = self.compare(Compare::Ne, ty, a, a);
        match self.target {
            // All ones are a NaN.
            Target::Avx2 => self.op(Op::Or, &[&folded, &is_nan]),
            Target::Avx512 => self.select(ty, &is_nan, a, &folded),
        }
    }

    pub fn convert(&mut self, from: Ty, to: Ty, a: &[Id]) -> Parts {
        let op = match (from, to) {
            (Ty::I32 | Ty::U32, Ty::I32 | Ty::U32) => return a.into(),
            (Ty::I64, Ty::I32 | Ty::U32) if self.target == Target::Avx2 => {
                return self.low_words(a);
            }
            (Ty::I64, Ty::I32 | Ty::U32) => Op::I64ToI32,
            (Ty::I64, Ty::F32) => Op::I64ToF32,
            (Ty::I64, Ty::F64) => Op::I64ToF64,
            (Ty::I32, Ty::I64) => Op::I32ToI64,
            (Ty::I32, Ty::F32) => Op::I32ToF32,
            (Ty::I32, Ty::F64) => Op::I32ToF64,
            (Ty::U32, Ty::I64) => Op::U32ToI64,
            (Ty::U32, Ty::F32) => Op::U32ToF32,
            (Ty::U32, Ty::F64) => Op::U32ToF64,
            (Ty::F32, Ty::I32) => Op::F32ToI32,
            (Ty::F32, Ty::U32) => Op::F32ToU32,
            (Ty::F32, Ty::I64) => Op::F32ToI64,
            (Ty::F32, Ty::F64) => Op::F32ToF64,
            (Ty::F64, Ty::I32) => Op::F64ToI32,
            (Ty::F64, Ty::U32) => Op::F64ToU32,
            (Ty::F64, Ty::I64) => Op::F64ToI64,
            (Ty::F64, Ty::F32) => Op::F64ToF32,
            _ if from == to => return a.into(),
            _ => unreachable!("conversion from {from} to {to}"),
        };
        match (from.is_wide(), to.is_wide()) {
            (false, true) => {
                let high = self.op_with(Op::ExtractHalf, &[a], 1);
                self.op(op, &[&pair_up(a, &high)])
            }
            (true, false) => {
                let [low, high] = halves(&self.op(op, &[a]));
                self.op_with(Op::InsertHalf, &[&low, &high], 1)
            }
            _ => self.op(op, &[a]),
        }
    }

    /// The low 32 bits of 64-bit lanes, on AVX2.
    fn low_words(&mut self, a: &[Id]) -> Parts {
        let [low, high] = halves(a);
        let mixed = self.op_with(Op::ShufflePair, &[&low, &high], 0b10_00_10_00);
        self.join_even_quarters(&mixed)
    }

    /// Undoes the way AVX2 works on 128 bits at a time: 64-bit lanes 0 and 2 come before 1 and 3.
    pub fn join_even_quarters(&mut self, a: &[Id]) -> Parts {
        self.op_with(Op::Shuffle64, &[a], 0b11_01_10_00)
    }

    /// A mask for 32-bit lanes as one for 64-bit lanes.
    pub fn widen_mask(&mut self, mask: &[Id]) -> Parts {
        match self.target {
            Target::Avx2 => self.convert(Ty::I32, Ty::I64, mask),
            Target::Avx512 => pair_up(mask, &self.op_with(Op::MaskShiftRight, &[mask], 8)),
        }
    }

    /// The reverse of [`Self::widen_mask`].
    pub fn narrow_mask(&mut self, mask: &[Id]) -> Parts {
        match self.target {
            Target::Avx2 => self.low_words(mask),
            Target::Avx512 => {
                let [low, high] = halves(mask);
                self.op(Op::MaskJoin, &[&high, &low])
            }
        }
    }

    /// Combines all registers into one, pairwise, which keeps the dependency chain short.
    pub fn tree(&mut self, parts: &[Id], join: impl Fn(&mut Self, &[Id], &[Id]) -> Parts) -> Parts {
        let mut parts = Parts::from(parts);
        while parts.len() > 1 {
            let (left, rest) = parts.split_at(parts.len() / 2);
            let (right, odd) = rest.split_at(left.len());
            parts = join(self, left, right).into_iter().chain(odd.iter().copied()).collect();
        }
        parts
    }
}

fn pair_up(low: &[Id], high: &[Id]) -> Parts {
    low.iter().zip(high).flat_map(|(&low, &high)| [low, high]).collect()
}

/// The first and the second register of each pair.
pub fn halves(parts: &[Id]) -> [Parts; 2] {
    [0, 1].map(|half| parts.chunks(2).map(|pair| part(pair, half)).collect())
}

pub fn move_op(ty: Ty) -> Op {
    if ty.is_wide() { Op::Move64 } else { Op::Move32 }
}

pub fn binary_op(op: Binary, ty: Ty) -> Op {
    let by_type = |[f32, f64, i32, u32, i64]: [Op; 5]| match ty {
        Ty::F32 => f32,
        Ty::F64 => f64,
        Ty::I32 => i32,
        Ty::U32 | Ty::Bool => u32,
        Ty::I64 => i64,
    };
    let by_width = |narrow, wide| if ty.is_wide() { wide } else { narrow };
    let or_mask = |number, mask| if ty == Ty::Bool { mask } else { number };
    use Op::*;
    match op {
        Binary::Add => by_type([AddF32, AddF64, AddI32, AddI32, AddI64]),
        Binary::Sub => by_type([SubF32, SubF64, SubI32, SubI32, SubI64]),
        Binary::Mul => by_type([MulF32, MulF64, MulI32, MulI32, MulI64]),
        Binary::Min => by_type([MinF32, MinF64, MinI32, MinU32, MinI64]),
        Binary::Max => by_type([MaxF32, MaxF64, MaxI32, MaxU32, MaxI64]),
        Binary::Div | Binary::Quotient => by_width(DivF32, DivF64),
        Binary::And => or_mask(And, MaskAnd),
        Binary::Or => or_mask(Or, MaskOr),
        Binary::Xor => or_mask(Xor, MaskXor),
        Binary::ShiftLeft => by_width(ShiftLeft32, ShiftLeft64),
        Binary::ShiftRight => by_width(ShiftRight32, ShiftRight64),
        Binary::ShiftRightSigned => ShiftSigned32,
    }
}
