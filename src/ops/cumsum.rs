//! Running sums.

use crate::tensor::{op, shape};
use crate::{DType, Tensor};
use fusegrad_fusion::Kind;

impl Tensor {
    /// The running sum along an axis. Half types add up in f32; integers and bools give i64. NaN and
    /// infinities reach only the sums that they are part of.
    #[track_caller]
    pub fn cumsum(&self, axis: isize) -> Self {
        op("cumsum", || {
            let shape = self.shape()?;
            let axis = shape::position(axis, shape.len().max(1), shape)?;
            let x = if self.dtype()?.is_float() { self.clone() } else { self.cast(DType::I64) };
            if shape.is_empty() {
                return Ok(x.reshape(shape));
            }
            x.widened(|x| Self::derive(Kind::Scan(axis), &[x.handle()?], shape.into(), x.dtype()?))
        })
    }
}
