//! Register allocation: one pass over a block that emits it, and when registers run out evicts the
//! value whose next use is furthest off.

use super::assembler::{Assembler, Label, Place};
use super::frame::SLOT_BYTES;
use super::graph::{Address, Graph, Id, Kind, Node};
use super::homes::Homes;
use super::opcodes::{Class, Memory, Op};
use iced_x86::Code;
use smallvec::SmallVec;

const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct State {
    /// The working register that holds it.
    register: Option<u8>,
    /// Where else it is: at home, or in a spill slot.
    backup: Option<Place>,
    /// The position in the block of its next reader.
    next_use: u32,
}

/// The working registers of one class.
struct Bank {
    free: u32,
    holders: [Option<Id>; 32],
}

pub struct Allocator<'a> {
    pub assembler: Assembler,
    graph: &'a Graph,
    homes: &'a Homes,
    states: Vec<State>,
    banks: [Bank; 2],
    free_slots: Vec<u32>,
    /// Slots that are free once the instruction being emitted has read them.
    released_slots: Vec<u32>,
    /// The frame offset behind the last spill slot.
    pub frame_end: u32,
    /// The position of the instruction being emitted. What it reads cannot be evicted.
    position: u32,
    /// What that instruction reads, each with the position of the reader after it.
    reads: SmallVec<(Id, u32), 4>,
}

impl<'a> Allocator<'a> {
    pub fn new(assembler: Assembler, graph: &'a Graph, homes: &'a Homes) -> Self {
        let state = |&backup| State { register: None, backup, next_use: NEVER };
        let vectors = u32::MAX >> (32 - homes.working_registers);
        // `k0` cannot govern an instruction.
        let masks = 0b1111_1110;
        Self {
            assembler,
            graph,
            homes,
            states: homes.places.iter().map(state).collect(),
            banks: [vectors, masks].map(|free| Bank { free, holders: [None; 32] }),
            free_slots: Vec::new(),
            released_slots: Vec::new(),
            frame_end: homes.frame_end,
            position: 0,
            reads: SmallVec::new(),
        }
    }

    /// Loads the constants that are at home in a register.
    pub fn load_constants(&mut self) {
        for (id, &home) in Graph::ids(0..self.graph.len()).zip(&self.homes.places) {
            if let (Kind::Constant(offset), Some(home @ Place::Register(_))) =
                (self.graph[id].kind, home)
            {
                self.assembler.copy(Class::Vector, home, Place::Memory(Address::Constant(offset)));
            }
        }
    }

    /// Emits `block`, which may leave early for `exit`. All working registers are free afterwards.
    pub fn emit_block(&mut self, block: &[Id], exit: Option<Label>) {
        let mut later_uses = Vec::with_capacity(block.len() * 2);
        for (position, &id) in block.iter().enumerate().rev() {
            for source in self.graph[id].reads() {
                let next_use = &mut self.states[source.index()].next_use;
                if *next_use != position as u32 {
                    later_uses.push((
                        position,
                        source,
                        std::mem::replace(next_use, position as u32),
                    ));
                }
            }
        }
        for (position, &id) in block.iter().enumerate() {
            self.position = position as u32;
            while let Some((_, source, later)) = later_uses.pop_if(|entry| entry.0 == position) {
                self.reads.push((source, later));
            }
            self.emit_node(id, exit);
            self.free_slots.append(&mut self.released_slots);
        }
    }

    fn emit_node(&mut self, id: Id, exit: Option<Label>) {
        let node = &self.graph[id];
        let mask = node.mask.map(|mask| self.in_register(mask));
        let result = match node.kind {
            Kind::Load(op, address) => {
                let result = self.result_register(node.class);
                self.assembler.vector(
                    op,
                    &[Place::Register(result), Place::Memory(address)],
                    mask,
                    None,
                );
                result
            }
            Kind::Compute(op, immediate) => self.compute(node, op, mask, immediate),
            Kind::Fused(fused, is_wide) => self.fused(node, fused.forms(is_wide)),
            _ => return self.effect(node, mask, exit),
        };
        if let Some(home) = self.homes.places[id.index()] {
            self.assembler.copy(node.class, home, Place::Register(result));
        }
        self.hold(id, result);
        if self.states[id.index()].next_use == NEVER {
            self.release(id);
        }
    }

    fn compute(&mut self, node: &Node, op: Op, mask: Option<u8>, immediate: Option<u8>) -> u8 {
        let mut sources: SmallVec<Id, 3> = node.sources.into_iter().flatten().collect();
        let memory = op.encoding().memory;
        if memory == Memory::Either && self.register_of(sources[0]).is_none() {
            sources.swap(0, 1);
        }
        let mut places: SmallVec<Place, 3> = [Place::Register(0)].into();
        for (index, &source) in sources.iter().enumerate() {
            let may_be_in_memory = index + 1 == sources.len() && memory != Memory::Never;
            places.push(match may_be_in_memory && self.graph[source].class == Class::Vector {
                true => self.anywhere(source),
                false => Place::Register(self.in_register(source)),
            });
        }
        let result = self.result_register(node.class);
        places[0] = Place::Register(result);
        self.assembler.vector(op, &places, mask, immediate);
        result
    }

    /// A multiply-add overwrites one source, so that is one that dies here, or else a copy.
    fn fused(&mut self, node: &Node, [form_132, form_213, form_231]: [Op; 3]) -> u8 {
        const ADDEND: usize = 2;
        let sources = node.sources.map(|source| source.expect("a multiply-add has three sources"));
        let dies_in_register =
            |id: Id| self.states[id.index()].register.is_some() && self.later_use(id) == NEVER;
        let dying = sources.iter().position(|&id| dies_in_register(id));
        let in_memory = || sources.iter().rposition(|&id| self.register_of(id).is_none());
        let overwritten = dying.or_else(in_memory).unwrap_or(ADDEND);

        let (mut middle, mut last) = ((overwritten + 1) % 3, (overwritten + 2) % 3);
        // Of two in memory, the one that is read again sooner is worth the register.
        let urgency = |id| (self.register_of(id).is_none(), self.later_use(id));
        if urgency(sources[middle]) > urgency(sources[last]) {
            (middle, last) = (last, middle);
        }
        let form = match (overwritten, last) {
            (ADDEND, _) => form_231,
            (_, ADDEND) => form_213,
            _ => form_132,
        };
        let middle = Place::Register(self.in_register(sources[middle]));
        let last = self.anywhere(sources[last]);
        let original = self.place_of(sources[overwritten]);
        let result = match (dying, original) {
            (Some(_), Place::Register(register)) => register,
            _ => {
                let copy = self.vacant_register(Class::Vector);
                self.assembler.copy(Class::Vector, Place::Register(copy), original);
                copy
            }
        };
        self.finish_reads();
        self.assembler.vector(form, &[Place::Register(result), middle, last], None, None);
        result
    }

    fn effect(&mut self, node: &Node, mask: Option<u8>, exit: Option<Label>) {
        let register = self.in_register(node.sources[0].expect("an effect has a source"));
        let source = Place::Register(register);
        self.finish_reads();
        match node.kind {
            Kind::Store(op, address) => {
                self.assembler.vector(op, &[Place::Memory(address), source], mask, None)
            }
            Kind::Stream(op, address) => self.assembler.stream(op, address, register),
            Kind::Assign(variable) => {
                self.assembler.copy(Class::Vector, self.place_of(variable), source)
            }
            Kind::LeaveIfAny => {
                self.assembler.vector(Op::MaskTest, &[source, source], None, None);
                self.assembler.jump(Code::Jne_rel32_64, exit.expect("a common case has an exit"));
            }
            _ => unreachable!("not an effect"),
        }
    }

    fn later_use(&self, id: Id) -> u32 {
        self.reads.iter().find(|read| read.0 == id).map_or(NEVER, |read| read.1)
    }

    fn place_of(&self, id: Id) -> Place {
        let State { register, backup, .. } = self.states[id.index()];
        register.map(Place::Register).or(backup).expect("a live value is somewhere")
    }

    fn register_of(&self, id: Id) -> Option<u8> {
        match self.place_of(id) {
            Place::Register(register) => Some(register),
            Place::Memory(_) => None,
        }
    }

    fn in_register(&mut self, id: Id) -> u8 {
        self.register_of(id).unwrap_or_else(|| {
            let class = self.graph[id].class;
            let register = self.vacant_register(class);
            self.assembler.copy(class, Place::Register(register), self.place_of(id));
            self.hold(id, register);
            register
        })
    }

    /// Leaves a vector in memory, unless the next instruction reads it too and a register is free.
    fn anywhere(&mut self, id: Id) -> Place {
        let has_room = self.banks[Class::Vector as usize].free.count_ones() > 1;
        if has_room && self.later_use(id) == self.position + 1 {
            self.in_register(id);
        }
        self.place_of(id)
    }

    /// A register for the result, which may be that of a source.
    fn result_register(&mut self, class: Class) -> u8 {
        self.finish_reads();
        self.vacant_register(class)
    }

    fn finish_reads(&mut self) {
        while let Some((id, later)) = self.reads.pop() {
            self.states[id.index()].next_use = later;
            if later == NEVER {
                self.release(id);
            }
        }
    }

    fn vacant_register(&mut self, class: Class) -> u8 {
        if self.banks[class as usize].free == 0 {
            // A value that is also in memory costs no store to evict.
            let merit = |id: &Id| {
                let State { next_use, backup, .. } = self.states[id.index()];
                (next_use - self.position) * if backup.is_some() { 2 } else { 1 }
            };
            let holders = self.banks[class as usize].holders.iter().flatten().copied();
            self.evict(holders.max_by_key(merit).expect("a full bank holds something"));
        }
        self.banks[class as usize].free.trailing_zeros() as u8
    }

    fn evict(&mut self, id: Id) {
        if self.states[id.index()].backup.is_none() {
            let slot = self.free_slots.pop().unwrap_or_else(|| {
                self.frame_end += SLOT_BYTES;
                self.frame_end - SLOT_BYTES
            });
            let slot = Place::Memory(Address::Frame(slot));
            self.assembler.copy(self.graph[id].class, slot, self.place_of(id));
            self.states[id.index()].backup = Some(slot);
        }
        self.vacate(id);
    }

    fn hold(&mut self, id: Id, register: u8) {
        let bank = &mut self.banks[self.graph[id].class as usize];
        bank.free &= !(1 << register);
        bank.holders[usize::from(register)] = Some(id);
        self.states[id.index()].register = Some(register);
    }

    fn vacate(&mut self, id: Id) {
        if let Some(register) = self.states[id.index()].register.take() {
            let bank = &mut self.banks[self.graph[id].class as usize];
            bank.free |= 1 << register;
            bank.holders[usize::from(register)] = None;
        }
    }

    /// Gives up the register and the spill slot of a value that this block is done with.
    fn release(&mut self, id: Id) {
        self.vacate(id);
        if self.homes.places[id.index()].is_none()
            && let Some(Place::Memory(Address::Frame(slot))) = self.states[id.index()].backup.take()
        {
            self.released_slots.push(slot);
        }
    }
}
