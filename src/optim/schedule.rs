//! Learning rates that change with the step.

use super::expect_below;
use crate::Result;
use crate::error::bail;
use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

/// A factor of the learning rate for each step, counted from 0.
///
/// It holds no position; an optimizer looks it up by its own count of steps. Past its end, a schedule
/// keeps its last value.
#[derive(Clone)]
pub struct Schedule {
    factor: Arc<dyn Fn(usize) -> Result<f64> + Send + Sync>,
    /// `None` if it has no end.
    length: Option<usize>,
}

impl Schedule {
    /// Rises evenly over `steps`, from 1/`steps` to 1.
    pub fn warmup(steps: usize) -> Self {
        Self::ending(steps, move |done| (done + 1.0 / steps as f64).min(1.0))
    }

    /// Goes evenly from `start` to `end`, which it reaches after `steps`.
    pub fn linear(start: f64, end: f64, steps: usize) -> Self {
        Self::ending(steps, move |done| start * (1.0 - done) + end * done)
    }

    /// Falls along half a cosine from 1 to `floor`, which it reaches after `steps`.
    pub fn cosine(steps: usize, floor: f64) -> Self {
        Self::ending(steps, move |done| floor + (1.0 - floor) * (1.0 + (PI * done).cos()) / 2.0)
    }

    /// Starts at 1, and is multiplied by `gamma` after each `period` steps. It has no end.
    pub fn step_decay(period: usize, gamma: f64) -> Self {
        Self::new(None, move |step| match step.checked_div(period) {
            Some(periods) => Ok(gamma.powf(periods as f64)),
            None => bail!(Argument, "the period of a step decay must be at least 1"),
        })
    }

    /// Starts at 1, and is multiplied by `gamma` at each of these steps. It has no end.
    pub fn milestones(steps: impl Into<Vec<usize>>, gamma: f64) -> Self {
        let steps = steps.into();
        Self::from_fn(move |step| steps.iter().filter(|&&at| at <= step).map(|_| gamma).product())
    }

    /// Any function of the step. It has no end.
    pub fn from_fn(factor: impl Fn(usize) -> f64 + Send + Sync + 'static) -> Self {
        Self::new(None, move |step| Ok(factor(step)))
    }

    /// The same, but ending after `steps`.
    #[must_use]
    pub fn lasting(self, steps: usize) -> Self {
        Self::new(Some(steps), move |step| (self.factor)(step.min(steps)))
    }

    /// This schedule to its end, and then `next` from its start.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        let length = self.length.zip(next.length).map(|(own, next)| own.saturating_add(next));
        Self::new(length, move |step| match step.checked_sub(self.end()?) {
            Some(later) => (next.factor)(later),
            None => (self.factor)(step),
        })
    }

    /// The product of the two. It ends when both have.
    #[must_use]
    pub fn times(self, other: Self) -> Self {
        let length = self.length.zip(other.length).map(|(own, other)| own.max(other));
        Self::new(length, move |step| Ok((self.factor)(step)? * (other.factor)(step)?))
    }

    /// Starts again at each end, as cosine annealing with warm restarts does.
    #[must_use]
    pub fn repeated(self) -> Self {
        Self::new(None, move |step| (self.factor)(step % self.end()?.max(1)))
    }

    /// The factor at `step`. One that is negative or not finite is an error.
    pub fn factor(&self, step: usize) -> Result<f64> {
        let factor = (self.factor)(step)?;
        expect_below("schedule's factor", factor, f64::INFINITY)?;
        Ok(factor)
    }

    fn new(
        length: Option<usize>,
        factor: impl Fn(usize) -> Result<f64> + Send + Sync + 'static,
    ) -> Self {
        Self { factor: Arc::new(factor), length }
    }

    /// From a function of the share of `steps` that is done.
    fn ending(steps: usize, factor: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        let done = move |step| if step < steps { step as f64 / steps as f64 } else { 1.0 };
        Self::new(Some(steps), move |step| Ok(factor(done(step))))
    }

    fn end(&self) -> Result<usize> {
        match self.length {
            Some(length) => Ok(length),
            None => bail!(Argument, "nothing can follow a schedule without an end; use `lasting`"),
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("length", &self.length).finish_non_exhaustive()
    }
}
