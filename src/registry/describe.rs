//! The sources, bindings and uniforms of built-in variants. They are read off the generated shaders,
//! so they cannot disagree with them.

use super::examples::Example;
use super::{Binding, BindingType, Field, FieldType, Operation, Registry, RegistryError, Uniforms};
use crate::Result;
use crate::error::bail;
use fusegrad_kernels::gpu::{Capabilities, Dispatch, Sequence, Word};
use fusegrad_kernels::registry::{Tuning, is_built_in};
use fusegrad_kernels::wgsl::{self, Dialect};

fn generate(
    operation: &str,
    variant: &str,
    tuning: &Tuning,
    gpu: Capabilities,
) -> Result<(Example, Sequence)> {
    let (example, tuning) =
        (Example::of(operation, variant)?, tuning.with_only(operation, variant));
    // What is described is WGSL, which has no matrix cores.
    let gpu = Capabilities { matrix_cores: false, ..gpu };
    let sequence = Sequence::new(std::slice::from_ref(&example.launch), gpu, &tuning)?;
    Ok((example, sequence))
}

pub fn sources(
    operation: &str,
    variant: &str,
    tuning: &Tuning,
    gpu: Capabilities,
) -> Result<Vec<String>> {
    if let Some(need) = tuning.registry().resolve(operation, variant)?.unmet_need(gpu) {
        bail!(Device, "{operation}/{variant} needs {need}, which this device lacks");
    }
    let (example, sequence) = generate(operation, variant, tuning, gpu)?;
    let arguments =
        example.arguments.iter().map(|(name, shape, ty)| format!("{name}: {ty} {shape:?}"));
    let arguments = arguments.collect::<Vec<_>>().join(", ");
    let source = |dispatch: &Dispatch| {
        let words: Vec<u32> =
            dispatch.words.iter().map(|w| w.bits(&example.sketch.scalars)).collect();
        let (grid, dialect) =
            (dispatch.grid(), Dialect { has_f16: gpu.has_f16, ..Dialect::default() });
        format!(
            "// {operation}/{variant} for {arguments}\n// workgroups {grid:?}, words {words:?}\n{}",
            wgsl::print(&dispatch.shader, dialect, None)
        )
    };
    Ok(sequence.dispatches.iter().map(source).collect())
}

/// The bindings and uniforms of a variant's first pass.
fn interface(
    operation: &str,
    variant: &str,
    tuning: &Tuning,
    mut gpu: Capabilities,
) -> Result<(Vec<Binding>, Option<Uniforms>)> {
    if tuning.registry().resolve(operation, variant)?.unmet_need(gpu).is_some() {
        // It is described as a larger device would run it.
        (gpu.has_f16, gpu.subgroup, gpu.shared_bytes, gpu.workgroup) = (true, 32, u32::MAX, 1024);
    }
    let (Example { arguments, sketch, launch }, sequence) =
        generate(operation, variant, tuning, gpu)?;
    let Dispatch { shader, slots, words, .. } = &sequence.dispatches[0];
    let mut bindings = Vec::new();
    for ((buffer, &slot), index) in shader.buffers.iter().zip(slots).zip(0..) {
        let name = match sketch.arguments.iter().position(|&given| given == Some(slot)) {
            _ if slot >= sequence.first_scratch => {
                format!("scratch{}", slot - sequence.first_scratch)
            }
            Some(argument) => arguments[argument].0.into(),
            None if launch.outputs[0].place == fusegrad_kernels::Place::Slot(slot) => {
                "result".into()
            }
            None if arguments.iter().any(|argument| argument.0 == "indices") => {
                "checked_indices".into()
            }
            None => format!("intermediate{index}"),
        };
        let ty =
            if buffer.is_written { BindingType::Storage } else { BindingType::ReadOnlyStorage };
        bindings.push(Binding::new(index, name, ty));
    }
    if words.is_empty() {
        return Ok((bindings, None));
    }
    bindings.push(Binding::new(bindings.len() as u32, "words", BindingType::Uniform));
    let fields =
        words.iter().zip(0..).map(|(own, position)| word(position, matches!(own, Word::Fixed(_))));
    let size = (4 * words.len() as u32).next_multiple_of(16);
    Ok((bindings, Some(Uniforms { size, fields: fields.collect() })))
}

/// A built-in operation with its bindings and uniforms. The base has what its variants share.
pub fn operation(name: &str, tuning: &Tuning, gpu: Capabilities) -> Result<Operation> {
    let mut operation = tuning.registry().operations[name].clone();
    let interfaces = operation.variants.keys().map(|variant| interface(name, variant, tuning, gpu));
    let interfaces: Vec<_> = interfaces.collect::<Result<_>>()?;
    let is_shared = |binding: &Binding| interfaces.iter().all(|own| own.0.contains(binding));
    operation.base_bindings = interfaces[0].0.iter().filter(|b| is_shared(b)).cloned().collect();
    let all_have_uniforms = interfaces.iter().all(|own| own.1.is_some());
    operation.base_uniforms = interfaces[0].1.clone().filter(|_| all_have_uniforms);
    for (variant, (bindings, uniforms)) in operation.variants.values_mut().zip(&interfaces) {
        variant.bindings_override = bindings.iter().filter(|b| !is_shared(b)).cloned().collect();
        variant.uniforms_override =
            uniforms.clone().filter(|_| *uniforms != operation.base_uniforms);
    }
    Ok(operation)
}

/// Whether these are some generated kernel's uniforms. Which words a kernel takes depends on the
/// device and the release, and a stored registry must load on others.
fn are_words(uniforms: &Uniforms) -> bool {
    uniforms.fields.iter().zip(0..).all(|(field, position)| {
        [true, false].into_iter().any(|is_fixed| *field == word(position, is_fixed))
    })
}

fn word(position: u32, is_fixed: bool) -> Field {
    let kind = if is_fixed { "extent" } else { "scalar" };
    Field::new(format!("{kind}{position}"), FieldType::U32, 4 * position)
}

/// Fails if `addition` gives a built-in variant bindings that it has under none of the tunings, or
/// uniforms of its own. They may be left out.
pub fn expect_truthful(
    addition: &Registry,
    tunings: [&Tuning; 2],
    gpu: Capabilities,
) -> Result<()> {
    let built_in = addition.operations.iter().filter(|(name, own)| is_built_in(name, own));
    for (name, operation) in built_in {
        for (variant, own) in &operation.variants {
            let given = addition.resolve(name, variant)?;
            if given.bindings.is_empty() && given.uniforms.is_none() {
                continue;
            }
            let generating =
                tunings.into_iter().filter(|tuning| tuning.custom_variants(name).is_none());
            let truths = generating.map(|tuning| Ok(interface(name, variant, tuning, gpu)?.0));
            let key = if !truths.collect::<Result<Vec<_>>>()?.contains(&given.bindings) {
                let is_own = !own.bindings_override.is_empty();
                if is_own {
                    format!("variants.{variant}.bindingsOverride")
                } else {
                    "baseBindings".into()
                }
            } else if !given.uniforms.as_ref().is_none_or(are_words) {
                let is_own = own.uniforms_override.is_some();
                if is_own {
                    format!("variants.{variant}.uniformsOverride")
                } else {
                    "baseUniforms".into()
                }
            } else {
                continue;
            };
            let problem =
                "a generated kernel decides this itself; leave it as it is, or out".into();
            return Err(RegistryError { field: format!("operations.{name}.{key}"), problem }.into());
        }
    }
    Ok(())
}
