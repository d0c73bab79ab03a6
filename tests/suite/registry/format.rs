//! The registry and thresholds as data, which needs no GPU.

use super::*;
use fusegrad::registry::{Binding, BindingType, Feature, Registry, Thresholds, Value, dtype_size};

#[test]
fn resolving_merges_bindings_and_fills_in_defaults() -> Result<()> {
    let fancy = json!({
        "wgsl": "fancy.wgsl", "entryPoint": "run", "workgroup": [8, 8, 1],
        "requires": ["subgroups-f16"], "sharedMemory": 512, "outputDtype": "f16",
        "wgslOverrides": { "GAIN": 2.5 }, "variantMetadata": { "tile": 8, "fast": true, "by": "hand" },
        "bindingsOverride": [
            { "index": 7, "name": "extra", "type": "storage" },
            { "index": 1, "name": "halves", "type": "read-only-storage" },
        ],
        "uniformsOverride": { "size": 32, "fields": [{ "name": "h", "type": "f16", "offset": 30 }] },
    });
    let registry = Registry::from_json(&axpy_json(&[("variants/fancy", fancy)]))?;
    assert_eq!(Registry::from_json(&registry.to_json())?, registry);

    let fancy = registry.resolve("axpy", "fancy")?;
    let bindings: Vec<_> = fancy.bindings.iter().map(|b| (b.index, &*b.name)).collect();
    assert_eq!(bindings, [(0, "arguments"), (1, "halves"), (2, "bias"), (3, "y"), (7, "extra")]);
    assert_eq!((fancy.uniforms.unwrap().size, fancy.shared_memory), (32, 512));
    assert_eq!((fancy.requires, fancy.output_dtype), (vec![Feature::SubgroupsF16], Some(F16)));
    assert_eq!(fancy.variant_metadata["tile"], Value::Integer(8));

    let plain = registry.resolve("axpy", "plain")?;
    assert_eq!((&*plain.operation, &*plain.variant), ("axpy", "plain"));
    assert_eq!(plain.uniforms, registry.operations["axpy"].base_uniforms);
    assert_eq!((plain.shared_memory, plain.output_dtype), (0, None));
    assert!(plain.requires.is_empty() && plain.wgsl_overrides.is_empty());
    assert!(plain.variant_metadata.is_empty());

    assert!(registry.resolve("axpy", "nope").unwrap_err().problem.contains("\"plain\""));
    assert!(registry.resolve("nope", "plain").unwrap_err().problem.contains("\"nope\""));
    Ok(())
}

#[test]
fn a_wrong_schema_names_the_field() {
    for (path, value, field, part) in [
        ("baseUniforms/size", json!(12), "baseUniforms.size", "multiple of 16"),
        ("baseUniforms/fields/1/offset", json!(0), "baseUniforms.fields[1].offset", "overlaps"),
        (
            "baseUniforms/fields/1/offset",
            json!(6),
            "baseUniforms.fields[1].offset",
            "multiple of 4",
        ),
        (
            "baseUniforms/fields/1/offset",
            json!(16),
            "baseUniforms.fields[1].offset",
            "past the size",
        ),
        ("baseUniforms/fields/1/name", json!("alpha"), "baseUniforms.fields[1].name", "twice"),
        ("baseUniforms/fields/0/type", json!("f64"), "baseUniforms.fields[0].type", "f64"),
        ("baseUniforms", Json::Null, "baseUniforms", "missing"),
        ("baseBindings/0/type", json!("storage"), "baseUniforms", "no binding"),
        ("baseBindings/1/type", json!("uniform"), "baseBindings[1].type", "second"),
        ("baseBindings/1/type", json!("texture"), "baseBindings[1].type", "texture"),
        ("baseBindings/2/index", json!(1), "baseBindings[2].index", "\"x\""),
        ("baseBindings/2/name", json!("x"), "baseBindings[2].name", "twice"),
        ("variants", json!({}), "variants", "needs a variant"),
        ("variants/plain/workgroup", json!([64, 0, 1]), "variants.plain.workgroup", "no lanes"),
        ("variants/plain/workgroup", json!([64]), "variants.plain.workgroup", "length"),
        ("variants/plain/entry_point", json!("main"), "variants.plain.entry_point", "unknown"),
        ("variants/plain/requires", json!(["magic"]), "variants.plain.requires[0]", "magic"),
        ("variants/plain/outputDtype", json!("f8"), "variants.plain.outputDtype", "f8"),
        (
            "variants/plain/wgslOverrides",
            json!({ "A": "b" }),
            "variants.plain.wgslOverrides.A",
            "number",
        ),
    ] {
        let error = Registry::from_json(&axpy_json(&[(path, value)])).unwrap_err();
        assert_eq!(error.field, format!("operations.axpy.{field}"), "{error}");
        assert!(error.problem.contains(part), "{error}");
    }
    for (text, field) in [
        (r#"{ "version": 2, "kernels": [] }"#, "version"),
        (r#"{ "version": "1.0", "operations": {} }"#, "version"),
        (r#"{ "version": 1, "operations": {} } more"#, "registry"),
        ("", "registry"),
    ] {
        assert_eq!(Registry::from_json(text).unwrap_err().field, field);
    }
}

#[test]
fn a_type_name_has_a_size_or_is_an_error() {
    assert_eq!(
        ["f32", "f16", "bf16", "i64", "u8"].map(|name| dtype_size(name).unwrap()),
        [4, 2, 2, 8, 1]
    );
    assert!(dtype_size("q4").unwrap_err().to_string().contains("\"q4\""));
}

#[test]
fn the_built_in_registry_is_complete_and_reads_back() -> Result<()> {
    let device = device();
    let registry = device.registry()?;
    assert_eq!(registry.operations.len(), 2 * 31 + 17);
    for name in
        ["cast", "softmax", "hard_swish", "log_sigmoid_backward", "elu_with", "leaky_relu_backward"]
    {
        assert!(registry.operations.contains_key(name), "{name}");
    }
    let relu = registry.resolve("relu_backward", "vec4")?;
    let names: Vec<_> = relu.bindings.iter().map(|binding| &*binding.name).collect();
    assert_eq!(names, ["x", "upstream", "result", "words"]);
    assert_eq!(device.sources(&registry.resolve("softmax", "multi_pass")?.wgsl)?.len(), 3);
    assert_error(device.sources("nope.wgsl"), ErrorKind::Argument, &["nope.wgsl"]);

    device.register(&Registry::from_json(&registry.to_json())?, &[])?;
    assert_eq!(device.registry()?, registry);
    Ok(())
}

#[test]
fn stored_files_of_version_1_load() -> Result<()> {
    let device = device();
    device.register_file(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/registry-v1-overrides.json"
    ))?;
    assert_eq!(device.registry()?.resolve("softmax", "small")?.workgroup, [128, 1, 1]);

    let stored = json!({
        "matmul": { "multiColumnFrom": 64, "tiledFromRows": 32 },
        "softmax": { "smallUpTo": 256 },
        "dispatch": { "twoDimensionalAbove": 65535 },
        "tuner": { "workgroupLanes": 256, "sharedMemory": 16384 },
    });
    let mut expected = Thresholds::default();
    expected.matmul.multi_column_from = 64;
    assert_eq!(serde_json::from_value::<Thresholds>(stored).unwrap(), expected);
    Ok(())
}

#[test]
fn an_override_that_the_generator_cannot_follow_is_refused() -> Result<()> {
    let device = device();
    let before = device.registry()?;
    let set = |operation, variant, key: &str, value: Value| {
        device.override_variant(operation, variant, |own| {
            drop(own.variant_metadata.insert(key.into(), value))
        })
    };
    let workgroup = |operation, variant, lanes| {
        device.override_variant(operation, variant, |own| own.workgroup = lanes)
    };
    let mut relu = before.operations["relu"].clone();
    relu.base_uniforms.as_mut().unwrap().fields[0].name = "slope".into();
    let with_own_uniforms = Registry::new([("relu", relu)]);
    let binding = Binding::new(9, "more", BindingType::Storage);
    for (result, field) in [
        (set("matmul", "tiled_64", "perLane", 3.into()), "tiled_64.variantMetadata.perLane"),
        (set("matmul", "tiled_16", "depth", 8.into()), "tiled_16.variantMetadata.depth"),
        (set("matmul", "gemv", "perLane", 4.into()), "gemv.variantMetadata.perLane"),
        (set("softmax", "small", "teamSize", 48.into()), "small.variantMetadata.teamSize"),
        (set("relu", "vec4", "width", "wide".into()), "vec4.variantMetadata.width"),
        (workgroup("matmul", "tiled_32", [128, 1, 1]), "tiled_32.workgroup"),
        (workgroup("softmax", "large", [96, 1, 1]), "large.workgroup"),
        (workgroup("relu", "scalar", [8, 8, 1]), "scalar.workgroup"),
        (workgroup("relu", "vec8", [64, 1, 1]), "relu.variants"),
        (device.override_variant("relu", "vec4", |own| own.wgsl = "mine.wgsl".into()), "vec4.wgsl"),
        (device.override_variant("cast", "vec4", |own| own.variant_metadata.clear()), "width"),
        (
            device.override_variant("cast", "vec4", |own| own.bindings_override.push(binding)),
            "bindingsOverride",
        ),
        (device.register(&with_own_uniforms, &[]), "baseUniforms"),
    ] {
        assert_error(result, ErrorKind::Argument, &[field]);
    }
    assert_eq!(device.registry()?, before);
    Ok(())
}

#[test]
fn thresholds_are_overridden_in_part_and_reset_on_one_device() -> Result<()> {
    let (device, other) = (device(), device());
    let mut expected = device.thresholds();
    assert_eq!((expected.matmul.multi_column_from, expected.matmul.tiled_from_rows), (256, 32));
    assert_eq!(
        (expected.softmax.small_up_to, expected.dispatch.two_dimensional_above),
        (256, 65_535)
    );

    device.override_thresholds(r#"{ "matmul": { "tiledFromRows": 8 } }"#)?;
    device.override_thresholds(r#"{ "softmax": { "smallUpTo": 64 } }"#)?;
    (expected.matmul.tiled_from_rows, expected.softmax.small_up_to) = (8, 64);
    for (json, field) in [
        (r#"{ "matmul": { "tiledFromRow": 1 } }"#, "matmul.tiledFromRow"),
        (r#"{ "matmul": { "tiledFromRows": -1 } }"#, "matmul.tiledFromRows"),
        (r#"{ "matmul": 4 }"#, "matmul"),
        (r#"{ "conv": {} }"#, "conv"),
        (r#"{ "rope": { "theta": 0 } }"#, "rope.theta"),
        (r#"{ "dispatch": { "twoDimensionalAbove": 0 } }"#, "dispatch.twoDimensionalAbove"),
        (r#"{ "tuner": { "workgroupLanes": 0 } }"#, "tuner.workgroupLanes"),
    ] {
        assert_error(device.override_thresholds(json), ErrorKind::Argument, &[field]);
    }
    assert_eq!((device.thresholds(), other.thresholds()), (expected, Thresholds::default()));
    device.reset_thresholds();
    assert_eq!(device.thresholds(), Thresholds::default());
    Ok(())
}

#[test]
fn a_cpu_assumes_the_tuners_limits() -> Result<()> {
    let cpu = Device::cpu();
    let tiles = cpu.registry()?.resolve("matmul", "tiled_64")?;
    assert!(
        cpu.can_run(&tiles) && cpu.sources("relu.vec4.wgsl")?[0].contains("@workgroup_size(128)")
    );

    cpu.override_thresholds(r#"{ "tuner": { "sharedMemory": 4096 } }"#)?;
    assert_error(cpu.sources(&tiles.wgsl), ErrorKind::Device, &["shared memory"]);
    cpu.override_thresholds(r#"{ "tuner": { "sharedMemory": 16384, "workgroupLanes": 64 } }"#)?;
    assert!(
        !cpu.can_run(&tiles) && cpu.sources("relu.vec4.wgsl")?[0].contains("@workgroup_size(64)")
    );
    Ok(())
}

#[test]
fn a_cpu_refuses_wgsl() {
    let cpu = Device::cpu();
    assert_error(register_axpy(&cpu, AXPY, &[]), ErrorKind::Device, &["only on a wgpu device"]);
    let call = cpu.kernel("axpy").output("y", [1], F32).dispatch::<1>([1, 1, 1]);
    assert_error(call, ErrorKind::Argument, &["\"axpy\"", "wgpu"]);
}

#[test]
fn a_byte_order_mark_is_passed_over_and_a_stray_comma_is_placed() -> Result<()> {
    let text = include_str!("../../fixtures/registry-v1.json");
    assert_eq!(Registry::from_json(&format!("\u{feff}{text}"))?, Registry::from_json(text)?);
    let error = Registry::from_json("{\"version\": 1,\n}").unwrap_err();
    assert!(error.to_string().starts_with("registry: trailing comma at line 2"), "{error}");
    Ok(())
}

#[test]
fn more_bindings_than_a_group_can_have_are_refused() -> Result<()> {
    let mut registry = Registry::from_json(include_str!("../../fixtures/registry-v1.json"))?;
    let more =
        (4..1002).map(|index| Binding::new(index, format!("b{index}"), BindingType::Storage));
    registry.operations.get_mut("scale").unwrap().base_bindings.extend(more);
    assert_error(registry.validate().map_err(Into::into), ErrorKind::Argument, &["limit is 1000"]);
    Ok(())
}

#[test]
fn a_float_is_read_to_its_last_bit() -> Result<()> {
    let (device, theta) = (device(), 2.184_467_440_737_095_4);
    device.override_thresholds(&format!(r#"{{ "rope": {{ "theta": {theta} }} }}"#))?;
    assert_eq!(device.thresholds().rope.theta, theta);
    Ok(())
}
