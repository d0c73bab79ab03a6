//! Softmax and its logarithm. They are compositions, which fuse into row kernels.

use crate::tensor::op;
use crate::{Axes, Result, Tensor, no_grad};
use smallvec::SmallVec;

/// Axes that a backward rule can keep.
#[derive(Hash)]
pub(super) struct OwnedAxes(Option<SmallVec<[isize; 2]>>);

impl OwnedAxes {
    pub fn new(axes: impl Axes) -> Self {
        Self(axes.list().map(SmallVec::from_slice))
    }
}

impl Axes for OwnedAxes {
    fn list(&self) -> Option<&[isize]> {
        self.0.as_deref()
    }
}

/// The parts of a softmax.
pub(super) struct Exponentials {
    /// The values less their maximum.
    pub shifted: Tensor,
    pub powers: Tensor,
    pub total: Tensor,
}

impl Exponentials {
    pub fn of(x: &Tensor, axes: impl Axes) -> Result<Self> {
        x.handle()?.expect_float()?;
        // Softmax does not change with the shift, so no gradient needs to pass through it.
        let shifted =
            if x.numel()? == 0 { x.clone() } else { x - no_grad(|| x.max_keepdim(&axes)) };
        let powers = shifted.exp();
        let total = powers.sum_keepdim(axes);
        Ok(Self { shifted, powers, total })
    }
}

impl Tensor {
    /// eˣ over its sum along the axes, without overflow. A row that is all −∞ gives NaN.
    #[track_caller]
    pub fn softmax(&self, axes: impl Axes) -> Self {
        op("softmax", || {
            self.widened(|x| {
                let axes = OwnedAxes::new(axes);
                let Exponentials { powers, total, .. } = Exponentials::of(x, &axes)?;
                let y = powers / total;
                y.with_shortcut([x, &y], axes, |axes, [_, y], g| {
                    (g - g.times(y).sum_keepdim(axes)).times(y)
                })
            })
        })
    }

    /// The logarithm of [`softmax`](Self::softmax), accurate where that is too small to represent.
    #[track_caller]
    pub fn log_softmax(&self, axes: impl Axes) -> Self {
        op("log_softmax", || {
            self.widened(|x| {
                let axes = OwnedAxes::new(axes);
                let Exponentials { shifted, powers, total } = Exponentials::of(x, &axes)?;
                let y = shifted - total.log();
                y.with_shortcut([x, &powers, &total], axes, |axes, [_, powers, total], g| {
                    g - g.sum_keepdim(axes).over(total).times(powers)
                })
            })
        })
    }
}
