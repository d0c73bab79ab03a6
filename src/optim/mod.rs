//! Parameters and the optimizers that update them.
//!
//! An update is ordinary tensor ops, recorded after the gradients and evaluated with them, so it
//! fuses into their kernels and overwrites the old values where nothing else can see them.
//!
//! [`Sgd`], [`Adam`], [`AdamW`] and [`RmsProp`] are each a [`Stepper`] with a [`Rule`]. Groups,
//! schedules, clipping, accumulation and loss scaling are the stepper's, so a rule of your own has
//! them too.

mod adam;
mod autocast;
mod clip;
mod formula;
mod member;
mod number;
mod param;
mod replay;
mod rmsprop;
mod rule;
mod scaling;
mod schedule;
mod sgd;
mod step;
mod stepper;

pub use adam::{Adam, AdamRule, AdamW};
pub use autocast::autocast;
pub(crate) use autocast::{narrowed_product, product_type};
pub use member::Group;
pub use number::Number;
pub use param::Param;
pub use rmsprop::{RmsProp, RmsPropRule};
pub use rule::{Rule, Step};
pub use scaling::LossScale;
pub use schedule::Schedule;
pub use sgd::{Sgd, SgdRule};
pub use stepper::Stepper;

use crate::checkpoint::State;
use crate::error::bail;
use crate::{DType, Gradients, Result, Tensor};
use rustc_hash::FxHashSet;
use std::borrow::Borrow;

/// Moves parameters along their gradients.
pub trait Optimizer {
    /// Evaluates the gradients and updates the parameters, each of which must have one unless it
    /// is frozen.
    ///
    /// Small results that are still held, such as the loss, are evaluated in the same pass. History
    /// through the old values is let go, even if the step fails; parameters and state are then as they were.
    fn step(&mut self, gradients: Gradients) -> Result<()>;

    /// The learning rate of the next step.
    fn learning_rate(&self) -> f64;

    /// Sets the learning rate of later steps, which a schedule multiplies. It compiles nothing.
    fn set_learning_rate(&mut self, rate: f64);

    /// The gradients of `loss`, computed under the optimizer's [`LossScale`] if it has one.
    #[track_caller]
    fn backward(&self, loss: &Tensor) -> Result<Gradients> {
        loss.backward()
    }

    /// What a [`Checkpoint`](crate::checkpoint::Checkpoint) saves of it. An optimizer that does not
    /// say cannot be saved.
    fn state(&self) -> Result<State> {
        bail!(Argument, "{} does not implement `Optimizer::state`", std::any::type_name::<Self>())
    }
}

/// Each parameter once, however often it is listed: tied weights get one update.
fn distinct<P: Borrow<Param>>(params: impl IntoIterator<Item = P>) -> Vec<Param> {
    let mut seen = FxHashSet::default();
    let params = params.into_iter().map(|param| param.borrow().clone());
    params.filter(|param| seen.insert(param.address())).collect()
}

/// Fails unless a hyperparameter is in `0..limit`.
fn expect_below(name: &str, value: f64, limit: f64) -> Result<()> {
    if !(0.0..limit).contains(&value) {
        bail!(Argument, "the {name} is {value}, but must be at least 0 and below {limit}");
    }
    Ok(())
}

/// Unlike `cast`, it records nothing for a tracked tensor that has the type.
fn in_type(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    Ok(if tensor.dtype()? == dtype { tensor } else { tensor.cast(dtype) })
}

/// The tensor in the type that updates are computed in: f32 for the half types.
fn wide(tensor: Tensor) -> Result<Tensor> {
    let dtype = tensor.dtype()?.ty().dtype();
    in_type(tensor, dtype)
}

/// The [`wide`] tensor times a factor of any float type.
fn times(tensor: &Tensor, factor: &Tensor) -> Result<Tensor> {
    let tensor = wide(tensor.clone())?;
    Ok(&tensor * factor.cast(tensor.dtype()?))
}
