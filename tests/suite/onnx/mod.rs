//! ONNX export.
//!
//! These tests check what an export says of itself. They leave each model in `target/tmp/onnx`,
//! with inputs and our outputs, and `scripts/check_onnx.py` runs them all in onnxruntime.

mod calls;
mod layers;
mod ops;
mod quantizers;

use crate::harness::*;
use fusegrad::export::{Onnx, OnnxSummary};
use fusegrad::io;
use std::path::{Path, PathBuf};

/// The batch size of every example.
const BATCH: usize = 4;

/// How closely a runtime must agree: to the bit, or as functions and sums computed otherwise do.
#[derive(Clone, Copy)]
enum Agreement {
    Exact,
    Close,
}

/// Where the models go that must agree so closely.
fn folder(agreement: Agreement) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("onnx").join(match agreement {
        Agreement::Exact => "exact",
        Agreement::Close => "close",
    });
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Exports a model of one input, and saves its outputs at batch sizes that the file takes.
fn export(
    name: &str,
    (onnx, agreement): (Onnx, Agreement),
    input: impl Fn(usize) -> Tensor,
    model: impl Fn(&Tensor) -> Vec<Tensor>,
) -> Result<OnnxSummary> {
    let folder = folder(agreement);
    let summary =
        onnx.save(folder.join(format!("{name}.onnx")), |[x]| model(x), [&input(BATCH)])?;
    let batches = if summary.fixed_batch.is_some() { &[BATCH][..] } else { &[BATCH, 2, 6, 33] };
    let mut arrays = Vec::new();
    for &batch in batches {
        let x = input(batch);
        let outputs = model(&x).into_iter().enumerate();
        arrays.extend(outputs.map(|(nth, output)| (format!("{batch}/{nth}"), output)));
        arrays.push((format!("{batch}/input"), x));
    }
    io::save(folder.join(format!("{name}.npz")), arrays)?;
    Ok(summary)
}

/// Rows of six values in −4..4.
fn rows(device: &Device) -> impl Fn(usize) -> Tensor {
    move |batch| noise(&[batch, 6], batch as u64, device) * 4
}
