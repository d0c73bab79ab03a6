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

use flate2::{Compression, read::GzEncoder};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const CHILD: &str = "FUSEGRAD_TEST_CHILD";

/// What runs the present test again, in a process of its own.
fn child() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(CHILD, "1").env_remove("FUSEGRAD_DEBUG").stdout(Stdio::piped());
    command
}

fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}
