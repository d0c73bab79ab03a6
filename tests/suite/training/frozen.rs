//! Files of released formats, which every later version must open. They are never written again.

use super::fixture;
use crate::harness::*;
use fusegrad::export::load_packed;
use fusegrad::registry::{Feature, Registry, Value};

#[test]
fn packed_codes_of_version_1() -> Result<()> {
    let tensors = load_packed(fixture("packed-v1.safetensors"), &device())?;
    assert!(tensors.values().all(|tensor| matches!(tensor.shape(), Ok([2, 3]))));
    assert_values(&tensors["whole"], &[-1.0, 0.5, 0.25, 3.0, -6.0, 0.0]);
    assert_values(&tensors["signed"], &[-1.0, 0.5, 0.25, 1.75, -2.0, 0.0]);
    assert_values(&tensors["affine"], &[-1.0, 0.5, 0.0, 3.0, -6.0, 0.0]);
    Ok(())
}

#[test]
fn a_registry_of_version_1() -> Result<()> {
    let registry = Registry::from_json(include_str!("../../fixtures/registry-v1.json"))?;
    let plain = registry.resolve("scale", "plain")?;
    assert_eq!((plain.bindings.len(), plain.uniforms.unwrap().size), (3, 16));

    let half = registry.resolve("scale", "half")?;
    let names: Vec<_> = half.bindings.iter().map(|binding| &*binding.name).collect();
    assert_eq!(names, ["arguments", "halves", "y", "bias"]);
    assert_eq!((half.uniforms.unwrap().size, half.shared_memory), (32, 512));
    assert_eq!((half.requires, half.output_dtype), (vec![Feature::ShaderF16], Some(F16)));
    assert_eq!(half.variant_metadata["tile"], Value::Integer(8));
    Ok(())
}
