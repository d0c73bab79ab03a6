//! Trains the `qat` example's model with 2 to 8 bits, and draws accuracy against bits as an SVG.

#[path = "../qat/data.rs"]
mod data;
#[path = "../qat/model.rs"]
mod model;
#[path = "../qat/training.rs"]
#[expect(dead_code, reason = "the cost of a step is not drawn")]
mod training;

use anyhow::Result;
use clap::Parser;
use fusegrad::feedback::Chart;
use model::Precision;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use training::{Setup, train};

const BITS: RangeInclusive<u8> = 2..=8;

/// Trains a quantized MLP with each of 2 to 8 bits, and draws its held-out accuracy.
#[derive(Parser)]
struct Options {
    /// Where to write the picture
    #[arg(long, value_name = "FILE", default_value = "bit_sweep.svg")]
    output: PathBuf,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> ExitCode {
    let Err(error) = sweep(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn sweep(Options { output, setup }: &Options) -> Result<()> {
    let device = setup.device.clone();
    let data = setup.dataset(&device)?;
    println!("{data}\n");

    let accuracy = |precision: Precision| -> Result<f32> {
        let percent = train(precision, &data, setup, &device)?.1.percent;
        println!("{:<38}{percent:>7.2}%", precision.to_string());
        Ok(percent)
    };
    let curve = |activation_bits: fn(u8) -> u8| -> Result<Vec<(u8, f32)>> {
        let point = |bits| {
            let activation_bits = activation_bits(bits);
            Ok((bits, accuracy(Precision::Quantized { weight_bits: bits, activation_bits })?))
        };
        BITS.map(point).collect()
    };
    Chart::new("Accuracy after quantization-aware training")
        .axes("bits", "held-out accuracy (%)")
        .level("floating point", accuracy(Precision::Float)?)
        .points("weights (8-bit activations)", curve(|_| 8)?)
        .points("weights and activations", curve(|bits| bits)?)
        .save(output)?;
    println!("\nwrote {}", output.display());
    Ok(())
}
