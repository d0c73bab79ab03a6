//! Stochastic gradient descent.

use super::formula::Formula;
use super::{Number, Param, Step, Stepper, expect_below};
use crate::error::bail;
use crate::{Operand, Result, Tensor};
use std::borrow::Borrow;

/// Stochastic gradient descent, with PyTorch's formula: `parameter −= rate · gradient` unless it is
/// given momentum or weight decay.
pub type Sgd = Stepper<SgdRule>;

/// The [`Rule`](super::Rule) of [`Sgd`].
#[derive(Debug, Default)]
pub struct SgdRule {
    momentum: f64,
    dampening: f64,
    is_nesterov: bool,
}

impl Sgd {
    /// An optimizer for `params`, with this learning rate.
    #[track_caller]
    pub fn new<P: Borrow<Param>>(params: impl IntoIterator<Item = P>, rate: f64) -> Self {
        Self::with_rule(SgdRule::default(), params, rate)
    }

    /// Sets the share of its velocity that a parameter keeps at each step. The default is 0.
    #[must_use]
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        self.adjusted(|rule| rule.momentum = momentum)
    }

    /// Sets the share of each gradient after the first that is kept out of the velocity. The default is 0.
    #[must_use]
    pub fn dampening(self, dampening: f64) -> Self {
        self.adjusted(|rule| rule.dampening = dampening)
    }

    /// Sets whether the momentum is Nesterov's, which looks one step ahead.
    #[must_use]
    pub fn nesterov(self, is_nesterov: bool) -> Self {
        self.adjusted(|rule| rule.is_nesterov = is_nesterov)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    decays: bool,
    has_momentum: bool,
    is_nesterov: bool,
}

impl Formula for SgdRule {
    type Form = Form;

    fn state(&self) -> &'static [&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn check(&self) -> Result<()> {
        if self.is_nesterov && (self.momentum == 0.0 || self.dampening != 0.0) {
            bail!(Argument, "Nesterov's method needs a momentum above 0, and no dampening");
        }
        expect_below("momentum", self.momentum, f64::INFINITY)?;
        expect_below("dampening", self.dampening, f64::INFINITY)
    }

    fn form(&self, step: &Step) -> Form {
        Form {
            decays: step.weight_decay != 0.0,
            has_momentum: self.momentum != 0.0,
            is_nesterov: self.is_nesterov,
        }
    }

    fn numbers(&self, step: &Step) -> impl AsRef<[Number]> {
        let gained = step.at_first(1.0, 1.0 - self.dampening);
        [(-step.rate).into(), step.weight_decay.into(), self.momentum.into(), gained]
    }

    fn apply(
        form: Form,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
        numbers: &[impl Operand],
    ) -> Tensor {
        let [stride, decay, momentum, gained] = numbers else { unreachable!("there are four") };
        let gradient = if form.decays { &value.mul_add(decay, gradient) } else { gradient };
        if !form.has_momentum {
            return gradient.mul_add(stride, value);
        }
        let velocity = &mut state[0];
        *velocity = velocity.mul_add(momentum, gradient * gained);
        let direction =
            if form.is_nesterov { &velocity.mul_add(momentum, gradient) } else { &*velocity };
        direction.mul_add(stride, value)
    }
}
