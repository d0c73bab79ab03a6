//! Reading and changing a device's registry and thresholds.

use super::{Operation, Registry, Resolved, Thresholds, Variant, describe};
use crate::error::bail;
use crate::{Device, Error, ErrorKind, Result};
use fusegrad_kernels::gpu::Capabilities;
use fusegrad_kernels::registry::{Tuning, is_built_in};
use std::path::Path;

impl Device {
    /// All kernels that this device knows. The bindings and uniforms of built-in ones are read off
    /// their generated [`sources`](Self::sources), which takes a moment.
    pub fn registry(&self) -> Result<Registry> {
        let tuning = self.tuning();
        let mut registry = tuning.registry().clone();
        for (name, operation) in &mut registry.operations {
            if is_built_in(name, operation) {
                *operation = describe::operation(name, &tuning, self.gpu(&tuning))?;
            }
        }
        Ok(registry)
    }

    /// Whether the device has all that a variant needs. A CPU answers for the GPU that its
    /// [`tuner`](Thresholds::tuner) thresholds describe.
    pub fn can_run(&self, variant: &Resolved) -> bool {
        variant.unmet_need(self.gpu(&self.tuning())).is_none()
    }

    /// The source that a variant's `wgsl` names: one module for each of its passes.
    ///
    /// Built-in kernels are generated for each launch. This is that of a typical one on contiguous
    /// tensors, which its first lines describe.
    pub fn sources(&self, wgsl: &str) -> Result<Vec<String>> {
        let tuning = self.tuning();
        for (name, operation) in &tuning.registry().operations {
            let Some((variant, _)) = operation.variants.iter().find(|(_, own)| own.wgsl == wgsl)
            else {
                continue;
            };
            return match tuning.custom_variants(name) {
                Some(numbers) => {
                    let kernels = numbers.iter().map(|&number| tuning.custom_kernel(number));
                    let own = kernels.filter(|kernel| kernel.resolved.variant == *variant);
                    Ok(own.map(|kernel| kernel.source.clone()).collect())
                }
                None => describe::sources(name, variant, &tuning, self.gpu(&tuning)),
            };
        }
        bail!(Argument, "no variant in the registry has the source {wgsl:?}")
    }

    /// Adds a registry to this device's, or after an error changes nothing.
    ///
    /// The variants that it lists for a built-in operation replace those of their names. Any other
    /// operation is your own, and replaces an earlier one of its name; `sources` has the file name and
    /// the text of its WGSL. That takes a wgpu device. Call it with [`kernel`](Self::kernel).
    pub fn register(&self, registry: &Registry, sources: &[(&str, &str)]) -> Result<()> {
        self.retune(|tuning| {
            let before = tuning.clone();
            tuning.register(registry, sources, &|kernel, text| {
                self.backend().inspect(kernel, text)
            })?;
            describe::expect_truthful(registry, [&before, tuning], self.gpu(tuning))
        })
    }

    /// As [`register`](Self::register), from a JSON file. Sources are files relative to its folder.
    pub fn register_file(&self, path: impl AsRef<Path>) -> Result<()> {
        let read = |path: &Path| {
            let failure = |error| Error::new(ErrorKind::Io, format!("{}: {error}", path.display()));
            std::fs::read_to_string(path).map_err(failure)
        };
        let registry = Registry::from_json(&read(path.as_ref())?)?;
        let own =
            registry.operations.iter().filter(|(name, operation)| !is_built_in(name, operation));
        let names =
            own.flat_map(|(_, operation)| operation.variants.values().map(|own| &*own.wgsl));
        let folder = path.as_ref().parent().unwrap_or(Path::new(""));
        let texts = names.map(|name| Ok((name, read(&folder.join(name))?)));
        let texts: Vec<(&str, String)> = texts.collect::<Result<_>>()?;
        let sources: Vec<(&str, &str)> =
            texts.iter().map(|(name, text)| (*name, &**text)).collect();
        self.register(&registry, &sources)
    }

    /// Changes one variant of a built-in operation. A change that its generator cannot follow is an
    /// error, and has no effect.
    pub fn override_variant(
        &self,
        operation: &str,
        variant: &str,
        change: impl FnOnce(&mut Variant),
    ) -> Result<()> {
        let tuning = self.tuning();
        tuning.registry().resolve(operation, variant)?;
        if tuning.custom_variants(operation).is_some() {
            bail!(Argument, "{operation:?} is not built in; `register` it again to change it");
        }
        let mut own = tuning.registry().operations[operation].variants[variant].clone();
        change(&mut own);
        let entry = Operation { variants: [(variant.into(), own)].into(), ..Operation::default() };
        self.register(&Registry::new([(operation, entry)]), &[])
    }

    /// Goes back to the built-in registry. Results of your own kernels that are pending stay valid.
    pub fn reset_registry(&self) {
        let evaluator = &mut self.lock().evaluator;
        let mut tuning = evaluator.tuning().clone();
        tuning.reset_registry();
        evaluator.set_tuning(tuning);
    }

    /// What chooses between variants.
    pub fn thresholds(&self) -> Thresholds {
        self.lock().evaluator.tuning().thresholds()
    }

    /// Replaces the thresholds.
    pub fn set_thresholds(&self, thresholds: Thresholds) -> Result<()> {
        self.retune(|tuning| Ok(tuning.set_thresholds(thresholds)?))
    }

    /// Sets the thresholds that some JSON lists, such as `{"softmax": {"smallUpTo": 64}}`, and keeps
    /// the rest.
    #[inline] // As `Thresholds::overridden`.
    pub fn override_thresholds(&self, json: &str) -> Result<()> {
        self.retune(|tuning| Ok(tuning.set_thresholds(tuning.thresholds().overridden(json)?)?))
    }

    /// Goes back to the default thresholds.
    pub fn reset_thresholds(&self) {
        self.set_thresholds(Thresholds::default()).expect("the defaults are valid");
    }

    pub(crate) fn tuning(&self) -> Tuning {
        self.lock().evaluator.tuning().clone()
    }

    /// Makes all of a change, or none.
    fn retune(&self, change: impl FnOnce(&mut Tuning) -> Result<()>) -> Result<()> {
        let evaluator = &mut self.lock().evaluator;
        let mut tuning = evaluator.tuning().clone();
        change(&mut tuning)?;
        evaluator.set_tuning(tuning);
        Ok(())
    }

    fn gpu(&self, tuning: &Tuning) -> Capabilities {
        self.backend().capabilities().unwrap_or_else(|| tuning.assumed_capabilities())
    }
}
