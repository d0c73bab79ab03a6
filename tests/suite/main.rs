//! The behaviour of `fusegrad`, through its public API alone.
//!
//! `FUSEGRAD_DEVICE` names the device to test (default `cpu`), and `FUSEGRAD_CPU` the CPU's path.

#[macro_use]
mod harness;
mod reference;

mod activations;
mod convolution;
mod creation;
mod depth;
mod devices;
mod edge_cases;
mod elementwise;
mod environment;
mod errors;
mod evaluation;
mod explain;
mod fake_quantize;
mod files;
mod functional;
mod fusion;
mod gradcheck;
mod gradients;
mod immutability;
mod indexing;
mod layouts;
#[cfg(target_os = "linux")]
mod limits;
mod matmul;
mod memory;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod nn;
#[cfg(feature = "npy")]
mod numpy_files;
#[cfg(all(feature = "onnx", feature = "npy"))]
mod onnx;
mod ops;
mod optimizers;
mod packed;
mod placement;
mod plans;
mod pointwise;
mod printing;
mod programs;
mod quant;
mod random;
mod recovery;
mod reductions;
mod registry;
mod repeatability;
mod replay;
mod rounds;
mod shaders;
mod sweep;
mod training;
mod views;
#[cfg(feature = "wgpu")]
mod wgpu;
