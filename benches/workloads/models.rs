//! The workloads that are a training step.

use crate::Step;
use crate::flags::{BLOCKS, HEADS, IMAGE};
use crate::kernels::quantize;
use fusegrad::nn::{self, Layer, Module};
use fusegrad::prelude::*;

pub fn integers(shape: &[usize], below: usize, device: &Device) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(shape.len() as u64);
    let draws = (0..shape.iter().product()).map(|_| random.u32(..below.max(1) as u32));
    Tensor::from_slice(&draws.collect::<Vec<_>>(), shape, device)
}

fn training<M: Module + 'static>(
    model: M,
    inputs: Tensor,
    forward: impl Fn(&M, &Tensor) -> Tensor + 'static,
) -> Result<Step> {
    training_with(|params| AdamW::new(params, 1e-3), model, inputs, forward)
}

/// An optimizer's step on the logits, `[items, classes]`, that `forward` makes of `inputs`.
pub fn training_with<M: Module + 'static, O: Optimizer + 'static>(
    optimizer: fn(Vec<Param>) -> O,
    model: M,
    inputs: Tensor,
    forward: impl Fn(&M, &Tensor) -> Tensor + 'static,
) -> Result<Step> {
    let ([items, classes], device) = (forward(&model, &inputs).dims()?, inputs.device()?);
    let labels = integers(&[items], classes, device)?;
    let mut optimizer = optimizer(model.parameters());
    eval([&inputs])?;
    Ok(Box::new(move || {
        // The loss is held, so the step computes and stores it.
        let loss = forward(&model, &inputs).cross_entropy(&labels);
        optimizer.step(loss.backward()?)
    }))
}

/// Each weight, `[inputs, outputs]`, with its bias.
#[derive(Module)]
struct Layers(Vec<[Param; 2]>);

fn perceptron(
    [batch, widths]: [&[usize]; 2],
    activation: fn(&Tensor) -> Tensor,
    weights: fn(Tensor) -> Tensor,
    device: &Device,
) -> Result<Step> {
    let normal = |rows, columns| Tensor::randn([rows, columns], DType::F32, device);
    let layer = |&[inputs, outputs]: &[usize; 2]| {
        let weight = normal(inputs, outputs) / (inputs as f64).sqrt();
        [weight, Tensor::zeros([outputs], DType::F32, device)].map(Param::new)
    };
    let layers = Layers(widths.array_windows().map(layer).collect());
    training(layers, normal(batch[0], widths[0]), move |Layers(layers), batch| {
        let apply = |x: &Tensor, [weight, bias]: &[Param; 2]| {
            x.matmul(&weights(weight.value())) + bias.value()
        };
        layers[1..].iter().fold(apply(batch, &layers[0]), |x, layer| apply(&activation(&x), layer))
    })
}

pub fn mlp(batch: &[usize], widths: &[usize], device: &Device) -> Result<Step> {
    perceptron([batch, widths], Tensor::gelu, |weight| weight, device)
}

pub fn qat_mlp(batch: &[usize], widths: &[usize], device: &Device) -> Result<Step> {
    let per_channel = |weight: Tensor| {
        let scale = weight.detach().abs().max(0) / 127.0;
        (weight * scale.recip()).round().clamp(-127.0, 127.0) * scale
    };
    perceptron(
        [batch, widths],
        |x| quantize(&x.relu(), 6.0 / 255.0, 0.0, 255.0),
        per_channel,
        device,
    )
}

pub fn convolutional(widths: &[usize], device: &Device) -> nn::Sequential {
    let mut model = nn::Sequential::new();
    for &[inputs, outputs] in widths[..3].array_windows() {
        let convolution = nn::Conv2d::new(inputs, outputs, 3, device).padding(1);
        model = model.then(convolution).then_fn(Tensor::relu).then(nn::MaxPool2d::new(2));
    }
    let head = nn::Linear::new(widths[2] * (IMAGE / 4).pow(2), widths[3], device);
    model.then(nn::Flatten).then(head)
}

pub fn cnn(batch: &[usize], widths: &[usize], device: &Device) -> Result<Step> {
    let images = Tensor::randn([batch[0], widths[0], IMAGE, IMAGE], DType::F32, device);
    training(convolutional(widths, device), images, nn::Sequential::forward)
}

#[derive(Module)]
pub struct Block {
    norms: [nn::LayerNorm; 2],
    attention: nn::MultiheadAttention,
    up: nn::Linear,
    down: nn::Linear,
}

impl Block {
    pub fn new(size: usize, hidden: usize, device: &Device) -> Self {
        Self {
            norms: [(); 2].map(|()| nn::LayerNorm::new(size, device)),
            attention: nn::MultiheadAttention::new(size, HEADS, device).causal(),
            up: nn::Linear::new(size, hidden, device),
            down: nn::Linear::new(hidden, size, device),
        }
    }

    /// The block, with `attend` as its use of the attention layer.
    pub fn around(
        &self,
        x: &Tensor,
        attend: impl FnOnce(&nn::MultiheadAttention, &Tensor) -> Tensor,
    ) -> Tensor {
        let x = x + attend(&self.attention, &self.norms[0].forward(x));
        &x + self.down.forward(&self.up.forward(&self.norms[1].forward(&x)).gelu())
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.around(x, nn::MultiheadAttention::forward)
    }
}

#[derive(Module)]
struct Gpt {
    tokens: nn::Embedding,
    positions: Param,
    blocks: [Block; BLOCKS],
    norm: nn::LayerNorm,
    head: nn::Linear,
}

impl Gpt {
    fn forward(&self, tokens: &Tensor) -> Tensor {
        let x = self.tokens.forward(tokens) + self.positions.value();
        let x = self.blocks.iter().fold(x, |x, block| block.forward(&x));
        self.head.forward(&self.norm.forward(&x))
    }
}

pub fn gpt(shape: &[usize], widths: &[usize], device: &Device) -> Result<Step> {
    let (vocabulary, size, hidden) = (widths[0], widths[1], widths[2]);
    let model = Gpt {
        tokens: nn::Embedding::new(vocabulary, size, device),
        positions: Param::new(Tensor::randn([shape[1], size], DType::F32, device) * 0.02),
        blocks: std::array::from_fn(|_| Block::new(size, hidden, device)),
        norm: nn::LayerNorm::new(size, device),
        head: nn::Linear::new(size, vocabulary, device),
    };
    model.tokens.weight.set(model.tokens.weight.value() * 0.02)?;
    let flat = [shape[0] * shape[1], vocabulary];
    training(model, integers(shape, vocabulary, device)?, move |model, tokens| {
        model.forward(tokens).reshape(flat)
    })
}
