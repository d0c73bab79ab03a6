//! Instruction selection for reading inputs and writing outputs.

use super::frame;
use super::graph::{Address, Graph, Id, Kind};
use super::opcodes::{Op, Target, View};
use super::vectors::{Parts, halves, move_op, part};
use crate::DType;
use crate::cpu::routine::stage::Stage;
use crate::ir::{Compare, Fold, Ty};

/// The columns that one pass through a block covers.
#[derive(Clone, Copy)]
pub struct Span {
    pub vectors: usize,
    /// Whether the last vector is the row's last, and may reach past its end.
    pub is_tail: bool,
}

impl Span {
    /// How many registers a value of type `ty` takes, and how many of those are full.
    fn registers(self, ty: Ty) -> (usize, usize) {
        let per_vector = if ty.is_wide() { 2 } else { 1 };
        (self.vectors * per_vector, (self.vectors - usize::from(self.is_tail)) * per_vector)
    }
}

/// A register of elements as they are stored.
struct Packed {
    id: Id,
    store: Op,
    bytes: usize,
}

impl Graph {
    /// The lanes of a row's last vector that are inside the row, as a mask for `ty`.
    fn tail_mask(&mut self, ty: Ty) -> Parts {
        let lanes = self.words(std::array::from_fn(|lane| lane as u32));
        let count = self.load_uniform(Ty::I32, Address::Frame(frame::TAIL_LANES), Stage::Call);
        let mask = self.compare(Compare::Lt, Ty::I32, &lanes, &count);
        if ty.is_wide() { self.widen_mask(&mask) } else { mask }
    }

    fn words(&mut self, words: [u32; 16]) -> Parts {
        [self.constant(bytemuck::cast(words), View::Full)].into()
    }

    /// The value at `address`, in every lane.
    pub fn load_uniform(&mut self, ty: Ty, address: Address, stage: Stage) -> Parts {
        let op = if ty.is_wide() { Op::Load64ToAll } else { Op::Load32ToAll };
        let value = [self.add(Kind::Load(op, address), &[], None, stage)];
        self.finish_load(ty.dtype(), &value)
    }

    pub fn load_splat(&mut self, operand: u32, dtype: DType) -> Parts {
        let address = Address::Element { operand, offset: 0 };
        if dtype.size() >= 4 {
            return self.load_uniform(dtype.ty(), address, Stage::Row);
        }
        let first = [self.add(Kind::Load(load_op(dtype), address), &[], None, Stage::Row)];
        let all = self.op(Op::Broadcast32, &[&first]);
        self.finish_load(dtype, &all)
    }

    /// Floats past the row's end become zeros, since stray subnormals would be slow.
    pub fn load_dense(&mut self, operand: u32, dtype: DType, span: Span) -> Parts {
        let (ty, op) = (dtype.ty(), load_op(dtype));
        let (count, full) = span.registers(ty);
        let bytes = self.target.lanes() * dtype.size().min(4);
        let mut parts = Parts::new();
        for index in 0..count {
            let load = Kind::Load(op, Address::Element { operand, offset: (index * bytes) as u32 });
            let mask = (index >= full).then(|| self.tail_mask(ty)[index - full]);
            let load_mask = mask.filter(|_| self.target == Target::Avx512);
            let loaded = self.add(load, &[], load_mask, Stage::Column);
            parts.push(match mask {
                Some(mask) if load_mask.is_none() && ty.is_float() => {
                    self.keep(ty, &[mask], &[loaded])[0]
                }
                _ => loaded,
            });
        }
        self.finish_load(dtype, &parts)
    }

    fn finish_load(&mut self, dtype: DType, loaded: &[Id]) -> Parts {
        match dtype {
            DType::BF16 => self.op_with(Op::ShiftLeft32By, &[loaded], 16),
            DType::Bool => {
                let zero = self.splat(Ty::I32, 0);
                self.compare(Compare::Lt, Ty::I32, &zero, loaded)
            }
            _ => loaded.into(),
        }
    }

    /// Stores `value`. AVX2's masked stores are slow, so there a tail's last vector goes to
    /// `staging`, for the loop to copy.
    pub fn store(
        &mut self,
        operand: u32,
        dtype: DType,
        value: &[Id],
        span: Span,
        staging: u32,
        streams: bool,
    ) {
        let (count, full) = span.registers(dtype.ty());
        let parts: Parts = (0..count).map(|index| part(value, index)).collect();
        let mut offset = 0;
        for Packed { id, store, bytes } in self.pack(dtype, &parts[..full]) {
            let address = Address::Element { operand, offset };
            let bypasses_cache = streams && store != Op::Store8;
            let kind = if bypasses_cache {
                Kind::Stream(store, address)
            } else {
                Kind::Store(store, address)
            };
            self.add(kind, &[id], None, Stage::Column);
            offset += bytes as u32;
        }
        for (index, Packed { id, store, bytes }) in
            self.pack(dtype, &parts[full..]).into_iter().enumerate()
        {
            let within = (index * bytes) as u32;
            let (address, mask) = match self.target {
                Target::Avx2 => (Address::Frame(staging + within), None),
                Target::Avx512 => {
                    let address = Address::Element { operand, offset: offset + within };
                    (address, Some(self.tail_mask(dtype.ty())[index]))
                }
            };
            self.add(Kind::Store(store, address), &[id], mask, Stage::Column);
        }
    }

    fn pack(&mut self, dtype: DType, parts: &[Id]) -> Vec<Packed> {
        if parts.is_empty() {
            return Vec::new();
        }
        let (packed, store) = match (dtype, self.target) {
            (DType::F32 | DType::I32 | DType::U32, _) => (parts.into(), Op::Store32),
            (DType::F64 | DType::I64, _) => (parts.into(), Op::Store64),
            (DType::F16, _) => (self.op_with(Op::F32ToF16, &[parts], 0), Op::Store16),
            (DType::BF16, _) => (self.high_halves(parts), Op::Store16),
            (_, Target::Avx2) => {
                return parts.chunks(4).map(|four| self.pack_bytes(dtype, four)).collect();
            }
            (DType::U8 | DType::I8, Target::Avx512) => (self.op(Op::I32ToI8, &[parts]), Op::Store8),
            (DType::Bool, Target::Avx512) => {
                let ones = self.splat(Ty::U32, 0x0101_0101);
                (self.emit(Kind::Compute(Op::Move8, None), &[&ones], Some(parts)), Op::Store8)
            }
        };
        let bytes = self.target.lanes() * dtype.size().min(4);
        packed.into_iter().map(|id| Packed { id, store, bytes }).collect()
    }

    fn high_halves(&mut self, parts: &[Id]) -> Parts {
        let shifted = self.op_with(Op::ShiftRight32By, &[parts], 16);
        match self.target {
            Target::Avx2 => {
                let packed = self.op(Op::PackU32, &[&shifted, &shifted]);
                self.join_even_quarters(&packed)
            }
            Target::Avx512 => self.op(Op::I32ToI16, &[&shifted]),
        }
    }

    /// Packs one, two or four AVX2 vectors into the bytes of one register.
    fn pack_bytes(&mut self, dtype: DType, parts: &[Id]) -> Packed {
        let [even, odd] = halves(parts);
        let words = self.op(Op::PackI32, &[&even, &odd]);
        let [even, odd] = halves(&words);
        let pack = if dtype == DType::U8 { Op::PackU16 } else { Op::PackI16 };
        let mut bytes = self.op(pack, &[&even, &odd]);
        if dtype == DType::Bool {
            bytes = self.op(Op::AbsI8, &[&bytes]);
        }
        // Each vector's first four bytes are in the low 128 bits, and its others in the high ones.
        let order = self.words(std::array::from_fn(|word| (word / 2 + word % 2 * 4) as u32));
        let id = self.op(Op::Permute32, &[&order, &bytes])[0];
        let store = [Op::Store8, Op::Store16, Op::Store32][parts.len().ilog2() as usize];
        Packed { id, store, bytes: parts.len() * self.target.lanes() }
    }

    /// A variable for [`Self::accumulate`], which starts afresh in each row.
    pub fn accumulator(&mut self, fold: Fold, ty: Ty) -> Id {
        let total = self.add(Kind::Variable, &[], None, Stage::Column);
        let identity = self.splat(ty, fold.identity(ty));
        self.add(Kind::Assign(total), &identity, None, Stage::Row);
        total
    }

    /// Folds the vectors among themselves first, so that the row's chain is one step a pass.
    pub fn accumulate(&mut self, total: Id, fold: Fold, ty: Ty, value: &[Id], span: Span) {
        let parts = self.pad_tail(ty, value, fold.identity(ty), span);
        let partial = self.tree(&parts, |graph, a, b| graph.fold(fold, ty, a, b));
        let folded = self.fold(fold, ty, &partial, &[total]);
        self.add(Kind::Assign(total), &folded, None, Stage::Column);
    }

    /// Folds the lanes of an accumulator, and stores the result.
    pub fn store_total(&mut self, operand: u32, total: Id, fold: Fold, ty: Ty) {
        const SWAP_PAIRS: u8 = 0b01_00_11_10;
        const SWAP_NEIGHBOURS: u8 = 0b10_11_00_01;
        let steps = [
            (Op::ExtractHalf, 1, true),
            (Op::Shuffle64, SWAP_PAIRS, self.target == Target::Avx512),
            (Op::Shuffle32, SWAP_PAIRS, true),
            (Op::Shuffle32, SWAP_NEIGHBOURS, !ty.is_wide()),
        ];
        let mut total: Parts = [total].into();
        for (shuffle, control, _) in steps.into_iter().filter(|&(.., applies)| applies) {
            let others = self.op_with(shuffle, &[&total], control);
            total = self.fold(fold, ty, &total, &others);
        }
        let store = if ty.is_wide() { Op::StoreOne64 } else { Op::StoreOne32 };
        let address = Address::Element { operand, offset: 0 };
        self.add(Kind::Store(store, address), &total, None, Stage::Column);
    }

    pub fn leave_if_any(&mut self, mask: &[Id], span: Span) {
        let mut parts: Parts = (0..span.vectors).map(|index| part(mask, index)).collect();
        if span.is_tail {
            let inside = self.tail_mask(Ty::Bool);
            parts[span.vectors - 1] =
                self.op(Op::MaskAnd, &[&parts[span.vectors - 1..], &inside])[0];
        }
        let any = self.tree(&parts, |graph, a, b| graph.op(Op::MaskOr, &[a, b]));
        self.add(Kind::LeaveIfAny, &any, None, Stage::Column);
    }

    /// Every register of `value`, with `padding` in the lanes past the row's end.
    fn pad_tail(&mut self, ty: Ty, value: &[Id], padding: u64, span: Span) -> Parts {
        let (count, full) = span.registers(ty);
        let mut parts: Parts = (0..count).map(|index| part(value, index)).collect();
        if span.is_tail {
            let (inside, padding) = (self.tail_mask(ty), self.splat(ty, padding));
            let padded = self.select(ty, &inside, &parts[full..], &padding);
            parts[full..].copy_from_slice(&padded);
        }
        parts
    }
}

fn load_op(dtype: DType) -> Op {
    match dtype {
        DType::F16 => Op::F16ToF32,
        DType::BF16 => Op::U16ToI32,
        DType::U8 | DType::Bool => Op::U8ToI32,
        DType::I8 => Op::I8ToI32,
        _ => move_op(dtype.ty()),
    }
}
