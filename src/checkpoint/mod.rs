//! Saving a whole training run in one file, and going on from it bit for bit.

mod file;
mod state;

pub use state::{State, Value};

use crate::data::Loader;
use crate::error::bail;
use crate::nn::Module;
use crate::optim::Optimizer;
use crate::{Device, Param, Result, io};
use state::{Entry, Restore};
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

/// The parts of a run, each under a name, and the device's random stream.
///
/// It shares the parts' slots and borrows nothing: make it once, and save or load at any time.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    device: Device,
    /// An error if some part cannot be saved.
    state: Result<State>,
}

impl Checkpoint {
    /// A checkpoint of a run on `device`, so far only of its random stream.
    pub fn new(device: &Device) -> Self {
        let state = State::new().entry("random", RandomStream(device.clone()));
        Self { device: device.clone(), state: Ok(state) }
    }

    /// Adds a model: its parameters, its buffers and the state of its quantizers.
    #[must_use]
    pub fn model(self, name: &str, model: &(impl Module + ?Sized)) -> Self {
        self.part(name, model.named_state().into_iter().collect())
    }

    /// Adds an optimizer: its state, its rate, its place in its schedule and its loss scale.
    #[must_use]
    pub fn optimizer(self, name: &str, optimizer: &(impl Optimizer + ?Sized)) -> Self {
        match optimizer.state() {
            Ok(state) => self.part(name, state),
            Err(error) => Self { state: Err(error), ..self },
        }
    }

    /// Adds a loader's place among its epochs and batches.
    #[must_use]
    pub fn loader<const N: usize>(self, name: &str, loader: &Loader<N>) -> Self {
        self.part(name, loader.state())
    }

    /// Adds one tensor's slot.
    #[must_use]
    pub fn slot(self, name: &str, slot: &Param) -> Self {
        self.with(|state| state.slot(name, slot))
    }

    /// Adds a value of your own, such as the epoch.
    #[must_use]
    pub fn value<T>(self, name: &str, value: &Value<T>) -> Self
    where
        T: Display + FromStr + Send + 'static,
    {
        self.with(|state| state.value(name, value))
    }

    /// Adds any other state. Named slots, such as a quantizer's, `collect` into one.
    #[must_use]
    pub fn part(self, name: &str, part: State) -> Self {
        self.with(|state| state.nested(name, part))
    }

    fn with(self, add: impl FnOnce(State) -> State) -> Self {
        Self { state: self.state.map(add), ..self }
    }

    /// Writes a safetensors file, whatever the extension. It is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        io::saving(path, || file::write(path, self.state()?))
    }

    /// Restores all parts, or after an error none. The error lists every key that is missing, extra or
    /// of another shape or type.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        io::loading(path, || file::restore(path, self.state()?, "", &self.device))
    }

    /// As [`load`](Self::load) if there is such a file, and says whether there is.
    pub fn resume(&self, path: impl AsRef<Path>) -> Result<bool> {
        let path = path.as_ref();
        let exists = io::loading(path, || path.try_exists().map_err(io::failure))?;
        if exists {
            self.load(path)?;
        }
        Ok(exists)
    }

    fn state(&self) -> Result<&State> {
        self.state.as_ref().map_err(Clone::clone)
    }
}

/// Restores the model that was saved under `name`, and nothing else.
pub fn load_model(
    path: impl AsRef<Path>,
    name: &str,
    model: &(impl Module + ?Sized),
) -> Result<()> {
    load_part(path, name, model.named_state().into_iter().collect())
}

/// Restores one part of a checkpoint, all of it or nothing, and passes over the others.
pub fn load_part(path: impl AsRef<Path>, name: &str, part: State) -> Result<()> {
    let path = path.as_ref();
    io::loading(path, || {
        let device = match part.slots.first() {
            Some((_, slot)) => slot.value().device()?.clone(),
            None => bail!(Argument, "the part {name:?} has no tensors"),
        };
        file::restore(path, &State::new().nested(name, part), &format!("{name}."), &device)
    })
}

/// The device's seed, and how many tensors it has drawn since.
struct RandomStream(Device);

impl Entry for RandomStream {
    fn text(&self) -> String {
        let [seed, draws] = self.0.random_state();
        format!("{seed} {draws}")
    }

    fn parse(&self, text: &str) -> Result<Restore<'_>, String> {
        let numbers = text.split_once(' ').map(|(seed, draws)| (seed.parse(), draws.parse()));
        let Some((Ok(seed), Ok(draws))) = numbers else {
            return Err("a seed and a number of draws".into());
        };
        Ok(Box::new(move || self.0.set_random_state([seed, draws])))
    }
}
