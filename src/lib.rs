//! An autodiff tensor framework. Ops are recorded in a lazy graph, and fused with their gradients
//! and the optimizer's update into generated kernels.
//!
//! ```
//! use fusegrad::prelude::*;
//!
//! let device = Device::cpu();
//! let x = Tensor::from_slice(&[0.25f32, 0.75, 900.0], [3], &device)?.requires_grad();
//! let y = (&x * 2.0).round().clamp(-128.0, 127.0) * 0.5;
//! let dx = y.sum(..).backward()?.of(&x)?;
//!
//! eval([&y, &dx])?;
//! assert_eq!(device.stats().kernels_launched, 1);
//! assert_eq!(dx.to_vec::<f32>()?, [1.0, 1.0, 0.0]);
//! # Ok::<(), fusegrad::Error>(())
//! ```

#![forbid(unsafe_code)]

// `#[derive(Module)]` names this crate, also inside it.
extern crate self as fusegrad;

mod activations;
mod autodiff;
pub mod checkpoint;
pub mod data;
mod device;
mod error;
mod eval;
pub mod export;
pub mod feedback;
mod gradcheck;
mod graph;
pub mod io;
mod nan;
pub mod nn;
mod ops;
pub mod optim;
mod pointwise;
pub mod quant;
pub mod registry;
pub mod shaders;
mod tensor;
mod trace;

pub use autodiff::{Differentiable, Gradients, hvp, jacobian, jvp, vjp};
pub use device::{CpuOptions, Device, Stats};
pub use error::{Error, ErrorKind, Result};
pub use eval::{eval, explain};
pub use fusegrad_fusion::{Explanation, FusionLevel, KernelReport};
pub use fusegrad_kernels::cpu::CpuPath;
#[cfg(feature = "wgpu")]
pub use fusegrad_kernels::wgpu::WgpuOptions;
pub use fusegrad_kernels::{Activation, DType};
pub use gradcheck::{
    Culprit, Derivative, GradCheck, GradCheckReport, Mismatch, Variable, gradcheck,
};
pub use graph::no_grad;
pub use half::{bf16, f16};
pub use ops::{Attention, CrossEntropy, Padding, Reduction, Rope, Sampling, Window};
pub use optim::Param;
pub use pointwise::Pointwise;
pub use tensor::{Axes, Element, Operand, Size, Span, Tensor};

/// The names that most programs need.
pub mod prelude {
    pub use crate::nn::{self, Module};
    pub use crate::optim::{Adam, AdamW, Optimizer, Param, RmsProp, Sgd};
    pub use crate::quant::Quantizer;
    pub use crate::{Activation, DType, Device, FusionLevel, Gradients, Result, Tensor};
    pub use crate::{GradCheck, assert_gradcheck, gradcheck};
    pub use crate::{eval, explain, no_grad};
}

/// The manual, whose snippets run as doctests. Some need default features.
#[cfg(all(doctest, feature = "chart", feature = "csv", feature = "ndarray"))]
#[cfg(all(feature = "onnx", feature = "wgpu"))]
mod docs {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/checkpoints.md")]
    mod checkpoints {}
    #[doc = include_str!("../docs/custom-quantizers.md")]
    mod custom_quantizers {}
    #[doc = include_str!("../docs/data.md")]
    mod data {}
    #[doc = include_str!("../docs/devices.md")]
    mod devices {}
    #[doc = include_str!("../docs/export.md")]
    mod export {}
    #[doc = include_str!("../docs/feedback.md")]
    mod feedback {}
    #[doc = include_str!("../docs/files.md")]
    mod files {}
    #[doc = include_str!("../docs/fusion.md")]
    mod fusion {}
    #[doc = include_str!("../docs/getting-started.md")]
    mod getting_started {}
    #[doc = include_str!("../docs/gradcheck.md")]
    mod gradcheck {}
    #[doc = include_str!("../docs/nn.md")]
    mod nn {}
    #[doc = include_str!("../docs/ops.md")]
    mod ops {}
    #[doc = include_str!("../docs/pointwise.md")]
    mod pointwise {}
    #[doc = include_str!("../docs/pytorch.md")]
    mod pytorch {}
    #[doc = include_str!("../docs/quantization.md")]
    mod quantization {}
    #[doc = include_str!("../docs/registry.md")]
    mod registry {}
    #[doc = include_str!("../docs/shaders.md")]
    mod shaders {}
    #[doc = include_str!("../docs/tensors.md")]
    mod tensors {}
    #[doc = include_str!("../docs/training.md")]
    mod training {}
}
