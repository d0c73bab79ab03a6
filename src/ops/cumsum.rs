//! Running sums.

use crate::tensor::{op, shape};
use crate::{DType, Padding, Result, Tensor};

/// Each element of a block adds up those before it by itself, so the work is this many times the
/// length. A longer axis is a running sum over the blocks' totals.
const BLOCK: usize = 16;

impl Tensor {
    /// The running sum along an axis. Half types add up in f32; integers and bools give i64. NaN and
    /// infinities reach only the sums that they are part of.
    #[track_caller]
    pub fn cumsum(&self, axis: isize) -> Self {
        op("cumsum", || {
            let shape = self.shape()?;
            let axis = shape::position(axis, shape.len().max(1), shape)?;
            let length = shape.get(axis).copied().unwrap_or(1);
            let lines =
                [shape[..axis].iter().product(), length, shape.iter().skip(axis + 1).product()];
            let x = if self.dtype()?.is_float() { self.clone() } else { self.cast(DType::I64) };
            x.widened(|x| Ok(running_sums(&x.reshape::<usize>(lines), true)?.reshape(shape)))
        })
    }
}

/// Along the middle one of three axes, with or without each element itself.
fn running_sums(x: &Tensor, is_inclusive: bool) -> Result<Tensor> {
    let [outer, length, inner] = x.dims()?;
    if length <= 2 * BLOCK && inner < BLOCK && outer > inner && x.device()?.is_cpu() {
        // A CPU's vectors run along the last axis. A join is a copy that fusion does not see through.
        let turned = Tensor::concat([x.transpose(0, 2)], 0);
        return Ok(running_sums(&turned, is_inclusive)?.transpose(0, 2));
    }
    if length <= 2 * BLOCK {
        let term = Tensor::positions(&[length, 1, 1], x.device()?)?;
        let sum = Tensor::positions(&[length, 1], x.device()?)?;
        let counts = if is_inclusive { term.le(sum) } else { term.lt(sum) };
        // A product with a triangle of ones would spread NaN by way of its zeros.
        return Ok(counts.select(x.unsqueeze(2), 0).sum(1));
    }
    let blocks = length.div_ceil(BLOCK);
    let padded = x.pad_axis(1, [0, blocks * BLOCK - length], Padding::Constant(0.0))?;
    let padded = padded.reshape([outer * blocks, BLOCK, inner]);
    let before = running_sums(&padded.sum(1).reshape([outer, blocks, inner]), false)?;
    let sums = running_sums(&padded, is_inclusive)? + before.reshape([outer * blocks, 1, inner]);
    let sums = sums.reshape([outer, blocks * BLOCK, inner]);
    Ok(if length % BLOCK == 0 { sums } else { sums.slice(1, ..length) })
}
