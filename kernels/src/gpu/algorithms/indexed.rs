//! Kernels whose addresses depend on data: index checks, gathers and scatters.

use super::for_each_lane;
use super::reduce::reduce;
use super::sort::{Runs, SHORT_RUN};
use crate::gpu::choose::{BUSY_LANES, Chooser};
use crate::gpu::shader::ShaderBuilder;
use crate::gpu::{Check, Dispatch, Sequence};
use crate::ir::{Builder, Fold, Ty, Val};
use crate::{DType, IndexedAxis, Kernel, Launch, Layout, Operand, Place, narrow};

/// A line of up to this many indices takes less time to go through than to sort.
const LONGEST_SCANNED: usize = 16;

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
    sequence.checks.push(Check {
        after: sequence.dispatches.len(),
        slot: verdict.slot(),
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
    for_each_lane(output.layout.count(), chooser.workgroup(), |s, nth| {
        let (at, from) = (s.unravel(nth, launch.shape()), s.memory(source));
        let address = moved(s, source, &at, s.read(indices, &at, 1)[0], axis);
        s.write(output, &at, &s.load(from, address, 1));
    })
}

/// Atomic additions would make the order, and so the bits, depend on timing. Instead, a lane adds up a
/// stretch of a line of indices: all of it where there are lines enough, and otherwise one value's,
/// after a stable sort. A dispatch takes one run of each line, which bounds a lane's loop.
pub fn scatter_add(
    launch: &Launch,
    axis: IndexedAxis,
    chooser: &Chooser<'_>,
    sequence: &mut Sequence,
) {
    let (addend, indices, output) = (&launch.inputs[0], &launch.inputs[1], &launch.outputs[0]);
    let (length, workgroup) = (launch.shape()[axis.axis], chooser.workgroup());
    let is_scanned = length <= LONGEST_SCANNED || output.layout.count() / length >= BUSY_LANES;
    let sorted = (!is_scanned).then(|| sorted_lines(indices, axis.axis, workgroup, sequence));
    let (indices, places) =
        sorted.as_ref().map_or((indices, None), |[keys, places]| (keys, Some(places)));

    for start in (0..length).step_by(SHORT_RUN) {
        let (mut lanes, count) = (launch.shape().to_vec(), SHORT_RUN.min(length - start));
        lanes[axis.axis] = if is_scanned { 1 } else { count };
        let dispatch = for_each_lane(lanes.iter().product(), workgroup, |s, nth| {
            let line = s.unravel(nth, &lanes);
            let read = |operand: &Operand, position| {
                let mut at = line.clone();
                at[axis.axis] = position;
                s.read(operand, &at, 1)[0]
            };
            let (start, end) = (s.parameter(start), s.parameter(start + count));
            let first = start + line[axis.axis];
            let own = read(indices, first);
            let leads = first.eq(start) | read(indices, first.at_least(start + 1.0) - 1.0).ne(own);

            // Additions to one element in a row meet in a register first, which is faster and more
            // accurate.
            let zero = s.values.bits(output.dtype.ty(), 0);
            let (target, total, next) = (s.variable(own), s.variable(zero), s.variable(first));
            let flush = || {
                let (to, address) = (s.memory(output), moved(s, output, &line, target.get(), axis));
                s.store(
                    to,
                    address,
                    &[narrow(s.load(to, address, 1)[0] + total.get(), output.dtype)],
                );
            };
            let goes_on = || {
                let position = next.get();
                let is_within = position.lt(end);
                if is_scanned {
                    is_within
                } else {
                    is_within & read(indices, position.at_most(end - 1.0)).eq(own)
                }
            };
            s.when(leads, || {
                s.repeat_while(goes_on, || {
                    let position = next.get();
                    if is_scanned {
                        let index = read(indices, position);
                        s.when(index.ne(target.get()), || {
                            flush();
                            target.set(index);
                            total.set(zero);
                        });
                    }
                    let place = places.map_or(position, |places| read(places, position));
                    total.set(total.get() + read(addend, place));
                    next.set(position + 1.0);
                });
                flush();
            });
        });
        sequence.dispatches.push(dispatch);
    }
}

/// The indices in sorted runs along `axis`, and where each came from. Lines that a broadcast repeats are
/// sorted once.
fn sorted_lines(
    indices: &Operand,
    axis: usize,
    workgroup: usize,
    sequence: &mut Sequence,
) -> [Operand; 2] {
    let Layout { shape, strides, offset } = &indices.layout;
    let (last, own) =
        (
            shape.len() - 1,
            |other: usize| if other == axis || strides[other] != 0 { shape[other] } else { 1 },
        );
    let swapped = || {
        (0..=last)
            .map(|other| if other == axis || other == last { axis + last - other } else { other })
    };
    let distinct =
        Layout::new(&(0..=last).map(own).collect::<Vec<_>>(), strides.iter().copied(), *offset);
    let keys = Operand { layout: distinct.permute(swapped()), ..*indices };
    let runs = Runs::of(&keys, [shape[axis].min(SHORT_RUN), SHORT_RUN], None, workgroup, sequence);
    [runs.keys, runs.places.expect("there was a pass")]
        .map(|part| Operand { layout: part.layout.permute(swapped()).broadcast(shape), ..part })
}
