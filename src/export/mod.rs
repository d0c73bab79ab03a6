//! Exporting a trained model: as ONNX, or as packed integer codes with their scales.
//!
//! Both call a closure and look at what it records, so they take any model, and any quantizer of
//! the form `(clamp(round(x / scale) + z, low, high) − z) · scale`.

mod bits;
mod codes;
mod constants;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
mod packed;
mod recording;

#[cfg(feature = "onnx")]
pub use onnx::{Onnx, OnnxSummary, Outputs};
pub use packed::{PackedSummary, load_packed, save_packed};
