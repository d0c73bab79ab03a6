//! Dispatch goes through the registry and the thresholds.

use super::*;
use fusegrad::registry::{Feature, Registry, Variant};
use fusegrad::{Attention, KernelReport, Rope, Sampling};

fn last_kernel(tensor: &Tensor) -> KernelReport {
    explain([tensor]).unwrap().kernels.pop().unwrap()
}

/// The `operation/variant` of each kernel.
fn names(tensor: &Tensor) -> Vec<String> {
    let choices =
        explain([tensor]).unwrap().kernels.into_iter().map(|kernel| kernel.choice.unwrap());
    choices.map(|choice| format!("{}/{}", choice.operation, choice.variant)).collect()
}

fn product([m, n, k]: [usize; 3], device: &Device) -> Tensor {
    noise(&[m, k], 1, device).matmul(&noise(&[k, n], 2, device))
}

fn softmax([rows, length]: [usize; 2], device: &Device) -> Tensor {
    noise(&[rows, length], 3, device).softmax(-1)
}

#[track_caller]
fn assert_as_on_the_cpu(device: &Device, f: impl Fn(&Device) -> Tensor) {
    let expected = read(&f(&Device::cpu()));
    let largest = expected.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    assert_within(&read(&f(device)), &expected, &|_| 1e-5 * largest, "values");
}

/// Asserts that `change` takes the last kernel of `f` between two variants with different code, and
/// that both are right.
#[track_caller]
fn assert_changes(
    device: &Device,
    variants: [&str; 2],
    f: impl Fn(&Device) -> Tensor,
    change: impl FnOnce() -> Result<()>,
) {
    let before = last_kernel(&f(device));
    assert_as_on_the_cpu(device, &f);
    change().unwrap();
    let (after, plans) = (last_kernel(&f(device)), device.stats().plans_built);
    assert_as_on_the_cpu(device, &f);
    assert_eq!(device.stats().plans_built, plans + 1, "the old plan ran");
    assert_ne!(before.source, after.source);
    assert_eq!([before, after].map(|kernel| kernel.choice.unwrap().variant), variants);
}

fn set(variant: &mut Variant, key: &str, value: u32) {
    variant.variant_metadata.insert(key.into(), value.into());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn each_kernel_runs_as_its_operation() -> Result<()> {
    let device = gpu();
    let (x, upstream) = (noise(&[100], 0, &device).requires_grad(), noise(&[100], 1, &device));
    let indices = Tensor::from_slice(&[3, 1], [2], &device)? + 1;
    eval([&indices])?;
    assert_eq!(names(&x.cast(I32)), ["cast/scalar"]);
    assert_eq!(names(&x.swish()), ["silu/scalar"]);
    assert_eq!(names(&x.leaky_relu(0.1)), ["leaky_relu/scalar"]);
    assert_eq!(
        names(&x.elu_with(0.1).backward_with(&upstream)?.of(&x)?),
        ["elu_with_backward/scalar"]
    );
    assert_eq!(names(&noise(&[1 << 15], 0, &device).relu()), ["relu/vec4"]);
    assert_eq!(names(&x.relu().exp()), ["elementwise/scalar"]);
    assert_eq!(names(&x.sum(..)), ["reduce/small"]);
    assert_eq!(names(&x.gather(0, &indices)), ["check_index/small", "gather/default"]);
    assert_eq!(names(&softmax([2, 257], &device)), ["softmax/large"]);
    assert_eq!(names(&softmax([1, 1 << 17], &device)), ["softmax/multi_pass"]);
    assert_eq!(names(&product([1024, 512, 8], &device)), ["matmul/tiled_64"]);
    assert!(explain([x.gelu()])?.to_string().contains("runs   gelu/scalar on 1x1 workgroups"));

    let letters = |name: &str| name.replace('_', "").to_lowercase();
    for activation in Activation::ALL {
        let y = x.apply(activation);
        assert_eq!(letters(&names(&y)[0]), letters(&format!("{activation}/scalar")));
        // Round's gradient is its upstream, and takes no kernel.
        if activation != Activation::Round {
            let backward = names(&y.backward_with(&upstream)?.of(&x)?);
            assert_eq!(letters(&backward[0]), letters(&format!("{activation}_backward/scalar")));
        }
    }
    device.set_fusion(FusionLevel::Off);
    assert!(names(&x.softmax(0)).contains(&"exp/scalar".into()));
    Ok(())
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn each_layer_runs_as_its_operation() {
    let device = gpu();
    let (x, row) = (noise(&[8, 8], 0, &device), noise(&[8], 1, &device));
    for (result, name) in [
        (x.rms_norm(-1, 1e-6), "rms_norm/small"),
        (x.layer_norm(-1, 1e-6), "layer_norm/small"),
        (row.rms_norm_matmul(&row, &x, 1e-6), "rms_norm_matmul/small"),
        (row.gated_ffn(&x, &x.t(), &x, Activation::Silu), "gated_ffn/small"),
        (x.attention(&x, &x, Attention::new()), "attention/small"),
        (x.sample(Sampling::new()), "sample/small"),
        (x.rope(Rope::new()), "rope/scalar"),
    ] {
        assert!(names(&result).contains(&name.into()), "{name}: {:?}", names(&result));
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_kernel_of_ones_own_takes_a_layers_name() -> Result<()> {
    let device = gpu();
    let (built_in, x) = (device.registry()?, noise(&[2, 8], 0, &device));
    let own = Registry::from_json(&axpy_json(&[]))?.operations["axpy"].clone();
    device.register(&Registry::new([("rms_norm", own)]), &[("axpy.wgsl", AXPY)])?;
    let call = device.kernel("rms_norm").input("x", &x).output("y", [2, 8], F32);
    let [y] = call.uniform("alpha", 2.0).uniform("count", 16).dispatch([1, 1, 1])?;
    assert_values(&y, &read(&(&x * 2)));
    assert_eq!(names(&x.rms_norm(-1, 1e-6)), ["reduce/small"]);
    assert_eq!(device.registry()?.operations["rms_norm"].variants.len(), 1);

    device.register(&built_in, &[])?;
    assert_eq!(device.registry()?, built_in);
    Ok(())
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn each_threshold_changes_a_choice() -> Result<()> {
    let device = gpu();
    let shared = &device;
    let change = |json| move || shared.override_thresholds(json);
    let rows = |m| move |device: &Device| product([m, 256, 64], device);
    assert_eq!(names(&rows(32)(&device)), ["matmul/sliced_16"]);
    assert_changes(
        &device,
        ["multi_column", "gemv"],
        rows(1),
        change(r#"{"matmul":{"multiColumnFrom":257}}"#),
    );
    assert_changes(
        &device,
        ["gemv", "sliced_16"],
        rows(31),
        change(r#"{"matmul":{"tiledFromRows":31}}"#),
    );
    let normed = |device: &Device| noise(&[2048, 255], 3, device).rms_norm(-1, 1e-6);
    assert_changes(&device, ["small", "large"], normed, change(r#"{"rmsNorm":{"smallUpTo":254}}"#));
    let many_rows = |device: &Device| softmax([2048, 255], device);
    assert_changes(
        &device,
        ["small", "large"],
        many_rows,
        change(r#"{"softmax":{"smallUpTo":254}}"#),
    );

    let f = |device: &Device| noise(&[10 * 256 + 1], 0, device).exp();
    assert_eq!(last_kernel(&f(&device)).choice.unwrap().grids, [[11, 1]]);
    device.override_thresholds(r#"{"dispatch":{"twoDimensionalAbove":4}}"#)?;
    assert_eq!(last_kernel(&f(&device)).choice.unwrap().grids, [[4, 3]]);
    assert_as_on_the_cpu(&device, f);
    assert_as_on_the_cpu(&device, |device| softmax([3, 70_001], device));
    assert_as_on_the_cpu(&device, rows(40));
    Ok(())
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn an_override_changes_the_kernel_but_not_its_values() {
    type Case = (&'static str, &'static str, fn(&Device) -> Tensor, fn(&mut Variant));
    fn gather(device: &Device) -> Tensor {
        let indices = Tensor::from_slice(&[4, 0, 4, 2, 1, 3, 0], [7], device).unwrap();
        noise(&[5], 0, device).gather(0, &indices)
    }
    let cases: [Case; 11] = [
        ("relu", "scalar", |d| noise(&[103], 0, d).relu(), |v| v.workgroup[0] = 7),
        ("relu", "scalar", |d| noise(&[103], 0, d).relu(), |v| set(v, "width", 4)),
        ("softmax", "large", |d| softmax([5, 1000], d), |v| v.workgroup[0] = 32),
        ("softmax", "large", |d| softmax([5, 1000], d), |v| set(v, "teams", 32)),
        ("softmax", "small", |d| softmax([4096, 99], d), |v| set(v, "teamSize", 1)),
        ("softmax", "multi_pass", |d| softmax([1, 1 << 17], d), |v| set(v, "width", 1)),
        ("matmul", "sliced_16", |d| product([70, 36, 50], d), |v| set(v, "side", 32)),
        ("matmul", "tiled_64", |d| product([1000, 500, 33], d), |v| set(v, "depth", 8)),
        ("matmul", "tiled_64", |d| product([1000, 500, 33], d), |v| set(v, "perLane", 1)),
        (
            "matmul",
            "tiled_64",
            |d| product([1000, 500, 9], d),
            |v| {
                v.variant_metadata
                    .extend([("perLane".into(), 8.into()), ("depth".into(), 2.into())])
            },
        ),
        ("gather", "default", gather, |v| v.workgroup[0] = 3),
    ];
    for (operation, variant, f, change) in cases {
        let device = gpu();
        let original = last_kernel(&f(&device)).source;
        assert_changes(&device, [variant; 2], f, || {
            device.override_variant(operation, variant, change)
        });
        device.reset_registry();
        assert_eq!(last_kernel(&f(&device)).source, original);
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn an_override_reaches_its_own_operation_alone() -> Result<()> {
    let device = gpu();
    device.override_variant("leaky_relu", "scalar", |variant| variant.workgroup[0] = 32)?;
    let x = noise(&[100], 0, &device);
    let (named, spelled) = (x.leaky_relu(0.5), x.gt(0).select(&x, &x * 0.5));
    assert!(last_kernel(&named).source.contains("@workgroup_size(32)"));
    assert!(last_kernel(&spelled).source.contains("@workgroup_size(256)"));
    // Their graphs are alike, but they must not share a plan.
    assert_eq!(read(&named), read(&spelled));
    assert_eq!(device.stats().plans_built, 2);
    Ok(())
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_variant_that_the_device_cannot_run_is_never_chosen() -> Result<()> {
    for device in [gpu(), baseline()] {
        let halves = noise(&[768, 8], 0, &device).cast(F16);
        eval([&halves])?;
        let has_f16 = device.can_run(&device.registry()?.resolve("matmul", "tiled_64_f16")?);
        let kernel = last_kernel(&halves.matmul(&halves.t()));
        assert_eq!(kernel.source.contains("enable f16"), has_f16);
        assert_eq!(
            kernel.choice.unwrap().variant,
            if has_f16 { "tiled_64_f16" } else { "tiled_64" }
        );
    }
    let device = baseline();
    let too_much =
        || device.override_variant("matmul", "tiled_64", |variant| set(variant, "depth", 64));
    assert_changes(&device, ["tiled_64", "sliced_32"], |d| product([1024, 512, 32], d), too_much);

    let needs = |variant, feature| {
        device.override_variant("exp", variant, |own| own.requires.push(feature))
    };
    let f = |device: &Device| noise(&[100], 0, device).exp();
    assert_changes(&device, ["scalar", "vec4"], f, || needs("scalar", Feature::Subgroups));
    needs("vec4", Feature::ShaderF16)?;
    assert_error(eval([f(&device)]), ErrorKind::Device, &["every variant of exp"]);
    Ok(())
}

/// Under another name a description is checked against its source, as a user's is.
#[test]
#[ignore = "needs a wgpu adapter"]
fn built_in_descriptions_agree_with_their_sources() -> Result<()> {
    let device = gpu();
    let built_in = device.registry()?;
    for (name, operation) in &built_in.operations {
        for (variant, own) in &operation.variants {
            if !device.can_run(&built_in.resolve(name, variant)?) {
                skip(format!("{device} cannot run {name}/{variant}"));
                continue;
            }
            let source = &device.sources(&own.wgsl)?[0];
            // A generator uses these where the device has them, and needs neither.
            let own = Variant { requires: vec![Feature::SubgroupsF16], ..own.clone() };
            let mut copy = operation.clone();
            copy.variants = [(variant.clone(), own.clone())].into();
            device.register(&Registry::new([("copy", copy)]), &[(&own.wgsl, source)])?;
        }
    }
    Ok(())
}
