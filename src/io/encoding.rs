//! The element types of files, and how each becomes one of a tensor's.

use super::{Source, collect};
use crate::error::bail;
use crate::tensor::shape;
use crate::{DType, Device, Element, Result, Tensor};
use bytemuck::Pod;

/// How a file stores an element, little-endian.
#[derive(Clone, Copy)]
pub enum Encoding {
    Native(DType),
    I16,
    U16,
    U64,
    /// An 8-bit float, with the value of each byte.
    Float8(fn(u8) -> f32),
}

impl Encoding {
    pub fn size(self) -> usize {
        match self {
            Self::Native(dtype) => dtype.size(),
            Self::Float8(_) => 1,
            Self::I16 | Self::U16 => 2,
            Self::U64 => 8,
        }
    }

    /// A tensor from the row-major elements that are all the rest of `source`.
    pub fn read(
        self,
        source: Source,
        shape: &[usize],
        is_big_endian: bool,
        device: &Device,
    ) -> Result<Tensor> {
        shape::check(shape)?;
        let mut bytes = source.array(shape, shape.iter().product::<usize>() * self.size())?;
        if is_big_endian {
            bytes.chunks_exact_mut(self.size()).for_each(<[u8]>::reverse);
        }
        self.upload(&bytes, shape, device)
    }

    /// A tensor from as many row-major elements as its shape has. They need not be aligned.
    pub fn upload(self, bytes: &[u8], shape: &[usize], device: &Device) -> Result<Tensor> {
        match self {
            Self::Native(DType::Bool) => widen(bytes, shape, device, |byte: u8| byte != 0),
            Self::Native(dtype) => Tensor::from_bytes(bytes, shape, dtype, device),
            Self::I16 => widen::<i16, i32>(bytes, shape, device, i32::from),
            Self::U16 => widen::<u16, i32>(bytes, shape, device, i32::from),
            Self::U64 => match elements::<u64>(bytes).find(|&x| i64::try_from(x).is_err()) {
                Some(large) => bail!(DType, "u64 is loaded as i64, which cannot hold {large}"),
                None => Tensor::from_bytes(bytes, shape, DType::I64, device),
            },
            Self::Float8(value) => {
                let table: [f32; 256] = std::array::from_fn(|byte| value(byte as u8));
                widen(bytes, shape, device, |byte: u8| table[usize::from(byte)])
            }
        }
    }
}

fn elements<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn widen<From: Pod, To: Element>(
    bytes: &[u8],
    shape: &[usize],
    device: &Device,
    convert: impl Fn(From) -> To,
) -> Result<Tensor> {
    let values = collect(elements(bytes).map(convert), bytes.len() / size_of::<From>())?;
    Tensor::from_bytes(bytemuck::cast_slice(&values), shape, To::DTYPE, device)
}
