//! Pooled memory. Fresh pages cost ten times what a pass over them does, so freed blocks are kept
//! and handed out again.

mod region;

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::routine::OVERREAD;
use crate::Error;
use region::{Region, exceeds_machine};

const ALIGNMENT: usize = align_of::<CacheLine>();

/// Mapped blocks take turns to start at this many offsets, a page and five lines apart, so that
/// the operands of one kernel do not all compete for the same cache sets.
const STAGGERS: usize = 16;
const STAGGER_BYTES: usize = 4096 + 5 * ALIGNMENT;

/// Rounding up to a size class wastes at most one part in this many.
const CLASSES_PER_DOUBLING: usize = 4;

/// The pool holds at most twice the most that was ever in use, and this much more.
const SPARE_BYTES: usize = 16 << 20;

/// Asking how much memory the machine has, once for every so many bytes, costs nothing beside their faults.
const CHECKED_BYTES: usize = 64 << 20;

/// In debug builds these bytes follow each block. They show a write past its end, and as floats they
/// are NaN, which shows any use of what was read there.
const CANARY: [u8; OVERREAD] = [0xff; OVERREAD];

/// The unit of working memory: a vector of these is aligned as a block is.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct CacheLine([u8; 64]);

impl CacheLine {
    pub const ZERO: Self = Self([0; 64]);
}

/// A pool's counters, in bytes as they were asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// In the blocks that are alive.
    pub bytes_in_use: usize,
    /// The most that was in use since [`Pool::reset_peak`].
    pub peak_bytes: usize,
    /// In all blocks ever handed out, reused or not. It wraps around.
    pub bytes_allocated: usize,
}

/// A source of [`Block`]s.
pub struct Pool {
    state: Mutex<State>,
}

impl Pool {
    /// An empty pool.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::default() })
    }

    /// A block of `bytes` bytes, whose contents are initialised but arbitrary.
    #[inline]
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Block, Error> {
        let region = self.state().take(bytes).ok_or(Error::OutOfMemory { bytes })?;
        let mut block =
            Block { region: ManuallyDrop::new(region), len: bytes, pool: Arc::clone(self) };
        if cfg!(debug_assertions) {
            *block.behind() = CANARY;
        }
        Ok(block)
    }

    /// The counters as they stand.
    pub fn usage(&self) -> Usage {
        self.state().usage
    }

    /// Lowers the peak to what is in use now.
    pub fn reset_peak(&self) {
        let usage = &mut self.state().usage;
        usage.peak_bytes = usage.bytes_in_use;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Memory that is aligned to 64 bytes, has [`OVERREAD`] readable bytes behind its end, and goes
/// back to its pool when dropped.
pub struct Block {
    region: ManuallyDrop<Box<Region>>,
    len: usize,
    pool: Arc<Pool>,
}

impl Block {
    /// The first byte. Whoever reads and writes through it keeps the accesses from racing.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.start.as_ptr()
    }

    /// The size that was asked for.
    pub fn len(&self) -> usize {
        self.len
    }

    fn behind(&mut self) -> &mut [u8; OVERREAD] {
        // SAFETY: the region has these bytes, and no kernel uses a block that is not shared.
        unsafe { &mut *self.as_ptr().add(self.len).cast() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        debug_assert!(
            *self.behind() == CANARY || std::thread::panicking(),
            "a kernel wrote past the end of a buffer"
        );
        // SAFETY: the field is not used again.
        let region = unsafe { ManuallyDrop::take(&mut self.region) };
        self.pool.state().put_back(region, self.len);
    }
}

#[derive(Default)]
struct State {
    /// For each size class, the free regions and when they were freed, oldest first.
    free: Vec<VecDeque<(u64, Box<Region>)>>,
    clock: u64,
    /// The capacity of all regions, free or not.
    held_bytes: usize,
    regions_made: usize,
    /// As `usage.peak_bytes`, but never reset.
    highest_bytes: usize,
    usage: Usage,
}

impl State {
    fn take(&mut self, bytes: usize) -> Option<Box<Region>> {
        let (class, capacity) = size_class(bytes)?;
        let region = match self.free.get_mut(class).and_then(VecDeque::pop_back) {
            Some((_, region)) => region,
            None => self.grow(class, capacity)?,
        };
        let usage = &mut self.usage;
        usage.bytes_in_use += bytes;
        usage.peak_bytes = usage.peak_bytes.max(usage.bytes_in_use);
        usage.bytes_allocated = usage.bytes_allocated.wrapping_add(bytes);
        self.highest_bytes = self.highest_bytes.max(usage.bytes_in_use);
        Some(region)
    }

    fn put_back(&mut self, region: Box<Region>, bytes: usize) {
        self.usage.bytes_in_use -= bytes;
        self.clock += 1;
        self.free[region.class].push_back((self.clock, region));
    }

    #[cold]
    fn grow(&mut self, class: usize, capacity: usize) -> Option<Box<Region>> {
        let highest = self.highest_bytes.max(self.usage.bytes_in_use.checked_add(capacity)?);
        self.shrink_to(highest.saturating_mul(2).saturating_add(SPARE_BYTES) - capacity);
        let region = self.reserve(class, capacity).or_else(|| {
            self.shrink_to(0);
            self.reserve(class, capacity)
        })?;
        self.held_bytes += capacity;
        self.regions_made += 1;
        self.free.resize_with(self.free.len().max(class + 1), VecDeque::new);
        Some(region)
    }

    fn reserve(&self, class: usize, capacity: usize) -> Option<Box<Region>> {
        // A system that overcommits grants any size, and kills the process that then uses it.
        let total = self.held_bytes.checked_add(capacity)?;
        let is_due = total / CHECKED_BYTES > self.held_bytes / CHECKED_BYTES;
        if is_due && exceeds_machine(total) {
            return None;
        }
        Region::new(class, capacity, self.regions_made % STAGGERS * STAGGER_BYTES).map(Box::new)
    }

    /// Releases free regions, the longest unused first.
    fn shrink_to(&mut self, bytes: usize) {
        while self.held_bytes > bytes {
            let lists = self.free.iter_mut().filter(|list| !list.is_empty());
            let oldest = lists.min_by_key(|list| list[0].0).and_then(VecDeque::pop_front);
            let Some((_, region)) = oldest else { return };
            self.held_bytes -= region.capacity;
        }
    }
}

/// The index and the capacity of the smallest class that holds `bytes`.
fn size_class(bytes: usize) -> Option<(usize, usize)> {
    let last = bytes.saturating_sub(1) / ALIGNMENT;
    let doublings = (last / CLASSES_PER_DOUBLING).max(1).ilog2() as usize;
    let step = last >> doublings;
    let capacity = (step + 1).checked_mul(ALIGNMENT << doublings)?;
    Some((doublings * CLASSES_PER_DOUBLING + step, capacity))
}

#[cfg(test)]
mod tests {
    use super::region::HUGE_PAGE;
    use super::*;

    #[test]
    fn blocks_are_aligned_padded_and_disjoint() {
        let pool = Pool::new();
        let sizes = [0, 0, 1, 63, 64, 65, 1000, 4096, 100_000, HUGE_PAGE, HUGE_PAGE, HUGE_PAGE + 1];
        let blocks = sizes.map(|bytes| pool.allocate(bytes).unwrap());
        for (mark, (block, bytes)) in (1..).zip(blocks.iter().zip(sizes)) {
            assert_eq!((block.len(), block.as_ptr().addr() % 64), (bytes, 0));
            // SAFETY: the block has this many bytes.
            unsafe { block.as_ptr().write_bytes(mark, bytes) };
        }
        for (mark, block) in (1..).zip(&blocks) {
            // SAFETY: the block has this many readable bytes.
            let all = unsafe { std::slice::from_raw_parts(block.as_ptr(), block.len() + OVERREAD) };
            let (own, behind) = all.split_at(block.len());
            assert!(own.iter().all(|&byte| byte == mark) && !behind.contains(&mark));
        }
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "wrote past the end")]
    fn a_write_past_a_block_is_found() {
        let block = Pool::new().allocate(10).unwrap();
        // SAFETY: the block's region has room behind it.
        unsafe { block.as_ptr().write_bytes(0, 11) };
    }

    #[test]
    fn a_class_has_one_capacity_and_wastes_little() {
        let mut before = size_class(0).unwrap();
        for bytes in 1..300_000 {
            let (class, capacity) = size_class(bytes).unwrap();
            assert!((bytes..bytes + bytes / 4 + ALIGNMENT).contains(&capacity), "{bytes}");
            assert!((class, capacity) == before || (class, bytes) == (before.0 + 1, before.1 + 1));
            before = (class, capacity);
        }
    }

    #[test]
    fn the_block_freed_last_is_reused_first() {
        let pool = Pool::new();
        let blocks = [1000, 1000].map(|bytes| pool.allocate(bytes).unwrap());
        let [first, last] = blocks.map(|block| block.as_ptr());
        let again = [990, 1010].map(|bytes| pool.allocate(bytes).unwrap());
        assert_eq!(again.each_ref().map(Block::as_ptr), [last, first]);
    }

    #[test]
    fn counters_are_in_requested_bytes() {
        let pool = Pool::new();
        let _kept = pool.allocate(10).unwrap();
        drop(pool.allocate(1000).unwrap());
        drop(pool.allocate(999).unwrap());
        assert_eq!(
            pool.usage(),
            Usage { bytes_in_use: 10, peak_bytes: 1010, bytes_allocated: 2009 }
        );
        pool.reset_peak();
        assert_eq!(pool.usage(), Usage { bytes_in_use: 10, peak_bytes: 10, bytes_allocated: 2009 });
    }

    #[test]
    fn the_cache_stays_bounded_as_sizes_change() {
        let pool = Pool::new();
        let total = 16 << 20;
        for bytes in (10..23).map(|power| 1 << power) {
            let blocks: Vec<_> =
                (0..total / bytes).map(|_| pool.allocate(bytes).unwrap()).collect();
            drop(blocks);
            let state = pool.state();
            let cached: usize = state.free.iter().flatten().map(|free| free.1.capacity).sum();
            assert_eq!(cached, state.held_bytes);
            assert!((total..=2 * total + SPARE_BYTES).contains(&cached), "{cached}");
        }
    }

    #[test]
    fn absurd_sizes_are_errors_that_empty_the_cache() {
        let pool = Pool::new();
        drop(pool.allocate(100).unwrap());
        for size in [usize::MAX, usize::MAX - 64, usize::MAX / 2, usize::MAX >> 18] {
            let error = pool.allocate(size).err();
            std::assert_matches!(error, Some(Error::OutOfMemory { bytes }) if bytes == size);
        }
        assert_eq!(pool.state().held_bytes, 0);
        assert_eq!(pool.usage(), Usage { bytes_in_use: 0, peak_bytes: 100, bytes_allocated: 100 });
        assert!(pool.allocate(100).is_ok());
    }

    #[test]
    fn the_machines_size_is_known() {
        assert!(exceeds_machine(usize::MAX) && !exceeds_machine(CHECKED_BYTES));
    }

    #[test]
    fn small_blocks_cannot_outgrow_the_machine_either() {
        let full = usize::MAX / 4 + 1 - 64;
        let state = State { held_bytes: full, ..State::default() };
        assert!(state.reserve(0, 64).is_none() && State::default().reserve(0, 64).is_some());
    }

    #[test]
    fn a_block_outlives_its_pools_handle_on_another_thread() {
        let pool = Pool::new();
        let (block, watcher) = (pool.allocate(8).unwrap(), Arc::downgrade(&pool));
        drop(pool);
        assert!(watcher.upgrade().is_some());
        std::thread::spawn(move || drop(block)).join().unwrap();
        assert!(watcher.upgrade().is_none());
    }
}
