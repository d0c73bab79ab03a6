//! Launches whose addresses depend on data: index checks, gathers and scatters.

use super::runs::{for_each, for_each_run};
use super::{Context, elements, share, task_count};
use crate::{DType, Error, IndexedAxis, Kernel, Launch};
use std::ops::Range;

/// Up to this many additions to one element need no correction for rounding.
const PLAIN_ADDITIONS: usize = 1024;

/// # Safety
/// As for [`super::Prepared::run`].
pub unsafe fn run(launch: &Launch, context: Context<'_>, number: usize) -> Result<(), Error> {
    let dtype = launch.inputs[0].dtype;
    let unsupported =
        || Err(Error::Unsupported(format!("{dtype} cannot be indexed with or added")));
    // SAFETY: the caller's; each element type has the size of the operands that it is used for.
    unsafe {
        match launch.kernel {
            Kernel::CheckIndex { bound } => match dtype {
                DType::I64 => check::<i64>(launch, context, bound, number),
                DType::I32 => check::<i32>(launch, context, bound, number),
                DType::U32 => check::<u32>(launch, context, bound, number),
                DType::I8 => check::<i8>(launch, context, bound, number),
                DType::U8 => check::<u8>(launch, context, bound, number),
                _ => unsupported(),
            },
            Kernel::Gather(axis) => {
                match dtype.size() {
                    1 => gather::<u8>(launch, context, axis),
                    2 => gather::<u16>(launch, context, axis),
                    4 => gather::<u32>(launch, context, axis),
                    _ => gather::<u64>(launch, context, axis),
                }
                Ok(())
            }
            Kernel::ScatterAdd(axis) => match dtype {
                DType::F32 => scatter_floats::<f32>(launch, context, axis),
                DType::F64 => scatter_floats::<f64>(launch, context, axis),
                DType::I64 => scatter(launch, context, axis, u64::wrapping_add),
                DType::I32 | DType::U32 => scatter(launch, context, axis, u32::wrapping_add),
                DType::I8 | DType::U8 => scatter(launch, context, axis, u8::wrapping_add),
                _ => unsupported(),
            },
            _ => unreachable!("the other kernels have programs"),
        }
    }
}

unsafe fn check<T: Copy + Into<i64>>(
    launch: &Launch,
    context: Context<'_>,
    bound: usize,
    number: usize,
) -> Result<(), Error> {
    let (input, output) = (&launch.inputs[0], &launch.outputs[0]);
    let (from, to) = (elements::<T>(input, context), elements::<u32>(output, context));
    let mut fault = None;
    for_each([&input.layout, &output.layout], |[read, write]| {
        // SAFETY: both layouts lie inside their slots.
        let index: i64 = unsafe { *from.offset(read) }.into();
        if index as u64 >= bound as u64 {
            fault.get_or_insert((index, write as usize));
        }
        // SAFETY: as above.
        unsafe { *to.offset(write) = index as u32 }
    });
    match fault {
        None => Ok(()),
        Some((index, position)) => {
            Err(Error::IndexOutOfRange { launch: number, index, position, bound })
        }
    }
}

/// The elements that an index moves over. Indices were checked; the limit keeps any others in bounds.
fn displacement(index: u32, axis: IndexedAxis) -> isize {
    (index as usize).min(axis.size - 1) as isize * axis.stride
}

unsafe fn gather<T: Copy>(launch: &Launch, context: Context<'_>, axis: IndexedAxis) {
    let (source, index, output) = (&launch.inputs[0], &launch.inputs[1], &launch.outputs[0]);
    let tasks = task_count(launch, context.threads.count());
    context.threads.run(tasks, &|task| {
        let (from, to) = (elements::<T>(source, context), elements::<T>(output, context));
        let indices = elements::<u32>(index, context);
        let range = share(output.layout.count(), task, tasks);
        let layouts = [&source.layout, &index.layout, &output.layout];
        // SAFETY: the layouts lie inside their slots, the source's however far it is displaced.
        for_each_run(layouts, range, |[read, at, write], steps, count| unsafe {
            let element = |n: isize| {
                from.offset(
                    read + n * steps[0] + displacement(*indices.offset(at + n * steps[1]), axis),
                )
            };
            if steps == [1, 0, 1] {
                // One index picks a whole row.
                to.offset(write).copy_from_nonoverlapping(element(0), count);
            } else {
                (0..count as isize).for_each(|n| *to.offset(write + n * steps[2]) = *element(n));
            }
        });
    });
}

/// Shares out the targets, so that each gets its additions in the same order on any number of threads.
unsafe fn scatter<T: Copy>(
    launch: &Launch,
    context: Context<'_>,
    axis: IndexedAxis,
    add: impl Fn(T, T) -> T + Sync,
) -> Result<(), Error> {
    let (shape, count) = (launch.shape(), launch.inputs[0].layout.count());
    let outer: usize = shape[..axis.axis].iter().product();
    let tasks = task_count(launch, context.threads.count()).min(context.threads.count());
    // Where there are few outer indices, each task goes through all the rows and takes its own.
    let shares_rows = outer < tasks && row_steps(launch) == [1, 0, 1];
    let tasks = if shares_rows { tasks } else { tasks.min(outer) };
    context.threads.run(tasks, &|task| {
        let Range { start, end } = share(outer, task, tasks);
        let part = match shares_rows {
            true => [0..count, share(axis.size, task, tasks)],
            false => [start * (count / outer)..end * (count / outer), 0..axis.size],
        };
        // SAFETY: the caller's, and no two tasks have a target in common.
        unsafe { scatter_part(launch, context, axis, part, |_, total, addend| add(total, addend)) }
    });
    Ok(())
}

/// The steps of a scatter's addends, indices and targets along its last axis.
fn row_steps(launch: &Launch) -> [isize; 3] {
    let operands = [&launch.inputs[0], &launch.inputs[1], &launch.outputs[0]];
    operands.map(|operand| operand.layout.strides.last().copied().unwrap_or(0))
}

/// Replaces each target by `add(position, target, addend)`, for a range of the addends in row-major order.
/// Of whole rows, it takes only those whose index is among `rows`.
unsafe fn scatter_part<T: Copy>(
    launch: &Launch,
    context: Context<'_>,
    axis: IndexedAxis,
    [addends, rows]: [Range<usize>; 2],
    mut add: impl FnMut(usize, T, T) -> T,
) {
    let (addend, index, output) = (&launch.inputs[0], &launch.inputs[1], &launch.outputs[0]);
    let (from, to) = (elements::<T>(addend, context), elements::<T>(output, context));
    let indices = elements::<u32>(index, context);
    let layouts = [&addend.layout, &index.layout, &output.layout];
    // SAFETY: the layouts lie inside their slots, the output's however far it is displaced.
    for_each_run(layouts, addends, |[read, at, write], steps, count| unsafe {
        let target = |n: isize| {
            write + n * steps[2] + displacement(*indices.offset(at + n * steps[1]), axis)
        };
        if steps == [1, 0, 1] {
            // One index takes a whole row.
            if !rows.contains(&(*indices.offset(at) as usize).min(axis.size - 1)) {
                return;
            }
            let (first, addends) =
                (target(0), std::slice::from_raw_parts(from.offset(read), count));
            let totals = std::slice::from_raw_parts_mut(to.offset(first), count);
            for (position, (total, &addend)) in
                (first as usize..).zip(totals.iter_mut().zip(addends))
            {
                *total = add(position, *total, addend);
            }
            return;
        }
        for n in 0..count as isize {
            let target = target(n);
            *to.offset(target) =
                add(target as usize, *to.offset(target), *from.offset(read + n * steps[0]));
        }
    });
}

/// Whether the indices are one line, of which no value comes too often for plain additions.
unsafe fn has_few_repeats(launch: &Launch, context: Context<'_>, axis: IndexedAxis) -> bool {
    let (index, length) = (&launch.inputs[1], launch.shape()[axis.axis]);
    if index.layout.distinct() != length || index.layout.strides[axis.axis] == 0 {
        return false;
    }
    // Values that share a counter can only make it too high.
    let mut counts = vec![0; length.min(axis.size).next_power_of_two()];
    let (first, mask) =
        (elements::<u32>(index, context).wrapping_add(index.layout.offset), counts.len() - 1);
    for n in 0..length as isize {
        // SAFETY: the line lies inside its slot.
        counts[unsafe { *first.offset(n * index.layout.strides[axis.axis]) } as usize & mask] += 1;
    }
    counts.into_iter().all(|count: usize| count <= PLAIN_ADDITIONS)
}

/// Long runs of additions carry their rounding errors along (Kahan's summation).
unsafe fn scatter_floats<T>(
    launch: &Launch,
    context: Context<'_>,
    axis: IndexedAxis,
) -> Result<(), Error>
where
    T: Copy + Default + Into<f64> + std::ops::Add<Output = T> + std::ops::Sub<Output = T>,
{
    let is_short = launch.shape()[axis.axis] <= PLAIN_ADDITIONS;
    // SAFETY: the caller's.
    if is_short || unsafe { has_few_repeats(launch, context, axis) } {
        // SAFETY: the caller's.
        return unsafe { scatter(launch, context, axis, T::add) };
    }
    let targets = (launch.outputs[0].layout.extent().1 + displacement(u32::MAX, axis)) as usize + 1;
    let mut errors = Vec::new();
    errors
        .try_reserve_exact(targets)
        .map_err(|_| Error::OutOfMemory { bytes: targets * size_of::<T>() })?;
    errors.resize(targets, T::default());
    let add = |target: usize, total: T, addend: T| {
        let corrected = addend - errors[target];
        let sum = total + corrected;
        let error = (sum - total) - corrected;
        // An infinite sum has no error to carry, and NaN would spoil it.
        errors[target] = if error.into().is_finite() { error } else { T::default() };
        sum
    };
    // SAFETY: the caller's.
    unsafe {
        scatter_part(launch, context, axis, [0..launch.inputs[0].layout.count(), 0..axis.size], add)
    }
    Ok(())
}
