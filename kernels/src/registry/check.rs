//! What a registry must satisfy, whatever its shaders say.

use super::{Binding, BindingType, Registry, RegistryError, Resolved, Uniforms, Value, reject};
use rustc_hash::{FxHashMap, FxHashSet};

/// WebGPU's default limit on a uniform binding.
const MOST_UNIFORM_BYTES: u32 = 65536;

/// WebGPU's default limit on the bindings of a group.
const MOST_BINDINGS: usize = 1000;

impl Registry {
    /// Fails at the first field that contradicts the format or another field.
    pub fn validate(&self) -> Result<(), RegistryError> {
        version(self.version)?;
        for (name, operation) in &self.operations {
            let path = format!("operations.{name}");
            distinct_indices(&operation.base_bindings, &format!("{path}.baseBindings"))?;
            layout(operation.base_uniforms.as_ref(), &format!("{path}.baseUniforms"))?;
            if operation.variants.is_empty() {
                reject!(format!("{path}.variants"), "an operation needs a variant");
            }
            for (variant, own) in &operation.variants {
                let resolved = self.resolve(name, variant)?;
                distinct_indices(&own.bindings_override, &resolved.path("bindingsOverride"))?;
                layout(own.uniforms_override.as_ref(), &resolved.uniforms_path)?;
                merged_bindings(&resolved)?;
                settings(&resolved)?;
            }
        }
        Ok(())
    }
}

pub fn version(version: u32) -> Result<(), RegistryError> {
    if version != Registry::VERSION {
        reject!("version", "this release reads version {}, not {version}", Registry::VERSION);
    }
    Ok(())
}

fn distinct_indices(bindings: &[Binding], path: &str) -> Result<(), RegistryError> {
    if bindings.len() > MOST_BINDINGS {
        reject!(path, "{} bindings are too many; the limit is {MOST_BINDINGS}", bindings.len());
    }
    for (position, Binding { index, .. }) in bindings.iter().enumerate() {
        if let Some(earlier) = bindings[..position].iter().find(|other| other.index == *index) {
            reject!(format!("{path}[{position}].index"), "{:?} has {index} too", earlier.name);
        }
    }
    Ok(())
}

fn layout(uniforms: Option<&Uniforms>, path: &str) -> Result<(), RegistryError> {
    let Some(Uniforms { size, fields }) = uniforms else { return Ok(()) };
    if size % 16 != 0 || *size > MOST_UNIFORM_BYTES {
        let expected = format!("a multiple of 16 up to {MOST_UNIFORM_BYTES}");
        reject!(format!("{path}.size"), "{size} is not {expected}");
    }
    let (mut names, mut owners) = (FxHashSet::default(), FxHashMap::default());
    for (position, field) in fields.iter().enumerate() {
        let (name, start) = (&field.name, u64::from(field.offset));
        let own = start..start + field.ty.dtype().size() as u64;
        let offset = format!("{path}.fields[{position}].offset");
        let alignment = own.end - own.start;
        if own.start % alignment != 0 {
            reject!(offset, "{name:?} is at {}, which is no multiple of {alignment}", own.start);
        }
        if own.end > u64::from(*size) {
            reject!(offset, "{name:?} ends at byte {}, past the size of {size}", own.end);
        }
        if !names.insert(name) {
            reject!(format!("{path}.fields[{position}].name"), "{name:?} is there twice");
        }
        if let Some(other) = own.into_iter().find_map(|byte| owners.insert(byte, name)) {
            reject!(offset, "{name:?} overlaps {other:?}");
        }
    }
    Ok(())
}

fn merged_bindings(kernel: &Resolved) -> Result<(), RegistryError> {
    let is_uniform = |binding: &Binding| binding.ty == BindingType::Uniform;
    let mut names = FxHashSet::default();
    for (position, (binding, path)) in kernel.bindings.iter().zip(&kernel.binding_paths).enumerate()
    {
        let (name, earlier) = (&binding.name, &kernel.bindings[..position]);
        if !names.insert(name) {
            reject!(format!("{path}.name"), "{name:?} is there twice");
        }
        if is_uniform(binding) && earlier.iter().any(is_uniform) {
            reject!(format!("{path}.type"), "{name:?} is a second uniform; a kernel has one");
        }
        if is_uniform(binding) && kernel.uniforms.is_none() {
            reject!(kernel.uniforms_path, "it is missing, but {name:?} is a uniform");
        }
    }
    let has_fields = kernel.uniforms.as_ref().is_some_and(|uniforms| !uniforms.fields.is_empty());
    if has_fields && !kernel.bindings.iter().any(is_uniform) {
        reject!(kernel.uniforms_path, "it has fields, but no binding is a uniform");
    }
    Ok(())
}

fn settings(kernel: &Resolved) -> Result<(), RegistryError> {
    if kernel.workgroup.contains(&0) {
        reject!(kernel.path("workgroup"), "{:?} has no lanes", kernel.workgroup);
    }
    for (name, value) in &kernel.wgsl_overrides {
        if !value.number().is_some_and(f64::is_finite) {
            let field = kernel.path(&format!("wgslOverrides.{name}"));
            reject!(field, "expected a finite number or a boolean, not {value:?}");
        }
    }
    for (name, value) in &kernel.variant_metadata {
        if matches!(value, Value::Float(number) if !number.is_finite()) {
            reject!(kernel.path(&format!("variantMetadata.{name}")), "JSON has no {value:?}");
        }
    }
    Ok(())
}
