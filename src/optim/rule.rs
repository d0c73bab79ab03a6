//! What tells one optimizer from another.

use super::Number;
use crate::graph::Words;
use crate::{Result, Tensor};

/// How one parameter moves. A [`Stepper`](super::Stepper) makes an optimizer of it.
pub trait Rule {
    /// The names of the tensors that are kept for each parameter. They have its shape, and start as
    /// zeros.
    fn state(&self) -> &'static [&'static str] {
        &[]
    }

    /// The parameter's next value. It also replaces the tensors of `state` by their next ones.
    ///
    /// All these tensors have one type, which is f32 for a parameter of a half type.
    fn update(
        &self,
        step: &Step,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
    ) -> Tensor;

    /// Fails if a setting makes no sense. It is called before each step.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Writes down all that decides the ops of `update`, and lists the numbers that it passes them.
    /// Only the library's rules can vouch for that, and so only their steps are replayed.
    #[doc(hidden)]
    fn describe(&self, _: &Step, _: &mut Words<'_>, _: &mut Vec<f64>) -> bool {
        false
    }
}

/// What a rule knows of the present step of one parameter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The learning rate of its group, after the schedule.
    pub rate: f64,
    /// The weight decay of its group.
    pub weight_decay: f64,
    /// Which of its updates this is, counted from 1. Skipped steps do not count.
    pub count: Number,
    /// Where the rule's numbers start among those of a step that is being learned.
    pub(super) first_number: Option<usize>,
}

impl Step {
    /// 1 − βⁿ at the n-th update: the weight that a moving average from zero has gathered.
    pub fn bias(&self, beta: f64) -> Number {
        // ELU is eˣ − 1 below 0, without the cancellation that would leave f32 three digits.
        let logarithm = || beta.max(f64::MIN_POSITIVE).ln();
        self.count.map(|count| 1.0 - beta.powf(count), |count| -(count * logarithm()).elu())
    }

    /// `first` at the first update, and `later` from then on.
    pub(super) fn at_first(&self, first: f64, later: f64) -> Number {
        self.count.map(
            |count| if count == 1.0 { first } else { later },
            |count| count.eq(1).select(count.full_like(first), later),
        )
    }
}
