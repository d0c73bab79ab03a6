//! The built-in rules, each in two halves: numbers for the host to work out, and tensor ops.

use super::{Number, Rule, Step};
use crate::graph::{Tag, Words};
use crate::tensor::Term;
use crate::{Operand, Result, Tensor};
use smallvec::SmallVec;
use std::any::TypeId;
use std::hash::Hash;

/// A rule whose ops depend on its form alone.
pub trait Formula: 'static {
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
        let numbers = self.numbers(step);
        let terms = numbers.as_ref().iter().enumerate().map(|(nth, number)| {
            match (number.term(), step.first_number) {
                (Term::Float(number), Some(first)) => Term::Tagged(number, Tag::at(first + nth)),
                (term, _) => term,
            }
        });
        F::apply(self.form(step), value, gradient, state, &terms.collect::<SmallVec<Term, 8>>())
    }

    fn describe(&self, step: &Step, key: &mut Words<'_>, numbers: &mut Vec<f64>) -> bool {
        (TypeId::of::<F>(), self.form(step)).hash(key);
        let own = self.numbers(step);
        own.as_ref()
            .iter()
            .all(|number| number.term().number().inspect(|&number| numbers.push(number)).is_some())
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
