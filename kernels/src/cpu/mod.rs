//! The CPU back end.

mod compiler;
mod device;
mod features;
mod launch;
pub mod matmul;
mod memory;
mod path;
pub mod routine;
mod sequence;
mod streams;
pub mod threads;

pub use device::Cpu;
pub use path::{CpuPath, Isa};
