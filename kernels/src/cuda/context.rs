//! The driver, one GPU and its stream.

use super::call::{Call, Queued, Stream};
use crate::Error;
use crate::gpu::launcher::Launcher;
use crate::gpu::pool::Heap;
use crate::ptx::Target;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};
use std::ptr::null_mut;

/// CUDA 12.1, the first whose kernels take more than 4 KiB of arguments.
const OLDEST_DRIVER: i32 = 12010;

/// CUDA 12.3, the first whose graphs can launch a kernel early.
const EARLY_LAUNCH_DRIVER: i32 = 12030;

/// A handle of the driver's.
#[derive(Clone, Copy)]
pub struct Handle<T>(pub T);

// SAFETY: the driver's objects belong to no thread. Graphs, which alone are not synchronized by the
// driver, are changed only through `&mut`.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

pub struct Context {
    pub name: String,
    pub target: Target,
    /// Whether kernels are launched while those before them still run.
    pub launches_early: bool,
    memory_bytes: u64,
    device: sys::CUdevice,
    context: Handle<sys::CUcontext>,
    /// All work goes through it, in order.
    stream: Handle<sys::CUstream>,
    launcher: Launcher<Queued>,
}

pub fn failed(error: DriverError) -> Error {
    let description = error.error_string().unwrap_or_default().to_string_lossy();
    Error::Failed(format!("cuda: {description} ({:?})", error.0))
}

pub fn check(status: CUresult) -> Result<(), Error> {
    status.result().map_err(failed)
}

fn unavailable<T>(why: impl std::fmt::Display) -> Result<T, Error> {
    Err(Error::Unsupported(format!("CUDA is not available: {why}")))
}

/// Loads and starts the driver, and gives its version. `cudarc` panics where a library or a function
/// is missing, so this comes before any other call.
fn start_driver() -> Result<i32, Error> {
    // SAFETY: loading NVIDIA's library runs only its own initializers.
    if !unsafe { sys::is_culib_present() } {
        return unavailable(
            "NVIDIA's driver is not installed (its library, libcuda, was not found)",
        );
    }
    let mut version = 0;
    // SAFETY: every driver has this function, and it needs no initialization.
    check(unsafe { sys::cuDriverGetVersion(&mut version) })?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return unavailable(format_args!(
            "the driver is for CUDA {major}.{minor}, not 12.1 or later"
        ));
    }
    result::init().or_else(|error| unavailable(failed(error)))?;
    Ok(version)
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self, Error> {
        let version = start_driver()?;
        let count = result::device::get_count().map_err(failed)?;
        if ordinal >= count as usize {
            return unavailable(format_args!(
                "there is no GPU {ordinal}; the driver finds {count}"
            ));
        }
        let device = result::device::get(ordinal as i32).map_err(failed)?;
        let name = result::device::get_name(device).map_err(failed)?;
        // SAFETY: the driver gave `device`.
        let attribute =
            |which| unsafe { result::device::get_attribute(device, which) }.map_err(failed);
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let Some(target) = Target::of(major as u32, minor as u32) else {
            return unavailable(format_args!(
                "{name} has compute capability {major}.{minor}, not 7.5 or later"
            ));
        };
        // SAFETY: as above.
        let memory_bytes = unsafe { result::device::total_mem(device) }.map_err(failed)? as u64;
        // SAFETY: as above. Dropping `Self` releases the context.
        let context = Handle(unsafe { result::primary_ctx::retain(device) }.map_err(failed)?);
        let launches_early = target.launches_early() && version >= EARLY_LAUNCH_DRIVER;
        let stream = Handle(null_mut());
        let mut opened = Self {
            name,
            target,
            launches_early,
            memory_bytes,
            device,
            context,
            stream,
            launcher: Launcher::default(),
        };
        opened.enter()?;
        opened.stream.0 =
            result::stream::create(result::stream::StreamKind::NonBlocking).map_err(failed)?;
        Ok(opened)
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// Its function is the context's, and its arguments are of buffers of the context's that meet its
    /// demands.
    pub unsafe fn launch(&self, call: &Call) -> Result<(), Error> {
        let stream = Stream {
            context: self.context,
            handle: self.stream,
            launches_early: self.launches_early,
        };
        // SAFETY: the caller's; modules and buffers are freed only after `finish`, which drains.
        self.launcher.launch(unsafe { Queued::new(stream, call.clone()) })
    }

    /// Directs this thread's calls to the GPU, behind all launches so far, and gives the stream.
    pub fn enter(&self) -> Result<sys::CUstream, Error> {
        let launched = self.launcher.drain();
        // SAFETY: the context is retained while `self` lives.
        check(unsafe { sys::cuCtxSetCurrent(self.context.0) })?;
        launched.map(|()| self.stream.0)
    }

    /// Waits for all queued work. It does so even after a failed launch, as what that work uses may
    /// be freed next.
    pub fn finish(&self) -> Result<(), Error> {
        let entered = self.enter();
        // SAFETY: the stream lives as long as `self`.
        let finished = check(unsafe { sys::cuStreamSynchronize(self.stream.0) });
        entered.and(finished)
    }
}

impl Heap for Context {
    type Buffer = sys::CUdeviceptr;

    fn most(&self) -> u64 {
        self.memory_bytes / 32 * 32
    }

    fn create(&self, size: u64) -> Result<Self::Buffer, Error> {
        self.enter()?;
        let (mut address, bytes) = (0, size as usize);
        // SAFETY: it only writes `address`.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory { bytes }),
            status => check(status).map(|()| address),
        }
    }

    fn destroy(&self, buffers: Vec<Self::Buffer>) {
        let _ = self.finish();
        for address in buffers {
            // SAFETY: the pool got it from `create` and has let go of it, and no work is queued.
            unsafe { sys::cuMemFree_v2(address) };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.launcher));
        // SAFETY: all that was made in the context holds an `Arc` of `self`, and so is gone.
        unsafe {
            if let Some(stream) = self.enter().ok().filter(|stream| !stream.is_null()) {
                sys::cuStreamDestroy_v2(stream);
            }
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
