//! Each thread's working memory. The block sizes bound it, and it is kept from call to call.

use std::cell::Cell;

use super::vector::Float;
use crate::cpu::memory::CacheLine;
use crate::cpu::routine::OVERREAD;

/// Memory that grows on demand.
#[derive(Default)]
pub struct Buffer(Vec<CacheLine>);

impl Buffer {
    /// Room for `count` arbitrary values, with [`OVERREAD`] bytes behind them. Earlier pointers into
    /// the buffer become invalid.
    pub fn reserve<T: Float>(&mut self, count: usize) -> *mut T {
        let lines = (count * size_of::<T>() + OVERREAD).div_ceil(size_of::<CacheLine>());
        if self.0.len() < lines {
            self.0 = vec![CacheLine::ZERO; lines];
        }
        self.0.as_mut_ptr().cast()
    }
}

/// What a block is computed in.
#[derive(Default)]
pub struct Scratch {
    pub left: Buffer,
    pub right: Buffer,
    pub sums: Buffer,
    pub totals: Buffer,
    pub transposed: Buffer,
    /// Spares form a stack, because a thread that holds one scratch may come to need another.
    next_spare: Option<Box<Self>>,
}

thread_local! {
    static SPARE: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

impl Scratch {
    /// Lends `body` a scratch of this thread's, or a new one while the thread is being torn down.
    pub fn with(body: impl FnOnce(&mut Self)) {
        let mut scratch = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let _ = SPARE.try_with(|spare| spare.set(scratch.next_spare.take()));
        body(&mut scratch);
        let _ = SPARE.try_with(|spare| {
            scratch.next_spare = spare.take();
            spare.set(Some(scratch));
        });
    }
}
