//! One device's registry and thresholds.

use super::{
    BindingType, CustomKernel, Interface, Registry, RegistryError, Resolved, Thresholds, Variant,
    builtin, overrides, reject,
};
use crate::Error;
use crate::gpu::Capabilities;
use rustc_hash::FxHashMap;
use std::sync::Arc;

type Inspect<'i> = dyn Fn(&Resolved, &str) -> Result<Interface, Error> + 'i;

/// What dispatch consults. All that it holds has been validated.
#[derive(Clone, Default)]
pub struct Tuning {
    /// `None` while it is the built-in one.
    registry: Option<Arc<Registry>>,
    thresholds: Thresholds,
    /// Every custom kernel that was ever registered, since pending tensors refer to them by number.
    kernels: Vec<Arc<CustomKernel>>,
    /// The numbers of those that are registered now, by operation and in the order of their names.
    numbers: FxHashMap<String, Vec<u32>>,
}

impl Tuning {
    /// The registry. Built-in operations have no bindings here: those follow from a launch.
    pub fn registry(&self) -> &Registry {
        self.registry.as_deref().unwrap_or_else(|| &builtin::REGISTRY)
    }

    /// Until it is, all operations of a family run alike, and a launch's labels change nothing.
    pub fn is_customized(&self) -> bool {
        self.registry.is_some() || self.thresholds.rms_norm != self.thresholds.softmax
    }

    /// Goes back to the built-in registry.
    pub fn reset_registry(&mut self) {
        (self.registry, self.numbers) = Default::default();
    }

    /// The thresholds.
    pub fn thresholds(&self) -> Thresholds {
        self.thresholds
    }

    /// Replaces the thresholds.
    pub fn set_thresholds(&mut self, thresholds: Thresholds) -> Result<(), RegistryError> {
        thresholds.validate()?;
        self.thresholds = thresholds;
        Ok(())
    }

    /// What to assume of a device that gives no limits.
    pub fn assumed_capabilities(&self) -> Capabilities {
        let Thresholds { tuner, .. } = self.thresholds;
        Capabilities {
            subgroup: 1,
            shared_bytes: tuner.shared_memory,
            workgroup: tuner.workgroup_lanes,
            has_f16: false,
            matrix_cores: false,
            has_fast_cores: false,
            groups_per_axis: Some(u16::MAX.into()),
        }
    }

    /// Overrides the listed variants of built-in operations, and adds or replaces other operations.
    /// `inspect` checks a variant against its source. After an error, part of it may have been done.
    pub fn register(
        &mut self,
        addition: &Registry,
        sources: &[(&str, &str)],
        inspect: &Inspect<'_>,
    ) -> Result<(), Error> {
        addition.validate()?;
        let mut registry = self.registry().clone();
        for (name, operation) in &addition.operations {
            let is_built_in = builtin::is_built_in(name, operation);
            if self.numbers.remove(name).is_some() || !is_built_in {
                let fresh =
                    if is_built_in { &builtin::REGISTRY.operations[name] } else { operation };
                registry.operations.insert(name.clone(), fresh.clone());
            }
            let variants = &mut registry.operations.get_mut(name).expect("it is there").variants;
            for (variant, own) in &operation.variants {
                let (resolved, mut own) = (addition.resolve(name, variant)?, own.clone());
                if is_built_in {
                    overrides::check(&resolved)?;
                    own.shared_memory = builtin::shared_memory(&own);
                    (own.bindings_override, own.uniforms_override) = Default::default();
                } else {
                    self.add_kernel(resolved, &mut own, sources, inspect)?;
                }
                variants.insert(variant.clone(), own);
            }
        }
        self.registry = Some(Arc::new(registry));
        Ok(())
    }

    fn add_kernel(
        &mut self,
        mut resolved: Resolved,
        own: &mut Variant,
        sources: &[(&str, &str)],
        inspect: &Inspect<'_>,
    ) -> Result<(), Error> {
        let Some(&(_, source)) = sources.iter().find(|(name, _)| *name == resolved.wgsl) else {
            reject!(resolved.path("wgsl"), "no source named {:?} was given", resolved.wgsl)
        };
        let interface = inspect(&resolved, source)?;
        resolved.shared_memory = resolved.shared_memory.max(interface.shared_memory);
        own.shared_memory = Some(resolved.shared_memory).filter(|&bytes| bytes > 0);

        let kernel = CustomKernel { resolved, source: source.into(), interface };
        let Resolved { operation, variant, .. } = kernel.resolved.clone();
        if kernel.bindings(BindingType::Storage).next().is_none() {
            let field = format!("operations.{operation}.baseBindings");
            reject!(field, "{variant:?} has no output: no binding's type is \"storage\"");
        }
        let number = self.kernels.iter().position(|known| **known == kernel).unwrap_or_else(|| {
            self.kernels.push(Arc::new(kernel));
            self.kernels.len() - 1
        });
        self.numbers.entry(operation).or_default().push(number as u32);
        Ok(())
    }

    /// The same, but that an operation has only this variant, which dispatch therefore chooses.
    pub fn with_only(&self, operation: &str, variant: &str) -> Self {
        let kept = [operation, builtin::names::REDUCE].map(|name| {
            let mut entry = self.registry().operations[name].clone();
            entry.variants.retain(|other, _| name != operation || other == variant);
            (name, entry)
        });
        Self { registry: Some(Arc::new(Registry::new(kept))), ..Self::default() }
    }

    /// The numbers of the variants of a custom operation.
    pub fn custom_variants(&self, operation: &str) -> Option<&[u32]> {
        self.numbers.get(operation).map(Vec::as_slice)
    }

    /// The custom kernel with this number.
    pub fn custom_kernel(&self, number: u32) -> &Arc<CustomKernel> {
        &self.kernels[number as usize]
    }
}
