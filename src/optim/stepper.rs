//! The optimizer that any rule is run by, and its options.

use super::member::{Group, Member};
use super::{LossScale, Optimizer, Param, Rule, Schedule, distinct};
use crate::checkpoint::{State, Value};
use crate::graph::Site;
use crate::{Gradients, Result, Tensor};
use rustc_hash::FxHashMap;
use std::borrow::Borrow;

/// An optimizer made of a [`Rule`].
///
/// A step averages the micro-batches, looks for overflow, clips by value and then by norm, and
/// applies the rule, as far as each is asked for. All of that is one evaluation, and reads nothing
/// back. A setting that makes no sense is the error of the next step.
#[derive(Debug)]
pub struct Stepper<R> {
    pub(super) rule: R,
    pub(super) members: Vec<Member>,
    pub(super) options: Options,
    /// The learning rate before the schedule.
    pub(super) rate: Value<f64>,
    /// How many updates there were, skipped ones included: the place in the schedule.
    pub(super) steps: Value<usize>,
    /// How many micro-batches wait in the sums.
    pub(super) gathered: Value<usize>,
    /// The last update's norm.
    pub(super) norm: Option<Param>,
}

#[derive(Debug, Default)]
pub(super) struct Options {
    /// The rate that those of the groups were given beside.
    pub first_rate: f64,
    pub weight_decay: f64,
    pub schedule: Option<Schedule>,
    pub largest_value: Option<f64>,
    pub largest_norm: Option<f64>,
    pub micro_batches: usize,
    pub scale: Option<LossScale>,
    pub allows_missing: bool,
    /// A member that was put in two groups.
    pub grouped_twice: Option<usize>,
}

impl<R: Rule> Stepper<R> {
    /// An optimizer that moves `params` by `rule`, with this learning rate.
    #[track_caller]
    pub fn with_rule<P: Borrow<Param>>(
        rule: R,
        params: impl IntoIterator<Item = P>,
        rate: f64,
    ) -> Self {
        let members = distinct(params).into_iter().zip(0..);
        let stepper = Self {
            rule,
            members: members.map(|(param, position)| Member::new(param, position)).collect(),
            options: Options { first_rate: rate, micro_batches: 1, ..Options::default() },
            rate: Value::new(rate),
            steps: Value::new(0),
            gathered: Value::new(0),
            norm: None,
        };
        stepper.fitted()
    }

    /// Sets the weight decay. The default is 0, and 0.01 for AdamW.
    #[must_use]
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.options.weight_decay = weight_decay;
        self
    }

    /// Gives some parameters settings of their own, and adds those that the optimizer does not have
    /// yet. No parameter can be in two groups.
    #[must_use]
    #[track_caller]
    pub fn group(mut self, group: Group) -> Self {
        let positions = self.positions();
        for param in group.params {
            let position = positions.get(&param.address()).copied().unwrap_or(self.members.len());
            if position == self.members.len() {
                self.members.push(Member::new(param, position));
            }
            if self.members[position].overrides.replace(group.overrides).is_some() {
                self.options.grouped_twice = Some(position);
            }
        }
        self.fitted()
    }

    /// Gives parameters the names that errors and checkpoints know them by, in place of their
    /// positions. Names of others are passed over.
    #[must_use]
    pub fn names<N: Into<String>, P: Borrow<Param>>(
        mut self,
        names: impl IntoIterator<Item = (N, P)>,
    ) -> Self {
        let mut positions = self.positions();
        for (name, param) in names {
            if let Some(position) = positions.remove(&param.borrow().address()) {
                self.members[position].name = name.into();
            }
        }
        self
    }

    /// Multiplies all learning rates by the schedule's factor, which moves on with each update.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.options.schedule = Some(schedule);
        self
    }

    /// Scales the gradients down together wherever their norm is above `largest`, as
    /// [`Gradients::clip_norm`] does.
    #[must_use]
    pub fn clip_norm(mut self, largest: f64) -> Self {
        self.options.largest_norm = Some(largest);
        self
    }

    /// Limits each element of the gradients to `-largest..=largest`.
    #[must_use]
    pub fn clip_value(mut self, largest: f64) -> Self {
        self.options.largest_value = Some(largest);
        self
    }

    /// Updates only at each `micro_batches`-th call of `step`, with the mean of their gradients. Every
    /// call evaluates its gradients and lets go of their history.
    #[must_use]
    #[track_caller]
    pub fn accumulate(mut self, micro_batches: usize) -> Self {
        self.options.micro_batches = micro_batches;
        self.fitted()
    }

    /// Scales the loss, and skips each update whose gradients are not finite. The gradients must then
    /// come from [`Optimizer::backward`].
    #[must_use]
    #[track_caller]
    pub fn loss_scale(mut self, scale: LossScale) -> Self {
        self.options.scale = Some(scale);
        self.fitted()
    }

    /// Leaves a parameter that got no gradient as it is, with its state, rather than failing.
    #[must_use]
    pub fn allow_missing_gradients(mut self) -> Self {
        self.options.allows_missing = true;
        self
    }

    /// Updates with the mean of the micro-batches that wait, if there are any.
    #[track_caller]
    pub fn flush(&mut self) -> Result<()> {
        Site::of("flush").enter(|| self.advance(None))
    }

    /// How many updates there have been, skipped ones included.
    pub fn steps(&self) -> usize {
        self.steps.get()
    }

    /// The norm of the last update's gradients before [`clip_norm`](Self::clip_norm), if that is set.
    pub fn gradient_norm(&self) -> Option<Tensor> {
        self.norm.as_ref().map(Param::value)
    }

    /// The loss scale, if there is one.
    pub fn scaling(&self) -> Option<&LossScale> {
        self.options.scale.as_ref()
    }

    /// With the rule changed, and the state that it then needs.
    #[track_caller]
    pub(super) fn adjusted(mut self, change: impl FnOnce(&mut R)) -> Self {
        change(&mut self.rule);
        self.fitted()
    }

    #[track_caller]
    fn fitted(mut self) -> Self {
        for member in &mut self.members {
            member.fit(
                self.rule.state().len(),
                self.options.micro_batches > 1,
                self.options.scale.is_some(),
            );
        }
        self
    }

    /// The members' positions, by their parameters' addresses.
    fn positions(&self) -> FxHashMap<usize, usize> {
        self.members.iter().map(|member| member.param.address()).zip(0..).collect()
    }

    /// What the schedule multiplies the next update's rates by.
    pub(super) fn factor(&self) -> Result<f64> {
        self.options.schedule.as_ref().map_or(Ok(1.0), |schedule| schedule.factor(self.steps()))
    }
}

impl<R: Rule> Optimizer for Stepper<R> {
    #[track_caller]
    fn step(&mut self, gradients: Gradients) -> Result<()> {
        Site::of("step").enter(|| self.advance(Some(gradients)))
    }

    fn learning_rate(&self) -> f64 {
        self.rate.get() * self.factor().unwrap_or(f64::NAN)
    }

    fn set_learning_rate(&mut self, rate: f64) {
        self.rate.set(rate);
    }

    #[track_caller]
    fn backward(&self, loss: &Tensor) -> Result<Gradients> {
        match &self.options.scale {
            Some(scale) => scale.backward(loss),
            None => loss.backward(),
        }
    }

    fn state(&self) -> Result<State> {
        let mut state = State::new().value("rate", &self.rate).value("steps", &self.steps);
        if self.options.micro_batches > 1 {
            state = state.value("gathered", &self.gathered);
        }
        if let Some(scale) = &self.options.scale {
            state = state.nested("loss_scale", scale.state());
        }
        let names = self.rule.state();
        let add = |state: State, member: &Member| state.nested(&member.name, member.saved(names));
        Ok(self.members.iter().fold(state, add))
    }
}
