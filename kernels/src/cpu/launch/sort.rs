//! Sorts each line of keys, or finds its first few.

use super::{Context, elements, share, task_count};
use crate::{DType, Error, Launch};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// # Safety
/// As for [`super::Prepared::run`].
pub unsafe fn run(launch: &Launch, context: Context<'_>) -> Result<(), Error> {
    // With its place in the low half, a key is unique, and any sort is stable.
    // SAFETY: the caller's; the types are the keys'.
    unsafe {
        match launch.inputs[0].dtype {
            DType::I32 => sort(
                launch,
                context,
                |key: i32, place| i64::from(key) << 32 | place as i64,
                |entry| entry as u32,
            ),
            DType::I64 => {
                sort(launch, context, |key: i64, place| (key, place as u32), |entry| entry.1)
            }
            dtype => Err(Error::InvalidLaunch(format!("{dtype} is no type of keys"))),
        }
    }
}

unsafe fn sort<K: Copy + Ord, E: Copy + Ord>(
    launch: &Launch,
    context: Context<'_>,
    entry: impl Fn(K, usize) -> E + Sync,
    place: impl Fn(E) -> u32 + Sync,
) -> Result<(), Error> {
    let (input, output) = (&launch.inputs[0], &launch.outputs[0]);
    let last = launch.shape().len() - 1;
    let (length, kept) = (input.layout.shape[last], launch.shape()[last]);
    let lines = input.layout.count() / length;
    let tasks = task_count(launch, context.threads.count()).min(lines);
    // Whenever so many candidates have gathered, those that cannot be among the first are dropped.
    let room = length.min(2 * kept + 16);

    let missing_bytes = AtomicUsize::new(0);
    context.threads.run(tasks, &|task| {
        let mut entries = Vec::new();
        if entries.try_reserve_exact(room).is_err() {
            return missing_bytes.store(room * size_of::<E>(), Relaxed);
        }
        for line in share(lines, task, tasks) {
            // SAFETY: the line lies inside its slot, and its keys are consecutive.
            let keys = unsafe {
                let first = elements::<K>(input, context).add(input.layout.position(line * length));
                std::slice::from_raw_parts(first, length)
            };
            entries.clear();
            entries.extend(keys[..room].iter().zip(0..).map(|(&key, nth)| entry(key, nth)));
            let mut next = room;
            while entries.len() > kept {
                let bar = keys[place(*entries.select_nth_unstable(kept - 1).1) as usize];
                entries.truncate(kept);
                while entries.len() < room
                    && let Some(skipped) = keys[next..].iter().position(|&key| key < bar)
                {
                    entries.push(entry(keys[next + skipped], next + skipped));
                    next += skipped + 1;
                }
                if entries.len() < room {
                    next = length;
                }
            }
            entries.sort_unstable();
            let target =
                elements::<u32>(output, context).wrapping_add(output.layout.position(line * kept));
            for (nth, &entry) in entries.iter().enumerate() {
                // SAFETY: the line lies inside its slot, is consecutive, and is this task's.
                unsafe { *target.add(nth) = place(entry) }
            }
        }
    });
    match missing_bytes.into_inner() {
        0 => Ok(()),
        bytes => Err(Error::OutOfMemory { bytes }),
    }
}
