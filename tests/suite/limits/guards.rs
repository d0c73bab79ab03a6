//! The CPU's kernels on tensors that touch a page which faults, at lengths around each vector width.
//!
//! A pooled block has spare room, unless its size is a power of two. So each operand is a view of the
//! first or the last elements of such a block. Writes into spare room are found by the pool itself,
//! which checks the bytes behind each block in debug builds.

use super::allocator::{GUARD, Guard};
use super::alone_on_the_cpu;
use crate::harness::tolerance::assert_same_bits;
use crate::harness::*;
use fusegrad::{Padding, Window};
use std::os::fd::AsRawFd;

const BLOCK: usize = 1 << 14;

type Op = fn(&Tensor) -> Tensor;

/// Each takes a matrix of small numbers, none below 0.
const FOR_NUMBERS: [Op; 14] = [
    |x| x * x + 1,
    |x| x.flip(1).maximum(x),
    |x| x.t() + 1,
    |x| x.slice_step(1, .., 2).gt(1),
    |x| x.cast(F64) * x.slice(1, -1..).cast(F64),
    |x| x.max(1),
    |x| x.sum(0),
    |x| x.argmax(1),
    |x| x.cumsum(1),
    |x| x.argsort(1, false),
    |x| x.topk(1, 1).0,
    |x| Tensor::concat([x, x], 1).pad([1, 2], Padding::Constant(0.0)),
    |x| x.index_select(1, &x.argsort(1, true).slice(0, ..1)),
    |x| x.scatter_add(1, &x.argsort(1, true), x),
];

const FOR_FLOATS: [Op; 8] = [
    |x| x.gelu().sin(),
    |x| x.softmax(1),
    |x| x.softmax(0),
    |x| x.matmul(&x.t()).relu(),
    |x| x.t().slice(0, -1..).matmul(x),
    |x| x.matmul(&x.t()).matmul(x),
    |x| x.conv1d(&x.slice(1, -1..).unsqueeze(0), Window { padding: [1], ..Window::default() }),
    |x| x.max_pool1d([2], Window { padding: [1], ..Window::default() }),
];

fn lengths() -> impl Iterator<Item = usize> {
    (1..=34).chain([48, 64, 96, 128, 256, 512, 1024].into_iter().flat_map(|n| n - 1..=n + 1))
}

fn check(block: &Tensor, values: &[f64], columns: usize) -> Result<()> {
    let (dtype, shape) = (block.dtype()?, [1 + columns % 14, columns]);
    let count = shape[0] * columns;
    let start = if *GUARD == Some(Guard::After) { BLOCK - count } else { 0 };
    let view = block.slice(0, start..start + count).reshape(shape);
    let copy = upload(&values[start..][..count], &shape, dtype, block.device()?);
    let ops = FOR_NUMBERS.iter().chain(FOR_FLOATS.iter().filter(|_| dtype.is_float()));
    for (number, op) in ops.enumerate() {
        let what = format!("op {number} on {dtype} {shape:?}");
        assert_same_bits(&read(&op(&view)), &read(&op(&copy)), &what);
    }
    Ok(())
}

/// Asks the kernel, which answers with an error where the process would fault.
fn is_readable(address: *const u8) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address.
    unsafe { libc::write(writer.as_raw_fd(), address.cast(), 1) == 1 }
}

fn assert_guarded() {
    #[repr(align(64))]
    struct Line([u8; 64]);
    let line = Box::new(Line([0; 64]));
    let start = line.0.as_ptr();
    let outside = start.wrapping_offset(if *GUARD == Some(Guard::After) { 64 } else { -1 });
    assert!(is_readable(start) && !is_readable(outside));
}

fn run_guarded(end: &str) {
    alone_on_the_cpu(&[("FUSEGRAD_GUARD", end)], |device| {
        assert_guarded();
        let values: Vec<f64> = Rng::new(0).values(BLOCK, 0.0, 5.0);
        for dtype in [F32, F64, F16, BF16, I32, I64, U8] {
            let block = upload(&values, &[BLOCK], dtype, device);
            for columns in lengths() {
                // A new thread has no working memory left over from larger launches.
                let check = || check(&block, &values, columns);
                std::thread::scope(|scope| scope.spawn(check).join().unwrap())?;
            }
        }
        Ok(())
    });
}

#[test]
fn kernels_stay_before_the_ends_of_their_buffers() {
    run_guarded("after");
}

#[test]
fn kernels_stay_after_the_starts_of_their_buffers() {
    run_guarded("before");
}
