//! Starting, cutting and replacing a tensor's history.

use super::backward::history_inputs;
use crate::error::bail;
use crate::graph::{Backward, History, Rule, Site, is_tracking};
use crate::tensor::{Handle, op, shape};
use crate::{Result, Tensor, trace};
use smallvec::SmallVec;
use std::sync::Arc;

impl Tensor {
    /// The same floats, with their history recorded from here on so that their gradient can be asked
    /// for. A tensor that is tracked already stays as it is.
    #[track_caller]
    pub fn requires_grad(&self) -> Self {
        op("requires_grad", || {
            let handle = self.handle()?;
            handle.expect_float()?;
            if handle.is_tracked { Ok(self.clone()) } else { handle.alias(History::Leaf, &[]) }
        })
    }

    /// The same values without their history: no gradient flows back through them.
    #[track_caller]
    pub fn detach(&self) -> Self {
        op("detach", || match self.handle()? {
            handle if handle.is_tracked => handle.alias(History::Untracked, &[]),
            _ => Ok(self.clone()),
        })
    }

    /// The same values, with `rule` for the gradient of everything between `inputs` and them.
    ///
    /// The rule gets the inputs and the upstream gradient, and gives a gradient for each input; one
    /// that has the shape of a broadcast is summed. It is written in tensor ops, and fuses like any
    /// other. A tracked tensor that reaches the result other than through `inputs` is an error.
    ///
    /// ```
    /// # use fusegrad::prelude::*;
    /// fn binarize(x: &Tensor) -> Tensor {
    ///     x.sign().with_backward([x], |[x], upstream| [x.abs().le(1.0).select(upstream, 0.0)])
    /// }
    /// # let x = Tensor::from_slice(&[0.5f32, 2.0], [2], &Device::cpu())?.requires_grad();
    /// # assert_eq!(binarize(&x).sum(..).backward()?.of(&x)?.to_vec::<f32>()?, [1.0, 0.0]);
    /// # Ok::<(), fusegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn with_backward<const N: usize>(
        &self,
        inputs: [&Self; N],
        rule: impl Fn([&Self; N], &Self) -> [Self; N] + Send + Sync + 'static,
    ) -> Self {
        let apply = move |inputs: &[Self], upstream: &Self| {
            let inputs = std::array::from_fn(|position| &inputs[position]);
            Ok(Site::leave(|| rule(inputs, upstream)).into())
        };
        op("with_backward", || {
            self.cut_from(&inputs)?.with_gradients(&inputs, || Arc::new(Backward::of(apply)))
        })
    }

    /// The same values, with the gradient of `smooth`: a function of `inputs` that stands in for one
    /// whose own gradient is of no use. `gradcheck` checks against `smooth`.
    ///
    /// `smooth` is called at once if any input is tracked, and only what its gradient needs is ever
    /// computed. Its result broadcasts to this shape. A tracked tensor that reaches these values other
    /// than through `inputs` is an error.
    ///
    /// ```
    /// # use fusegrad::prelude::*;
    /// fn binarize(x: &Tensor) -> Tensor {
    ///     x.sign().with_surrogate([x], |[x]| x.clamp(-1.0, 1.0))
    /// }
    /// # let x = Tensor::from_slice(&[0.5f32, 2.0], [2], &Device::cpu())?.requires_grad();
    /// # assert_eq!(binarize(&x).to_vec::<f32>()?, [1.0, 1.0]);
    /// # assert_eq!(binarize(&x).sum(..).backward()?.of(&x)?.to_vec::<f32>()?, [1.0, 0.0]);
    /// # Ok::<(), fusegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn with_surrogate<const N: usize>(
        &self,
        inputs: [&Self; N],
        smooth: impl FnOnce([&Self; N]) -> Self,
    ) -> Self {
        let stand_in = is_wanted(&inputs).then(|| smooth(inputs));
        op("with_surrogate", || {
            let value = self.cut_from(&inputs)?;
            let Some(stand_in) = stand_in else { return Ok(value) };
            let (hard, soft) = (value.handle()?, stand_in.handle()?);
            hard.expect_same_device(soft)?;
            soft.expect_float()?;
            if !shape::expands(&soft.shape, &hard.shape) {
                bail!(
                    Shape,
                    "the values are {:?}, but their surrogate is {:?}",
                    hard.shape,
                    soft.shape
                );
            }
            if !soft.is_tracked {
                return Ok(value);
            }
            // A reshape takes its value from the first input, and its rule serves any other.
            hard.alias(History::Op, &[stand_in.broadcast_to(&hard.shape).handle()?])
        })
    }

    /// As [`with_backward`](Self::with_backward), for a rule that is the gradient of `smooth` rather
    /// than of these values. `gradcheck` checks the rule against `smooth`, which training never calls.
    ///
    /// ```
    /// # use fusegrad::prelude::*;
    /// fn binarize(x: &Tensor) -> Tensor {
    ///     x.sign().with_surrogate_backward(
    ///         [x],
    ///         |[x], upstream| [upstream * (1.0 - x.tanh().square())],
    ///         |[x]| x.tanh(),
    ///     )
    /// }
    /// # let x = Tensor::from_slice(&[0.0f32], [1], &Device::cpu())?.requires_grad();
    /// # assert_eq!(binarize(&x).sum(..).backward()?.of(&x)?.to_vec::<f32>()?, [1.0]);
    /// # Ok::<(), fusegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn with_surrogate_backward<const N: usize>(
        &self,
        inputs: [&Self; N],
        rule: impl Fn([&Self; N], &Self) -> [Self; N] + Send + Sync + 'static,
        smooth: impl FnOnce([&Self; N]) -> Self,
    ) -> Self {
        let stand_in = (trace::is_tracing() && is_wanted(&inputs)).then(|| smooth(inputs));
        op("with_surrogate_backward", || {
            let Some(stand_in) = stand_in else { return Ok(self.with_backward(inputs, rule)) };
            // The rule gets the same upstream gradient as it does without a trace.
            let stand_in = stand_in.broadcast_to(self.shape()?).cast(self.dtype()?);
            Ok(self.with_surrogate(inputs, |inputs| stand_in.with_backward(inputs, rule)))
        })
    }

    /// Whether its history went through a parameter's value that has been replaced.
    pub(super) fn has_expired(&self) -> bool {
        self.handle().is_ok_and(|handle| {
            matches!(handle.device.lock().graph[handle.id].history, History::Expired)
        })
    }

    /// The same values, with a rule that gives the gradients of the first few of `kept`.
    pub(crate) fn with_gradients(
        &self,
        kept: &[&Self],
        rule: impl FnOnce() -> Rule,
    ) -> Result<Self> {
        if !is_wanted(kept) {
            return Ok(self.clone());
        }
        self.handle()?.alias(History::Custom(rule()), &handles(kept)?)
    }

    /// The same floats without their history, all of which must go through `inputs`.
    pub(super) fn cut_from(&self, inputs: &[&Self]) -> Result<Self> {
        // Differentiating through an expired input will fail, so nothing is lost unseen.
        let is_checked =
            is_tracking() && self.is_tracked() && !inputs.iter().any(|input| input.has_expired());
        let (result, inputs) = (self.handle()?, handles(inputs)?);
        result.expect_float()?;
        inputs.iter().try_for_each(|input| result.expect_same_device(input))?;
        if is_checked {
            expect_no_bypass(result, &inputs)?;
        }
        Ok(self.detach())
    }
}

/// Whether a gradient of any of them may be asked of what is recorded now.
pub fn is_wanted(inputs: &[&Tensor]) -> bool {
    is_tracking() && inputs.iter().any(|input| input.is_tracked())
}

fn handles<'t>(tensors: &[&'t Tensor]) -> Result<SmallVec<&'t Handle, 7>> {
    tensors.iter().map(|tensor| tensor.handle()).collect()
}

/// Fails if some gradient would flow from `result` past all of `inputs`.
fn expect_no_bypass(result: &Handle, inputs: &[&Handle]) -> Result<()> {
    let is_listed = |id| inputs.iter().any(|input| input.id == id);
    let graph = &mut result.device.lock().graph;
    let mut between = Vec::new();
    graph.walk(
        [result.id],
        |id, node| if is_listed(id) { &[] } else { history_inputs(node) },
        &mut between,
    );
    let is_origin =
        |&id: &_| matches!(graph[id].history, History::Leaf | History::Expired) && !is_listed(id);
    if let Some(origin) = between.iter().map(|entry| entry.1).find(is_origin) {
        bail!(
            Gradient,
            "{} is tracked and reaches the result, but not through the listed inputs, so its gradient \
             would be lost; list it or `detach` it",
            graph[origin].describe()
        );
    }
    Ok(())
}
