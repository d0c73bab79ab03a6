//! Per-thread working memory, reused from launch to launch.

use super::Address;
use crate::cpu::memory::CacheLine;
use crate::cpu::routine::OVERREAD;
use std::cell::RefCell;

thread_local! {
    /// The regions not in use, innermost caller's on top.
    static SPARE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `bytes` of aligned memory with arbitrary contents. Calls may nest.
#[inline]
pub fn with_scratch<R>(bytes: usize, f: impl FnOnce(Address) -> R) -> R {
    if bytes == 0 {
        return f(Address(std::ptr::null_mut()));
    }
    let mut region = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    let lines = (bytes + OVERREAD).div_ceil(size_of::<CacheLine>());
    if region.len() < lines {
        region.resize(lines, CacheLine::ZERO);
    }
    let result = f(Address(region.as_mut_ptr().cast()));
    SPARE.with_borrow_mut(|spare| spare.push(region));
    result
}

/// Hands out aligned offsets in a region.
#[derive(Default)]
pub struct Allotment {
    pub bytes: usize,
}

impl Allotment {
    pub fn take(&mut self, bytes: usize) -> usize {
        let offset = self.bytes;
        self.bytes += bytes.next_multiple_of(size_of::<CacheLine>());
        offset
    }
}
