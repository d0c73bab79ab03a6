//! The library's own backward rules for compositions. Their ops and numbers follow from some settings
//! and from their inputs' shapes and types alone, so a step that has only such rules can be replayed.

use crate::graph::{Backward, Rule, Words};
use crate::{Result, Tensor};
use std::hash::Hash;
use std::sync::Arc;

impl Tensor {
    /// As [`with_backward`](Self::with_backward).
    pub(crate) fn with_fixed_backward<const N: usize, S: Hash + Send + Sync + 'static>(
        &self,
        inputs: [&Self; N],
        settings: S,
        rule: fn(&S, [&Self; N], &Self) -> Result<[Self; N]>,
    ) -> Result<Self> {
        let rule = || replayable(settings, rule, |gradients| Ok(gradients?.into()));
        self.cut_from(&inputs)?.with_gradients(&inputs, rule)
    }

    /// The same values, with `rule` for the gradient of `kept[0]`, the only tracked tensor that they
    /// come from.
    ///
    /// The rest of `kept` is what the rule reads of the forward pass. Those keep their own history,
    /// so the gradient's gradient is right with no rule of its own.
    pub(crate) fn with_shortcut<const N: usize, S: Hash + Send + Sync + 'static>(
        &self,
        kept: [&Self; N],
        settings: S,
        rule: fn(&S, [&Self; N], &Self) -> Self,
    ) -> Result<Self> {
        self.with_gradients(&kept, || replayable(settings, rule, |gradient| Ok(vec![gradient])))
    }

    /// The same for values that come from several tensors: `rule` gives the gradients of the first few.
    pub(crate) fn with_shortcuts<const N: usize, S: Hash + Send + Sync + 'static>(
        &self,
        kept: [&Self; N],
        settings: S,
        rule: fn(&S, [&Self; N], &Self) -> Result<Vec<Self>>,
    ) -> Result<Self> {
        self.with_gradients(&kept, || replayable(settings, rule, |gradients| gradients))
    }
}

/// A rule that is known by its function and its settings. `listed` takes apart what that gives.
fn replayable<const N: usize, S: Hash + Send + Sync + 'static, R: 'static>(
    settings: S,
    rule: fn(&S, [&Tensor; N], &Tensor) -> R,
    listed: fn(R) -> Result<Vec<Tensor>>,
) -> Rule {
    let identity = Some(Words::of((rule as usize, &settings)));
    let apply = move |inputs: &[Tensor], upstream: &Tensor| {
        listed(rule(&settings, std::array::from_fn(|position| &inputs[position]), upstream))
    };
    Arc::new(Backward { identity, ..Backward::of(apply) })
}
