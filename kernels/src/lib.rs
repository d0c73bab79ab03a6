//! Kernels: their IR, the scalar maths of every op written once over it, and the back ends that
//! run them. This crate knows nothing of graphs.

mod activation;
mod backend;
mod cache;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod demands;
mod dtype;
mod error;
mod factor;
pub mod gpu;
pub mod ir;
mod launch;
mod layout;
pub mod math;
mod op;
pub mod ptx;
pub mod registry;
#[cfg(feature = "wgpu")]
pub mod wgpu;
pub mod wgsl;

pub use activation::{Activation, ParseActivationError};
pub use backend::{Backend, Buffer, Counters, Executable, Fill, Limits, Overlap};
pub use cache::Cache;
pub(crate) use demands::Demands;
pub use dtype::DType;
pub use error::Error;
pub use factor::Factor;
pub use launch::{IndexedAxis, Kernel, Launch, Operand, Place};
pub use layout::{Layout, Shape, Strides, collapse, unravel};
pub use op::{Op, Part, narrow};
