//! What launches need of their buffers. Back ends check it before every run, so that a fault in a
//! plan is an error and never a stray write.

use crate::ir::Program;
use crate::{Buffer, Error, IndexedAxis, Kernel, Launch, Operand, Place};
use rustc_hash::FxHashMap;
use std::any::Any;
use std::ops::Range;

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

/// A strand, and the bytes of a slot that it keeps within.
type Stretch = (Option<usize>, Range<isize>);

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

/// Strands may share a slot that is written only if they keep to separate stretches of it.
fn check_strands(stage: &[Launch]) -> Result<(), Error> {
    if stage.iter().all(|launch| launch.strand.is_none()) {
        return Ok(());
    }
    let outputs = stage.iter().flat_map(|launch| &launch.outputs);
    let mut stretches: FxHashMap<Place, Vec<Stretch>> =
        outputs.map(|output| (output.place, Vec::new())).collect();
    for launch in stage {
        for operand in launch.reads().chain(&launch.outputs) {
            let Some(known) = stretches.get_mut(&operand.place) else { continue };
            let ((low, high), size) = (operand.layout.extent(), operand.dtype.size() as isize);
            let bytes = match launch.kernel {
                Kernel::Gather(_) | Kernel::ScatterAdd(_) => 0..isize::MAX,
                _ => low * size..(high + 1) * size,
            };
            match known.last_mut().filter(|last| last.0 == launch.strand) {
                Some((_, own)) => *own = own.start.min(bytes.start)..own.end.max(bytes.end),
                None => known.push((launch.strand, bytes)),
            }
        }
    }
    let mut neighbours = stretches.values().flat_map(|known| known.array_windows());
    let keep_apart = neighbours.all(|[(_, first), (_, next)]| first.end <= next.start);
    ensure(keep_apart, "a strand uses memory that another writes")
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Builder;
    use crate::{DType, Layout};

    /// A copy of four floats, from and to a slot and an offset.
    fn copy(strand: usize, [from, to]: [(usize, usize); 2]) -> Launch {
        let operands = |(slot, offset)| {
            let layout = Layout::new(&[4], [1], offset);
            vec![Operand { place: Place::Slot(slot), dtype: DType::F32, layout }]
        };
        Launch {
            kernel: Kernel::Map(Builder::copy(DType::F32)),
            inputs: operands(from),
            outputs: operands(to),
            scalars: Vec::new(),
            labels: Vec::new(),
            strand: Some(strand),
        }
    }

    #[test]
    fn strands_share_what_they_read_and_only_separate_stretches_of_what_they_write() {
        let beside = |second| Demands::of(&[copy(0, [(0, 0), (1, 0)]), copy(1, second)]).is_ok();
        assert!(beside([(0, 0), (2, 0)]) && beside([(0, 0), (1, 4)]) && beside([(1, 4), (2, 0)]));
        assert!(
            !beside([(0, 0), (1, 3)]) && !beside([(1, 3), (2, 0)]) && !beside([(2, 0), (0, 3)])
        );
    }
}
