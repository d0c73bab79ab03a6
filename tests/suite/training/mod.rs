//! All that a training loop has around its model: optimizers, data, checkpoints and feedback.

mod batches;
mod checkpoints;
#[cfg(feature = "csv")]
mod csv;
mod feedback;
mod frozen;
mod idx;
mod nan;
mod options;
mod pytorch;

use crate::harness::{child, is_child};
use flate2::{Compression, read::GzEncoder};
use std::io::Read;
use std::path::{Path, PathBuf};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}
