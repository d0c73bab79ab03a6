//! Closed-form gradients of compositions.

use crate::graph::{Backward, History, Rule, Words, is_tracking};
use crate::tensor::Handle;
use crate::{Result, Tensor};
use smallvec::SmallVec;
use std::hash::Hash;
use std::sync::Arc;

impl Tensor {
    /// The same values, with `rule` for the gradient of `kept[0]`, the only tracked tensor that they
    /// come from. The rule's ops and numbers follow from `settings`, shapes and types alone.
    ///
    /// The rest of `kept` is what the rule reads of the forward pass. Those keep their own history,
    /// so the gradient's gradient is right with no rule of its own.
    pub(super) fn with_shortcut<const N: usize, S: Hash + Send + Sync + 'static>(
        &self,
        kept: [&Self; N],
        settings: S,
        rule: fn(&S, [&Self; N], &Self) -> Self,
    ) -> Result<Self> {
        self.with_gradients(&kept, || {
            let identity = Some(Words::of((rule as usize, &settings)));
            let apply = move |kept: &[Self], upstream: &Self| {
                Ok(vec![rule(&settings, std::array::from_fn(|position| &kept[position]), upstream)])
            };
            Arc::new(Backward { identity, apply })
        })
    }

    /// The same values, with a rule that gives the gradients of the first few of `kept`.
    pub(super) fn with_gradients(
        &self,
        kept: &[&Self],
        rule: impl FnOnce() -> Rule,
    ) -> Result<Self> {
        if !(is_tracking() && kept.iter().any(|tensor| tensor.is_tracked())) {
            return Ok(self.clone());
        }
        let kept: SmallVec<[&Handle; 7]> =
            kept.iter().map(|tensor| tensor.handle()).collect::<Result<_>>()?;
        self.handle()?.alias(History::Custom(rule()), &kept)
    }
}
