//! The suite's allocator: the system's, which can also count bytes and put guard pages around them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

/// Tensors and the kernels' working memory are aligned to this, and next to nothing else is.
const GUARDED_ALIGNMENT: usize = 64;

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

/// Which end of an allocation touches a page that faults.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    Before,
    After,
}

/// From `FUSEGRAD_GUARD`. It is read at the first allocation, and so must make none.
pub static GUARD: LazyLock<Option<Guard>> = LazyLock::new(|| {
    // SAFETY: no test changes its own environment, and a variable's value ends in a zero.
    let value = unsafe { CStr::from_ptr(libc::getenv(c"FUSEGRAD_GUARD".as_ptr()).as_ref()?) };
    Some(if value == c"before" { Guard::Before } else { Guard::After })
});

pub fn start_counting() {
    IS_COUNTING.store(true, Relaxed);
}

/// By how much the heap has grown since counting started.
pub fn live_bytes() -> isize {
    LIVE.load(Relaxed)
}

/// What `f` gives, and the most that it added to the heap or asked to.
pub fn with_peak<R>(f: impl FnOnce() -> R) -> (R, usize) {
    let before = live_bytes();
    PEAK.store(before, Relaxed);
    (f(), (PEAK.load(Relaxed) - before) as usize)
}

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed).wrapping_add(bytes), Relaxed);
    }
}

/// An allocation in pages of its own, between two that fault.
struct Fenced {
    page: usize,
    /// The bytes between the two.
    inner: usize,
    /// Of the allocation, from the start of the first.
    offset: usize,
}

impl Fenced {
    fn of(layout: Layout) -> Option<Self> {
        let guard = GUARD.filter(|_| layout.align() == GUARDED_ALIGNMENT)?;
        // SAFETY: it only reads a constant of the system's.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let inner = layout.size().next_multiple_of(page);
        let slack = if guard == Guard::After { inner - layout.pad_to_align().size() } else { 0 };
        Some(Self { page, inner, offset: page + slack })
    }

    fn map(self) -> *mut u8 {
        let (length, flags) = (self.inner + 2 * self.page, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and all offsets are inside it.
        unsafe {
            let start = libc::mmap(null_mut(), length, libc::PROT_NONE, flags, -1, 0);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let is_mapped = start != libc::MAP_FAILED
                && libc::mprotect(start.add(self.page), self.inner, access) == 0;
            if is_mapped { start.add(self.offset).cast() } else { null_mut() }
        }
    }
}

struct Watchful;

// SAFETY: a layout alone decides who serves it, so memory goes back to where it came from. Pages are
// aligned, and the slack before an allocation is a multiple of its alignment.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's.
        Fenced::of(layout).map_or_else(|| unsafe { System.alloc(layout) }, Fenced::map)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's.
        Fenced::of(layout).map_or_else(|| unsafe { System.alloc_zeroed(layout) }, Fenced::map)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's; the same layout gives the same fences.
        unsafe {
            match Fenced::of(layout) {
                Some(Fenced { page, inner, offset }) => {
                    libc::munmap(start.sub(offset).cast(), inner + 2 * page);
                }
                None => System.dealloc(start, layout),
            }
        }
    }
}
