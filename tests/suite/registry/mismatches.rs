//! Descriptions that disagree with their shader, and calls that disagree with their description.

use super::*;
use fusegrad::registry::KernelCall;

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_description_must_agree_with_its_shader() {
    let device = gpu();
    let overrides = "variants/plain/wgslOverrides";
    for (path, value, parts) in [
        ("baseBindings/1/index", json!(9), ["baseBindings[1].index", "@binding(9)"]),
        ("baseBindings/1/type", json!("storage"), ["baseBindings[1].type", "read-only-storage"]),
        ("baseBindings/2/index", json!(9), ["axpy.baseBindings", "\"bias\""]),
        ("baseUniforms/fields/1/type", json!("i32"), ["fields[1].type", "it is u32"]),
        ("baseUniforms/fields/1/offset", json!(8), ["fields[1].offset", "at 4"]),
        (
            "baseUniforms/fields/1",
            json!({ "name": "n", "type": "u32", "offset": 8 }),
            ["fields[1].offset", "no number"],
        ),
        ("baseUniforms", json!({ "size": 0, "fields": [] }), ["baseUniforms.size", "it is 8"]),
        ("variants/plain/entryPoint", json!("run"), ["plain.entryPoint", "\"run\""]),
        ("variants/plain/workgroup", json!([32, 1, 1]), ["plain.workgroup", "[64, 1, 1]"]),
        ("variants/plain/wgsl", json!("other.wgsl"), ["plain.wgsl", "other.wgsl"]),
        (overrides, json!({ "GAINS": 2 }), ["wgslOverrides.GAINS", "not found"]),
    ] {
        assert_error(register_axpy(&device, AXPY, &[(path, value)]), ErrorKind::Argument, &parts);
    }
    let lanes = format!("override LANES: u32; {}", AXPY.replace("size(64)", "size(LANES)"));
    for (source, values, parts) in [
        (&*AXPY.replace("GAIN;", "GAIN"), json!({}), ["plain.wgsl", "axpy.wgsl:13"]),
        (&AXPY.replace("y[id.x] =", "x[id.x] ="), json!({}), ["plain.wgsl", "axpy.wgsl:"]),
        (
            &AXPY.replace("* GAIN", "* subgroupAdd(GAIN)"),
            json!({}),
            ["plain.requires", "subgroups"],
        ),
        (
            &format!("enable f16; {}", AXPY.replace("* GAIN", "* f32(f16(x[0]))")),
            json!({}),
            ["plain.requires", "shader-f16"],
        ),
        (&lanes, json!({}), ["wgslOverrides.LANES", "Missing"]),
        (&lanes, json!({ "LANES": 64.5 }), ["wgslOverrides.LANES", "whole"]),
        (&lanes, json!({ "LANES": 32 }), ["plain.workgroup", "[32, 1, 1]"]),
    ] {
        assert_error(
            register_axpy(&device, source, &[(overrides, values)]),
            ErrorKind::Argument,
            &parts,
        );
    }
    assert_error(
        device.kernel("axpy").dispatch::<1>([1; 3]),
        ErrorKind::Argument,
        &["no custom kernel"],
    );
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_call_must_agree_with_its_description() -> Result<()> {
    use ErrorKind::{Argument, DType, Device, Shape};
    let device = gpu();
    register_axpy(&device, AXPY, &[])?;
    let x = noise(&[4], 0, &device);
    let call = || device.kernel("axpy").uniform("alpha", 1);
    let with = |x: &Tensor| call().uniform("count", 4).input("x", x);
    let finish = |call: KernelCall| call.output("y", [4], F32).dispatch::<1>([1; 3]);
    finish(with(&x))?;
    for (result, kind, part) in [
        (finish(call().uniform("count", 4)), Argument, "input \"x\" is missing"),
        (finish(call().input("x", &x)), Argument, "\"count\" needs a number"),
        (finish(call().input("x", &x).uniform("count", &x)), Argument, "\"count\" needs a number"),
        (finish(call().input("x", &x).uniform("count", -1)), DType, "cannot hold -1"),
        (finish(with(&x).uniform("beta", 4)), Argument, "\"beta\""),
        (finish(with(&x).input("y", &x)), Argument, "no input \"y\""),
        (finish(with(&x).input("x", &x)), Argument, "twice"),
        (finish(with(&x).variant("fast")), Argument, "\"fast\""),
        (finish(with(&x.cast(I32))), DType, "declares it as f32"),
        (finish(with(&x.slice(0, 0..0))), Shape, "at least 4 bytes"),
        (finish(with(&x.reshape([3]))), Shape, "reshape"),
        (finish(with(&noise(&[4], 0, &gpu()))), Device, "another device"),
        (with(&x).dispatch([1; 3]), Argument, "expected 1 outputs"),
        (with(&x).output("y", [4], F32).dispatch([u32::MAX, 1, 1]), Argument, "over the limit"),
    ] {
        assert_error(result, kind, &[part, file!()]);
    }

    register_axpy(&device, AXPY, &[("variants/plain/outputDtype", json!("f16"))])?;
    assert_error(finish(with(&x)), DType, &["outputDtype"]);
    register_axpy(
        &device,
        &AXPY.replace("x: array<f32>", "x: array<vec4f>").replace("x[id.x]", "x[0].x"),
        &[],
    )?;
    assert_error(finish(with(&noise(&[6], 0, &device))), Shape, &["elements of 16 bytes"]);
    let halves = AXPY
        .replace("bias: array<f32>", "bias: array<f16>")
        .replace("+ bias[", "+ f32(bias[")
        .replace("]) * GAIN", "]))");
    register_axpy(
        &device,
        &format!("enable f16; {halves}"),
        &[("variants/plain/requires", json!(["shader-f16"]))],
    )?;
    if device.can_run(&device.registry()?.resolve("axpy", "plain")?) {
        assert_error(
            finish(with(&x).input("bias", &x.slice(0, 0..3).cast(F16))),
            Shape,
            &["arrayLength"],
        );
    } else {
        skip(format!("{device} has no shader-f16"));
    }
    Ok(())
}
