//! A small convolutional network whose weights and hidden activations are quantized.

use fusegrad::nn::{BatchNorm, Conv2d, Dropout, Flatten, Linear, MaxPool2d, Sequential};
use fusegrad::prelude::*;
use fusegrad::quant::{Observer, Scheme};

const CHANNELS: [usize; 2] = [16, 32];
const HIDDEN: usize = 128;
const DROPOUT: f64 = 0.2;
/// A batch's weight in an observer's range.
const OBSERVER_WEIGHT: f64 = 0.01;

/// The widths of the integer codes.
#[derive(Clone, Copy)]
pub struct Bits {
    pub weights: u32,
    pub activations: u32,
}

/// From u8 images `[batch, height, width]` to logits. Pixels are 8-bit codes already.
pub fn cnn([height, width]: [usize; 2], classes: usize, bits: Bits, on: &Device) -> Sequential {
    let weights = || Scheme::narrow_int(bits.weights).per_channel(0);
    // What passes these comes from a ReLU, so it needs no sign.
    let activations =
        || Observer::new(Scheme::uint(bits.activations), [], on).moving_average(OBSERVER_WEIGHT);
    let conv = |inputs, outputs| {
        Conv2d::new(inputs, outputs, 3, on).padding(1).without_bias().weight_quantizer(weights())
    };
    let linear = |inputs, outputs| {
        Linear::new(inputs, outputs, on).weight_quantizer(weights()).input_quantizer(activations())
    };
    let [first, second] = CHANNELS;
    Sequential::new()
        .then_fn(|pixels| pixels.unsqueeze(1).cast(DType::F32) / 255.0)
        .then(conv(1, first))
        .then(MaxPool2d::new(2))
        .then(BatchNorm::new(first, on))
        .then(Activation::Relu)
        .then(conv(first, second).input_quantizer(activations()))
        .then(MaxPool2d::new(2))
        .then(BatchNorm::new(second, on))
        .then(Activation::Relu)
        .then(Flatten)
        .then(linear(second * (height / 4) * (width / 4), HIDDEN))
        .then(Activation::Relu)
        .then(Dropout::new(DROPOUT))
        .then(linear(HIDDEN, classes))
}
