//! RMSprop.

use super::formula::{Formula, averaged_square};
use super::{Number, Param, Step, Stepper, expect_below};
use crate::{Operand, Result, Tensor};
use std::borrow::Borrow;

/// RMSprop, with PyTorch's formula and defaults.
pub type RmsProp = Stepper<RmsPropRule>;

/// The [`Rule`](super::Rule) of [`RmsProp`].
#[derive(Debug)]
pub struct RmsPropRule {
    alpha: f64,
    epsilon: f64,
    momentum: f64,
    is_centered: bool,
}

impl RmsProp {
    /// An optimizer for `params`, with this learning rate.
    #[track_caller]
    pub fn new<P: Borrow<Param>>(params: impl IntoIterator<Item = P>, rate: f64) -> Self {
        let rule = RmsPropRule { alpha: 0.99, epsilon: 1e-8, momentum: 0.0, is_centered: false };
        Self::with_rule(rule, params, rate)
    }

    /// Sets how slowly the averages forget. The default is 0.99.
    #[must_use]
    pub fn alpha(self, alpha: f64) -> Self {
        self.adjusted(|rule| rule.alpha = alpha)
    }

    /// Sets what is added to the denominator. The default is 1e-8.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        self.adjusted(|rule| rule.epsilon = epsilon)
    }

    /// Sets the share of its velocity that a parameter keeps at each step. The default is 0.
    #[must_use]
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        self.adjusted(|rule| rule.momentum = momentum)
    }

    /// Sets whether to divide by the gradient's standard deviation, rather than its root mean square.
    #[must_use]
    #[track_caller]
    pub fn centered(self, is_centered: bool) -> Self {
        self.adjusted(|rule| rule.is_centered = is_centered)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    decays: bool,
    has_momentum: bool,
    is_centered: bool,
}

impl Formula for RmsPropRule {
    type Form = Form;

    fn state(&self) -> &'static [&'static str] {
        match (self.is_centered, self.momentum != 0.0) {
            (false, false) => &["square_avg"],
            (false, true) => &["square_avg", "momentum_buffer"],
            (true, false) => &["square_avg", "grad_avg"],
            (true, true) => &["square_avg", "grad_avg", "momentum_buffer"],
        }
    }

    fn check(&self) -> Result<()> {
        expect_below("alpha", self.alpha, 1.0)?;
        expect_below("epsilon", self.epsilon, f64::INFINITY)?;
        expect_below("momentum", self.momentum, f64::INFINITY)
    }

    fn form(&self, step: &Step) -> Form {
        Form {
            decays: step.weight_decay != 0.0,
            has_momentum: self.momentum != 0.0,
            is_centered: self.is_centered,
        }
    }

    fn numbers(&self, step: &Step) -> impl AsRef<[Number]> {
        let Self { alpha, epsilon, momentum, .. } = *self;
        [-step.rate, epsilon, step.weight_decay, momentum, alpha, 1.0 - alpha].map(Number::from)
    }

    fn apply(
        form: Form,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
        numbers: &[impl Operand],
    ) -> Tensor {
        let [stride, epsilon, decay, momentum, kept, gained] = numbers else {
            unreachable!("there are six")
        };
        let gradient = if form.decays { &value.mul_add(decay, gradient) } else { gradient };
        state[0] = averaged_square(&state[0], gradient, kept, gained);
        let spread = if form.is_centered {
            state[1] = state[1].mul_add(kept, gradient * gained);
            // Rounding can take a steady gradient's variance below 0.
            (&state[0] - state[1].square()).maximum(0).sqrt()
        } else {
            state[0].sqrt()
        };
        let direction = gradient / (spread + epsilon);
        if !form.has_momentum {
            return direction.mul_add(stride, value);
        }
        let velocity = &mut state[state.len() - 1];
        *velocity = velocity.mul_add(momentum, direction);
        velocity.mul_add(stride, value)
    }
}
