//! Copies into elements that are not consecutive, such as the gradient of a slice with a step. A routine
//! would take each of them as a row of its own.

use super::runs::for_each_run;
use super::{Context, elements, share, task_count};
use crate::ir::{Builder, Program};
use crate::{Launch, Place};

pub fn applies(launch: &Launch, program: &Program) -> bool {
    let output = &launch.outputs[0];
    output.layout.strides.last() != Some(&1)
        && *program == Builder::copy(output.dtype)
        && matches!(launch.inputs[0].place, Place::Slot(_))
}

/// # Safety
/// As for [`super::Prepared::run`].
pub unsafe fn run(launch: &Launch, context: Context<'_>) {
    // SAFETY: the caller's; each type has the size of the elements.
    unsafe {
        match launch.outputs[0].dtype.size() {
            1 => copy::<u8>(launch, context),
            2 => copy::<u16>(launch, context),
            4 => copy::<u32>(launch, context),
            _ => copy::<u64>(launch, context),
        }
    }
}

unsafe fn copy<T: Copy>(launch: &Launch, context: Context<'_>) {
    let (input, output) = (&launch.inputs[0], &launch.outputs[0]);
    let tasks = task_count(launch, context.threads.count());
    context.threads.run(tasks, &|task| {
        let (from, to) = (elements::<T>(input, context), elements::<T>(output, context));
        let range = share(output.layout.count(), task, tasks);
        for_each_run([&input.layout, &output.layout], range, |[read, write], steps, count| {
            for n in 0..count as isize {
                // SAFETY: both layouts lie inside their slots, and the tasks' ranges are disjoint.
                unsafe { *to.offset(write + n * steps[1]) = *from.offset(read + n * steps[0]) }
            }
        });
    });
}
