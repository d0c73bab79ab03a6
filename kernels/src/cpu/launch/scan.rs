//! Running sums. Floats add up in f64, so the error of f32 does not grow with the length.

use super::{Context, elements, share, task_count};
use crate::{DType, Error, Launch};

/// So many lines that lie side by side are summed together.
const STRIP: usize = 256;

/// # Safety
/// As for [`super::Prepared::run`].
pub unsafe fn run(launch: &Launch, context: Context<'_>) -> Result<(), Error> {
    // SAFETY: the caller's; the types are the operands'.
    unsafe {
        match launch.inputs[0].dtype {
            DType::F32 => {
                scan(launch, context, |sum: f64, x: f32| sum + f64::from(x), |sum| sum as f32)
            }
            DType::F64 => scan(launch, context, |sum: f64, x: f64| sum + x, |sum| sum),
            DType::I64 => scan(launch, context, i64::wrapping_add, |sum| sum),
            dtype => return Err(Error::InvalidLaunch(format!("{dtype} has no running sums"))),
        }
    }
    Ok(())
}

unsafe fn scan<T: Copy, Sum: Copy + Default>(
    launch: &Launch,
    context: Context<'_>,
    add: impl Fn(Sum, T) -> Sum + Sync,
    narrow: impl Fn(Sum) -> T + Sync,
) {
    let &[outer, length, inner] = launch.shape() else { unreachable!("it was checked") };
    let strips = inner.div_ceil(STRIP);
    let tasks = task_count(launch, context.threads.count()).min(outer * strips);
    context.threads.run(tasks, &|task| {
        let [from, to] =
            [&launch.inputs[0], &launch.outputs[0]].map(|operand| elements::<T>(operand, context));
        for number in share(outer * strips, task, tasks) {
            let (first, column) = (number / strips * length * inner, number % strips * STRIP);
            let step = |sum: &mut Sum, at: usize| {
                // SAFETY: both operands are row-major with the launch's shape, and the strip is this task's.
                unsafe {
                    *sum = add(*sum, *from.add(at));
                    *to.add(at) = narrow(*sum);
                }
            };
            if inner == 1 {
                let mut sum = Sum::default();
                (first..first + length).for_each(|at| step(&mut sum, at));
                continue;
            }
            let sums = &mut [Sum::default(); STRIP][..STRIP.min(inner - column)];
            for row in (first + column..).step_by(inner).take(length) {
                sums.iter_mut().enumerate().for_each(|(nth, sum)| step(sum, row + nth));
            }
        }
    });
}
