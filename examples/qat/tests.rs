//! The quantizers, the data and the accuracy on the digits.

use crate::Options;
use crate::data::Images;
use crate::model::Precision;
use crate::training::train;
use anyhow::Result;
use clap::Parser;
use fusegrad::prelude::*;

const DEFAULT: Precision = Precision::Quantized { weight_bits: 4, activation_bits: 8 };

#[test]
fn the_quantized_model_reaches_96_percent_within_a_point_of_float() -> Result<()> {
    let device = Device::cpu();
    let data = Images::digits(&device)?;
    for seed in ["0", "1", "2"] {
        let options = Options::parse_from(["qat", "--seed", seed]);
        let Options { weight_bits, activation_bits, .. } = options;
        let percent = |precision| {
            train(precision, &data, &options.setup, &device).map(|(_, run)| run.percent)
        };
        let float = percent(Precision::Float)?;
        let quantized = percent(Precision::Quantized { weight_bits, activation_bits })?;
        assert!(quantized >= 96.0, "seed {seed}: {quantized}%");
        assert!((quantized - float).abs() <= 1.0, "seed {seed}: {quantized}% against {float}%");
    }
    Ok(())
}

#[test]
fn each_unit_has_its_own_scale_and_zero_weights_still_learn() -> Result<()> {
    let values = [7.0f32, 0.0, -3.5, 2.4, 0.0, 0.8];
    let weights = Tensor::from_slice(&values, [2, 3], &Device::cpu())?.requires_grad();
    let quantized = DEFAULT.weights(weights.clone());
    assert_eq!(quantized.to_vec::<f32>()?, [7.0, 0.0, -3.5, 2.0, 0.0, 1.0]);
    for slope in quantized.sum(..).backward()?.of(&weights)?.to_vec::<f32>()? {
        assert!((slope - 1.0).abs() <= f32::EPSILON, "{slope}");
    }
    Ok(())
}

#[test]
fn activations_saturate_and_then_get_no_gradient() -> Result<()> {
    let x = Tensor::from_slice(&[0.9f32, 1.1, 6.0, 50.0], [4], &Device::cpu())?.requires_grad();
    let y = Precision::Quantized { weight_bits: 4, activation_bits: 2 }.activations(x.clone());
    assert_eq!(y.to_vec::<f32>()?, [0.0, 2.0, 6.0, 6.0]);
    assert_eq!(y.sum(..).backward()?.of(&x)?.to_vec::<f32>()?, [1.0, 1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn a_third_of_the_digits_is_held_out() -> Result<()> {
    let data = Images::digits(&Device::cpu())?;
    assert_eq!((data.train.len(), data.held_out.len()), (1198, 599));
    assert_eq!((data.pixels, data.classes), (64, 10));
    Ok(())
}
