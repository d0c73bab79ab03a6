//! The safetensors format. Its library has the header, but reads and writes the rest only as one buffer,
//! whose fresh pages cost several times what the copies do. So tensors pass through one at a time.

use super::encoding::Encoding;
use super::source::read_at;
use super::{Metadata, Source, Tensors, about, atomic, failure, float8, insert, reserve};
use crate::error::bail;
use crate::{DType, Device, Result, Tensor};
use safetensors::Dtype;
use safetensors::tensor::{Metadata as Header, TensorInfo};
use std::cmp::Reverse;
use std::fs::File;
use std::path::Path;

/// The key of the header that is not a tensor's name.
const METADATA_KEY: &str = "__metadata__";

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;

pub fn write(path: &Path, tensors: &Tensors, metadata: &Metadata) -> Result<()> {
    if tensors.contains_key(METADATA_KEY) {
        bail!(Argument, "safetensors reserves the name {METADATA_KEY:?}");
    }
    let typed = tensors.iter().map(|(name, tensor)| Ok((tensor.dtype()?, name, tensor)));
    let mut typed: Vec<_> = typed.collect::<Result<_>>()?;
    // The widest come first, so that each is aligned.
    typed.sort_by_key(|entry| Reverse(file_type(entry.0)));
    let (mut infos, mut end) = (Vec::new(), 0);
    for &(dtype, name, tensor) in &typed {
        let data_offsets = (end, end + tensor.numel()? * dtype.size());
        let (dtype, shape) = (file_type(dtype), tensor.shape()?.into());
        infos.push((name.clone(), TensorInfo { dtype, shape, data_offsets }));
        end = data_offsets.1;
    }
    let metadata = (!metadata.is_empty()).then(|| metadata.clone().into_iter().collect());
    let header = Header::new(metadata, infos).map_err(failure)?;
    let mut header = serde_json::to_vec(&header).map_err(failure)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > LONGEST_HEADER {
        bail!(Io, "the header is too large: the limit is {LONGEST_HEADER} bytes");
    }
    atomic::write(path, &mut |file| {
        let mut put = |bytes: &[u8]| file.write_all(bytes).map_err(failure);
        put(&(header.len() as u64).to_le_bytes())?;
        put(&header)?;
        typed.iter().try_for_each(|entry| put(&entry.2.download()?))
    })
}

/// The tensors whose names are wanted, and all the metadata.
pub fn read(
    path: &Path,
    is_wanted: &dyn Fn(&str) -> bool,
    device: &Device,
) -> Result<(Tensors, Metadata)> {
    let file = File::open(path).map_err(failure)?;
    let mut source = Source::plain(&file)?;
    let length = u64::from_le_bytes(bytemuck::pod_read_unaligned(&source.header(8)?));
    if length > LONGEST_HEADER {
        bail!(Io, "the header's length is too large; this is not a safetensors file");
    }
    // This checks that the tensors follow each other, each as long as its shape needs.
    let header: Header = serde_json::from_slice(&source.header(length as usize)?)
        .map_err(|error| failure(format_args!("the header is not valid: {error}")))?;
    let misfit =
        || failure("the file is truncated or too long: its size is not what the header says");
    if source.length().is_some_and(|rest| rest != header.data_len() as u64) {
        return Err(misfit());
    }
    let (mut tensors, mut bytes, is_pipe) = (Tensors::new(), Vec::new(), source.length().is_none());
    for name in header.offset_keys() {
        let TensorInfo { dtype, shape, data_offsets: (start, end) } =
            header.info(&name).expect("the header lists this name");
        bytes.clear();
        if is_pipe {
            // Nothing has vouched for the size, so the buffer grows with what comes.
            about(&name, source.append(&mut bytes, (end - start) as u64))?;
            if bytes.len() < end - start {
                return Err(misfit());
            }
        }
        if !is_wanted(&name) {
            continue;
        }
        let read =
            |from, piece: &mut [u8]| read_at(&file, 8 + length + (start + from) as u64, piece);
        let tensor = encoding_of(*dtype).and_then(|stored| match stored {
            _ if is_pipe => stored.upload(&bytes, shape, device),
            // Other types are looked at on their way.
            Encoding::Native(dtype) if dtype.is_float() => {
                Tensor::from_reader(read, shape, dtype, device)
            }
            _ => {
                reserve(&mut bytes, end - start)?;
                bytes.resize(end - start, 0);
                read(0, &mut bytes).and_then(|()| stored.upload(&bytes, shape, device))
            }
        });
        insert(&mut tensors, &name, tensor)?;
    }
    // A pipe shows only now whether more follows.
    bytes.clear();
    if is_pipe && source.append(&mut bytes, 1).map(|()| !bytes.is_empty())? {
        return Err(misfit());
    }
    Ok((tensors, header.metadata().clone().into_iter().flatten().collect()))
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
