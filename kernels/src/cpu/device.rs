//! The CPU as a [`Backend`].

use super::CpuPath;
use super::compiler::Compiler;

use super::memory::{Block, Pool};
use super::sequence::Sequence;
use super::threads::Threads;
use crate::gpu::Capabilities;
use crate::registry::Tuning;
use crate::{Backend, Buffer, Counters, DType, Error, Executable, Fill, Launch, Limits, Overlap};
use std::sync::Arc;

/// What a thread fills at a time: some 20 µs of copying.
const UPLOAD_PIECE_BYTES: usize = 256 << 10;

/// The host's processor, with its own threads, memory pool and compiled code.
pub struct Cpu {
    compiler: Compiler,
    threads: Arc<Threads>,
    pool: Arc<Pool>,
}

impl Cpu {
    /// Fails if the machine lacks `path`. `threads` counts the caller's.
    pub fn new(path: CpuPath, threads: usize) -> Result<Self, Error> {
        if !path.isa().is_available() {
            let paths: Vec<String> = CpuPath::available().map(|path| path.to_string()).collect();
            let paths = paths.join(", ");
            return Err(Error::Unsupported(format!("this CPU cannot run {path}; it has {paths}")));
        }
        let threads = Arc::new(Threads::new(threads));
        Ok(Self { compiler: Compiler::new(path), threads, pool: Pool::new() })
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        let threads = self.threads.count();
        let plural = if threads == 1 { "" } else { "s" };
        format!("cpu ({}, {threads} thread{plural})", self.compiler.path())
    }

    fn sibling(&self) -> Result<Box<dyn Backend>, Error> {
        Ok(Box::new(Self::new(self.compiler.path(), self.threads.count())?))
    }

    fn limits(&self) -> Limits {
        // Past these, register spills and streams of memory cost more than another kernel. A launch
        // costs too little for a prologue to gain.
        Limits {
            ops: 512,
            buffers: 48,
            prologue_inputs: 0,
            overlap: Overlap::Strands(self.threads.count()),
        }
    }

    fn capabilities(&self) -> Option<Capabilities> {
        None
    }

    fn supports(&self, _: DType) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer, Error> {
        self.pool.allocate(bytes).map(Buffer::new)
    }

    fn upload_with(&self, bytes: usize, fill: Fill<'_>) -> Result<Buffer, Error> {
        let block = self.pool.allocate(bytes)?;
        self.threads.run(bytes.div_ceil(UPLOAD_PIECE_BYTES), &|piece| {
            let start = piece * UPLOAD_PIECE_BYTES;
            let length = UPLOAD_PIECE_BYTES.min(bytes - start);
            // SAFETY: the block is new and initialised, and its pieces do not overlap.
            fill(start, unsafe {
                std::slice::from_raw_parts_mut(block.as_ptr().add(start), length)
            });
        });
        Ok(Buffer::new(block))
    }

    fn download(&self, buffer: &Buffer, contents: &mut [u8]) -> Result<(), Error> {
        let block = buffer.storage::<Block>()?;
        if block.len() < contents.len() {
            return Err(Error::InvalidLaunch("a read is longer than its buffer".into()));
        }
        // SAFETY: the block is long enough, and only unique buffers are ever written.
        unsafe { block.as_ptr().copy_to_nonoverlapping(contents.as_mut_ptr(), contents.len()) };
        Ok(())
    }

    fn compile(&self, launches: &[Launch], _: &Tuning) -> Result<Box<dyn Executable>, Error> {
        if launches.iter().any(|launch| matches!(launch.kernel, crate::Kernel::Custom(_))) {
            return Err(Error::needs_wgpu());
        }
        if launches.iter().flat_map(Launch::prologues).next().is_some() {
            return Err(Error::InvalidLaunch("a CPU runs no prologues".into()));
        }
        Ok(Box::new(Sequence::new(launches, &self.compiler, &self.threads)?))
    }

    fn source(&self, launch: &Launch, _: &Tuning) -> Result<String, Error> {
        Ok(launch
            .program()
            .map_or_else(|| format!("built in: {:?}\n", launch.kernel), |p| p.to_string()))
    }

    fn synchronize(&self) -> Result<(), Error> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        let usage = self.pool.usage();
        Counters {
            kernels_compiled: self.compiler.compiled(),
            submissions: 0,
            bytes_in_use: usage.bytes_in_use,
            peak_bytes: usage.peak_bytes,
            bytes_allocated: usage.bytes_allocated as u64,
        }
    }

    fn reset_peak(&self) {
        self.pool.reset_peak();
    }
}
