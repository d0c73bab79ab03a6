//! The CUDA back end: NVIDIA's GPUs, through their driver alone.

mod call;
mod context;
mod graph;
mod module;
mod replay;
mod step;
mod transfer;

use crate::gpu::{Capabilities, Sequence, Shader, lock, pool};
use crate::registry::Tuning;
use crate::{
    Backend, Buffer, Counters, DType, Demands, Error, Executable, Fill, Launch, Limits, Overlap,
    ptx,
};
use context::Context;
use module::Functions;
use replay::Replay;
use std::sync::{Arc, Mutex};
use transfer::Staging;

type Pool = pool::Pool<Context>;
type Storage = pool::Storage<Context>;

/// A GPU, with its own memory pool. Siblings share their stream and compiled kernels.
#[derive(Clone)]
pub struct Cuda {
    context: Arc<Context>,
    pool: Arc<Pool>,
    functions: Arc<Functions>,
    staging: Arc<Mutex<Staging>>,
}

impl Cuda {
    /// Opens the GPU with this number. Fails, saying what is missing, if there is none.
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        let context = Arc::new(Context::open(ordinal)?);
        Ok(Self {
            pool: Pool::new(context.clone()),
            functions: Arc::new(Functions::new(context.clone())),
            staging: Arc::new(Mutex::new(Staging::new(context.clone())?)),
            context,
        })
    }

    fn sequence(&self, launches: &[Launch], tuning: &Tuning) -> Result<Sequence, Error> {
        Sequence::new(launches, self.context.target.capabilities(), tuning)
    }
}

fn shaders(sequence: &Sequence) -> Vec<&Shader> {
    sequence.dispatches.iter().map(|dispatch| &dispatch.shader).collect()
}

impl Backend for Cuda {
    fn name(&self) -> String {
        format!("cuda ({}, {})", self.context.name, self.context.target)
    }

    fn sibling(&self) -> Result<Box<dyn Backend>, Error> {
        Ok(Box::new(Self { pool: Pool::new(self.context.clone()), ..self.clone() }))
    }

    fn limits(&self) -> Limits {
        Limits { ops: 384, buffers: 32, prologue_inputs: 3, overlap: Overlap::Independent }
    }

    fn capabilities(&self) -> Option<Capabilities> {
        Some(self.context.target.capabilities())
    }

    fn supports(&self, _: DType) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer, Error> {
        self.pool.allocate(bytes).map(Buffer::new)
    }

    fn upload_with(&self, bytes: usize, fill: Fill<'_>) -> Result<Buffer, Error> {
        let storage = self.pool.allocate(bytes)?;
        lock(&self.staging).upload(&storage, fill)?;
        Ok(Buffer::new(storage))
    }

    fn download(&self, buffer: &Buffer, contents: &mut [u8]) -> Result<(), Error> {
        transfer::download(&self.context, buffer.storage()?, contents)
    }

    fn compile(&self, launches: &[Launch], tuning: &Tuning) -> Result<Box<dyn Executable>, Error> {
        let (demands, sequence) = (Demands::of(launches)?, self.sequence(launches, tuning)?);
        let functions = self.functions.get(&shaders(&sequence), &self.pool)?;
        Ok(Box::new(Replay::new(sequence, functions, demands, self)))
    }

    fn source(&self, launch: &Launch, tuning: &Tuning) -> Result<String, Error> {
        let sequence = self.sequence(std::slice::from_ref(launch), tuning)?;
        let mut shaders = shaders(&sequence);
        shaders.dedup();
        Ok(ptx::print(shaders, self.context.target))
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.context.finish()
    }

    fn counters(&self) -> Counters {
        self.pool.counters()
    }

    fn reset_peak(&self) {
        self.pool.reset_peak();
    }
}
