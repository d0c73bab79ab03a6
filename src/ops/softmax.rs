//! Softmax and its logarithm. They are compositions, which fuse into row kernels.

use crate::graph::{Edge, History};
use crate::tensor::shape::AxisSet;
use crate::tensor::{Handle, op};
use crate::{Axes, Result, Tensor, no_grad, trace};
use fusegrad_fusion::Kind;
use smallvec::SmallVec;

/// Axes that a backward rule can keep.
#[derive(Hash)]
pub(super) struct OwnedAxes(Option<SmallVec<isize, 2>>);

impl OwnedAxes {
    pub fn new(axes: impl Axes) -> Self {
        Self(axes.list().map(SmallVec::from))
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
                let handle = x.handle()?;
                handle.expect_float()?;
                let set = AxisSet::listed(axes.list(), &handle.shape)?;
                if !trace::is_tracing() {
                    return Self::composite(Kind::Softmax(set.0), [handle]);
                }
                let Exponentials { powers, total, .. } = Exponentials::of(x, &axes)?;
                let y = powers / total;
                y.with_shortcut([x, &y], set.0, |&set, [_, y], g| {
                    Self::carrying(y.softmax_gradient(g, AxisSet(set)))
                })
            })
        })
    }

    /// The gradient of the softmax whose result this is.
    pub(crate) fn softmax_gradient(&self, upstream: &Self, axes: AxisSet) -> Result<Self> {
        if !trace::is_tracing() {
            return Self::composite(
                Kind::SoftmaxGradient(axes.0),
                [self.handle()?, upstream.handle()?],
            );
        }
        Ok((upstream - upstream.times(self).sum_to(&axes.squashed(self.shape()?))?).times(self))
    }

    /// One node for several ops on tensors that are alike. A trace has to see those ops themselves.
    fn composite<const N: usize>(kind: Kind, inputs: [&Handle; N]) -> Result<Self> {
        let history = History::of(inputs.iter().any(|input| input.is_tracked), inputs[0].dtype);
        Self::record(
            kind,
            &inputs.map(|input| Edge::Node(input.id)),
            inputs[0].descriptor.clone(),
            history,
        )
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
