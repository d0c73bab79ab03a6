//! Saving and loading named tensors. The path's extension chooses the format: `.safetensors`, or
//! with the feature `npy`, `.npy` and `.npz`.
//!
//! ```
//! use fusegrad::{io, prelude::*};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("weights.safetensors");
//! let device = Device::cpu();
//! let x = Tensor::from_slice(&[1.5f32, -2.0], [2], &device)?;
//! io::save(&path, [("x", &x)])?;
//! assert_eq!(io::load(&path, &device)?["x"].to_vec::<f32>()?, [1.5, -2.0]);
//! # Ok::<(), fusegrad::Error>(())
//! ```

mod atomic;
mod encoding;
mod float8;
mod idx;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
mod npy_header;
pub(crate) mod safetensors;
mod source;

pub(crate) use source::Source;

use crate::error::bail;
use crate::{Device, Error, ErrorKind, Result, Tensor, eval};
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

const _: () = assert!(cfg!(target_endian = "little"), "files are read and written unswapped");

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// The strings that a safetensors file holds beside its tensors.
pub type Metadata = BTreeMap<String, String>;

/// Writes tensors to a file, which is replaced whole or not at all.
///
/// Views are written in row-major order of what they show. A name given twice is an error.
pub fn save<N: AsRef<str>, T: Borrow<Tensor>>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (N, T)>,
) -> Result<()> {
    save_with_metadata(path, tensors, &Metadata::new())
}

/// As [`save`], with strings that only safetensors files can hold.
pub fn save_with_metadata<N: AsRef<str>, T: Borrow<Tensor>>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (N, T)>,
    metadata: &Metadata,
) -> Result<()> {
    let path = path.as_ref();
    saving(path, || {
        let (format, tensors) = (Format::of(path)?, by_name(tensors)?);
        eval(tensors.values())?;
        match format {
            Format::Safetensors => safetensors::write(path, &tensors, metadata),
            #[cfg(feature = "npy")]
            _ if !metadata.is_empty() => bail!(Argument, "only safetensors files hold metadata"),
            #[cfg(feature = "npy")]
            Format::Npy => replace(path, &npy::encode(&only(tensors)?)?),
            #[cfg(feature = "npy")]
            Format::Npz => replace(path, &npy::encode_archive(&tensors)?),
        }
    })
}

/// Reads every tensor of a file onto `device`. That of an `.npy` file is named as the file is,
/// without the extension.
///
/// Types that tensors do not have are widened without loss: 16-bit integers to i32, u64 to i64 and
/// 8-bit floats to f32.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Tensors> {
    Ok(load_with_metadata(path, device)?.0)
}

/// Reads the tensor of a file that has exactly one, as an `.npy` file does.
pub fn load_one(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let tensors = load(&path, device)?;
    loading(path.as_ref(), || only(tensors))
}

/// As [`load`], with the file's strings.
pub fn load_with_metadata(path: impl AsRef<Path>, device: &Device) -> Result<(Tensors, Metadata)> {
    let path = path.as_ref();
    loading(path, || match Format::of(path)? {
        Format::Safetensors => safetensors::read(path, &|_| true, device),
        #[cfg(feature = "npy")]
        Format::Npy => {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
            let tensor = npy::decode(Source::open(path)?, device)?;
            Ok((Tensors::from([(name, tensor)]), Metadata::new()))
        }
        #[cfg(feature = "npy")]
        Format::Npz => {
            let bytes = std::fs::read(path).map_err(read_failure)?;
            Ok((npy::decode_archive(&bytes, device)?, Metadata::new()))
        }
    })
}

/// Reads the array of an IDX file, plain or gzipped, whatever its name.
pub fn load_idx(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let path = path.as_ref();
    loading(path, || idx::decode(Source::open(path)?, device))
}

/// Whether [`load`] has a format for this path.
pub(crate) fn knows_extension(path: &Path) -> bool {
    Format::of(path).is_ok()
}

#[derive(Clone, Copy)]
enum Format {
    Safetensors,
    #[cfg(feature = "npy")]
    Npy,
    #[cfg(feature = "npy")]
    Npz,
}

impl Format {
    const ALL: &[(&str, Self)] = &[
        ("safetensors", Self::Safetensors),
        #[cfg(feature = "npy")]
        ("npy", Self::Npy),
        #[cfg(feature = "npy")]
        ("npz", Self::Npz),
    ];

    fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default();
        match Self::ALL.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name)) {
            Some(&(_, format)) => Ok(format),
            None => {
                let names: Vec<&str> = Self::ALL.iter().map(|entry| entry.0).collect();
                bail!(Argument, "the extension must be one of: {}", names.join(", "))
            }
        }
    }
}

pub(crate) fn by_name<N: AsRef<str>, T: Borrow<Tensor>>(
    tensors: impl IntoIterator<Item = (N, T)>,
) -> Result<Tensors> {
    let mut named = Tensors::new();
    for (name, tensor) in tensors {
        let name = name.as_ref();
        insert(&mut named, name, tensor.borrow().clone().check())?;
    }
    Ok(named)
}

fn only(mut tensors: Tensors) -> Result<Tensor> {
    match (tensors.len(), tensors.pop_first()) {
        (1, Some((_, tensor))) => Ok(tensor),
        (count, _) => bail!(Argument, "expected exactly one tensor, not {count}"),
    }
}

/// Adds a tensor under a name that is still free, or blames that name for its error.
fn insert(tensors: &mut Tensors, name: &str, tensor: Result<Tensor>) -> Result<()> {
    if tensors.insert(name.into(), about(name, tensor)?).is_some() {
        bail!(Argument, "two tensors are named {name:?}");
    }
    Ok(())
}

/// Names the tensor that an error is about.
pub(crate) fn about<T>(name: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| prefixed(format_args!("tensor {name:?}"), error))
}

/// Names the file in any error of `save`.
pub(crate) fn saving<T>(path: &Path, save: impl FnOnce() -> Result<T>) -> Result<T> {
    save().map_err(|error| prefixed(format_args!("cannot save {}", path.display()), error))
}

/// Names the file in any error of `load`.
pub(crate) fn loading<T>(path: &Path, load: impl FnOnce() -> Result<T>) -> Result<T> {
    load().map_err(|error| prefixed(format_args!("cannot load {}", path.display()), error))
}

fn prefixed(subject: impl Display, error: Error) -> Error {
    Error::new(error.kind(), format!("{subject}: {error}"))
}

fn read_failure(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::OutOfMemory => Error::new(ErrorKind::OutOfMemory, error.to_string()),
        std::io::ErrorKind::UnexpectedEof => failure(format!("the file is truncated: {error}")),
        _ => failure(error),
    }
}

/// Makes room for `more` values. A file decides how many, so a lack of memory must not abort.
pub(crate) fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = values.len().saturating_add(more).saturating_mul(size_of::<T>());
    Ok(values.try_reserve(more).map_err(|_| fusegrad_kernels::Error::OutOfMemory { bytes })?)
}

/// The first `count` values, in memory from [`reserve`].
pub(crate) fn collect<T>(values: impl Iterator<Item = T>, count: usize) -> Result<Vec<T>> {
    let mut collected = Vec::new();
    reserve(&mut collected, count)?;
    collected.extend(values.take(count));
    Ok(collected)
}

/// Replaces the file in one step.
#[cfg(any(feature = "chart", feature = "npy", feature = "onnx"))]
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    atomic::write(path, &mut |file| file.write_all(bytes).map_err(failure))
}

/// The error of the system, or of a format's library, as ours.
pub(crate) fn failure(cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, cause.to_string())
}
