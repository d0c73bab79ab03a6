//! The keys and values that attention has seen while decoding.

use super::{Visit, Visitor};
use crate::error::bail;
use crate::{Result, Tensor, eval};

/// The positions that a cache starts with.
const FIRST_CAPACITY: usize = 64;

/// What one attention layer has seen so far; see
/// [`MultiheadAttention::decode`](super::MultiheadAttention::decode).
///
/// Its room doubles when it is full, and its length reaches kernels as a number, so decoding takes a
/// few plans for each doubling rather than one for each position. It is stored detached. A clone goes
/// on by itself, as a beam does.
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    length: usize,
    least_capacity: usize,
    /// The keys and the values, `[batch, heads, capacity, size]`.
    entries: Option<[Tensor; 2]>,
    /// Which positions are tokens, `[batch, 1, capacity, 1]`, once any was said to be padding.
    is_token: Option<Tensor>,
}

/// All positions of a cache, with the history of the newest.
pub(super) struct Contents {
    pub entries: [Tensor; 2],
    pub is_token: Option<Tensor>,
    length: usize,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty cache that does not have to grow before it has so many positions.
    pub fn with_capacity(positions: usize) -> Self {
        Self { least_capacity: positions, ..Self::default() }
    }

    /// How many positions it holds.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Forgets all positions.
    pub fn clear(&mut self) {
        *self = Self::with_capacity(self.least_capacity);
    }

    /// What it would hold with these keys and values added. `is_token` is `[batch, 1, length, 1]`.
    pub(super) fn with(&self, new: [Tensor; 2], is_token: Option<Tensor>) -> Result<Contents> {
        let [batch, heads, added, size] = new[0].dims()?;
        let mut capacity = match self.least_capacity {
            0 => FIRST_CAPACITY,
            least => least,
        };
        if let Some(entries) = &self.entries {
            let [held_batch, held_heads, room, held_size] = entries[0].dims()?;
            if [held_batch, held_heads, held_size] != [batch, heads, size] {
                bail!(
                    Shape,
                    "the cache has a batch of {held_batch} with {held_heads} heads of {held_size}, \
                     not of {batch} with {heads} of {size}; `clear` it, or use one for each layer"
                );
            }
            // Steps that nobody reads would otherwise pile up into ever new plans.
            eval(entries.iter().chain(&self.is_token))?;
            capacity = room;
        }
        let length = self.length + added;
        while capacity < length {
            capacity *= 2;
        }

        let write = |old: Option<&Tensor>, new: &Tensor, filler: u8| {
            written(&with_room(old, new, capacity, filler)?, new, self.length)
        };
        let [keys, values] =
            [0, 1].map(|nth| write(self.entries.as_ref().map(|old| &old[nth]), &new[nth], 0));
        let is_token = match (&self.is_token, is_token) {
            (old, Some(new)) => Some(write(old.as_ref(), &new, 1)?),
            // Unused positions are marked as tokens already.
            (Some(old), None) => Some(with_room(Some(old), old, capacity, 1)?),
            (None, None) => None,
        };
        Ok(Contents { entries: [keys?, values?], is_token, length })
    }

    pub(super) fn store(&mut self, contents: Contents) {
        self.entries = Some(contents.entries.map(|entry| entry.detach()));
        (self.is_token, self.length) = (contents.is_token, contents.length);
    }
}

/// `old` with `filler` up to `capacity` positions. Without one, it is all filler and like `new`.
fn with_room(old: Option<&Tensor>, new: &Tensor, capacity: usize, filler: u8) -> Result<Tensor> {
    let [batch, heads, _, size] = new.dims()?;
    let fill = |positions| {
        Tensor::full([batch, heads, positions, size], filler, new.dtype()?, new.device()?).check()
    };
    let Some(old) = old else { return fill(capacity) };
    match capacity - old.shape()?[2] {
        0 => Ok(old.clone()),
        more => Tensor::concat([old, &fill(more)?], 2).check(),
    }
}

/// `old` with `new` from position `start` on, which is a number and not a slice's start.
fn written(old: &Tensor, new: &Tensor, start: usize) -> Result<Tensor> {
    let (shape, added) = (old.shape()?, new.shape()?[2]);
    // Positions before the start wrap around to large numbers.
    let offsets = Tensor::positions(&[shape[2], 1], old.device()?)? - start;
    let spread = match added {
        1 => new.clone(),
        _ => new.gather_checked(2, &offsets.minimum(added - 1).broadcast_to(shape))?,
    };
    let result = offsets.lt(added).select(spread, old);
    // An evaluation stores what it computes a second time. The next step will need this, so the
    // first time counts as that.
    let handle = result.handle()?;
    handle.device.lock().graph[handle.id].was_computed = true;
    Ok(result)
}

/// A cache is no part of a model's state.
impl Visit for KvCache {
    fn visit(&self, _: &mut Visitor<'_>) {}
}
