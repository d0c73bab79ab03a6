//! Kernels whose addresses depend on data: index checks, gathers and scatters.

use super::reduce::reduce;
use crate::gpu::choose::{BUSY_LANES, Chooser};
use crate::gpu::shader::ShaderBuilder;
use crate::gpu::{Check, Dispatch, Sequence};
use crate::ir::{Builder, Fold, Ty, Val};
use crate::{DType, IndexedAxis, Kernel, Launch, Layout, Operand, Place, narrow};

/// The indices that one dispatch of a scatter goes through.
const SCATTER_RUN: usize = 4096;

/// So many are loaded together, and mostly passed over together.
const SCATTER_BATCH: usize = 8;

/// A check is a reduction that finds the first bad position, and then the index there.
pub fn check(
    launch: &Launch,
    number: usize,
    bound: usize,
    chooser: &Chooser<'_>,
    sequence: &mut Sequence,
) {
    let (dtype, builder) = (launch.inputs[0].dtype, Builder::default());
    let (index, position) = (builder.load(dtype), builder.load(DType::U32));
    let low = index.convert(Ty::U32);
    let high =
        if dtype == DType::I64 { (index >> 32.0).convert(Ty::U32) } else { low.constant(0.0) };
    let is_bad = index.lt(0.0) | high.ne(0.0) | low.ge(bound as i64);
    let first = is_bad.select(position, i64::from(u32::MAX)).reduce(Fold::Min);
    let [low_there, high_there] =
        [low, high].map(|half| position.eq(first).select(half, 0.0).reduce(Fold::Max));
    [low, first, low_there, high_there]
        .into_iter()
        .for_each(|value| builder.store(value, DType::U32));

    // A single index has no axis yet.
    let shape = [&[1], launch.shape()].concat();
    let lifted =
        |operand: &Operand| Operand { layout: operand.layout.broadcast(&shape), ..*operand };
    let positions = Operand { place: Place::Position, ..lifted(&launch.outputs[0]) };
    let verdict = sequence.add_scratch(&[Check::BYTES / 4], DType::U32);
    let words = (0..3).map(|word| Operand {
        layout: Layout::new(&shape, shape.iter().map(|_| 0), word),
        ..verdict
    });
    let search = Launch {
        kernel: Kernel::Reduce { program: builder.finish(), reduced: vec![true; shape.len()] },
        inputs: vec![lifted(&launch.inputs[0]), positions],
        outputs: [lifted(&launch.outputs[0])].into_iter().chain(words).collect(),
        ..launch.clone()
    };
    reduce(&search, chooser, sequence);
    let Place::Slot(slot) = verdict.place else { unreachable!("scratch is in memory") };
    sequence.checks.push(Check {
        after: sequence.dispatches.len(),
        slot,
        launch: number,
        bound,
        dtype,
    });
}

/// The position of an operand's element, moved along the axis. Indices were checked; the limit keeps
/// any others in bounds.
fn moved<'s>(
    s: &'s ShaderBuilder,
    operand: &Operand,
    at: &[Val<'s>],
    index: Val<'s>,
    axis: IndexedAxis,
) -> Val<'s> {
    s.address(&operand.layout, at)
        + index.at_most(s.parameter(axis.size - 1)) * s.parameter(axis.stride as usize)
}

pub fn gather(launch: &Launch, axis: IndexedAxis, chooser: &Chooser<'_>) -> Dispatch {
    let (source, indices, output) = (&launch.inputs[0], &launch.inputs[1], &launch.outputs[0]);
    let (count, workgroup) = (output.layout.count(), chooser.workgroup());
    let shader = ShaderBuilder::default();
    let s = &shader;
    let nth = s.group() * s.constant(workgroup) + s.lane();
    s.when(nth.lt(s.parameter(count)), || {
        let (at, from) = (s.unravel(nth, launch.shape()), s.memory(source));
        let address = moved(s, source, &at, s.read(indices, &at, 1)[0], axis);
        s.write(output, &at, &s.load(from, address, 1));
    });
    shader.finish(workgroup as u32, count.div_ceil(workgroup))
}

/// Atomic additions would make the order, and so the bits, depend on timing. Instead a lane goes
/// through a whole line of indices, and adds those that fall to it: the ones in its bucket.
pub fn scatter_add(
    launch: &Launch,
    axis: IndexedAxis,
    chooser: &Chooser<'_>,
    sequence: &mut Sequence,
) {
    let (addend, indices, output) = (&launch.inputs[0], &launch.inputs[1], &launch.outputs[0]);
    let mut lines = launch.shape().to_vec();
    let length = std::mem::replace(&mut lines[axis.axis], 1);
    let (line_count, workgroup) = (lines.iter().product::<usize>(), chooser.workgroup());
    let buckets = (BUSY_LANES / line_count).clamp(1, axis.size).next_power_of_two();
    let ty = output.dtype.ty();

    for start in (0..length).step_by(SCATTER_RUN) {
        let shader = ShaderBuilder::default();
        let s = &shader;
        let (bucket, line) =
            (s.group() * s.constant(workgroup) + s.lane()).div_rem(s.parameter(line_count));
        let mask = s.parameter(buckets - 1);
        s.when(bucket.le(mask), || {
            let mut at = s.unravel(line, &lines);
            let (none, zero) = (s.constant(u32::MAX as usize), s.values.bits(ty, 0));
            // Additions to one element in a row meet in a register first, which is faster and more
            // accurate.
            let (target, total) = (s.variable(none), s.variable(zero));
            let flush = |at: &[Val<'_>]| {
                s.when(target.get().ne(none), || {
                    let (to, address) =
                        (s.memory(output), moved(s, output, at, target.get(), axis));
                    s.store(
                        to,
                        address,
                        &[narrow(s.load(to, address, 1)[0] + total.get(), output.dtype)],
                    );
                });
            };
            let line_start = at.clone();
            let end = s.parameter(length.min(start + SCATTER_RUN));
            s.repeat(s.parameter(start), end, s.constant(SCATTER_BATCH), |first| {
                let batch = (0..SCATTER_BATCH).map(|nth| {
                    let position = first + s.constant(nth);
                    at[axis.axis] = position.at_most(end - 1.0);
                    let index = s.read(indices, &at, 1)[0];
                    (at.clone(), index, (index & mask).eq(bucket) & position.lt(end))
                });
                let batch: Vec<_> = batch.collect();
                let has_any = batch.iter().map(|entry| entry.2).reduce(|any, next| any | next);
                s.when(has_any.expect("a batch is not empty"), || {
                    for (at, index, is_ours) in batch {
                        s.when(is_ours, || {
                            let term = s.read(addend, &at, 1)[0];
                            s.when(index.ne(target.get()), || {
                                flush(&line_start);
                                target.set(index);
                                total.set(zero);
                            });
                            total.set(total.get() + term);
                        });
                    }
                });
            });
            flush(&line_start);
        });
        sequence
            .dispatches
            .push(shader.finish(workgroup as u32, (line_count * buckets).div_ceil(workgroup)));
    }
}
