//! The scalar code around the blocks: the function's entry and exit, and its loops.

use super::allocate::Allocator;
use super::assembler::{Assembler, COLUMN, COLUMNS, FRAME, Label, Pointer, ROWS, cursor};
use super::blocks::{Block, Blocks};
use super::frame;
use super::graph::Address;
use super::homes::Homes;
use super::opcodes::Target;
use crate::cpu::routine::{Read, Spec, Write};
use crate::ir::Instr;
use iced_x86::{Code, Instruction, MemoryOperand, Register};

/// The registers for pointers. All but the first two belong to the caller.
const POINTERS: [Register; 8] = {
    use Register::*;
    [R10, R11, RBX, RBP, R12, R13, R14, R15]
};
/// Counts the vectors that the rare path has left to do, or the lanes of a row's last vector.
const COUNTER: Register = Register::R9;
/// Takes over from `COLUMNS` after the entry.
const TEMPORARY: Register = Register::RCX;

macro_rules! emit {
    ($loops:ident, $code:ident) => {
        $loops.assembler().emit(Ok(Instruction::with(Code::$code)))
    };
    ($loops:ident, $code:ident, $a:expr) => {
        $loops.assembler().emit(Instruction::with1(Code::$code, $a))
    };
    ($loops:ident, $code:ident, $a:expr, $b:expr) => {
        $loops.assembler().emit(Instruction::with2(Code::$code, $a, $b))
    };
}

/// A generated function with its constants.
pub struct Function {
    pub bytes: Vec<u8>,
    /// The offset of the first instruction.
    pub entry: usize,
    pub frame_bytes: usize,
}

pub fn generate(spec: &Spec, target: Target) -> Function {
    let blocks = Blocks::new(spec, target);
    let homes = Homes::new(&blocks, frame::staging(spec.writes.len()));
    let constants = blocks.graph.constants.clone();
    let entry = constants.len();
    let assembler = Assembler::new(target, pointers(spec), constants);
    let allocator = Allocator::new(assembler, &blocks.graph, &homes);
    let mut loops = Loops { spec, blocks: &blocks, allocator, lanes: target.lanes() as i32 };
    loops.function();
    let Allocator { assembler, frame_end, .. } = loops.allocator;
    Function { bytes: assembler.finish(), entry, frame_bytes: frame_end as usize }
}

/// Gives registers to the operands that the column loop uses first, then to the others.
fn pointers(spec: &Spec) -> Vec<Pointer> {
    let mut scales = vec![None; spec.reads.len()];
    for &(instr, _) in &spec.program.instrs {
        if let Instr::Load(input) = instr
            && spec.reads[input as usize] == Read::Dense
        {
            scales[input as usize] = Some(spec.program.inputs[input as usize].size() as u32);
        }
    }
    for (write, (_, dtype)) in spec.writes.iter().zip(&spec.program.outputs) {
        scales.push((!matches!(write, Write::Fold(_))).then_some(dtype.size() as u32));
    }
    let mut pointers: Vec<_> =
        scales.into_iter().map(|scale| Pointer { register: None, scale }).collect();
    let (dense, others): (Vec<_>, Vec<_>) = pointers.iter_mut().partition(|it| it.scale.is_some());
    for (pointer, register) in dense.into_iter().chain(others).zip(POINTERS) {
        pointer.register = Some(register);
    }
    pointers
}

fn in_frame(offset: u32) -> MemoryOperand {
    MemoryOperand::with_base_displ(FRAME, offset.into())
}

struct Loops<'a> {
    spec: &'a Spec,
    blocks: &'a Blocks,
    allocator: Allocator<'a>,
    lanes: i32,
}

impl Loops<'_> {
    fn assembler(&mut self) -> &mut Assembler {
        &mut self.allocator.assembler
    }

    fn function(&mut self) {
        let blocks = self.blocks;
        let borrowed = &POINTERS[..self.assembler().pointers.len().clamp(2, POINTERS.len())][2..];
        for &register in borrowed {
            emit!(self, Push_r64, register);
        }
        self.prepare();
        self.allocator.load_constants();
        self.allocator.emit_block(&blocks.call, None);

        let row = self.assembler().here();
        self.allocator.emit_block(&blocks.row, None);
        emit!(self, Mov_r64_rm64, COLUMN, in_frame(frame::FIRST_COLUMN));
        let (columns, row_end) = (self.assembler().here(), self.assembler().label());
        let exits = self.columns(row_end);
        self.assembler().bind(row_end);
        self.allocator.emit_block(&blocks.row_end, None);
        self.next_row();
        self.assembler().jump(Code::Jne_rel32_64, row);

        for &register in borrowed.iter().rev() {
            emit!(self, Pop_r64, register);
        }
        emit!(self, VEX_Vzeroupper);
        emit!(self, Retnq);

        if let Some(rare) = &blocks.rare {
            self.rare_path(rare, &exits, columns, row_end);
        }
    }

    /// Sets up the pointers and the frame's two counts.
    fn prepare(&mut self) {
        for (operand, pointer) in self.assembler().pointers.clone().into_iter().enumerate() {
            let register = pointer.register.unwrap_or(COUNTER);
            emit!(self, Mov_r64_rm64, register, cursor(operand, 0));
            if let Some(scale) = pointer.scale {
                let row_end = MemoryOperand::with_base_index_scale(register, COLUMNS, scale);
                emit!(self, Lea_r64_m, register, row_end);
                if pointer.register.is_none() {
                    emit!(self, Mov_rm64_r64, cursor(operand, 0), register);
                }
            }
        }
        let last_lane = self.lanes - 1;
        emit!(self, Lea_r64_m, COUNTER, MemoryOperand::with_base_displ(COLUMNS, -1));
        emit!(self, And_rm64_imm8, COUNTER, last_lane);
        emit!(self, Inc_rm64, COUNTER);
        emit!(self, Mov_rm64_r64, in_frame(frame::TAIL_LANES), COUNTER);
        emit!(self, Neg_rm64, COLUMNS);
        emit!(self, Mov_rm64_r64, in_frame(frame::FIRST_COLUMN), COLUMNS);
    }

    /// Leaves the zero flag set after the last row.
    fn next_row(&mut self) {
        let Spec { reads, writes, .. } = self.spec;
        let first_total = reads.len() - self.spec.accumulators();
        let stays = |operand: usize| match operand.checked_sub(reads.len()) {
            Some(output) => matches!(writes[output], Write::Accumulate(_)),
            None => operand >= first_total,
        };
        let pointers = self.assembler().pointers.clone().into_iter().enumerate();
        for (operand, pointer) in pointers.filter(|pointer| !stays(pointer.0)) {
            if let Some(register) = pointer.register {
                emit!(self, Add_r64_rm64, register, cursor(operand, 1));
            } else {
                emit!(self, Mov_r64_rm64, TEMPORARY, cursor(operand, 1));
                emit!(self, Add_rm64_r64, cursor(operand, 0), TEMPORARY);
            }
        }
        emit!(self, Dec_rm64, ROWS);
    }

    /// Runs what is left of a row. Returns each block's exit to the rare path, with its vectors.
    fn columns(&mut self, row_end: Label) -> Vec<(usize, Label)> {
        let blocks = self.blocks;
        let mut exits = Vec::new();
        let mut exit = |loops: &mut Self, vectors| {
            let label = loops.assembler().label();
            exits.push((vectors, label));
            Some(label)
        };
        for (index, (vectors, block)) in blocks.groups.iter().enumerate() {
            let (width, skip) = (*vectors as i32 * self.lanes, self.assembler().label());
            self.jump_if_fewer(width, skip);
            let (start, exit) = (self.assembler().here(), exit(self, *vectors));
            self.allocator.emit_block(block, exit);
            emit!(self, Add_rm64_imm32, COLUMN, width);
            if index == 0 {
                emit!(self, Cmp_rm64_imm32, COLUMN, -width);
                self.assembler().jump(Code::Jle_rel32_64, start);
                self.jump_if_fewer(1, row_end);
            }
            self.assembler().bind(skip);
        }
        for (vectors, block) in &blocks.tails {
            let (before_last, skip) =
                ((*vectors as i32 - 1) * self.lanes, self.assembler().label());
            self.jump_if_fewer(before_last + 1, skip);
            let exit = exit(self, *vectors);
            self.allocator.emit_block(block, exit);
            self.finish_tail(before_last, row_end);
            self.assembler().bind(skip);
        }
        exits
    }

    /// Redoes the vectors of a block that left, one at a time, and goes back to `columns`.
    fn rare_path(
        &mut self,
        [whole, tail]: &[Block; 2],
        exits: &[(usize, Label)],
        columns: Label,
        row_end: Label,
    ) {
        let (next, partial) = (self.assembler().label(), self.assembler().label());
        for &(vectors, exit) in exits {
            self.assembler().bind(exit);
            emit!(self, Mov_rm64_imm32, COUNTER, vectors as i32);
            self.assembler().jump(Code::Jmp_rel32_64, next);
        }
        let lanes = self.lanes;
        self.assembler().bind(next);
        self.jump_if_fewer(lanes, partial);
        self.allocator.emit_block(whole, None);
        emit!(self, Add_rm64_imm32, COLUMN, lanes);
        emit!(self, Dec_rm64, COUNTER);
        self.assembler().jump(Code::Jne_rel32_64, next);
        self.assembler().jump(Code::Jmp_rel32_64, columns);

        self.assembler().bind(partial);
        self.allocator.emit_block(tail, None);
        self.finish_tail(0, row_end);
    }

    /// Jumps if fewer than `count` columns are left.
    fn jump_if_fewer(&mut self, count: i32, label: Label) {
        emit!(self, Cmp_rm64_imm32, COLUMN, -count);
        self.assembler().jump(Code::Jg_rel32_64, label);
    }

    /// Goes on to `row_end` after a tail whose last vector starts `ahead` columns on.
    ///
    /// On AVX2 that vector is staged. It is copied in two pieces of one size, which may overlap:
    /// one from its start and one up to the row's end. Every row takes the same branches.
    fn finish_tail(&mut self, ahead: i32, row_end: Label) {
        if self.assembler().target == Target::Avx2 {
            emit!(self, Mov_r64_rm64, COUNTER, in_frame(frame::TAIL_LANES));
            for lanes in [4, 2] {
                let shorter = self.assembler().label();
                emit!(self, Cmp_rm64_imm8, COUNTER, lanes);
                self.assembler().jump(Code::Jl_rel32_64, shorter);
                self.copy_staged(lanes, Register::None, 0, ahead);
                emit!(self, Mov_rm64_imm32, COLUMN, -lanes);
                self.copy_staged(lanes, COUNTER, -lanes, 0);
                self.assembler().jump(Code::Jmp_rel32_64, row_end);
                self.assembler().bind(shorter);
            }
            self.copy_staged(1, Register::None, 0, ahead);
        }
        self.assembler().jump(Code::Jmp_rel32_64, row_end);
    }

    /// Copies `lanes` of each staged vector, from lane `index + first`, to `ahead` columns on.
    fn copy_staged(&mut self, lanes: i32, index: Register, first: i32, ahead: i32) {
        for (output, write) in self.spec.writes.iter().enumerate() {
            let operand = self.spec.reads.len() + output;
            let (Write::Dense | Write::Stream, Some(scale)) =
                (write, self.assembler().pointers[operand].scale)
            else {
                continue;
            };
            let offset = i64::from(frame::staging(output)) + i64::from(first) * i64::from(scale);
            let index_scale = if index == Register::None { 1 } else { scale };
            let from = MemoryOperand::with_base_index_scale_displ_size(
                FRAME,
                index,
                index_scale,
                offset,
                1,
            );
            let to = Address::Element { operand: operand as u32, offset: ahead as u32 * scale };
            self.copy_bytes(lanes as u32 * scale, from, to);
        }
    }

    /// Copies through `TEMPORARY` or the first vector register, which is free between blocks.
    fn copy_bytes(&mut self, bytes: u32, from: MemoryOperand, to: Address) {
        let (load, store, register) = match bytes {
            1 => (Code::Mov_r8_rm8, Code::Mov_rm8_r8, Register::CL),
            2 => (Code::Mov_r16_rm16, Code::Mov_rm16_r16, Register::CX),
            4 => (Code::Mov_r32_rm32, Code::Mov_rm32_r32, Register::ECX),
            8 => (Code::Mov_r64_rm64, Code::Mov_rm64_r64, TEMPORARY),
            16 => (Code::VEX_Vmovups_xmm_xmmm128, Code::VEX_Vmovups_xmmm128_xmm, Register::XMM0),
            _ => (Code::VEX_Vmovups_ymm_ymmm256, Code::VEX_Vmovups_ymmm256_ymm, Register::YMM0),
        };
        let assembler = self.assembler();
        assembler.emit(Instruction::with2(load, register, from));
        let to = assembler.memory(to);
        assembler.emit(Instruction::with2(store, to, register));
    }
}
