//! Memory from the system, and how much of it there is.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use memmap2::MmapMut;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::ALIGNMENT;
use crate::cpu::routine::OVERREAD;

pub const HUGE_PAGE: usize = 2 << 20;

pub fn exceeds_machine(bytes: usize) -> bool {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
    // Zero stands for unknown.
    let Some(system) = System::new_with_specifics(memory).ok().filter(|it| it.total_memory() > 0)
    else {
        return false;
    };
    // A container may have less than its machine.
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    bytes as u64 > total + system.total_swap()
}

/// Zeroed memory from the system: `capacity` bytes and [`OVERREAD`] more.
pub struct Region {
    pub start: NonNull<u8>,
    pub class: usize,
    pub capacity: usize,
    origin: Origin,
}

enum Origin {
    Heap(Layout),
    Mapping { _unmapped_on_drop: MmapMut },
}

// SAFETY: a region owns its memory, which belongs to no thread.
unsafe impl Send for Region {}
// SAFETY: a shared region gives out nothing but a raw pointer.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(class: usize, capacity: usize, stagger: usize) -> Option<Self> {
        let layout = Layout::from_size_align(capacity.checked_add(OVERREAD)?, ALIGNMENT).ok()?;
        let (start, origin) = if capacity < HUGE_PAGE {
            // SAFETY: the size is not zero.
            (unsafe { alloc::alloc_zeroed(layout) }, Origin::Heap(layout))
        } else {
            let mut mapping = MmapMut::map_anon(layout.size() + HUGE_PAGE + stagger).ok()?;
            let offset = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            // Only a hint: a kernel without huge pages refuses it, and small pages serve.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise_range(memmap2::Advice::HugePage, offset, capacity);
            let start = mapping[offset + stagger..].as_mut_ptr();
            (start, Origin::Mapping { _unmapped_on_drop: mapping })
        };
        Some(Self { start: NonNull::new(start)?, class, capacity, origin })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Origin::Heap(layout) = self.origin {
            // SAFETY: `new` allocated the pointer with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}
