//! The workloads in Burn, on its pure-Rust CPU back end, Flex. Only its CubeCL back ends fuse.

use crate::flags::{BLOCKS, HEADS, IMAGE, Kind, Workload};
use crate::{Step, scattered};
use anyhow::{Context, Result};
use burn::module::Param;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{gelu, mish, relu, sigmoid, softmax};
use burn::tensor::module::{attention, embedding, linear};
use burn::tensor::ops::AttentionModuleOptions;
use std::hint::black_box;

fn normal<const D: usize>(shape: [usize; D], deviation: f64, device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, deviation), device)
}

fn integers(count: usize, limit: usize, device: &Device) -> Tensor<1, Int> {
    Tensor::from_data(TensorData::new(scattered(count, limit), [count]), device)
}

/// `x` with the value `rescale(clamp(round(scaled)))`, since Burn's `round` has a zero gradient.
/// `scaled` is outside autodiff.
fn quantize<const D: usize>(
    x: Tensor<D>,
    scaled: Tensor<D>,
    [low, high]: [f32; 2],
    rescale: impl FnOnce(Tensor<D>) -> Tensor<D>,
) -> Tensor<D> {
    let rounded = scaled.round();
    let clamped = rounded.clone().clamp(low, high);
    let passes = rounded.equal(clamped.clone()).float();
    let zero = x.clone() - x.without_autodiff();
    zero * passes + rescale(clamped)
}

fn per_tensor<const D: usize>(x: Tensor<D>, scale: f32, bounds: [f32; 2]) -> Tensor<D> {
    quantize(x.clone(), x.without_autodiff() * scale.recip(), bounds, |codes| codes * scale)
}

/// A weight is `[inputs, outputs]`.
fn per_channel(weight: Tensor<2>) -> Tensor<2> {
    let plain = weight.clone().without_autodiff();
    let scale = plain.clone().abs().max_dim(0) / 127.0;
    quantize(weight, plain * scale.clone().recip(), [-127.0, 127.0], |codes| codes * scale)
}

fn act_chain(x: Tensor<1>) -> Tensor<1> {
    mish(gelu(x.clone()) * 1.5 + 0.25).tanh() * sigmoid(x)
}

/// Burn's backward pass takes no upstream gradient but ones, so it starts from `y · g`.
fn value_and_gradient<const D: usize>(
    f: fn(Tensor<D>) -> Tensor<D>,
    shape: &[usize],
    device: &Device,
) -> Result<Step> {
    let shape = shape.try_into().with_context(|| format!("{shape:?} has not {D} axes"))?;
    let (x, upstream) = (normal(shape, 1.5, device).without_autodiff(), normal(shape, 1.0, device));
    Ok(Box::new(move || {
        let x = x.clone().autodiff().require_grad();
        let y = f(x.clone());
        let dx = x.grad(&(y.clone() * upstream.clone()).backward());
        black_box((y, dx.context("the input has no gradient")?));
        Ok(())
    }))
}

/// A step of AdamW on logits `[items, classes]`.
fn training<M: Module + 'static>(
    model: M,
    logits: impl Fn(&M) -> Tensor<2> + 'static,
    device: &Device,
) -> Step {
    let [items, classes] = logits(&model).dims();
    let labels = integers(items, classes, device);
    let loss = CrossEntropyLossConfig::new().init(device);
    let mut optimizer = AdamWConfig::new().with_epsilon(1e-8).with_weight_decay(0.01).init();
    // The optimizer takes the model by value, and can then update it in place.
    let mut slot = Some(model);
    Box::new(move || {
        let model = slot.take().context("an earlier step failed")?;
        let gradients = loss.forward(logits(&model), labels.clone()).backward();
        let gradients = GradientsParams::from_grads(gradients, &model);
        slot = Some(optimizer.step(1e-3, model, gradients));
        Ok(())
    })
}

fn dense(inputs: usize, outputs: usize, device: &Device) -> Linear {
    LinearConfig::new(inputs, outputs).init(device)
}

fn perceptron(
    Workload { shape, widths, .. }: &Workload,
    activation: fn(Tensor<2>) -> Tensor<2>,
    weights: fn(Tensor<2>) -> Tensor<2>,
    device: &Device,
) -> Step {
    let layers: Vec<_> = widths.windows(2).map(|sizes| dense(sizes[0], sizes[1], device)).collect();
    let batch = normal([shape[0], widths[0]], 1.0, device);
    let apply = move |x, layer: &Linear| {
        linear(x, weights(layer.weight.val()), layer.bias.as_ref().map(Param::val))
    };
    let logits = move |layers: &Vec<Linear>| {
        let first = apply(batch.clone(), &layers[0]);
        layers[1..].iter().fold(first, |x, layer| apply(activation(x), layer))
    };
    training(layers, logits, device)
}

#[derive(Module, Debug)]
struct Cnn {
    stages: Vec<Conv2d>,
    head: Linear,
}

fn cnn(Workload { shape, widths, .. }: &Workload, device: &Device) -> Step {
    let convolution = |sizes: &[usize]| {
        let config = Conv2dConfig::new([sizes[0], sizes[1]], [3, 3]);
        config.with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1)).init(device)
    };
    let model = Cnn {
        stages: widths[..3].windows(2).map(convolution).collect(),
        head: dense(widths[2] * (IMAGE / 4).pow(2), widths[3], device),
    };
    let pool = MaxPool2dConfig::new([2, 2]).init();
    let images = normal([shape[0], widths[0], IMAGE, IMAGE], 1.0, device);
    let logits = move |Cnn { stages, head }: &Cnn| {
        let x = stages.iter().fold(images.clone(), |x, stage| pool.forward(relu(stage.forward(x))));
        head.forward(x.flatten(1, 3))
    };
    training(model, logits, device)
}

#[derive(Module, Debug)]
struct Block {
    norms: [LayerNorm; 2],
    qkv: Linear,
    out: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let [batch, length, size] = x.dims();
        let qkv = self.qkv.forward(self.norms[0].forward(x.clone()));
        let qkv = qkv.reshape([batch, length, 3 * HEADS, size / HEADS]).swap_dims(1, 2);
        let [q, k, v] = [0, 1, 2].map(|nth| qkv.clone().narrow(1, nth * HEADS, HEADS));
        let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
        let mixed = attention(q, k, v, None, None, causal).swap_dims(1, 2);
        let x = x + self.out.forward(mixed.reshape([batch, length, size]));
        x.clone() + self.down.forward(gelu(self.up.forward(self.norms[1].forward(x))))
    }
}

#[derive(Module, Debug)]
struct Gpt {
    table: Param<Tensor<2>>,
    positions: Param<Tensor<3>>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

fn gpt(Workload { shape, widths, .. }: &Workload, device: &Device) -> Step {
    let (batch, length) = (shape[0], shape[1]);
    let (vocabulary, size, hidden) = (widths[0], widths[1], widths[2]);
    let norm = || LayerNormConfig::new(size).init(device);
    let block = |_| Block {
        norms: [norm(), norm()],
        qkv: dense(size, 3 * size, device),
        out: dense(size, size, device),
        up: dense(size, hidden, device),
        down: dense(hidden, size, device),
    };
    let model = Gpt {
        table: Param::from_tensor(normal([vocabulary, size], 0.02, device)),
        positions: Param::from_tensor(normal([1, length, size], 0.02, device)),
        blocks: (0..BLOCKS).map(block).collect(),
        norm: norm(),
        head: dense(size, vocabulary, device),
    };
    let tokens = integers(batch * length, vocabulary, device).reshape([batch, length]);
    let logits = move |model: &Gpt| {
        let x = embedding(model.table.val(), tokens.clone()) + model.positions.val();
        let x = model.blocks.iter().fold(x, |x, block| block.forward(x));
        model.head.forward(model.norm.forward(x)).flatten(0, 1)
    };
    training(model, logits, device)
}

pub fn build(workload: &Workload) -> Result<Option<Step>> {
    let (shape, device) = (&workload.shape, &Device::flex().autodiff());
    Ok(Some(match workload.kind {
        Kind::FakeQuant => {
            value_and_gradient::<1>(|x| per_tensor(x, 0.02, [-128.0, 127.0]), shape, device)?
        }
        Kind::ActChain => value_and_gradient(act_chain, shape, device)?,
        Kind::Softmax => value_and_gradient::<2>(|x| softmax(x, 1), shape, device)?,
        Kind::MlpTiny | Kind::Mlp => perceptron(workload, gelu, |weight| weight, device),
        Kind::QatMlp => {
            let activation = |x| per_tensor(relu(x), 6.0 / 255.0, [0.0, 255.0]);
            perceptron(workload, activation, per_channel, device)
        }
        Kind::Cnn => cnn(workload, device),
        Kind::GptTiny => gpt(workload, device),
        Kind::Copy | Kind::Matmul | Kind::Gradcheck => return Ok(None),
    }))
}
