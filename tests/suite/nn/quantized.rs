//! Layers with quantizers.

use super::names;
use crate::harness::*;
use fusegrad::export;
use fusegrad::nn::*;
use fusegrad::quant::{Lsq, Observer, Scheme};

fn halves(x: &Tensor) -> Tensor {
    (x * 2.0).round().clamp(-3, 3) * 0.5
}

fn model(device: &Device) -> Result<Sequential> {
    let conv = Conv1d::new(2, 4, 3, device);
    let learned = Lsq::new(Scheme::int(4).per_channel(0), &conv.weight.value())?;
    let observer = Observer::new(Scheme::uint(8).affine(), [], device);
    let linear = Linear::new(12, 2, device).input_quantizer(halves);
    Ok(Sequential::new()
        .then(conv.weight_quantizer(learned).input_quantizer(observer))
        .then(Flatten)
        .then(linear.weight_quantizer(Scheme::int(3))))
}

#[test]
fn quantizers_apply_to_input_weight_and_output() {
    let device = device();
    let (scheme, x) = (Scheme::int(4).per_channel(0), noise(&[3, 4], 0, &device) * 2);
    let layer = Linear::new(4, 2, &device).weight_quantizer(scheme.clone());
    let layer = layer.input_quantizer(halves).output_quantizer(Tensor::floor);
    let bias = layer.bias.as_ref().unwrap().value();
    let expected = (halves(&x).matmul(&scheme.quantize(&layer.weight.value()).t()) + bias).floor();
    assert_eq!(read(&layer.forward(&x)), read(&expected));
}

#[test]
fn a_gated_network_uses_the_quantizers_of_its_parts() {
    let device = device();
    let (mut ffn, x) = (GatedFfn::new(4, 6, &device), noise(&[3, 4], 0, &device));
    let plain = ffn.forward(&x);
    ffn.up_proj.quantizers.weight = Some(Box::new(|weight: &Tensor| weight * 2));
    super::assert_close(&ffn.forward(&x), &(plain * 2), super::rounding_share(), "doubled");
}

#[test]
fn their_state_is_the_models_and_follows_its_mode() -> Result<()> {
    let device = device();
    let (model, x) = (model(&device)?, noise(&[3, 2, 5], 0, &device));
    let parameters = ["0.weight", "0.bias", "0.weight_quantizer.scale", "2.weight", "2.bias"];
    assert_eq!(names(model.named_parameters()), parameters);
    assert_eq!(names(model.named_buffers()), ["0.input_quantizer.high", "0.input_quantizer.low"]);
    Sgd::new(model.parameters(), 0.01).step(model.forward(&x).sum(..).backward()?)?;

    let high_after = |factor: i32| {
        drop(model.forward(&(&x * factor)));
        read(&model.state_dict()["0.input_quantizer.high"])[0]
    };
    let high = high_after(1);
    model.eval();
    assert_eq!(high_after(2), high);
    model.train();
    assert_eq!(high_after(2), 2.0 * high);
    model.set_observing(false);
    assert_eq!(high_after(4), 2.0 * high);
    assert_gradcheck!(GradCheck::new().params(model.parameters()), |[x]| model.forward(x), [&x]);

    if runs(&device, F16) {
        model.to_dtype(F16)?;
        assert_eq!(model.state_dict()["0.weight_quantizer.scale"].dtype()?, F32);
        assert_eq!(model.forward(&x.cast(F16)).dtype()?, F16);
    }
    Ok(())
}

#[test]
fn a_model_is_packed_and_loaded_again() -> Result<()> {
    let (folder, device) = (tempfile::tempdir().unwrap(), device());
    let (path, x) = (folder.path().join("packed.safetensors"), noise(&[3, 2, 5], 0, &device));
    let [first, second] = [model(&device)?, model(&device)?];
    let expected = first.forward(&x);
    let summary = export::save_packed(&path, || first.quantized_state_dict())?;
    assert_eq!(summary.bits, [("0.weight".into(), 4), ("2.weight".into(), 3)].into());
    second.load_state_dict(&export::load_packed(&path, &device)?)?;
    second.eval();
    super::assert_close(&second.forward(&x), &expected, super::rounding_share(), "the outputs");
    Ok(())
}
