//! A [`Stepper`]'s part in steps that are replayed instead of recorded.

use super::{Param, Rule, Stepper};
use crate::eval::{self, Update};
use crate::graph::Words;
use crate::{Device, Gradients, Result};
use smallvec::SmallVec;
use std::hash::Hash;

/// What became of the attempt to replay a step.
pub enum Attempt {
    Replayed,
    /// It is to be recorded, and the device may learn from that.
    ToRecord(Lesson),
}

#[derive(Default)]
pub struct Lesson {
    device: Option<Device>,
    /// For each member that is not frozen, its position and where its numbers start among the step's.
    first_numbers: Vec<(usize, usize)>,
}

impl Lesson {
    pub fn first_number(&self, position: usize) -> Option<usize> {
        let found = self.first_numbers.binary_search_by_key(&position, |entry| entry.0);
        Some(self.first_numbers[found.ok()?].1)
    }
}

impl Drop for Lesson {
    fn drop(&mut self) {
        self.device.iter().for_each(eval::end_lesson);
    }
}

impl<R: Rule> Stepper<R> {
    /// The key has to cover every setting that changes which ops a step records.
    pub(super) fn replay(&self, gradients: &Gradients) -> Result<Attempt> {
        let options = &self.options;
        // The first step that clips makes the norm's slot, which no replay does.
        let is_simple = options.largest_norm.is_some() == self.norm.is_some()
            && options.micro_batches == 1
            && options.scale.is_none()
            && gradients.scaled_by.is_none();
        let Some(pass) = gradients.waiting().filter(|pass| is_simple && !pass.device().finds_nan())
        else {
            return Ok(Attempt::ToRecord(Lesson::default()));
        };
        let (mut key, mut numbers) = (Vec::with_capacity(32), Vec::with_capacity(32));
        let mut words = Words::new(&mut key);
        [options.largest_value, options.largest_norm]
            .map(|limit| limit.map(f64::to_bits))
            .hash(&mut words);

        let mut slots = SmallVec::<&Param, 32>::new();
        let mut firsts = SmallVec::<(usize, usize), 32>::new();
        let (factor, mut last) = (self.factor()?, None);
        for (position, member) in self.trained() {
            let step = self.step_of(member, factor);
            let settings = (step.rate, step.weight_decay, member.steps.get());
            let first = match last {
                Some((same, first)) if same == settings => first,
                _ => numbers.len(),
            };
            if first == numbers.len() && !self.rule.describe(&step, &mut words, &mut numbers) {
                return Ok(Attempt::ToRecord(Lesson::default()));
            }
            last = Some((settings, first));
            first.hash(&mut words);
            firsts.push((position, first));
            slots.extend([&member.param].into_iter().chain(&member.state));
        }
        slots.extend(&self.norm);
        words.flush();

        if Param::replay(&slots, pass, &Update { key, numbers })? {
            return Ok(Attempt::Replayed);
        }
        let device = Some(pass.device().clone());
        Ok(Attempt::ToRecord(Lesson { device, first_numbers: firsts.into_vec() }))
    }
}
