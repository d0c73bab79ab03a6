//! The description of every standalone GPU kernel, and the thresholds that choose between them.

mod builtin;
mod check;
mod custom;
mod json;
mod overrides;
mod resolve;
mod schema;
mod thresholds;
mod tuning;

pub(crate) use builtin::names;
pub use builtin::{Family, family, is_built_in};
pub use custom::{Arguments, CustomKernel, Declaration, Interface};
pub use resolve::Resolved;
pub use schema::{
    Binding, BindingType, Feature, Field, FieldType, Operation, Registry, Uniforms, Value, Variant,
};
pub use thresholds::{
    AttentionThresholds, DispatchThresholds, FfnThresholds, MatmulRmsNormThresholds,
    MatmulThresholds, RmsNormThresholds, RopeThresholds, SoftmaxThresholds, TensorCoreThresholds,
    Thresholds, TunerThresholds,
};
pub use tuning::Tuning;

use crate::DType;

/// A mistake in a registry or in thresholds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct RegistryError {
    /// Where it is, as a path of JSON keys such as `operations.axpy.baseUniforms.size`.
    pub field: String,
    /// What is wrong there.
    pub problem: String,
}

/// Returns a [`RegistryError`] for a field, with a problem in `format!`'s syntax.
macro_rules! reject {
    ($field:expr, $($problem:tt)+) => {{
        let (field, problem) = ($field.to_string(), format!($($problem)+));
        return Err($crate::registry::RegistryError { field, problem }.into());
    }};
}
pub(crate) use reject;

/// The bytes of one element of the type with this name, such as 2 for `"f16"`.
pub fn dtype_size(name: &str) -> Result<usize, RegistryError> {
    parse_dtype(name, "dtype").map(DType::size)
}

fn parse_dtype(name: &str, field: &str) -> Result<DType, RegistryError> {
    name.parse().or_else(|_| {
        let known = DType::ALL.map(|dtype| dtype.to_string()).join(", ");
        reject!(field, "there is no type {name:?}; the types are {known}")
    })
}
