//! The built-in rules, each in two halves: numbers for the host to work out, and tensor ops.

use super::{Number, Rule, Step};
use crate::{Operand, Result, Tensor};
use std::hash::Hash;

/// A rule whose ops depend on its form alone.
pub trait Formula {
    /// The options that decide which ops there are.
    type Form: Copy + Eq + Hash;

    /// As [`Rule::state`].
    fn state(&self) -> &'static [&'static str];

    /// As [`Rule::check`].
    fn check(&self) -> Result<()>;

    fn form(&self, step: &Step) -> Self::Form;

    /// The operands of [`apply`](Self::apply).
    fn numbers(&self, step: &Step) -> impl AsRef<[Number]>;

    /// As [`Rule::update`]. It uses each number only as an operand of a tensor op.
    fn apply(
        form: Self::Form,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
        numbers: &[impl Operand],
    ) -> Tensor;
}

impl<F: Formula> Rule for F {
    fn state(&self) -> &'static [&'static str] {
        Formula::state(self)
    }

    fn update(
        &self,
        step: &Step,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
    ) -> Tensor {
        F::apply(self.form(step), value, gradient, state, self.numbers(step).as_ref())
    }

    fn check(&self) -> Result<()> {
        Formula::check(self)
    }
}

/// The next value of the moving average of a gradient's square.
pub fn averaged_square(
    average: &Tensor,
    gradient: &Tensor,
    kept: impl Operand,
    gained: impl Operand,
) -> Tensor {
    (gradient * gained).mul_add(gradient, average * kept)
}
