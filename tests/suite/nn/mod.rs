//! Modules and layers.

mod decoding;
mod layers;
mod mistakes;
mod modules;
mod pytorch;
mod quantized;
mod recurrent;
mod state;
mod statistics;

use crate::harness::*;

/// The names of some slots.
fn names(slots: Vec<(String, Param)>) -> Vec<String> {
    slots.into_iter().map(|(name, _)| name).collect()
}

/// Asserts the values to within this share of the largest one that is expected.
#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, share: f64, what: &str) {
    assert_eq!(actual.shape().unwrap(), expected.shape().unwrap(), "{what}: the shapes differ");
    let expected = read(expected);
    let largest = expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    assert_within(&read(actual), &expected, &|_| share * largest, what);
}

/// What a few dozen f32 roundings add up to. WGSL's functions are less exact.
fn rounding_share() -> f64 {
    if is_wgpu() { 1e-4 } else { 1e-5 }
}
