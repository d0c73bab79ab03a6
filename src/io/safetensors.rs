//! The safetensors format.

use super::encoding::Encoding;
use super::{Metadata, Tensors, failure, float8, insert};
use crate::error::bail;
use crate::{DType, Device, Error, Result};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

/// The key of the header that is not a tensor's name.
const METADATA_KEY: &str = "__metadata__";

pub fn encode(tensors: &Tensors, metadata: &Metadata) -> Result<Vec<u8>> {
    if tensors.contains_key(METADATA_KEY) {
        bail!(Argument, "safetensors reserves the name {METADATA_KEY:?}");
    }
    let contents: Vec<Vec<u8>> =
        tensors.values().map(|tensor| tensor.download()).collect::<Result<_>>()?;
    let mut views = Vec::new();
    for ((name, tensor), bytes) in tensors.iter().zip(&contents) {
        let view = TensorView::new(file_type(tensor.dtype()?), tensor.shape()?.into(), bytes);
        views.push((name, view.map_err(failure)?));
    }
    let metadata = (!metadata.is_empty()).then(|| metadata.clone().into_iter().collect());
    safetensors::serialize(views, metadata).map_err(failure)
}

/// The tensors whose names are wanted, and all the metadata.
pub fn decode(
    bytes: &[u8],
    is_wanted: impl Fn(&str) -> bool,
    device: &Device,
) -> Result<(Tensors, Metadata)> {
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(explained)?;
    let data = &bytes[bytes.len() - header.data_len()..];
    let mut tensors = Tensors::new();
    for name in header.offset_keys().into_iter().filter(|name| is_wanted(name)) {
        let info = header.info(&name).expect("the header lists this name");
        let (start, end) = info.data_offsets;
        // The library has checked that the offsets are as far apart as the shape needs.
        let tensor = encoding_of(info.dtype)
            .and_then(|encoding| encoding.upload(&data[start..end], &info.shape, device));
        insert(&mut tensors, &name, tensor)?;
    }
    Ok((tensors, header.metadata().clone().into_iter().flatten().collect()))
}

/// Says what the library's terser errors mean for the file.
fn explained(error: SafeTensorError) -> Error {
    match error {
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            failure("the file is truncated: it ends inside its header")
        }
        SafeTensorError::HeaderTooLarge => {
            failure("the header's length is too large; this is not a safetensors file")
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            failure("the file is truncated or too long: its size is not what the header says")
        }
        other => failure(other),
    }
}

fn file_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::I32 => Dtype::I32,
        DType::U32 => Dtype::U32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::Bool => Dtype::BOOL,
    }
}

fn encoding_of(stored: Dtype) -> Result<Encoding> {
    Ok(match stored {
        Dtype::I16 => Encoding::I16,
        Dtype::U16 => Encoding::U16,
        Dtype::U64 => Encoding::U64,
        Dtype::F8_E5M2 => Encoding::Float8(float8::e5m2),
        Dtype::F8_E4M3 => Encoding::Float8(float8::e4m3),
        Dtype::F8_E8M0 => Encoding::Float8(float8::e8m0),
        Dtype::F8_E4M3FNUZ => Encoding::Float8(float8::e4m3_fnuz),
        Dtype::F8_E5M2FNUZ => Encoding::Float8(float8::e5m2_fnuz),
        _ => match DType::ALL.into_iter().find(|&dtype| file_type(dtype) == stored) {
            Some(dtype) => Encoding::Native(dtype),
            None => bail!(DType, "the type {stored} is not supported"),
        },
    })
}
