//! All that a training loop has around its model: optimizers, data, checkpoints and feedback.

mod options;
mod pytorch;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}
