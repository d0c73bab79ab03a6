//! Working memory that a thread keeps from one call of a routine to the next.

use crate::cpu::memory::CacheLine;
use std::cell::RefCell;

/// The alignment of scratch memory.
pub const ALIGNMENT: usize = align_of::<CacheLine>();

thread_local! {
    static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` at least `bytes` bytes, initialized to anything.
#[inline]
pub fn with(bytes: usize, work: impl FnOnce(*mut u8)) {
    SCRATCH.with_borrow_mut(|scratch| {
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        if scratch.len() < lines {
            scratch.resize(lines, CacheLine::ZERO);
        }
        work(scratch.as_mut_ptr().cast());
    });
}
