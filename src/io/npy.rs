//! NumPy's formats: npy for one array, and npz for a zip archive of them.

use super::encoding::Encoding;
use super::npy_header::{self, Header};
use super::source::{LARGEST_INFLATION, Source};
use super::{Tensors, about, failure, insert};
use crate::error::bail;
use crate::{DType, Device, Result, Tensor, eval};
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// NumPy's names for types, without the byte order.
const TYPES: [(&str, Encoding); 12] = [
    ("f2", Encoding::Native(DType::F16)),
    ("f4", Encoding::Native(DType::F32)),
    ("f8", Encoding::Native(DType::F64)),
    ("i1", Encoding::Native(DType::I8)),
    ("i2", Encoding::I16),
    ("i4", Encoding::Native(DType::I32)),
    ("i8", Encoding::Native(DType::I64)),
    ("u1", Encoding::Native(DType::U8)),
    ("u2", Encoding::U16),
    ("u4", Encoding::Native(DType::U32)),
    ("u8", Encoding::U64),
    ("b1", Encoding::Native(DType::Bool)),
];

pub fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    let dtype = tensor.dtype()?;
    let is_ours = |encoding| matches!(encoding, Encoding::Native(native) if native == dtype);
    let Some((name, _)) = TYPES.iter().find(|entry| is_ours(entry.1)) else {
        bail!(DType, "NumPy has no {dtype}; use safetensors, or `.cast(DType::F32)`");
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let mut bytes = npy_header::write(&format!("{order}{name}"), tensor.shape()?);
    bytes.append(&mut tensor.download()?);
    Ok(bytes)
}

pub fn decode(mut source: Source, device: &Device) -> Result<Tensor> {
    let Header { descr, fortran_order, mut shape } = npy_header::read(&mut source)?;
    let Some(described) = descr.as_str() else { bail!(DType, "records are not supported") };
    let name = described.trim_start_matches(['<', '>', '|', '=']);
    let Some(&(_, encoding)) = TYPES.iter().find(|entry| entry.0 == name) else {
        bail!(DType, "the type {descr} is not supported");
    };
    let is_big_endian = described.starts_with('>');
    if !fortran_order {
        return encoding.read(source, &shape, is_big_endian, device);
    }
    shape.reverse();
    let axes: Vec<isize> = (0..shape.len() as isize).rev().collect();
    let tensor = encoding.read(source, &shape, is_big_endian, device)?.permute(axes);
    eval([&tensor])?;
    Ok(tensor)
}

pub fn encode_archive(tensors: &Tensors) -> Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in tensors {
        let bytes = about(name, encode(tensor))?;
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(bytes.len() >= u32::MAX as usize);
        archive.start_file(format!("{name}.npy"), options).map_err(failure)?;
        archive.write_all(&bytes).map_err(failure)?;
    }
    Ok(archive.finish().map_err(failure)?.into_inner())
}

pub fn decode_archive(bytes: &[u8], device: &Device) -> Result<Tensors> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| failure(format!("the file is truncated, or not an archive: {error}")))?;
    let mut tensors = Tensors::new();
    // Entries can overlap, so the bound is on them all together.
    let mut room = (bytes.len() as u64).saturating_mul(LARGEST_INFLATION);
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(failure)?;
        let (name, length) = (entry.name().map_err(failure)?.into_owned(), entry.size());
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        if length > room {
            bail!(Io, "the file is truncated: it cannot hold the {length} bytes of {name:?}");
        }
        room -= length;
        insert(&mut tensors, name, decode(Source::exactly(entry, length), device))?;
    }
    Ok(tensors)
}
