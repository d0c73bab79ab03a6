//! The workloads in Candle.

use crate::flags::{BLOCKS, HEADS, IMAGE, Kind, Workload};
use crate::{Step, scattered};
use candle_core::{D, DType, Device, Module, Result, Tensor, Var};
use candle_nn::{AdamW, Conv2d, Conv2dConfig, Linear, Optimizer, ParamsAdamW, loss, ops};
use std::hint::black_box;

const CPU: &Device = &Device::Cpu;

fn normal(shape: &[usize], deviation: f32) -> Result<Tensor> {
    Tensor::randn(0.0, deviation, shape, CPU)
}

/// `x` with the value `rescale(clamp(round(scaled)))`. Candle's `round` has no gradient, and takes
/// ties away from zero.
fn quantize(
    x: &Tensor,
    scaled: Tensor,
    [low, high]: [f32; 2],
    rescale: impl Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let rounded = scaled.round()?;
    let clamped = rounded.clamp(low, high)?;
    let passes = rounded.eq(&clamped)?.to_dtype(DType::F32)?;
    rescale(clamped)? + ((x - x.detach())? * passes)?
}

fn per_tensor(x: &Tensor, scale: f64, bounds: [f32; 2]) -> Result<Tensor> {
    quantize(x, (x.detach() * scale.recip())?, bounds, |codes| codes * scale)
}

fn per_channel(weight: &Tensor) -> Result<Tensor> {
    let scale = (weight.detach().abs()?.max_keepdim(1)? / 127.0)?;
    let scaled = weight.detach().broadcast_mul(&scale.recip()?)?;
    quantize(weight, scaled, [-127.0, 127.0], |codes| codes.broadcast_mul(&scale))
}

fn act_chain(x: &Tensor) -> Result<Tensor> {
    ops::mish(&x.gelu_erf()?.affine(1.5, 0.25)?)?.tanh()? * ops::sigmoid(x)?
}

/// Candle's backward pass takes no upstream gradient, so it starts from `sum(y · g)`.
fn value_and_gradient(f: fn(&Tensor) -> Result<Tensor>, shape: &[usize]) -> Result<Step> {
    let (x, upstream) = (Var::from_tensor(&normal(shape, 1.5)?)?, normal(shape, 1.0)?);
    Ok(Box::new(move || {
        let gradients = (f(&x)? * &upstream)?.sum_all()?.backward()?;
        anyhow::ensure!(black_box(gradients).get(&x).is_some(), "the input has no gradient");
        Ok(())
    }))
}

/// Makes a model's parameters, and keeps them for its optimizer.
#[derive(Default)]
struct Params(Vec<Var>);

impl Params {
    fn add(&mut self, value: Tensor) -> Result<Tensor> {
        let var = Var::from_tensor(&value)?;
        self.0.push(var.clone());
        Ok(var.into_inner())
    }

    fn constant(&mut self, value: f32, size: usize) -> Result<Tensor> {
        self.add(Tensor::full(value, size, CPU)?.contiguous()?)
    }

    fn weight(&mut self, shape: &[usize]) -> Result<Tensor> {
        let fan_in: usize = shape[1..].iter().product();
        self.add(normal(shape, (fan_in as f32).powf(-0.5))?)
    }

    fn linear(&mut self, inputs: usize, outputs: usize) -> Result<Linear> {
        Ok(Linear::new(self.weight(&[outputs, inputs])?, Some(self.constant(0.0, outputs)?)))
    }

    fn convolution(&mut self, inputs: usize, outputs: usize) -> Result<Conv2d> {
        let config = Conv2dConfig { padding: 1, ..Conv2dConfig::default() };
        let weight = self.weight(&[outputs, inputs, 3, 3])?;
        Ok(Conv2d::new(weight, Some(self.constant(0.0, outputs)?), config))
    }

    /// `candle_nn::LayerNorm` takes a fused kernel that has no backward pass.
    fn norm(&mut self, size: usize) -> Result<impl Module + use<>> {
        let (gain, bias) = (self.constant(1.0, size)?, self.constant(0.0, size)?);
        Ok(move |x: &Tensor| ops::layer_norm_slow(x, &gain, &bias, 1e-5))
    }

    /// A step of AdamW, whose defaults are the benchmark's, on logits `[items, classes]`.
    fn train(self, logits: impl Fn() -> Result<Tensor> + 'static) -> Result<Step> {
        let (items, classes) = logits()?.dims2()?;
        let labels = Tensor::new(scattered(items, classes), CPU)?;
        let loss = move || loss::cross_entropy(&logits()?, &labels);
        let gradients = loss()?.backward()?;
        if self.0.iter().any(|var| gradients.get(var).is_none()) {
            candle_core::bail!("a parameter has no gradient");
        }
        let mut optimizer = AdamW::new(self.0, ParamsAdamW::default())?;
        Ok(Box::new(move || Ok(optimizer.backward_step(&loss()?)?)))
    }
}

fn perceptron(
    Workload { shape, widths, .. }: &Workload,
    activation: fn(&Tensor) -> Result<Tensor>,
    weights: fn(&Tensor) -> Result<Tensor>,
) -> Result<Step> {
    let mut params = Params::default();
    let layers = widths.windows(2).map(|sizes| params.linear(sizes[0], sizes[1]));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    let batch = normal(&[shape[0], widths[0]], 1.0)?;
    let apply = move |x: &Tensor, layer: &Linear| {
        Linear::new(weights(layer.weight())?, layer.bias().cloned()).forward(x)
    };
    params.train(move || {
        let first = apply(&batch, &layers[0])?;
        layers[1..].iter().try_fold(first, |x, layer| apply(&activation(&x)?, layer))
    })
}

fn cnn(Workload { shape, widths, .. }: &Workload) -> Result<Step> {
    let mut params = Params::default();
    let stages =
        [params.convolution(widths[0], widths[1])?, params.convolution(widths[1], widths[2])?];
    let head = params.linear(widths[2] * (IMAGE / 4).pow(2), widths[3])?;
    let images = normal(&[shape[0], widths[0], IMAGE, IMAGE], 1.0)?;
    params.train(move || {
        let stage = |x: Tensor, convolution: &Conv2d| x.apply(convolution)?.relu()?.max_pool2d(2);
        stages.iter().try_fold(images.clone(), stage)?.flatten_from(1)?.apply(&head)
    })
}

fn block(
    params: &mut Params,
    size: usize,
    hidden: usize,
    mask: Tensor,
) -> Result<impl Module + use<>> {
    let norms = [params.norm(size)?, params.norm(size)?];
    let (qkv, out) = (params.linear(size, 3 * size)?, params.linear(size, size)?);
    let (up, down) = (params.linear(size, hidden)?, params.linear(hidden, size)?);
    Ok(move |x: &Tensor| {
        let (batch, length, _) = x.dims3()?;
        let qkv = x.apply(&norms[0])?.apply(&qkv)?.reshape((batch, length, 3 * HEADS, ()))?;
        let heads = |nth| qkv.narrow(2, nth * HEADS, HEADS)?.transpose(1, 2)?.contiguous();
        let scores = (heads(0)? * ((size / HEADS) as f64).powf(-0.5))?.matmul(&heads(1)?.t()?)?;
        let mixed = ops::softmax(&scores.broadcast_add(&mask)?, D::Minus1)?.matmul(&heads(2)?)?;
        let x = (x + mixed.transpose(1, 2)?.reshape(x.shape())?.apply(&out)?)?;
        &x + x.apply(&norms[1])?.apply(&up)?.gelu_erf()?.apply(&down)?
    })
}

fn gpt(Workload { shape, widths, .. }: &Workload) -> Result<Step> {
    let (batch, length) = (shape[0], shape[1]);
    let (vocabulary, size, hidden) = (widths[0], widths[1], widths[2]);
    let mut params = Params::default();
    let table = params.add(normal(&[vocabulary, size], 0.02)?)?;
    let positions = params.add(normal(&[length, size], 0.02)?)?;
    // The logarithm is 0 where a key is visible, and −∞ elsewhere.
    let mask = Tensor::tril2(length, DType::F32, CPU)?.log()?;
    let blocks = (0..BLOCKS).map(|_| block(&mut params, size, hidden, mask.clone()));
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    let (norm, head) = (params.norm(size)?, params.linear(size, vocabulary)?);
    let tokens = Tensor::new(scattered(batch * length, vocabulary), CPU)?;
    params.train(move || {
        let x = table.embedding(&tokens)?.reshape((batch, length, size))?;
        let x = blocks.iter().try_fold(x.broadcast_add(&positions)?, |x, block| x.apply(block))?;
        x.apply(&norm)?.apply(&head)?.flatten_to(1)
    })
}

pub fn build(workload: &Workload) -> anyhow::Result<Option<Step>> {
    let shape = &workload.shape;
    let step = match workload.kind {
        Kind::FakeQuant => value_and_gradient(|x| per_tensor(x, 0.02, [-128.0, 127.0]), shape),
        Kind::ActChain => value_and_gradient(act_chain, shape),
        // The fused `softmax_last_dim` has no backward pass.
        Kind::Softmax => value_and_gradient(|x| ops::softmax(x, D::Minus1), shape),
        Kind::MlpTiny | Kind::Mlp => perceptron(workload, Tensor::gelu_erf, |w| Ok(w.clone())),
        Kind::QatMlp => {
            perceptron(workload, |x| per_tensor(&x.relu()?, 6.0 / 255.0, [0.0, 255.0]), per_channel)
        }
        Kind::Cnn => cnn(workload),
        Kind::GptTiny => gpt(workload),
        Kind::Copy | Kind::Matmul | Kind::Gradcheck => return Ok(None),
    };
    Ok(Some(step?))
}
