//! The IDX format: two zeros, the element type, the number of axes, each axis's size as a u32, and the
//! elements in row-major order. All of it is big-endian.

use super::encoding::Encoding;
use super::source::Source;
use crate::error::bail;
use crate::{DType, Device, Result, Tensor};

pub fn decode(mut source: Source, device: &Device) -> Result<Tensor> {
    let magic = source.header(4)?;
    let encoding = match magic[..] {
        [0, 0, 0x08, _] => Encoding::Native(DType::U8),
        [0, 0, 0x09, _] => Encoding::Native(DType::I8),
        [0, 0, 0x0b, _] => Encoding::I16,
        [0, 0, 0x0c, _] => Encoding::Native(DType::I32),
        [0, 0, 0x0d, _] => Encoding::Native(DType::F32),
        [0, 0, 0x0e, _] => Encoding::Native(DType::F64),
        _ => bail!(Io, "it is not an IDX file: it starts with \"{}\"", magic.escape_ascii()),
    };
    let sizes = source.header(4 * usize::from(magic[3]))?;
    let shape: Vec<usize> =
        sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    encoding.read(source, &shape, true, device)
}
