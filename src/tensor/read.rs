//! Getting values out. Each read evaluates its tensor, and none cuts its history.

use super::{Element, Tensor, op};
use crate::error::bail;
use crate::graph::{Site, is_tracking};
use crate::{Device, Result, eval};
use bytemuck::Pod;
use fusegrad_kernels::Buffer;

impl Tensor {
    /// The elements in row-major order. `T` must be the tensor's type.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Site::of("to_vec").enter(|| {
            let (dtype, asked) = (self.dtype()?, T::DTYPE);
            if dtype != asked {
                bail!(
                    DType,
                    "the tensor is {dtype}, not {asked}; convert it with `.cast(DType::{asked:?})`"
                );
            }
            Ok(self.download()?.into_iter().map(T::from_raw).collect())
        })
    }

    /// The only element. `T` must be the tensor's type.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        Site::of("item").enter(|| {
            if self.numel()? != 1 {
                bail!(Shape, "expected one element, but the shape is {:?}", self.shape()?);
            }
            Ok(self.to_vec()?[0])
        })
    }

    /// A copy on `device`. Gradients do not cross devices, so a tracked tensor must be detached.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Self {
        op("to_device", || {
            if self.device()? == device {
                return self.unchanged();
            }
            if self.is_tracked() && is_tracking() {
                bail!(Gradient, "gradients do not cross devices; `detach` the tensor first");
            }
            Self::from_bytes(&self.download()?, self.shape()?, self.dtype()?, device)
        })
    }

    /// The tensor's bytes, as values of a type whose size divides its elements'.
    pub(crate) fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let (handle, buffer) = (self.handle()?, self.evaluated()?);
        let bytes = handle.bytes();
        let mut values = bytemuck::try_zeroed_vec(bytes / size_of::<T>())
            .map_err(|()| fusegrad_kernels::Error::OutOfMemory { bytes })?;
        handle.device.backend().download(&buffer, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    pub(crate) fn has_same_bits(&self, other: &Self) -> Result<bool> {
        Ok(self.download::<u8>()? == other.download::<u8>()?)
    }

    fn evaluated(&self) -> Result<Buffer> {
        let handle = self.handle()?;
        eval([self])?;
        Ok(handle.device.lock().graph[handle.id].value.clone().expect("it was evaluated"))
    }
}
