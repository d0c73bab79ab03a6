//! Encodes instructions, and resolves addresses and jumps.

use super::graph::Address;
use super::opcodes::{Class, Op, Target, View};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind, Register};

/// The arguments, where the System V convention puts them.
pub const CURSORS: Register = Register::RDI;
pub const SCALARS: Register = Register::RSI;
pub const ROWS: Register = Register::RDX;
pub const COLUMNS: Register = Register::RCX;
pub const FRAME: Register = Register::R8;
/// The current column, counted from the row's end: minus the number that are left. It takes over
/// from `SCALARS`, which only the first block reads.
pub const COLUMN: Register = Register::RSI;
/// Holds a pointer that has no register of its own, or an address whose alignment is tested.
const ADDRESS: Register = Register::RAX;

/// How an operand's elements are found.
#[derive(Clone, Copy)]
pub struct Pointer {
    /// Where it is kept. Without a register, it stays in its cursor.
    pub register: Option<Register>,
    /// The size of an element if it points to a row's end, and `None` if to a row's only element.
    pub scale: Option<u32>,
}

/// The start of the numbered cursor, or with `field` 1 its row stride.
pub fn cursor(operand: usize, field: usize) -> MemoryOperand {
    let offset = operand * size_of::<crate::cpu::routine::Cursor>() + field * size_of::<usize>();
    MemoryOperand::with_base_displ(CURSORS, offset as i64)
}

/// An operand of a vector instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Register(u8),
    Memory(Address),
}

#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Assembler {
    pub target: Target,
    pub pointers: Vec<Pointer>,
    encoder: Encoder,
    position: usize,
    /// The operand whose pointer `ADDRESS` has. Pointers move only on the way to a label.
    addressed: Option<u32>,
    labels: Vec<usize>,
    /// Where each jump ends, and where it goes.
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    /// Starts behind `constants`.
    pub fn new(target: Target, pointers: Vec<Pointer>, constants: Vec<u8>) -> Self {
        let position = constants.len();
        let mut encoder = Encoder::new(64);
        encoder.set_buffer(constants);
        Self {
            target,
            pointers,
            encoder,
            position,
            addressed: None,
            labels: Vec::new(),
            jumps: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = self.encoder.take_buffer();
        for (end, Label(label)) in self.jumps {
            let distance = self.labels[label] as i32 - end as i32;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        bytes
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let encoded = instruction.and_then(|it| self.encoder.encode(&it, self.position as u64));
        self.position += encoded.expect("the generator emits only valid instructions");
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, Label(label): Label) {
        self.labels[label] = self.position;
        self.addressed = None;
    }

    /// A label at this position.
    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    /// `code` is a jump with a 32-bit distance.
    pub fn jump(&mut self, code: Code, label: Label) {
        self.emit(Instruction::with_branch(code, 0));
        self.jumps.push((self.position, label));
    }

    /// The operand for `address`, to be used in the very next instruction.
    pub fn memory(&mut self, address: Address) -> MemoryOperand {
        match address {
            Address::Constant(offset) => {
                MemoryOperand::with_base_displ(Register::RIP, offset.into())
            }
            Address::Frame(offset) => MemoryOperand::with_base_displ(FRAME, offset.into()),
            Address::Scalar(index) => MemoryOperand::with_base_displ(SCALARS, i64::from(index) * 8),
            Address::Element { operand, offset } => {
                let Pointer { register, scale } = self.pointers[operand as usize];
                let base = register.unwrap_or_else(|| {
                    if self.addressed.replace(operand) != Some(operand) {
                        let pointer = cursor(operand as usize, 0);
                        self.emit(Instruction::with2(Code::Mov_r64_rm64, ADDRESS, pointer));
                    }
                    ADDRESS
                });
                let (index, scale) = scale.map_or((Register::None, 1), |scale| (COLUMN, scale));
                let displacement_size = u32::from(offset != 0);
                MemoryOperand::with_base_index_scale_displ_size(
                    base,
                    index,
                    scale,
                    offset.into(),
                    displacement_size,
                )
            }
        }
    }

    /// A vector instruction on `places`, the destination first. See `Node` for `mask`.
    pub fn vector(&mut self, op: Op, places: &[Place], mask: Option<u8>, immediate: Option<u8>) {
        let encoding = op.encoding();
        let mut instruction = Instruction::default();
        instruction.set_code(encoding.code(self.target));
        for (index, (&place, &view)) in (0..).zip(places.iter().zip(encoding.views)) {
            match place {
                Place::Register(number) => {
                    instruction.set_op_register(index, self.target.register(view, number))
                }
                Place::Memory(address) => {
                    let memory = self.memory(address);
                    instruction.set_op_kind(index, OpKind::Memory);
                    instruction.set_memory_base(memory.base);
                    instruction.set_memory_index(memory.index);
                    instruction.set_memory_index_scale(memory.scale);
                    instruction.set_memory_displ_size(memory.displ_size);
                    instruction.set_memory_displacement64(memory.displacement as u64);
                }
            }
        }
        let extra = places.len() as u32;
        if let Some(immediate) = immediate {
            instruction.set_op_kind(extra, OpKind::Immediate8);
            instruction.set_immediate8(immediate);
        }
        match (mask.map(|number| self.target.register(View::Mask, number)), self.target) {
            (None, _) => {}
            (Some(mask), Target::Avx2) => instruction.set_op_register(extra, mask),
            (Some(mask), Target::Avx512) => {
                let is_store = matches!(places[0], Place::Memory(_));
                instruction.set_op_mask(mask);
                instruction
                    .set_zeroing_masking(!is_store && !matches!(op, Op::Blend32 | Op::Blend64));
            }
        }
        self.emit(Ok(instruction));
    }

    /// Copies a whole register to, from or between registers.
    pub fn copy(&mut self, class: Class, to: Place, from: Place) {
        let op = match (class, to) {
            (Class::Vector, Place::Register(_)) => Op::Move32,
            (Class::Vector, Place::Memory(_)) => Op::Store32,
            (Class::Mask, Place::Register(_)) => Op::MaskMove,
            (Class::Mask, Place::Memory(_)) => Op::StoreMask,
        };
        self.vector(op, &[to, from], None, None);
    }

    /// Does what `store` does, but past the cache if the address is aligned, as that requires.
    pub fn stream(&mut self, store: Op, address: Address, register: u8) {
        let (stream, bytes) = match store {
            Op::Store16 => (Op::Stream16, self.target.vector_bytes() / 2),
            _ => (Op::Stream32, self.target.vector_bytes()),
        };
        let places = [Place::Memory(address), Place::Register(register)];
        let (aligned, done) = (self.label(), self.label());
        let memory = self.memory(address);
        self.emit(Instruction::with2(Code::Lea_r64_m, ADDRESS, memory));
        self.addressed = None;
        self.emit(Instruction::with2(Code::Test_rm64_imm32, ADDRESS, bytes as i32 - 1));
        self.jump(Code::Je_rel32_64, aligned);
        self.vector(store, &places, None, None);
        self.jump(Code::Jmp_rel32_64, done);
        self.bind(aligned);
        self.vector(stream, &places, None, None);
        self.bind(done);
    }
}
