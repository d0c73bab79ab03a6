//! Variance, and the normalizations built on it.

use super::softmax::OwnedAxes;
use crate::error::bail;
use crate::tensor::op;
use crate::tensor::shape::AxisSet;
use crate::{Axes, Result, Tensor};

impl Tensor {
    /// The squared distances from the mean over the axes, summed and divided by their number less
    /// `correction`. PyTorch's default is 1, the unbiased estimate; NumPy's is 0.
    #[track_caller]
    pub fn var(&self, axes: impl Axes, correction: usize) -> Self {
        op("var", || self.widened(|x| x.variance(axes, correction, false)))
    }

    /// As [`var`](Self::var), but the axes stay, with size 1.
    #[track_caller]
    pub fn var_keepdim(&self, axes: impl Axes, correction: usize) -> Self {
        op("var_keepdim", || self.widened(|x| x.variance(axes, correction, true)))
    }

    /// The square root of [`var`](Self::var). Its gradient is zero where all elements are equal.
    #[track_caller]
    pub fn std(&self, axes: impl Axes, correction: usize) -> Self {
        op("std", || self.widened(|x| Ok(root(&x.variance(axes, correction, false)?))))
    }

    /// As [`std`](Self::std), but the axes stay, with size 1.
    #[track_caller]
    pub fn std_keepdim(&self, axes: impl Axes, correction: usize) -> Self {
        op("std_keepdim", || self.widened(|x| Ok(root(&x.variance(axes, correction, true)?))))
    }

    /// (x − mean) / √(variance + `eps`) over the axes, with the biased variance. PyTorch's `eps` is
    /// 1e-5. Multiply and add afterwards for a weight and a bias: they fuse.
    #[track_caller]
    pub fn layer_norm(&self, axes: impl Axes, eps: f64) -> Self {
        op("layer_norm", || {
            self.widened(|x| {
                let (count, axes) = (x.floats_along(&axes)?, OwnedAxes::new(axes));
                let centred = x - x.sum_keepdim(&axes) / count;
                let scale = centred.inverse_rms(&axes, eps)?;
                let y = centred * &scale;
                y.with_shortcut(
                    [x, &y, &scale],
                    (axes, count),
                    |(axes, count), [_, y, scale], g| {
                        let sums = y.mul_add((g * y).sum_keepdim(axes), g.sum_keepdim(axes));
                        sums.mul_add(-1.0 / *count as f64, g) * scale
                    },
                )
            })
        })
    }

    /// x / √(mean(x²) + `eps`) over the axes. Multiply afterwards for a weight: it fuses.
    #[track_caller]
    pub fn rms_norm(&self, axes: impl Axes, eps: f64) -> Self {
        op("rms_norm", || {
            self.widened(|x| {
                let (count, axes) = (x.floats_along(&axes)?, OwnedAxes::new(axes));
                let scale = x.inverse_rms(&axes, eps)?;
                let y = x * &scale;
                y.with_shortcut(
                    [x, &y, &scale],
                    (axes, count),
                    |(axes, count), [_, y, scale], g| {
                        y.mul_add((g * y).sum_keepdim(axes) * (-1.0 / *count as f64), g) * scale
                    },
                )
            })
        })
    }

    /// 1 / √(mean(x²) + `eps`), with the axes kept.
    pub(super) fn inverse_rms(&self, axes: impl Axes, eps: f64) -> Result<Self> {
        if !(eps >= 0.0 && eps.is_finite()) {
            bail!(Argument, "eps is {eps}, but must be finite and at least 0");
        }
        let share = 1.0 / self.floats_along(&axes)? as f64;
        Ok(self.square().sum_keepdim(axes).mul_add(share, eps).rsqrt())
    }

    fn variance(&self, axes: impl Axes, correction: usize, keeps_axes: bool) -> Result<Self> {
        let count = self.floats_along(&axes)?;
        // Squares of the raw values would cancel where the mean is large.
        let squares = (self - self.mean_keepdim(&axes)).square();
        let total = if keeps_axes { squares.sum_keepdim(axes) } else { squares.sum(axes) };
        Ok(total / count.saturating_sub(correction))
    }

    /// The number of elements along the axes, which must be floats.
    fn floats_along(&self, axes: impl Axes) -> Result<usize> {
        let handle = self.handle()?;
        handle.expect_float()?;
        Ok(AxisSet::listed(axes.list(), &handle.shape)?.count(&handle.shape))
    }
}

/// The select keeps the root's infinite slope at 0 out of the gradient.
fn root(variance: &Tensor) -> Tensor {
    variance.eq(0).select(0, variance.sqrt())
}
