//! Files that hold one array.

use super::labels;
use crate::{DType, Device, Result, Tensor, io};
use std::path::Path;

/// The array of a file as f32, whatever its type there.
///
/// A file with one of [`io`]'s extensions must hold one tensor. Any other is read as IDX.
pub fn read_floats(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let path = path.as_ref();
    let array = read(path)?;
    io::loading(path, || array.cast(DType::F32).to_device(device).check())
}

/// As [`read_floats`], for labels in `0..classes`, as u32. The error for any other says where it is.
pub fn read_labels(path: impl AsRef<Path>, classes: usize, device: &Device) -> Result<Tensor> {
    let path = path.as_ref();
    let array = read(path)?;
    io::loading(path, || {
        Tensor::from_slice(&labels::of_tensor(&array, classes)?, array.shape()?, device)
    })
}

fn read(path: &Path) -> Result<Tensor> {
    if io::knows_extension(path) {
        io::load_one(path, &Device::host()?)
    } else {
        io::load_idx(path, &Device::host()?)
    }
}
