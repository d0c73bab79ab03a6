//! Quantization-aware training: an MLP learns to classify images with 4-bit weights and 8-bit
//! activations, and is compared with the same model in floating point. The quantizer, written in
//! ordinary ops, is at the top of `model.rs`.

mod data;
mod model;
#[cfg(test)]
mod tests;
mod training;

use anyhow::Result;
use clap::{Parser, value_parser};
use fusegrad::{export::Onnx, io, prelude::*};
use model::{Mlp, Precision};
use std::path::PathBuf;
use std::process::ExitCode;
use training::{Outcome, Setup, train};

/// Trains a quantized MLP and its floating-point twin, and compares them on held-out images.
#[derive(Parser)]
struct Options {
    /// Bits per weight
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(2..=16))]
    #[arg(visible_alias = "bits")]
    weight_bits: u8,
    /// Bits per hidden activation
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u8).range(2..=16))]
    activation_bits: u8,
    /// Writes the quantized model as ONNX
    #[arg(long, value_name = "PATH")]
    export: Option<PathBuf>,
    /// Writes the held-out images and the quantized model's logits, as .npz or .safetensors
    #[arg(long, value_name = "PATH")]
    predictions: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> ExitCode {
    let Err(error) = compare(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn compare(options: &Options) -> Result<()> {
    let device = options.setup.device.clone();
    let data = options.setup.dataset(&device)?;
    println!("{data}\non {device}\n");

    println!("{:<38}{:>19}{:>14}{:>11}", "model", "held-out accuracy", "kernels/step", "time/step");
    let Options { weight_bits, activation_bits, .. } = *options;
    for precision in [Precision::Float, Precision::Quantized { weight_bits, activation_bits }] {
        let (model, Outcome { percent, kernels, micros }) =
            train(precision, &data, &options.setup, &device)?;
        println!("{:<38}{percent:>18.2}%{kernels:>14.0}{micros:>8.0} µs", precision.to_string());
        if matches!(precision, Precision::Quantized { .. }) {
            save(&model, &data.held_out.tensors()[0], options)?;
        }
    }
    Ok(())
}

fn save(model: &Mlp, images: &Tensor, options: &Options) -> Result<()> {
    if let Some(path) = &options.export {
        let onnx = Onnx::new().input_names(["images"]).output_names(["logits"]);
        let summary = onnx.save(path, |[images]| model.forward(images), [images])?;
        println!(
            "\nwrote {}: {} weight matrices as integer codes, {} activation quantizers",
            path.display(),
            summary.quantized_weights,
            summary.quantized_activations
        );
    }
    if let Some(path) = &options.predictions {
        io::save(path, [("images", images), ("logits", &model.forward(images))])?;
    }
    Ok(())
}
