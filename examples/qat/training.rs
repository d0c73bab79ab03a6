//! The training loop, and the flags that set it up.

use crate::data::Images;
use crate::model::{Mlp, Precision};
use anyhow::Result;
use clap::{Args, builder::ArgPredicate, value_parser};
use fusegrad::{feedback::Progress, optim::Schedule, prelude::*};
use std::path::PathBuf;
use std::time::Instant;

const BATCH: usize = 64;
const LEARNING_RATE: f64 = 3e-3;
const LABEL_SMOOTHING: f64 = 0.1;

#[derive(Args)]
pub struct Setup {
    /// Where to train: cpu, cuda, wgpu, ...
    #[arg(long, env = "FUSEGRAD_DEVICE", default_value = "cpu")]
    pub device: Device,
    /// A folder of MNIST-format IDX files, plain or gzipped [default: built-in 8x8 digits]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over the training images; with --data the default is 10
    #[arg(long, default_value_t = 40, value_parser = value_parser!(u16).range(1..))]
    #[arg(default_value_if("data", ArgPredicate::IsPresent, "10"))]
    epochs: u16,
    /// Decides the initial weights and the order of the images
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Setup {
    pub fn dataset(&self, device: &Device) -> fusegrad::Result<Images> {
        match &self.data {
            Some(folder) => Images::from_idx(folder, device),
            None => Images::digits(device),
        }
    }
}

/// A model's held-out accuracy, and the mean cost of its training steps.
pub struct Outcome {
    pub percent: f32,
    pub kernels: f64,
    pub micros: f64,
}

pub fn train(
    precision: Precision,
    data: &Images,
    setup: &Setup,
    on: &Device,
) -> Result<(Mlp, Outcome)> {
    on.set_seed(setup.seed);
    let model = Mlp::new(&[data.pixels, 256, 128, data.classes], precision, on);
    let loader = data.train.batches(BATCH)?.shuffled(setup.seed);
    let steps = loader.len() * usize::from(setup.epochs);
    // The rate falls to zero, so that weights stop hopping between neighbouring codes.
    let schedule = Schedule::linear(1.0, 0.0, steps);
    let mut optimizer = AdamW::new(model.params(), LEARNING_RATE).schedule(schedule);

    let mut progress = Progress::new(steps);
    let (start, launched) = (Instant::now(), on.stats().kernels_launched);
    for [images, labels] in loader.until_epoch(setup.epochs.into()) {
        // Nothing runs until `step`, which fuses the forward pass, gradients and update.
        let loss = smoothed_loss(&model.forward(&images), &labels);
        optimizer.step(loss.backward()?)?;
        progress.step(&loss);
    }
    on.synchronize()?;
    let micros = start.elapsed().as_secs_f64() * 1e6 / steps as f64;
    let kernels = (on.stats().kernels_launched - launched) as f64 / steps as f64;
    drop(progress);

    let [images, labels] = data.held_out.tensors();
    let guesses = no_grad(|| model.forward(images)).argmax(-1).cast(DType::U32);
    let share: f32 = guesses.eq(labels).cast(DType::F32).mean(..).item()?;
    Ok((model, Outcome { percent: 100.0 * share, kernels, micros }))
}

/// Cross-entropy, with a share of each label spread over all classes to curb overfitting.
fn smoothed_loss(logits: &Tensor, labels: &Tensor) -> Tensor {
    let against_uniform = -logits.log_softmax(-1).mean(..);
    logits.cross_entropy(labels) * (1.0 - LABEL_SMOOTHING) + against_uniform * LABEL_SMOOTHING
}
