//! Pooling to a given size.

use super::{Module, PerAxis};
use crate::error::bail;
use crate::tensor::{op, shape};
use crate::{Result, Tensor};

/// Means over the last `N` axes, in windows that give the same output size for any input.
#[derive(Clone, Copy, Debug, Module)]
pub struct AdaptiveAvgPool<const N: usize> {
    size: [usize; N],
}

/// Pools `[batch, channels, length]`.
pub type AdaptiveAvgPool1d = AdaptiveAvgPool<1>;

/// Pools `[batch, channels, height, width]`.
pub type AdaptiveAvgPool2d = AdaptiveAvgPool<2>;

impl<const N: usize> AdaptiveAvgPool<N> {
    /// For outputs of this size. With 1, it is global average pooling.
    pub fn new(size: impl PerAxis<N>) -> Self {
        Self { size: size.per_axis() }
    }

    /// The last `N` axes get the output's size. The batch axis is optional.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("AdaptiveAvgPool", || {
            let (shape, size) = (x.shape()?, self.size);
            if !(N + 1..=N + 2).contains(&shape.len()) {
                bail!(Shape, "expected {} axes, or one more for a batch, not {shape:?}", N + 1);
            }
            let (kept, lengths) = shape.split_at(shape.len() - N);
            if size.contains(&0) || lengths.contains(&0) {
                bail!(Shape, "{lengths:?} cannot be pooled to {size:?}, since one is empty");
            }
            x.handle()?.expect_float()?;
            x.widened(|x| {
                // Windows that tile their axis are the rows of a view, so one reduction takes them all.
                let (mut x, mut tiled, mut within) = (x.clone(), kept.to_vec(), Vec::new());
                for (axis, count) in (kept.len()..).zip(size) {
                    if shape[axis] % count != 0 {
                        x = uneven_means(&x, axis, count)?;
                    }
                    tiled.extend([count, x.shape()?[axis] / count]);
                    within.push(tiled.len() as isize - 1);
                }
                Ok(x.reshape(tiled).mean(&within))
            })
        })
    }
}

/// Each of `count` windows takes every element that its share of the axis touches.
fn uneven_means(x: &Tensor, axis: usize, count: usize) -> Result<Tensor> {
    shape::check_pieces(count, "windows")?;
    let (length, axis) = (x.shape()?[axis], axis as isize);
    let windows = (0..count).map(|nth| nth * length / count..((nth + 1) * length).div_ceil(count));
    let means: Vec<_> = windows.map(|window| x.slice(axis, window).mean_keepdim(axis)).collect();
    Tensor::concat(means, axis).check()
}
