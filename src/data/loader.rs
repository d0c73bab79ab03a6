//! Batches, gathered on the device.

use super::dataset::{Dataset, permutation};
use crate::checkpoint::{State, Value};
use crate::error::bail;
use crate::tensor::op;
use crate::{Result, Tensor};
use std::str::FromStr;
use std::{fmt, iter};

/// The batches of a [`Dataset`], and how far a run has come through them.
///
/// Where a batch starts is a launch argument, so all full batches share one plan. Nothing is uploaded
/// but the order of each shuffled epoch.
#[derive(Debug)]
pub struct Loader<const N: usize> {
    dataset: Dataset<N>,
    size: usize,
    seed: Option<u64>,
    drops_last: bool,
    position: Value<Position>,
    /// The last order that was uploaded, and its epoch.
    order: Value<Option<(usize, Tensor)>>,
}

/// The next batch.
#[derive(Clone, Copy, Debug, Default)]
struct Position {
    epoch: usize,
    batch: usize,
    /// Whether a checkpoint has put it here, and no batch was taken since.
    is_restored: bool,
}

impl<const N: usize> Loader<N> {
    pub(super) fn new(dataset: Dataset<N>, size: usize) -> Result<Self> {
        if size == 0 {
            bail!(Argument, "a batch has at least 1 example, not 0");
        }
        let (position, order) = Default::default();
        Ok(Self { dataset, size, seed: None, drops_last: false, position, order })
    }

    /// Gives each epoch a random order, which depends on `seed` and the epoch's number alone.
    #[must_use]
    pub fn shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), order: Value::new(None), ..self }
    }

    /// Leaves out the last batch of each epoch if it is short.
    #[must_use]
    pub fn drop_last(self) -> Self {
        Self { drops_last: true, ..self }
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        let examples = self.dataset.len();
        if self.drops_last { examples / self.size } else { examples.div_ceil(self.size) }
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of the present epoch, from 0. It moves on when a loop over the epoch ends.
    pub fn epochs_done(&self) -> usize {
        self.position.get().epoch
    }

    /// How many batches all epochs so far have had.
    pub fn batches_done(&self) -> usize {
        let Position { epoch, batch, .. } = self.position.get();
        epoch.saturating_mul(self.len()).saturating_add(batch)
    }

    /// The batches of the next epoch; or, just after a checkpoint was loaded, the rest of the one that
    /// it was saved in.
    pub fn epoch(&self) -> impl Iterator<Item = [Tensor; N]> {
        let position = self.position.get();
        if position.batch > 0 && !position.is_restored {
            self.end_epoch();
        }
        iter::from_fn(|| self.next_batch()).fuse()
    }

    /// The batches from here on, until `epochs` epochs are done.
    pub fn until_epoch(&self, epochs: usize) -> impl Iterator<Item = [Tensor; N]> {
        iter::from_fn(move || {
            while self.epochs_done() < epochs && !self.is_empty() {
                if let Some(batch) = self.next_batch() {
                    return Some(batch);
                }
            }
            None
        })
    }

    /// The batches from here on, epoch after epoch.
    pub fn endless(&self) -> impl Iterator<Item = [Tensor; N]> {
        self.until_epoch(usize::MAX)
    }

    /// What a [`Checkpoint`](crate::checkpoint::Checkpoint) saves of it.
    pub fn state(&self) -> State {
        let order = self.seed.map_or("in order".into(), |seed| format!("shuffled by {seed}"));
        State::new()
            .value("position", &self.position)
            .setting("examples", self.dataset.len())
            .setting("batch_size", self.size)
            .setting("batches", self.len())
            .setting("order", order)
    }

    fn end_epoch(&self) {
        let epoch = self.epochs_done().saturating_add(1);
        self.position.set(Position { epoch, ..Position::default() });
    }

    /// `None` once at the end of each epoch.
    fn next_batch(&self) -> Option<[Tensor; N]> {
        let Position { epoch, batch, .. } = self.position.get();
        if batch >= self.len() {
            self.end_epoch();
            return None;
        }
        self.position.set(Position { epoch, batch: batch + 1, is_restored: false });
        Some(self.dataset.rows(&op("batch", || self.rows(epoch, batch * self.size))))
    }

    /// The indices of the examples of the batch that starts at `first`.
    fn rows(&self, epoch: usize, first: usize) -> Result<Tensor> {
        let (examples, device) = (self.dataset.len(), self.dataset.device());
        let places = Tensor::positions(&[self.size.min(examples - first)], device)? + first;
        let places = places.known_below(examples)?;
        let Some(seed) = self.seed else { return Ok(places) };
        let order = match self.order.get() {
            Some((its_epoch, order)) if its_epoch == epoch => order,
            _ => {
                // Scrambled, or the second epoch of one seed would be the first of the next.
                let seed = fastrand::Rng::with_seed(seed).u64(..).wrapping_add(epoch as u64);
                let order = Tensor::from_slice(&permutation(examples, seed), [examples], device)?;
                self.order.set(Some((epoch, order.clone())));
                order
            }
        };
        order.gather_checked(0, &places)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.epoch, self.batch)
    }
}

impl FromStr for Position {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.split_once(' ').map(|(epoch, batch)| (epoch.parse(), batch.parse())) {
            Some((Ok(epoch), Ok(batch))) => Ok(Self { epoch, batch, is_restored: true }),
            _ => Err(()),
        }
    }
}
