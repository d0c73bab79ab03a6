//! One step of a [`Stepper`]: from gradients to the slots' next values.

use super::member::Member;
use super::replay::{Attempt, Lesson};
use super::scaling::{self, LossScale};
use super::{Number, Param, Rule, Step, Stepper, clip, expect_below, in_type, wide};
use crate::error::bail;
use crate::{DType, Gradients, Result, Tensor, no_grad};
use smallvec::SmallVec;

/// The members that have a gradient, by position, with that in the type of their state.
type Taken = Vec<(usize, Tensor)>;

type Updates<'s> = Vec<(&'s Param, Tensor)>;

impl<R: Rule> Stepper<R> {
    /// Takes in a micro-batch, and updates if that is due. Without one it is due at once.
    ///
    /// Nothing on the host changes until the evaluation has succeeded.
    pub(super) fn advance(&mut self, gradients: Option<Gradients>) -> Result<()> {
        self.check()?;
        let gathered = self.gathered.get().saturating_add(gradients.is_some().into());
        let is_due = gradients.is_none() || gathered >= self.options.micro_batches;
        if gathered == 0 {
            return Ok(());
        }
        let lesson = match gradients.as_ref().map(|gradients| self.replay(gradients)).transpose()? {
            Some(Attempt::Replayed) => {
                self.count_step(self.trained().map(|(_, member)| member));
                return Ok(());
            }
            Some(Attempt::ToRecord(lesson)) => lesson,
            None => Lesson::default(),
        };
        no_grad(|| {
            let taken = gradients.map_or(Ok(Vec::new()), |gradients| self.take(gradients))?;
            if is_due { self.descend(taken, gathered, &lesson) } else { self.gather(taken) }
        })?;
        self.gathered.set(if is_due { 0 } else { gathered });
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let options = &self.options;
        expect_below("learning rate", self.rate.get(), f64::INFINITY)?;
        expect_below("weight decay", options.weight_decay, f64::INFINITY)?;
        if options.micro_batches == 0 {
            bail!(Argument, "an update takes at least 1 micro-batch, not 0");
        }
        if let Some(position) = options.grouped_twice {
            bail!(Argument, "parameter {} is in two groups", self.members[position].name);
        }
        self.members
            .iter()
            .filter_map(|member| member.overrides)
            .try_for_each(|own| own.check())?;
        self.rule.check()
    }

    fn take(&self, mut gradients: Gradients) -> Result<Taken> {
        if gradients.scaled_by != self.scaling().map(LossScale::identity) {
            bail!(
                Gradient,
                "with a loss scale, each optimizer takes the gradients of its own \
                 `optimizer.backward(&loss)`"
            );
        }
        let (mut taken, mut missing) = (Vec::with_capacity(self.members.len()), Vec::new());
        for (position, member) in self.trained() {
            let value = member.param.value();
            match gradients.take(&value)? {
                Some(gradient) => taken.push((position, wide(gradient)?)),
                None => missing.push(format!(
                    "{} ({} {:?})",
                    member.name,
                    value.dtype()?,
                    value.shape()?
                )),
            }
        }
        if !missing.is_empty() && !self.options.allows_missing {
            bail!(
                Gradient,
                "{} of {} parameters got no gradient: {}. The loss does not depend on them, or only \
                 through `detach`, `no_grad`, a comparison or a cast to integers; or they were \
                 updated or split off since `backward`. `allow_missing_gradients` passes over such \
                 parameters",
                missing.len(),
                self.members.len(),
                missing.join(", ")
            );
        }
        Ok(taken)
    }

    /// Adds the gradients to the sums.
    fn gather(&self, taken: Taken) -> Result<()> {
        let (mut updates, mut sums) = (Updates::new(), Vec::new());
        for (position, gradient) in taken {
            let Member { param, sum, .. } = &self.members[position];
            let sum = sum.as_ref().expect("it accumulates");
            // Replacing a parameter by itself copies nothing, and lets go of the history through it.
            updates.extend([(&sum.total, sum.total.value() + gradient), (param, param.value())]);
            sums.push(sum);
        }
        Param::update(updates)?;
        sums.iter().for_each(|sum| sum.is_empty.set(false));
        Ok(())
    }

    /// Updates with the mean of `gathered` micro-batches, the last of which is not in the sums.
    fn descend(&mut self, mut taken: Taken, gathered: usize, lesson: &Lesson) -> Result<()> {
        let mut updates = Updates::with_capacity(3 * self.members.len());
        if self.options.micro_batches > 1 {
            taken = self.averaged(taken, gathered, &mut updates);
        }
        let (moved, mut gradients): (SmallVec<usize, 32>, Vec<Tensor>) = taken.into_iter().unzip();

        let overflows = self.scaling().and_then(|_| scaling::overflows(&gradients));
        if let Some(largest) = self.options.largest_value {
            clip::by_value(&mut gradients, largest)?;
        }
        let norm = self.options.largest_norm.map(|largest| clip::by_norm(&mut gradients, largest));
        let norm = norm.transpose()?.flatten();

        let (first_guarded, factor) = (updates.len(), self.factor()?);
        for (&position, gradient) in moved.iter().zip(gradients) {
            let member = &self.members[position];
            let mut step = Step {
                first_number: lesson.first_number(position),
                ..self.step_of(member, factor)
            };
            if let Some(skipped) = &member.skipped {
                let unskipped = -skipped.value().cast(gradient.dtype()?) + step.count;
                step.count = Number::on_device(unskipped);
            }
            self.apply_rule(member, &step, &gradient, &mut updates)?;
        }
        if let Some((scale, overflows)) = self.scaling().zip(overflows) {
            for (slot, next) in &mut updates[first_guarded..] {
                *next = overflows.select(slot.value(), &*next);
            }
            let counters =
                moved.iter().filter_map(|&position| self.members[position].skipped.as_ref());
            updates.extend(
                counters.map(|skipped| (skipped, skipped.value() + overflows.cast(DType::U32))),
            );
            updates.extend(scale.updates(&overflows));
        }
        if let Some((slot, norm)) = self.norm.as_ref().zip(norm.as_ref()) {
            updates.push((slot, norm.cast(slot.value().dtype()?)));
        }
        Param::update(updates)?;

        self.members.iter().flat_map(|member| &member.sum).for_each(|sum| sum.is_empty.set(true));
        self.count_step(moved.iter().map(|&position| &self.members[position]));
        self.norm = norm.map(|norm| self.norm.take().unwrap_or_else(|| Param::untracked(norm)));
        Ok(())
    }

    /// The members that are not frozen, with their positions.
    pub(super) fn trained(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| !member.param.is_frozen())
    }

    fn count_step<'s>(&self, moved: impl Iterator<Item = &'s Member>) {
        for member in moved {
            member.steps.set(member.steps.get().saturating_add(1));
        }
        self.steps.set(self.steps().saturating_add(1));
    }

    /// The means of the sums and `last`. It empties the sums, and drops those of frozen members.
    fn averaged<'s>(&'s self, last: Taken, count: usize, updates: &mut Updates<'s>) -> Taken {
        let mut last = last.into_iter().peekable();
        let mut means = Taken::new();
        for (position, member) in self.members.iter().enumerate() {
            let sum = member.sum.as_ref().expect("it accumulates");
            let total = match last.next_if(|taken| taken.0 == position) {
                Some((_, gradient)) => sum.total.value() + gradient,
                None if sum.is_empty.get() => continue,
                None if member.param.is_frozen() => {
                    updates.push((&sum.total, sum.total.value().zeros_like()));
                    continue;
                }
                None => sum.total.value(),
            };
            updates.push((&sum.total, total.zeros_like()));
            means.push((position, total / count));
        }
        means
    }

    /// The member's next step, as if none had been skipped.
    pub(super) fn step_of(&self, member: &Member, factor: f64) -> Step {
        let own = member.overrides.unwrap_or_default();
        Step {
            rate: self.rate_of(own.rate) * factor,
            weight_decay: own.weight_decay.unwrap_or(self.options.weight_decay),
            count: Number::from(member.steps.get() as f64 + 1.0),
            first_number: None,
        }
    }

    fn apply_rule<'s>(
        &self,
        member: &'s Member,
        step: &Step,
        gradient: &Tensor,
        updates: &mut Updates<'s>,
    ) -> Result<()> {
        let value = member.param.value();
        let dtype = value.dtype()?;
        let mut state: SmallVec<Tensor, 3> = member.state.iter().map(Param::value).collect();
        let next = self.rule.update(step, &wide(value)?, gradient, &mut state);
        updates.push((&member.param, in_type(next, dtype)?));
        updates.extend(member.state.iter().zip(state));
        Ok(())
    }

    /// A group's rate keeps its ratio to the optimizer's, if there is one.
    fn rate_of(&self, own: Option<f64>) -> f64 {
        match (own, self.options.first_rate) {
            (None, _) => self.rate.get(),
            (Some(own), 0.0) => own,
            (Some(own), first) => own * (self.rate.get() / first),
        }
    }
}
