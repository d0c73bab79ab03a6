//! Turns a program into the machine's ops, and gives a place to each value that leaves the accumulator.

use super::machine::{NOWHERE, Op, Place};
use super::operations::Code;
use crate::cpu::routine::stage::Stage;
use crate::ir::{Binary, Compare, Instr, Program, Ty, Unary};
use smallvec::SmallVec;

/// A program for the machine.
#[derive(Default)]
pub struct Translation {
    /// Sorted by stage.
    ops: Vec<Op>,
    /// Where the ops of each [`Stage`] start, and where the last one's end.
    bounds: [usize; 4],
    /// The values that have a lane for each element of a tile. They take the first places.
    pub streams: Vec<Stream>,
    /// The stream of each output.
    pub outputs: Vec<usize>,
    /// The constants and arguments, whose strips are filled before any op runs.
    pub uniforms: Vec<(Place, Instr, Ty)>,
    pub places: usize,
    /// Whether some value takes 64 bits, so that a strip has half as many lanes.
    pub is_wide: bool,
}

/// An input or an output.
pub struct Stream {
    pub input: Option<usize>,
    pub stage: Stage,
    /// A `Bool` is a 32-bit mask.
    pub lane_bytes: usize,
}

/// A value, behind any casts that keep its bits.
#[derive(Clone, Default)]
struct Node {
    operands: SmallVec<usize, 3>,
    users: SmallVec<usize, 4>,
    /// The reads that are still to come.
    uses: usize,
    place: Option<Place>,
    /// The stream that a value is read from or computed for.
    stream: Option<Place>,
    is_done: bool,
}

struct Translator<'a> {
    program: &'a Program,
    stages: &'a [Stage],
    nodes: Vec<Node>,
    translation: Translation,
    /// The value in the accumulator. The last op left it there.
    held: Option<usize>,
    /// Strips whose values are dead.
    free: Vec<Place>,
}

impl Translation {
    pub fn new(program: &Program, stages: &[Stage]) -> Self {
        let is_wide = program.instrs.iter().any(|(_, ty)| ty.is_wide());
        let mut translator = Translator {
            program,
            stages,
            nodes: vec![Node::default(); stages.len()],
            translation: Self { is_wide, ..Self::default() },
            held: None,
            free: Vec::new(),
        };
        let origins = translator.link();
        let copies = translator.place_streams(&origins);
        for stage in [Stage::Call, Stage::Row, Stage::Column] {
            translator.translation.bounds[stage as usize] = translator.translation.ops.len();
            translator.emit_stage(stage);
        }
        for (value, stream) in copies {
            let load = translator.nodes[value].place.expect("a value that is still needed is kept");
            translator.translation.ops.push(Op { load, ..Op::new(Code::Keep, load) });
            translator.store_to_stream(value, stream);
        }
        translator.translation.bounds[3] = translator.translation.ops.len();
        translator.translation
    }

    /// The ops of the stages from `outer` to `inner`.
    pub fn of(&self, outer: Stage, inner: Stage) -> &[Op] {
        &self.ops[self.bounds[outer as usize]..self.bounds[inner as usize + 1]]
    }
}

impl Op {
    fn new(code: Code, operand: Place) -> Self {
        Self { load: NOWHERE, code, operands: [operand; 2], is_last: true, store: NOWHERE }
    }
}

impl Translator<'_> {
    /// Finds each value's operands and users, and gives the node that stands for it.
    fn link(&mut self) -> Vec<usize> {
        let mut origins: Vec<usize> = Vec::with_capacity(self.nodes.len());
        for (value, &(instr, ty)) in self.program.instrs.iter().enumerate() {
            let same_bits = match instr {
                Instr::Bitcast(a) | Instr::Unary(Unary::Rarely, a) => Some(a),
                Instr::Convert(a) => Some(a).filter(|&a| {
                    let from = self.program.ty(a);
                    from == ty || matches!([from, ty], [Ty::I32 | Ty::U32, Ty::I32 | Ty::U32])
                }),
                _ => None,
            };
            origins.push(same_bits.map_or(value, |a| origins[a.index()]));
            self.nodes[value].is_done = same_bits.is_some();
            for operand in instr.operands().into_iter().filter(|_| same_bits.is_none()) {
                let operand = origins[operand.index()];
                self.nodes[value].operands.push(operand);
                self.nodes[operand].users.push(value);
                self.nodes[operand].uses += 1;
            }
        }
        origins
    }

    /// Places inputs, outputs and uniforms. Gives the outputs that do not vary along a row, with their streams.
    fn place_streams(&mut self, origins: &[usize]) -> Vec<(usize, Place)> {
        for (value, &(instr, _)) in self.program.instrs.iter().enumerate() {
            if let Instr::Load(input) = instr {
                self.nodes[value].stream = Some(self.add_stream(value, Some(input as usize)));
            }
        }
        let mut copies = Vec::new();
        for &(output, _) in &self.program.outputs {
            let value = origins[output.index()];
            let known = self.nodes[value].stream.filter(|_| self.stages[value] == Stage::Column);
            let stream = known.unwrap_or_else(|| self.add_stream(value, None));
            if self.stages[value] == Stage::Column {
                self.nodes[value].stream = Some(stream);
            } else {
                self.nodes[value].uses += 1;
                copies.push((value, stream));
            }
            self.translation.outputs.push(stream as usize);
        }
        // The first strip stands for the operands that an op lacks, so there must be one.
        self.add_place();
        for (value, &(instr, ty)) in self.program.instrs.iter().enumerate() {
            let place = match instr {
                Instr::Const(_) | Instr::Scalar(_) => {
                    let place = self.add_place();
                    self.translation.uniforms.push((place, instr, ty));
                    Some(place)
                }
                Instr::Load(_) if !self.is_spread(value) || self.nodes[value].uses == 0 => {
                    self.nodes[value].stream
                }
                _ => continue,
            };
            (self.nodes[value].place, self.nodes[value].is_done) = (place, true);
        }
        copies
    }

    fn add_stream(&mut self, value: usize, input: Option<usize>) -> Place {
        let stage = if input.is_some() { self.stages[value] } else { Stage::Column };
        let lane_bytes = if self.program.instrs[value].1.is_wide() { 8 } else { 4 };
        self.translation.streams.push(Stream { input, stage, lane_bytes });
        self.add_place()
    }

    fn add_place(&mut self) -> Place {
        self.translation.places += 1;
        self.translation.places as Place - 1
    }

    /// Whether the value's strips lie otherwise than its stream does.
    fn is_spread(&self, value: usize) -> bool {
        self.translation.is_wide && !self.program.instrs[value].1.is_wide()
    }

    /// Follows each value with one that reads it, where there is one that waits for nothing else.
    fn emit_stage(&mut self, stage: Stage) {
        self.held = None;
        for first in 0..self.nodes.len() {
            let mut next = Some(first).filter(|&value| self.is_ready(value, stage));
            while let Some(value) = next {
                self.nodes[value].is_done = true;
                next = self.nodes[value]
                    .users
                    .iter()
                    .copied()
                    .find(|&user| self.is_ready(user, stage));
                self.emit(value);
                self.keep(value, next);
            }
        }
    }

    fn is_ready(&self, value: usize, stage: Stage) -> bool {
        let node = &self.nodes[value];
        let has_operands = node.operands.iter().all(|&operand| self.nodes[operand].is_done);
        !node.is_done && self.stages[value] == stage && has_operands
    }

    /// The code by which `value` reads `held` from the accumulator, and which of its operands that is.
    fn chained(&self, value: usize, held: usize) -> Option<(Code, usize)> {
        let (instr, ty) = self.program.instrs[value];
        let position = self.nodes[value].operands.iter().position(|&operand| operand == held)?;
        let from = self.program.ty(*instr.operands().last()?);
        let is_second_as_first = position == 1 && commutes(instr);
        Some((Code::of(instr, from, ty, if is_second_as_first { 0 } else { position })?, position))
    }

    fn emit(&mut self, value: usize) {
        let mut operands = self.nodes[value].operands.clone();
        let Some(&first) = operands.first() else {
            let stream = self.nodes[value].stream.expect("only a load has no operands");
            return self.translation.ops.push(Op::new(Code::Spread, stream));
        };
        let place = |value: usize| self.nodes[value].place.expect("a value that is read is kept");
        let ((code, position), load) = match self.held.and_then(|held| self.chained(value, held)) {
            Some(chained) => (chained, NOWHERE),
            None => {
                (self.chained(value, first).expect("any first operand has a code"), place(first))
            }
        };
        operands.remove(position);
        let mut op = Op { load, ..Op::new(code, self.translation.streams.len() as Place) };
        for (slot, &operand) in op.operands.iter_mut().zip(&operands) {
            *slot = place(operand);
        }
        if operands.last().is_some_and(|&addend| self.stages[addend] == Stage::Call) {
            self.continue_polynomial(&mut op);
        }
        self.translation.ops.push(op);
        for operand in self.nodes[value].operands.clone() {
            self.release(operand);
        }
    }

    fn continue_polynomial(&mut self, op: &mut Op) {
        op.code = match op.code {
            Code::MulAddF32 => Code::HornerF32,
            Code::MulAddF64 => Code::HornerF64,
            _ => return,
        };
        if let Some(last) = self.translation.ops.last_mut() {
            last.is_last = last.code != op.code || last.store != NOWHERE || op.load != NOWHERE;
        }
    }

    fn release(&mut self, value: usize) {
        let node = &mut self.nodes[value];
        node.uses -= 1;
        if node.uses == 0 && self.stages[value] == Stage::Column && node.place != node.stream {
            self.free.extend(node.place);
        }
    }

    /// Stores the value that was just computed, unless `next` is its only reader and takes it as it is.
    fn keep(&mut self, value: usize, next: Option<usize>) {
        self.held = Some(value);
        let is_load = self.nodes[value].operands.is_empty();
        let stream = self.nodes[value].stream.filter(|_| !is_load);
        let is_chained = next.is_some_and(|next| self.chained(next, value).is_some());
        if stream.is_some() && !self.is_spread(value) {
            self.nodes[value].place = stream;
        } else if self.nodes[value].uses > usize::from(is_chained) {
            // Nothing is free before the last stage, whose ops run again and again.
            let place = self.free.pop().unwrap_or_else(|| self.add_place());
            self.nodes[value].place = Some(place);
            self.translation.ops.last_mut().expect("an op computed it").store = place;
        }
        if let Some(stream) = stream {
            self.store_to_stream(value, stream);
        }
    }

    fn store_to_stream(&mut self, value: usize, stream: Place) {
        match self.is_spread(value) {
            true => self.translation.ops.push(Op::new(Code::Pack, stream)),
            false => self.translation.ops.last_mut().expect("an op computed it").store = stream,
        }
    }
}

/// Whether the first two operands may change places.
fn commutes(instr: Instr) -> bool {
    use Binary::{Add, And, Mul, Or, Xor};
    matches!(
        instr,
        Instr::Binary(Add | Mul | And | Or | Xor, ..)
            | Instr::Compare(Compare::Eq | Compare::Ne, ..)
            | Instr::MulAdd(..)
    )
}
