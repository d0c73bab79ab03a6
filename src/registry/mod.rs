//! The description of every standalone GPU kernel, the thresholds that choose between them, and
//! users' own WGSL kernels. Each [`Device`](crate::Device) has its own.
//!
//! ```
//! use fusegrad::prelude::*;
//!
//! let device = Device::cpu();
//! let tiles = device.registry()?.resolve("matmul", "tiled_64")?;
//! assert_eq!(tiles.workgroup, [256, 1, 1]);
//!
//! device.override_thresholds(r#"{ "matmul": { "tiledFromRows": 8 } }"#)?;
//! assert_eq!(device.thresholds().matmul.multi_column_from, 256);
//! # Ok::<(), fusegrad::Error>(())
//! ```

mod call;
mod describe;
mod examples;
mod settings;

pub use call::KernelCall;
pub use fusegrad_kernels::gpu::Choice;
pub use fusegrad_kernels::registry::{
    AttentionThresholds, Binding, BindingType, DispatchThresholds, Feature, FfnThresholds, Field,
    FieldType, MatmulRmsNormThresholds, MatmulThresholds, Operation, Registry, RegistryError,
    Resolved, RmsNormThresholds, RopeThresholds, SoftmaxThresholds, TensorCoreThresholds,
    Thresholds, TunerThresholds, Uniforms, Value, Variant, dtype_size,
};
