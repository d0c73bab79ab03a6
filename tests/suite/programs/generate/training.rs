//! Backward passes, and updates by hand and by the built-in optimizers.

use super::operands::count;
use super::*;
use crate::reference::optimizers::{Rule, Settings};

impl Generator<'_> {
    fn leaves(&self, x: &Var) -> Vec<Name> {
        self.model.values[&x.name].leaves.iter().flatten().copied().collect()
    }

    /// The members of the pool that have gradients, the latest first.
    fn tracked(&self) -> Vec<Var> {
        self.pool.iter().rev().filter(|x| !self.leaves(x).is_empty()).cloned().collect()
    }

    /// One number from the latest results.
    fn loss(&mut self) -> Option<Var> {
        let mut total: Option<Var> = None;
        for x in self.tracked().iter().take(1 + self.form.below(3)) {
            let term = match self.form.below(3) {
                _ if count(&x.shape) > 100 => call!(x => x.sin().mean(..)),
                0 => call!(x => x.sum(..)),
                _ => call!(x => x.sin().sum(..)),
            };
            let term = self.record(term)?;
            total = Some(match total {
                None => term,
                Some(total) => {
                    let term = self.converted(&term, total.dtype)?;
                    self.record(call!(total, term => total + term))?
                }
            });
        }
        total
    }

    /// The gradients of some result, unevaluated, each with what it is the gradient of.
    pub(super) fn differentiate(&mut self) -> Vec<(Name, Var)> {
        let Some((pass, result)) = self.backward() else { return Vec::new() };
        let leaves = self.leaves(&result).into_iter();
        let gradient = |leaf| Some((leaf, self.define(Action::Gradient, vec![pass, leaf])?));
        leaves.filter_map(gradient).collect()
    }

    fn backward(&mut self) -> Option<(Name, Var)> {
        if self.form.one_in(3) {
            let loss = self.loss()?;
            return Some((self.emit(Action::Backward, vec![loss.name])?, loss));
        }
        let result = self.tracked().into_iter().next()?;
        let upstream = self.twin(&result.shape, result.dtype)?;
        Some((self.emit(Action::Backward, vec![result.name, upstream.name])?, result))
    }

    /// Gives up most results, so that buffers can be overwritten.
    fn retire_most(&mut self) {
        for nth in (0..self.pool.len()).rev() {
            if !self.habits.one_in(4) {
                self.retire(nth);
            }
        }
        self.drop_temporaries();
    }

    /// Moves the parameters with `Param::update`.
    pub(super) fn update(&mut self) {
        let params = self.params();
        let mut gradients = self.differentiate();
        gradients.retain(|gradient| params.contains(&gradient.0));
        let mut pairs = Vec::new();
        for (param, gradient) in gradients {
            let Some(next) = self.moved(param, &gradient) else { continue };
            pairs.extend([param, next.name]);
        }
        self.kept.clone_from(&pairs);
        if !pairs.is_empty() {
            self.retire_most();
            self.emit(Action::Update, pairs);
        }
    }

    fn moved(&mut self, param: Name, gradient: &Var) -> Option<Var> {
        let (x, rate) = (self.define(Action::Value, vec![param])?, self.between(0.1, 0.5));
        // A mirrored value cannot be computed in place.
        let is_mirrored = self.form.one_in(3) && !x.shape.is_empty();
        self.record(match is_mirrored {
            true => call!(x, gradient; rate => x.flip(-1) - gradient * rate),
            false => call!(x, gradient; rate => x - gradient * rate),
        })
    }

    pub(super) fn optimize(&mut self) -> Option<()> {
        let loss = self.loss()?;
        let (settings, params) = (self.settings(), self.params());
        let mut reached = self.leaves(&loss);
        reached.retain(|leaf| params.contains(leaf));
        let covers = |(_, own): &(Name, Vec<Name>)| reached.iter().all(|param| own.contains(param));
        let takes_all = self.form.one_in(8);
        if !reached.is_empty() && !self.optimizer.as_ref().is_some_and(covers) {
            let own = if takes_all { params } else { reached };
            self.optimizer = Some((self.emit(Action::Optimizer(settings), own.clone())?, own));
        }
        let optimizer = self.optimizer.as_ref()?.0;

        let pass = self.emit(Action::Backward, vec![loss.name])?;
        self.kept = vec![pass];
        self.pool.push(loss);
        self.retire_most();
        match self.habits.below(12) {
            0 => self.check(self.pool.iter().map(|x| x.name).collect()),
            1 => {
                let param = self.optimizer.as_ref()?.1[0];
                let gradient = self.define(Action::Gradient, vec![pass, param]);
                self.held.extend(gradient);
            }
            _ => {}
        }
        let rate = self.between(0.05, 0.3);
        self.emit(Action::Step { rate }, vec![optimizer, pass]).map(drop)
    }

    /// Epsilon is large, or the step of a gradient that is nearly 0 could be anything.
    fn settings(&mut self) -> Settings {
        let [momentum, beta, weight_decay, epsilon] =
            [(0.5, 0.9), (0.5, 0.99), (0.1, 0.5), (0.05, 0.5)]
                .map(|(low, high)| self.between(low, high));
        let [first, second] = [(); 2].map(|()| self.details.one_in(2));
        let rule = match self.form.below(5) {
            0 => Rule::Sgd { momentum: 0.0, dampening: 0.0, is_nesterov: false },
            1 => Rule::Sgd {
                momentum,
                dampening: if first { 0.0 } else { epsilon },
                is_nesterov: first && second,
            },
            2 => {
                let momentum = if first { momentum } else { 0.0 };
                Rule::RmsProp { alpha: beta, epsilon, momentum, is_centered: second }
            }
            _ => Rule::Adam {
                betas: [momentum, beta],
                epsilon,
                is_decoupled: first,
                is_amsgrad: second,
            },
        };
        let weight_decay = if self.details.one_in(2) { weight_decay } else { 0.0 };
        let [largest_value, largest_norm] =
            [(); 2].map(|()| self.details.one_in(5).then(|| self.numbers.pick(&[0.5, 2.0])));
        Settings { rule, weight_decay, largest_value, largest_norm }
    }
}
