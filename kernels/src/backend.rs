//! What a device implements.

use crate::gpu::Capabilities;
use crate::registry::{Interface, Resolved, Tuning};
use crate::{DType, Error, Launch};
use std::any::Any;
use std::sync::Arc;

/// Memory on a device. Clones share it.
#[derive(Clone)]
pub struct Buffer(Arc<dyn Any + Send + Sync>);

impl Buffer {
    /// Wraps a back end's own storage.
    pub fn new(storage: impl Any + Send + Sync) -> Self {
        Self(Arc::new(storage))
    }

    /// The back end's own storage.
    pub fn storage<T: Any>(&self) -> Result<&T, Error> {
        self.0
            .downcast_ref()
            .ok_or_else(|| Error::InvalidLaunch("the buffer is another back end's".into()))
    }

    /// Whether no clone exists, so that writing to it changes nobody's values.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// The most that a back end takes in one kernel, and how it runs several.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tensor ops, of which a transcendental one counts as four.
    pub ops: usize,
    /// Tensors read and written; at least 4.
    pub buffers: usize,
    /// Tensors that the prologue of a product's factor reads; 0 where there are no prologues.
    pub prologue_inputs: usize,
    /// Which launches it runs at the same time.
    pub overlap: Overlap,
}

/// Which launches a back end runs at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// Those of different [strands](Launch::strand), on so many threads.
    Strands(usize),
    /// Any whose buffers do not conflict.
    Independent,
}

/// A back end's running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Programs turned into something that runs.
    pub kernels_compiled: u64,
    /// Batches of kernels handed to a GPU.
    pub submissions: u64,
    /// Bytes in live buffers.
    pub bytes_in_use: usize,
    /// The most of those at any time.
    pub peak_bytes: usize,
    /// Bytes in all buffers ever handed out.
    pub bytes_allocated: u64,
}

/// Writes the piece of a new buffer that starts at this byte. Pieces come in any order, on any threads.
pub type Fill<'a> = &'a (dyn Fn(usize, &mut [u8]) + Sync);

/// A device that holds buffers and runs launches. Work may be queued; it takes effect in order.
pub trait Backend: Send + Sync {
    /// What to call the device, for people.
    fn name(&self) -> String;

    /// Another back end on the same hardware with the same settings, but its own memory and counters.
    fn sibling(&self) -> Result<Box<dyn Backend>, Error>;

    /// The bounds that fusion keeps to.
    fn limits(&self) -> Limits;

    /// What a GPU offers; `None` for a back end that does not dispatch through the registry.
    fn capabilities(&self) -> Option<Capabilities>;

    /// Checks a user's kernel against its WGSL. Fails on a back end that cannot run that.
    fn inspect(&self, _kernel: &Resolved, _source: &str) -> Result<Interface, Error> {
        Err(Error::needs_wgpu())
    }

    /// Whether tensors of this type can live here.
    fn supports(&self, dtype: DType) -> bool;

    /// A buffer with arbitrary contents.
    fn allocate(&self, bytes: usize) -> Result<Buffer, Error>;

    /// A buffer with these contents.
    fn upload(&self, contents: &[u8]) -> Result<Buffer, Error> {
        let fill =
            |start, piece: &mut [u8]| piece.copy_from_slice(&contents[start..][..piece.len()]);
        self.upload_with(contents.len(), &fill)
    }

    /// A buffer of so many bytes. Other uploads may wait while it is filled.
    fn upload_with(&self, bytes: usize, fill: Fill<'_>) -> Result<Buffer, Error>;

    /// Fills `contents` from the start of `buffer`, once queued work is done.
    fn download(&self, buffer: &Buffer, contents: &mut [u8]) -> Result<(), Error>;

    /// Prepares a sequence of launches as a whole, so that a back end can submit or replay it as one.
    fn compile(&self, launches: &[Launch], tuning: &Tuning) -> Result<Box<dyn Executable>, Error>;

    /// The code generated for a launch, as text.
    fn source(&self, launch: &Launch, tuning: &Tuning) -> Result<String, Error>;

    /// Waits for queued work.
    fn synchronize(&self) -> Result<(), Error>;

    /// The totals so far.
    fn counters(&self) -> Counters;

    /// Starts measuring the peak anew.
    fn reset_peak(&self);
}

/// A compiled sequence of launches.
pub trait Executable: Send + Sync {
    /// Runs the launches in order. Every slot that they write is a unique buffer.
    fn run(&self, slots: &mut [Buffer], scalars: &[u64]) -> Result<(), Error>;
}
