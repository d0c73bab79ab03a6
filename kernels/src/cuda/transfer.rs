//! Copies between the host and the GPU.

use super::Storage;
use super::context::{Context, Handle, check, failed};
use crate::{Error, Fill};
use cudarc::driver::{result, sys};
use std::sync::Arc;

const PARTS: usize = 8;
const PART_BYTES: usize = 2 << 20;

/// A ring of page-locked memory that uploads pass through. A copy from ordinary memory may wait for
/// the stream; one from here is only queued, unless the host is a whole ring ahead.
pub struct Staging {
    context: Arc<Context>,
    memory: Handle<*mut u8>,
    /// For each part, an event after the last copy from it.
    drained: Vec<Handle<sys::CUevent>>,
    part: usize,
    used: usize,
}

impl Staging {
    pub fn new(context: Arc<Context>) -> Result<Self, Error> {
        context.enter()?;
        // SAFETY: the driver maps whole pages, so every byte has some value.
        let memory = unsafe { result::malloc_host(PARTS * PART_BYTES, 0) }.map_err(failed)?;
        let memory = Handle(memory.cast());
        let mut staging = Self { context, memory, drained: Vec::new(), part: 0, used: 0 };
        for _ in 0..PARTS {
            let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
            staging.drained.push(Handle(event.map_err(failed)?));
        }
        Ok(staging)
    }

    pub fn upload(&mut self, storage: &Storage, fill: Fill<'_>) -> Result<(), Error> {
        let stream = self.context.enter()?;
        for start in (0..storage.bytes).step_by(PART_BYTES) {
            let length = PART_BYTES.min(storage.bytes - start);
            if self.used + length > PART_BYTES {
                let next = (self.part + 1) % PARTS;
                // SAFETY: the events and the stream are alive.
                unsafe {
                    check(sys::cuEventRecord(self.drained[self.part].0, stream))?;
                    check(sys::cuEventSynchronize(self.drained[next].0))?;
                }
                (self.part, self.used) = (next, 0);
            }
            let target = storage.buffer + start as u64;
            // SAFETY: the piece fits in the buffer, and in the rest of the part, which no queued copy
            // reads.
            unsafe {
                let staged = self.memory.0.add(self.part * PART_BYTES + self.used);
                fill(start, std::slice::from_raw_parts_mut(staged, length));
                check(sys::cuMemcpyHtoDAsync_v2(target, staged.cast(), length, stream))?;
            }
            self.used += length.next_multiple_of(64);
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = self.context.finish();
        // SAFETY: they are ours, and no work is queued.
        unsafe {
            self.drained.iter().for_each(|event| _ = sys::cuEventDestroy_v2(event.0));
            sys::cuMemFreeHost(self.memory.0.cast());
        }
    }
}

/// Fills `contents` from the start of a buffer, once queued work is done.
pub fn download(context: &Context, storage: &Storage, contents: &mut [u8]) -> Result<(), Error> {
    if contents.len() > storage.bytes {
        return Err(Error::InvalidLaunch("a read is longer than its buffer".into()));
    }
    let (target, stream) = (contents.as_mut_ptr().cast(), context.enter()?);
    // SAFETY: both sides have that many bytes, and the copy is over before this returns.
    check(unsafe { sys::cuMemcpyDtoHAsync_v2(target, storage.buffer, contents.len(), stream) })?;
    context.finish()
}
