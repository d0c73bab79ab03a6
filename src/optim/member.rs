//! A parameter in an optimizer, and the groups that give it its settings.

use super::{Param, distinct, expect_below};
use crate::checkpoint::{State, Value};
use crate::tensor::op;
use crate::{DType, Result, Tensor};
use std::borrow::Borrow;

/// Parameters with a learning rate or a weight decay of their own. What is not set is the optimizer's.
#[derive(Debug)]
pub struct Group {
    pub(super) params: Vec<Param>,
    pub(super) overrides: Overrides,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Overrides {
    pub rate: Option<f64>,
    pub weight_decay: Option<f64>,
}

impl Group {
    /// A group of these parameters.
    pub fn new<P: Borrow<Param>>(params: impl IntoIterator<Item = P>) -> Self {
        Self { params: distinct(params), overrides: Overrides::default() }
    }

    /// Sets the learning rate. The schedule and `set_learning_rate` change it in proportion to the
    /// optimizer's.
    #[must_use]
    pub fn rate(mut self, rate: f64) -> Self {
        self.overrides.rate = Some(rate);
        self
    }

    /// Sets the weight decay.
    #[must_use]
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.overrides.weight_decay = Some(weight_decay);
        self
    }
}

impl Overrides {
    pub fn check(self) -> Result<()> {
        expect_below("group's learning rate", self.rate.unwrap_or(0.0), f64::INFINITY)?;
        expect_below("group's weight decay", self.weight_decay.unwrap_or(0.0), f64::INFINITY)
    }
}

#[derive(Debug)]
pub(super) struct Member {
    pub param: Param,
    /// Its position in the optimizer, unless it was given a name.
    pub name: String,
    /// Those of its group, if it is in one.
    pub overrides: Option<Overrides>,
    /// The tensors of the rule.
    pub state: Vec<Param>,
    /// How many steps it has had a gradient in.
    pub steps: Value<u64>,
    /// Under a loss scale, how many of those were skipped, as u32.
    pub skipped: Option<Param>,
    pub sum: Option<Sum>,
}

/// The gradients of the micro-batches since the last update.
#[derive(Debug)]
pub(super) struct Sum {
    pub total: Param,
    pub is_empty: Value<bool>,
}

impl Member {
    pub fn new(param: Param, position: usize) -> Self {
        let (name, steps) = (position.to_string(), Value::new(0));
        Self { param, name, overrides: None, state: Vec::new(), steps, skipped: None, sum: None }
    }

    /// Makes the slots that it lacks, and drops those that it no longer needs.
    #[track_caller]
    pub fn fit(&mut self, state_tensors: usize, accumulates: bool, may_skip: bool) {
        if may_skip && self.skipped.is_none() {
            let zero = || Ok(Tensor::zeros([], DType::U32, self.param.value().device()?));
            self.skipped = Some(Param::untracked(op("optimizer", zero)));
        }
        self.state.truncate(state_tensors);
        while self.state.len() < state_tensors {
            self.state.push(self.zeros());
        }
        if !accumulates {
            self.sum = None;
        } else if self.sum.is_none() {
            self.sum = Some(Sum { total: self.zeros(), is_empty: Value::new(true) });
        }
    }

    #[track_caller]
    fn zeros(&self) -> Param {
        let value = self.param.value();
        Param::untracked(op("optimizer", || {
            Ok(Tensor::zeros(value.shape()?, value.dtype()?.ty().dtype(), value.device()?))
        }))
    }

    /// What a checkpoint saves, given the names of the rule's tensors.
    pub fn saved(&self, names: &[&str]) -> State {
        let state: State = names.iter().copied().zip(self.state.iter().cloned()).collect();
        let state = self.skipped.iter().fold(state.value("step", &self.steps), |state, skipped| {
            state.slot("skipped", skipped)
        });
        match &self.sum {
            Some(sum) => state.slot("sum", &sum.total).value("sum_is_empty", &sum.is_empty),
            None => state,
        }
    }
}
