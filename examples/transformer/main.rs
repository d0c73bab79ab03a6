//! A character-level transformer that learns from any text file, and writes more of it.

mod model;
#[cfg(test)]
mod tests;
mod text;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use encoding_rs::Encoding;
use fusegrad::checkpoint::Checkpoint;
use fusegrad::data::Dataset;
use fusegrad::feedback::{Chart, Curve, Progress};
use fusegrad::optim::{Group, Schedule};
use fusegrad::{Sampling, prelude::*};
use model::{Caches, Transformer};
use std::path::PathBuf;
use std::process::ExitCode;
use text::Alphabet;

const BATCH: usize = 16;
const LEARNING_RATE: f64 = 3e-3;
const WEIGHT_DECAY: f64 = 0.1;
const WARMUP_STEPS: usize = 50;
/// The steps from one validation and checkpoint to the next.
const INTERVAL: usize = 200;
const VALIDATION_BATCHES: usize = 16;

/// Trains a small transformer on the characters of a text, and samples from it.
#[derive(Parser)]
struct Options {
    /// The text to learn from
    file: PathBuf,
    /// Its encoding, unless it has a byte order mark
    #[arg(long, default_value = "utf-8", value_parser = encoding)]
    encoding: &'static Encoding,
    /// Where to train: cpu, cuda, wgpu, ...
    #[arg(long, env = "FUSEGRAD_DEVICE", default_value = "cpu")]
    device: Device,
    /// Updates of the weights
    #[arg(long, default_value_t = 1000)]
    steps: usize,
    /// How many characters the model sees
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(2..))]
    context: u16,
    /// The start of the sample [default: the text's first character]
    #[arg(long)]
    prompt: Option<String>,
    /// How many characters to sample
    #[arg(long, default_value_t = 400)]
    length: usize,
    /// 0 always takes the likeliest character, and 1 follows the model's probabilities
    #[arg(long, default_value_t = 0.8)]
    temperature: f64,
    /// Samples among the likeliest characters that make up this probability
    #[arg(long, default_value_t = 0.95)]
    top_p: f64,
    /// Decides the initial weights, the order of the examples and the sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Saves the run to this file, and resumes from it if it exists
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// Draws the losses as SVG
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).context("no encoding has this name")
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    let (device, context) = (&options.device, options.context.into());
    let text = text::read(&options.file, options.encoding)?;
    let alphabet = Alphabet::of(&text);
    let tokens = alphabet.encode(&text)?;
    let examples = text::examples(&tokens, context, device)
        .with_context(|| format!("cannot learn from {}", options.file.display()))?;

    // Mistakes in the sample's settings show before the training rather than after it.
    let prompt = match &options.prompt {
        Some(prompt) => alphabet.encode(prompt).context("the prompt cannot be used")?,
        None => vec![tokens[0]],
    };
    ensure!(!prompt.is_empty(), "the prompt is empty");
    let sampling = Sampling::new().temperature(options.temperature).top_p(options.top_p);
    Tensor::zeros([1], DType::F32, device).sample(sampling).check()?;

    device.set_seed(options.seed);
    let model = Transformer::new(alphabet.len(), device);
    let (kinds, parameters) = (alphabet.len(), model.summary().trainable);
    println!("{} characters of {kinds} kinds, {parameters} parameters, on {device}", tokens.len());
    train(&model, &examples, options)?;

    let sample = no_grad(|| sample(&model, prompt, sampling, options))?;
    println!("\n{}", alphabet.decode(&sample));
    Ok(())
}

fn train(
    model: &Transformer,
    [train, held_out]: &[Dataset<2>; 2],
    options: &Options,
) -> Result<()> {
    let (loader, steps) = (train.batches(BATCH)?.shuffled(options.seed), options.steps);
    let is_vector = |param: &Param| param.value().rank().is_ok_and(|rank| rank == 1);
    let mut optimizer = AdamW::new(model.parameters(), LEARNING_RATE)
        .weight_decay(WEIGHT_DECAY)
        .group(Group::new(model.parameters().into_iter().filter(is_vector)).weight_decay(0.0))
        .schedule(Schedule::warmup(WARMUP_STEPS).times(Schedule::cosine(steps, 0.1)))
        .clip_norm(1.0);
    let checkpoint = Checkpoint::new(&options.device)
        .model("model", model)
        .optimizer("optimizer", &optimizer)
        .loader("loader", &loader);
    if let Some(path) = &options.checkpoint {
        checkpoint.resume(path)?;
    }

    let done = optimizer.steps();
    let mut progress = Progress::new(steps).starting_at(done);
    let (mut losses, mut validations) = (Curve::new(), Vec::new());
    for (step, batch) in (done + 1..=steps).zip(loader.endless()) {
        let loss = loss(model, &batch);
        optimizer.step(loss.backward()?)?;
        progress.step(&loss);
        losses.push(&loss)?;
        if step % INTERVAL == 0 || step == steps {
            let (training, validation) = (loss.item::<f32>()?, validate(model, held_out)?);
            progress.println(format_args!(
                "step {step}: loss {training:.3}, on held-out text {validation:.3}"
            ));
            validations.push((step as f64, validation));
            if let Some(path) = &options.checkpoint {
                checkpoint.save(path)?;
            }
        }
    }
    if let Some(path) = &options.chart {
        let losses = (done + 1..).map(|step| step as f64).zip(losses.values()?);
        let chart = Chart::new("Cross-entropy per character");
        chart.points("training", losses).points("held out", validations).save(path)?;
    }
    Ok(())
}

fn loss(model: &Transformer, [inputs, targets]: &[Tensor; 2]) -> Tensor {
    // The loss takes the classes on axis 1.
    model.forward(inputs, None).transpose(1, 2).cross_entropy(targets)
}

/// The mean loss on the start of the held-out text.
fn validate(model: &Transformer, held_out: &Dataset<2>) -> Result<f32> {
    let (mut total, mut count) = (0.0, 0.0);
    for batch in held_out.batches(BATCH)?.epoch().take(VALIDATION_BATCHES) {
        let rows = batch[0].shape()?[0] as f32;
        total += rows * no_grad(|| loss(model, &batch)).item::<f32>()?;
        count += rows;
    }
    Ok(total / count)
}

/// The prompt, continued a token at a time.
fn sample(
    model: &Transformer,
    mut tokens: Vec<u32>,
    sampling: Sampling,
    options: &Options,
) -> Result<Vec<u32>> {
    let (context, mut caches) = (usize::from(options.context), Caches::default());
    let mut unseen = tokens.len().min(context);
    for _ in 0..options.length {
        // The model has learned no longer distances, so it starts over from the latest half.
        if caches[0].len() + unseen > context {
            (caches, unseen) = (Caches::default(), context / 2);
        }
        let new =
            Tensor::from_slice(&tokens[tokens.len() - unseen..], [1, unseen], &options.device)?;
        let logits = model.forward(&new, Some(&mut caches)).slice(1, -1..);
        tokens.push(logits.sample(sampling).item()?);
        unseen = 1;
    }
    Ok(tokens)
}
