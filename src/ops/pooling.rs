//! Pooling: the largest or the mean of each sliding window.

use super::reduce::Reduction;
use super::window::{Slides, Window, sizes};
use crate::error::bail;
use crate::tensor::op;
use crate::tensor::shape::AxisSet;
use crate::trace::{self, WindowOp};
use crate::{DType, Operand, Result, Tensor};
use fusegrad_kernels::ir::Fold;

/// A window of up to this many elements is folded by elementwise ops, one for each. Reductions are
/// slow on such short rows.
const MOST_UNROLLED: usize = 16;

macro_rules! poolings {
    ($($(#[$doc:meta])* $name:ident $axes:literal: $apply:ident, $op:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// The batch axis is optional. The stride is the `window`'s, and not `size` by default.
            #[track_caller]
            pub fn $name(&self, size: [usize; $axes], window: Window<$axes>) -> Self {
                op(stringify!($name), || {
                    let pooling = Pooling::new(self, size, window)?;
                    let y = self.with_channels_last($axes, |x| pooling.$apply(x))?;
                    trace::windowed(WindowOp::$op, (&size, window), &[self], y)
                })
            }
        )*}
    };
}

poolings! {
    /// The largest of each window of `[batch, channels, length]`, or NaN if it has one. The first of
    /// several gets the gradient, as in PyTorch.
    max_pool1d 1: largest, MaxPool;
    /// As [`max_pool1d`](Self::max_pool1d), for `[batch, channels, height, width]`.
    max_pool2d 2: largest, MaxPool;
    /// The mean of each window of `[batch, channels, length]`. Padding counts as zeros.
    avg_pool1d 1: mean, AvgPool;
    /// As [`avg_pool1d`](Self::avg_pool1d), for `[batch, channels, height, width]`.
    avg_pool2d 2: mean, AvgPool;
}

/// It works on `[batch, positions.., channels]`.
#[derive(Hash)]
struct Pooling {
    slides: Slides,
}

impl Pooling {
    fn new<const N: usize>(x: &Tensor, size: [usize; N], window: Window<N>) -> Result<Self> {
        x.handle()?.expect_float()?;
        let slides = window.slides(&size, x.shape()?)?;
        if window.groups != 1 {
            bail!(Argument, "pooling has no groups, but {} were asked for", window.groups);
        }
        if slides.iter().any(|slide| slide.padding > slide.size / 2) {
            bail!(Argument, "the padding {:?} is over half of the window {size:?}", window.padding);
        }
        Ok(Self { slides })
    }

    fn largest(self, x: &Tensor) -> Result<Tensor> {
        let windows = x.windows(&self.slides, f64::NEG_INFINITY)?;
        let y = self.without_sizes(&self.fold(&windows, Fold::Max, |elements, _| Ok(elements))?)?;
        y.with_fixed_backward([x], self, |pooling, [x], upstream| {
            let windows = x.detach().windows(&pooling.slides, f64::NEG_INFINITY)?;
            let largest = pooling.fold(&windows, Fold::Max, |elements, _| Ok(elements))?;
            let none = Tensor::full(largest.shape()?, u32::MAX, DType::U32, x.device()?);
            let first = pooling.fold(&windows, Fold::Min, |elements, place| {
                Ok((elements.eq(&largest) | elements.is_nan()).select(place.term(), &none))
            })?;
            let upstream = upstream.reshape(largest.shape()?);
            let shares = first.eq(pooling.places(&windows)?).select(upstream, 0);
            Ok([shares.overlaid(&pooling.slides, x.shape()?)?])
        })
    }

    fn mean(self, x: &Tensor) -> Result<Tensor> {
        x.widened(|x| {
            let sums =
                self.fold(&x.windows(&self.slides, 0.0)?, Fold::Sum, |elements, _| Ok(elements))?;
            let y = self.without_sizes(&sums)? / self.count();
            y.with_fixed_backward([x], self, |pooling, [x], upstream| {
                let (mut shares, mut shape) =
                    (upstream / pooling.count(), upstream.shape()?.to_vec());
                for (axis, slide) in (2..).step_by(2).zip(&pooling.slides) {
                    shares = shares.unsqueeze(axis as isize);
                    shape.insert(axis, slide.size);
                }
                Ok([shares.broadcast_to(shape).overlaid(&pooling.slides, x.shape()?)?])
            })
        })
    }

    fn count(&self) -> usize {
        self.slides.iter().map(|slide| slide.size).product()
    }

    fn without_sizes(&self, folded: &Tensor) -> Result<Tensor> {
        Ok(folded.reshape(sizes(&self.slides).removed(folded.shape()?)))
    }

    /// Each element's number within its window.
    fn places(&self, windows: &Tensor) -> Result<Tensor> {
        Tensor::positions(
            &AxisSet(!sizes(&self.slides).0).squashed(windows.shape()?),
            windows.device()?,
        )
    }

    /// Folds what `term` makes of each window's elements and their places. The axes stay.
    fn fold(
        &self,
        windows: &Tensor,
        fold: Fold,
        term: impl Fn(Tensor, &dyn Operand) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.count() > MOST_UNROLLED {
            let over = Reduction::new(sizes(&self.slides), windows.shape()?, true);
            return term(windows.clone(), &self.places(windows)?)?.fold(fold, over);
        }
        let parts = windows.clone().taps(&self.slides);
        let mut terms = parts.into_iter().enumerate().map(|(place, part)| term(part, &place));
        let first = terms.next().expect("a window is not empty")?;
        terms.try_fold(first, |total, next| {
            Ok(match fold {
                Fold::Sum => total + next?,
                Fold::Max => total.maximum(next?),
                Fold::Min => total.minimum(next?),
            })
        })
    }
}
