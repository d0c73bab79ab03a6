//! Adam, with its weight decay in the gradient or apart from it.

use super::formula::{Formula, averaged_square};
use super::{Number, Param, Step, Stepper, expect_below};
use crate::{Operand, Result, Tensor};
use std::borrow::Borrow;

/// Adam, with PyTorch's formula and defaults. Weight decay, by default 0, is added to the gradient.
pub type Adam = Stepper<AdamRule<false>>;

/// AdamW, with PyTorch's formula and defaults. Weight decay, by default 0.01, shrinks the parameter
/// itself.
pub type AdamW = Stepper<AdamRule<true>>;

/// The [`Rule`](super::Rule) of [`Adam`], or with decoupled weight decay of [`AdamW`].
#[derive(Debug)]
pub struct AdamRule<const IS_DECOUPLED: bool> {
    betas: [f64; 2],
    epsilon: f64,
    is_amsgrad: bool,
}

impl<const IS_DECOUPLED: bool> Stepper<AdamRule<IS_DECOUPLED>> {
    /// An optimizer for `params`, with this learning rate.
    #[track_caller]
    pub fn new<P: Borrow<Param>>(params: impl IntoIterator<Item = P>, rate: f64) -> Self {
        let rule = AdamRule { betas: [0.9, 0.999], epsilon: 1e-8, is_amsgrad: false };
        Self::with_rule(rule, params, rate).weight_decay(if IS_DECOUPLED { 0.01 } else { 0.0 })
    }

    /// Sets how slowly the two moments forget. The defaults are 0.9 and 0.999.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        self.adjusted(|rule| rule.betas = [first, second])
    }

    /// Sets what is added to the denominator. The default is 1e-8.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        self.adjusted(|rule| rule.epsilon = epsilon)
    }

    /// Sets whether to divide by the largest second moment so far, rather than the present one.
    #[must_use]
    #[track_caller]
    pub fn amsgrad(self, is_amsgrad: bool) -> Self {
        self.adjusted(|rule| rule.is_amsgrad = is_amsgrad)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    decays_gradient: bool,
    is_amsgrad: bool,
}

impl<const IS_DECOUPLED: bool> Formula for AdamRule<IS_DECOUPLED> {
    type Form = Form;

    fn state(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][..2 + usize::from(self.is_amsgrad)]
    }

    fn check(&self) -> Result<()> {
        expect_below("epsilon", self.epsilon, f64::INFINITY)?;
        self.betas.iter().try_for_each(|&beta| expect_below("beta", beta, 1.0))
    }

    fn form(&self, step: &Step) -> Form {
        let decays_gradient = !IS_DECOUPLED && step.weight_decay != 0.0;
        Form { decays_gradient, is_amsgrad: self.is_amsgrad }
    }

    fn numbers(&self, step: &Step) -> impl AsRef<[Number]> {
        let [beta1, beta2] = self.betas;
        // Both bias corrections go into numbers, which leaves one root and one division per element.
        let root = step.bias(beta2).sqrt();
        let (stride, epsilon) = (root.clone() * -step.rate / step.bias(beta1), root * self.epsilon);
        let decay =
            if IS_DECOUPLED { 1.0 - step.rate * step.weight_decay } else { step.weight_decay };
        let [kept1, gained1, kept2, gained2] =
            [beta1, 1.0 - beta1, beta2, 1.0 - beta2].map(Number::from);
        [stride, epsilon, decay.into(), kept1, gained1, kept2, gained2]
    }

    fn apply(
        form: Form,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
        numbers: &[impl Operand],
    ) -> Tensor {
        let [stride, epsilon, decay, kept1, gained1, kept2, gained2] = numbers else {
            unreachable!("there are seven")
        };
        let gradient =
            if form.decays_gradient { &value.mul_add(decay, gradient) } else { gradient };
        state[0] = state[0].mul_add(kept1, gradient * gained1);
        state[1] = averaged_square(&state[1], gradient, kept2, gained2);
        if form.is_amsgrad {
            state[2] = state[2].maximum(&state[1]);
        }
        let (mean, square) = (&state[0], &state[state.len() - 1]);
        let change = mean * stride / (square.sqrt() + epsilon);
        if IS_DECOUPLED { value.mul_add(decay, change) } else { value + change }
    }
}
