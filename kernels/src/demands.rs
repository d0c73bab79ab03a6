//! What launches need of their buffers. Back ends check it before every run, so that a fault in a
//! plan is an error and never a stray write.

use crate::ir::Program;
use crate::{Buffer, Error, IndexedAxis, Kernel, Launch, Operand, Place};
use rustc_hash::FxHashMap;
use std::any::Any;

/// The sizes of the slots that a sequence of launches uses, and which of them it writes.
#[derive(Default)]
pub struct Demands {
    slots: Vec<Demand>,
    scalars: usize,
}

#[derive(Clone, Copy, Default)]
struct Demand {
    bytes: usize,
    written: bool,
}

fn ensure(condition: bool, otherwise: &str) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::InvalidLaunch(otherwise.into())) }
}

impl Demands {
    /// Fails if a launch contradicts itself, or strands get in each other's way.
    pub fn of(launches: &[Launch]) -> Result<Self, Error> {
        let mut demands = Self::default();
        Launch::stages(launches).try_for_each(check_strands)?;
        for launch in launches {
            check_operands(launch)?;
            let (mut gathered, scattered) = match launch.kernel {
                Kernel::Gather(axis) => (Some(axis), None),
                Kernel::ScatterAdd(axis) => (None, Some(axis)),
                _ => (None, None),
            };
            for operand in launch.reads() {
                demands.add(operand, gathered.take(), false)?;
            }
            for operand in &launch.outputs {
                demands.add(operand, scattered, true)?;
            }
            demands.scalars = launch.scalars.iter().fold(demands.scalars, |n, &i| n.max(i + 1));
        }
        Ok(demands)
    }

    fn add(
        &mut self,
        operand: &Operand,
        moved: Option<IndexedAxis>,
        written: bool,
    ) -> Result<(), Error> {
        let Place::Slot(slot) = operand.place else { return Ok(()) };
        let (low, high) = operand.layout.extent();
        let span = moved.map_or(0, |axis| (axis.size as isize - 1) * axis.stride);
        ensure(low + span.min(0) >= 0, "an operand starts before its buffer")?;
        if self.slots.len() <= slot {
            self.slots.resize(slot + 1, Demand::default());
        }
        let demand = &mut self.slots[slot];
        demand.bytes = demand.bytes.max((high + span.max(0) + 1) as usize * operand.dtype.size());
        demand.written |= written;
        Ok(())
    }

    /// Fails unless the slots are storage of type `S`, large enough, and unique where written.
    pub fn check<S: Any>(
        &self,
        slots: &[Buffer],
        scalars: &[u64],
        bytes: impl Fn(&S) -> usize,
    ) -> Result<(), Error> {
        ensure(slots.len() >= self.slots.len(), "too few buffers")?;
        ensure(scalars.len() >= self.scalars, "too few scalars")?;
        for (buffer, demand) in slots.iter().zip(&self.slots) {
            ensure(bytes(buffer.storage()?) >= demand.bytes, "a buffer is too small")?;
            ensure(!demand.written || buffer.is_unique(), "a shared buffer would be written")?;
        }
        Ok(())
    }
}

fn check_strands(stage: &[Launch]) -> Result<(), Error> {
    let mut writers = FxHashMap::default();
    for launch in stage.iter().filter(|launch| launch.strand.is_some()) {
        writers.extend(launch.outputs.iter().map(|output| (output.place, launch.strand)));
    }
    let keeps_out = |launch: &Launch| {
        let mut used = launch.reads().chain(&launch.outputs);
        used.all(|operand| writers.get(&operand.place).is_none_or(|&own| own == launch.strand))
    };
    ensure(stage.iter().all(keeps_out), "a strand uses a buffer that another writes")
}

fn check_operands(launch: &Launch) -> Result<(), Error> {
    ensure(!launch.outputs.is_empty() && !launch.shape().contains(&0), "nothing is written")?;
    let mut operands = launch.inputs.iter().chain(&launch.outputs);
    let agree = match (&launch.kernel, &launch.inputs[..], launch.shape()) {
        (Kernel::Custom(_), ..) => true,
        (Kernel::Sort, [keys], [lines @ .., kept]) => {
            keys.layout.shape.split_last().is_some_and(|(all, own)| own == lines && all >= kept)
                && operands.all(|o| o.layout.is_contiguous())
        }
        (Kernel::Scan, [input], [_, _, _]) => {
            input.layout.is_contiguous()
                && input.dtype == launch.outputs[0].dtype
                && input.layout == launch.outputs[0].layout
        }
        (Kernel::Scan | Kernel::Sort, ..) => false,
        (_, _, shape) => operands.all(|o| o.layout.shape[..] == *shape),
    };
    ensure(agree, "operands differ in shape")?;

    // Only a program's inputs can be computed instead of read.
    let computed = launch.program().map_or(0, |_| launch.inputs.len());
    let mut stored = launch.reads().skip(computed).chain(&launch.outputs);
    ensure(stored.all(|o| matches!(o.place, Place::Slot(_))), "an operand is not in memory")?;

    let takes = |program: &Program, inputs: &[Operand]| {
        inputs.iter().map(|input| input.dtype).eq(program.inputs.iter().copied())
            && launch.scalars.len() >= program.scalar_count()
    };
    for factor in launch.factors() {
        let fits = factor.prologue.as_ref().is_none_or(|program| takes(program, &factor.inputs));
        ensure(fits, "a factor's operands are not its prologue's")?;
        ensure(!factor.is_folded() || !factor.dtype().is_half(), "halves are folded")?;
    }
    let folded = launch.factors().iter().filter(|factor| factor.is_folded());
    ensure(folded.count() <= 1, "both factors are folded")?;

    let Some(program) = launch.program() else { return Ok(()) };
    let outputs = launch.outputs.iter().map(|output| output.dtype);
    let fits =
        takes(program, &launch.inputs) && outputs.eq(program.outputs.iter().map(|output| output.1));
    ensure(fits, "the operands are not the program's")
}
