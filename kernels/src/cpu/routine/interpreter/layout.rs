//! Gives each value a slot in scratch memory, reusing the slots of values that are dead.

use super::arithmetic::CHUNK;
use super::direct::{self, Direct};
use crate::cpu::routine::Spec;
use crate::cpu::routine::stage::{Stage, stages};
use crate::ir::{Instr, Program, Ty};

/// The scratch that a tile may fill, which leaves some of a 32 KiB L1 for inputs and outputs.
const TILE_BYTES: usize = 20 * 1024;
/// Below this, dispatch costs more than missing L1 does.
const MIN_LANES: usize = 64;
const MAX_LANES: usize = 1024;

/// Where a value lives: in one chunk if it is a `Call` value and no output, else in a whole tile.
#[derive(Clone, Copy)]
pub struct Slot {
    pub offset: usize,
    pub stage: Stage,
    pub ty: Ty,
    /// Where it lives instead, in a tile for which that cursor is [`Direct`].
    pub cursor: u8,
}

/// An instruction with its slots. Those of operands that it lacks repeat the result's.
pub struct Step {
    pub instr: Instr,
    pub result: Slot,
    pub operands: [Slot; 3],
    /// If it stands for the multiply-adds of Horner's rule, the offsets of their addends.
    pub coefficients: Vec<usize>,
}

/// A program laid out in scratch memory.
pub struct Layout {
    /// Sorted by stage.
    pub steps: Vec<Step>,
    /// Where the steps of each [`Stage`] start.
    pub stage_starts: [usize; 3],
    pub outputs: Vec<Slot>,
    pub direct: Direct,
    /// The most elements that a tile holds.
    pub lanes: usize,
    /// The offset behind the last slot.
    pub end: usize,
}

/// Bytes per lane. A `Bool` is a 32-bit mask.
pub fn lane_bytes(ty: Ty) -> usize {
    if ty.is_wide() { 8 } else { 4 }
}

impl Step {
    /// Takes in a multiply-add of its result and its second operand, so that the sum stays in registers.
    fn continue_with(&mut self, addend: Slot, result: Slot) {
        if self.coefficients.is_empty() {
            self.coefficients.push(self.operands[2].offset);
        }
        self.coefficients.push(addend.offset);
        self.result = result;
    }
}

impl Layout {
    /// Lays `program` out from offset `start`, for tiles of `lanes` or else of what suits it.
    pub fn new(program: &Program, spec: &Spec, start: usize, lanes: Option<usize>) -> Self {
        let stages = stages(program, &spec.reads);
        let mut fills_tile: Vec<bool> = stages.iter().map(|&stage| stage != Stage::Call).collect();
        for (value, _) in &program.outputs {
            fills_tile[value.index()] = true;
        }
        let mut uses = vec![0; stages.len()];
        let operands = program.instrs.iter().flat_map(|(instr, _)| instr.operands());
        for value in operands.chain(program.outputs.iter().map(|output| output.0)) {
            uses[value.index()] += 1;
        }
        let (mut slots, [uniform_bytes, tile_bytes]) =
            one_lane_slots(program, &stages, &fills_tile, uses.clone());
        let fitting = (TILE_BYTES / tile_bytes.max(1)).clamp(MIN_LANES, MAX_LANES);
        let lanes = lanes.unwrap_or(fitting.next_multiple_of(MIN_LANES));

        // The spare chunk keeps slots from lying a multiple of 4 KiB apart, where loads would
        // wait for unrelated stores.
        let pitch = lanes + CHUNK;
        let tiles_start = start + uniform_bytes * CHUNK;
        for (slot, fills_tile) in slots.iter_mut().zip(fills_tile) {
            let (start, lanes) = if fills_tile { (tiles_start, pitch) } else { (start, CHUNK) };
            slot.offset = start + slot.offset * lanes;
        }

        let direct = Direct::assign(program, &spec.writes, &mut slots);

        let mut steps: [Vec<Step>; 3] = Default::default();
        // The value of the last column step and its second operand, if the next may continue it.
        let mut open = None;
        for (index, (&(instr, _), &result)) in program.instrs.iter().zip(&slots).enumerate() {
            let mut operands = [result; 3];
            for (operand, value) in operands.iter_mut().zip(instr.operands()) {
                *operand = slots[value.index()];
            }
            let steps = &mut steps[result.stage as usize];
            if result.stage == Stage::Column {
                let term = match instr {
                    Instr::MulAdd(sum, x, _) if operands[2].stage == Stage::Call => Some((sum, x)),
                    _ => None,
                };
                let next = term.filter(|_| uses[index] == 1).map(|(_, x)| (index, x));
                let earlier = std::mem::replace(&mut open, next);
                if earlier.is_some() && earlier == term.map(|(sum, x)| (sum.index(), x)) {
                    steps.last_mut().expect("a step is open").continue_with(operands[2], result);
                    continue;
                }
            }
            steps.push(Step { instr, result, operands, coefficients: Vec::new() });
        }
        let outputs = program.outputs.iter().map(|(value, _)| slots[value.index()]).collect();
        let stage_starts = [0, steps[0].len(), steps[0].len() + steps[1].len()];
        Self {
            steps: steps.into_iter().flatten().collect(),
            stage_starts,
            outputs,
            direct,
            lanes,
            end: tiles_start + tile_bytes * pitch,
        }
    }
}

/// The slots as if each held one lane, and the bytes taken by chunks and by tiles.
fn one_lane_slots(
    program: &Program,
    stages: &[Stage],
    fills_tile: &[bool],
    mut uses: Vec<usize>,
) -> (Vec<Slot>, [usize; 2]) {
    // A slot keeps its lane width, so a result that overwrites an operand does so lane for lane.
    let mut free: [Vec<usize>; 2] = Default::default();
    let width_class = |ty: Ty| usize::from(ty.is_wide());
    let mut taken = [0; 2];
    let mut slots: Vec<Slot> = Vec::with_capacity(stages.len());
    for (&(instr, ty), &stage) in program.instrs.iter().zip(stages) {
        for operand in instr.operands() {
            let slot = slots[operand.index()];
            uses[operand.index()] -= 1;
            if uses[operand.index()] == 0 && slot.stage == Stage::Column {
                free[width_class(slot.ty)].push(slot.offset);
            }
        }
        let reused = if stage == Stage::Column { free[width_class(ty)].pop() } else { None };
        let offset = reused.unwrap_or_else(|| {
            let taken = &mut taken[usize::from(fills_tile[slots.len()])];
            *taken += lane_bytes(ty);
            *taken - lane_bytes(ty)
        });
        slots.push(Slot { offset, stage, ty, cursor: direct::NONE });
    }
    (slots, taken)
}
