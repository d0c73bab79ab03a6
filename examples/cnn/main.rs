//! Quantization-aware training of a convolutional network on Fashion-MNIST, or on other images in
//! MNIST's format.

mod model;

use anyhow::Result;
use clap::{Parser, value_parser};
use fusegrad::data::{Dataset, Mnist};
use fusegrad::export::{self, Onnx};
use fusegrad::feedback::Progress;
use fusegrad::nn::Sequential;
use fusegrad::optim::Schedule;
use fusegrad::{io, prelude::*};
use model::{Bits, cnn};
use std::path::PathBuf;
use std::process::ExitCode;

const BATCH: usize = 64;
const PREDICTION_BATCH: usize = 250;
const LEARNING_RATE: f64 = 3e-3;
const WEIGHT_DECAY: f64 = 0.05;
/// The share of the training images that is held out, to judge each epoch by.
const VALIDATION: f64 = 1.0 / 12.0;

/// Trains a quantized CNN, and prints its accuracy on the test images.
#[derive(Parser)]
struct Options {
    /// A folder of MNIST-format IDX files, plain or gzipped
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Where to train: cpu, cuda, wgpu, ...
    #[arg(long, env = "FUSEGRAD_DEVICE", default_value = "cpu")]
    device: Device,
    /// Passes over the training images
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    epochs: u16,
    /// Bits per weight
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(2..=16))]
    weight_bits: u32,
    /// Bits per hidden activation
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(2..=16))]
    activation_bits: u32,
    /// Decides the initial weights, the order of the images and dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Writes the model as ONNX
    #[arg(long, value_name = "PATH")]
    export: Option<PathBuf>,
    /// Writes the weights as packed codes, to a .safetensors file
    #[arg(long, value_name = "PATH")]
    packed: Option<PathBuf>,
    /// Writes the test images and their logits, as .npz or .safetensors
    #[arg(long, value_name = "PATH")]
    predictions: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    let device = &options.device;
    let data = Mnist::read(&options.data, device)?;
    let [images, labels] = data.test.tensors();
    let [_, height, width] = images.dims()?;

    device.set_seed(options.seed);
    let bits = Bits { weights: options.weight_bits, activations: options.activation_bits };
    let model = cnn([height, width], data.classes, bits, device);
    println!("{}\n", model.summary());
    train(&model, &data.train, options)?;

    let logits = predict(&model, &data.test)?;
    println!("test accuracy: {:.2}%", percent_right(&logits, labels)?);

    if let Some(path) = &options.export {
        let onnx = Onnx::new().input_names(["images"]).output_names(["logits"]);
        let example = images.slice(0, ..data.test.len().min(2));
        let summary = onnx.save(path, |[images]| model.forward(images), [&example])?;
        let (weights, activations) = (summary.quantized_weights, summary.quantized_activations);
        println!(
            "wrote {}: {weights} quantized weights, {activations} activations",
            path.display()
        );
    }
    if let Some(path) = &options.packed {
        export::save_packed(path, || model.quantized_state_dict())?;
    }
    if let Some(path) = &options.predictions {
        io::save(path, [("images", images), ("logits", &logits)])?;
    }
    Ok(())
}

fn train(model: &Sequential, data: &Dataset<2>, options: &Options) -> Result<()> {
    let (train, validation) = data.split(VALIDATION, 0)?;
    let loader = train.batches(BATCH)?.shuffled(options.seed);
    let steps = loader.len() * usize::from(options.epochs);
    // The rate falls to zero, so that weights stop hopping between neighbouring codes.
    let schedule = Schedule::warmup(loader.len().div_ceil(4)).times(Schedule::cosine(steps, 0.0));
    let mut optimizer =
        AdamW::new(model.parameters(), LEARNING_RATE).weight_decay(WEIGHT_DECAY).schedule(schedule);

    let mut progress = Progress::new(steps);
    for epoch in 1..=options.epochs {
        model.train();
        for [images, labels] in loader.epoch() {
            let loss = model.forward(&images).cross_entropy(&labels);
            optimizer.step(loss.backward()?)?;
            progress.step(&loss);
        }
        let percent = percent_right(&predict(model, &validation)?, &validation.tensors()[1])?;
        progress.println(format_args!("epoch {epoch}: {percent:.2}% of the validation images"));
    }
    Ok(())
}

/// The logits of all images. It leaves the model in evaluation.
fn predict(model: &Sequential, data: &Dataset<2>) -> Result<Tensor> {
    model.eval();
    let mut parts = Vec::new();
    for [images, _] in data.batches(PREDICTION_BATCH)?.epoch() {
        let logits = no_grad(|| model.forward(&images));
        eval([&logits])?;
        parts.push(logits);
    }
    Ok(Tensor::concat(parts, 0))
}

fn percent_right(logits: &Tensor, labels: &Tensor) -> Result<f32> {
    let is_right = logits.argmax(-1).cast(DType::U32).eq(labels);
    Ok(100.0 * is_right.cast(DType::F32).mean(..).item::<f32>()?)
}
