//! The launch of a single kernel.

use super::context::{Handle, check};
use crate::Error;
use crate::gpu::launcher::Job;
use cudarc::driver::sys;
use smallvec::SmallVec;
use std::time::Duration;

/// A kernel with its arguments.
#[derive(Clone)]
pub struct Call {
    pub function: Handle<sys::CUfunction>,
    pub groups: u32,
    pub workgroup: u32,
    /// The kernel's parameter. The driver copies it, so changing it affects nothing that is queued.
    pub arguments: SmallVec<u32, 32>,
}

/// Where calls go.
#[derive(Clone, Copy)]
pub struct Stream {
    pub context: Handle<sys::CUcontext>,
    pub handle: Handle<sys::CUstream>,
    pub launches_early: bool,
}

/// A call on its way to a stream.
pub struct Queued(Stream, Call);

impl Queued {
    /// # Safety
    /// Until it is submitted or dropped, the stream and the function are alive, and the arguments are of
    /// buffers that meet its demands.
    pub unsafe fn new(stream: Stream, call: Call) -> Self {
        Self(stream, call)
    }
}

impl Job for Queued {
    const SHORT_GAP: Duration = Duration::from_micros(30);
    const AT_ONCE: usize = 1;

    fn submit(jobs: &[Self]) -> Result<(), Error> {
        jobs.iter().try_for_each(Self::launch)
    }
}

impl Queued {
    fn launch(&self) -> Result<(), Error> {
        let Self(stream, call) = self;
        // SAFETY: all zeros are a valid attribute, which is ignored.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let configuration = sys::CUlaunchConfig {
            gridDimX: call.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: call.workgroup,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream.handle.0,
            attrs: &mut early,
            numAttrs: stream.launches_early.into(),
        };
        let mut parameters = [call.arguments.as_ptr().cast_mut().cast()];
        // SAFETY: the kernel stays inside its buffers, and touches none before earlier work is done.
        unsafe {
            check(sys::cuCtxSetCurrent(stream.context.0))?;
            check(sys::cuLaunchKernelEx(
                &configuration,
                call.function.0,
                parameters.as_mut_ptr(),
                std::ptr::null_mut(),
            ))
        }
    }
}
