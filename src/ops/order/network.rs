//! A bitonic sorting network, which drops what cannot be among the first entries as it goes.
//!
//! Each step compares the entries whose ranks differ in one bit, and is one kernel. With the ranks
//! in order in memory, most steps would read runs of one or two elements. So the low bits of a rank,
//! which most steps use, are the high bits of its place.

use super::Entries;
use crate::{Result, Tensor};

/// How many of the top bits of a rank are the low bits of its place.
const LANE_BITS: u32 = 4;

impl Entries {
    /// The tags of each row's first `count` entries, in length·log²(count) work.
    pub(super) fn network(&self, count: usize) -> Result<Tensor> {
        let (mut network, run_bits) = (Network::new(self)?, count.next_power_of_two().ilog2());
        for bits in 1..=run_bits {
            network.merge(bits)?;
        }
        while network.bits > run_bits {
            network.halve(run_bits);
            network.merge(run_bits)?;
        }
        let Network { entries, rows, bits, lane_bits } = network;
        let places = entries.tags.reshape([rows, 1 << (bits - lane_bits), 1 << lane_bits]);
        Ok(places.t().reshape([rows, 1 << bits]).slice(1, ..count))
    }

    fn map(&self, f: impl Fn(&Tensor) -> Tensor) -> Self {
        Self { keys: f(&self.keys), tags: f(&self.tags), descending: self.descending }
    }

    /// These where `mask` is true, and `other` elsewhere.
    fn or(&self, mask: &Tensor, other: &Self) -> Self {
        let (keys, tags) =
            (mask.select(&self.keys, &other.keys), mask.select(&self.tags, &other.tags));
        Self { keys, tags, descending: self.descending }
    }
}

struct Network {
    entries: Entries,
    rows: usize,
    /// Those of a rank: a row has 2 to this power entries.
    bits: u32,
    lane_bits: u32,
}

impl Network {
    /// Fills the rows up to a power of two with entries that come last.
    fn new(entries: &Entries) -> Result<Self> {
        let [rows, length] = entries.keys.dims()?;
        let (bits, missing) =
            (length.next_power_of_two().ilog2(), length.next_power_of_two() - length);
        let filled = |part: &Tensor, filler: Tensor| match missing {
            0 => part.clone(),
            _ => Tensor::concat([part, &filler.broadcast_to([rows, missing])], 1),
        };
        let last_tag = Tensor::full([], u32::MAX, entries.tags.dtype()?, entries.tags.device()?);
        let (keys, tags) =
            (filled(&entries.keys, entries.last_key()?), filled(&entries.tags, last_tag));
        let entries = Entries { keys, tags, descending: entries.descending };
        Ok(Self { entries, rows, bits, lane_bits: LANE_BITS.min(bits) })
    }

    /// The bit of a place that is this bit of its rank.
    fn place_bit(&self, rank_bit: u32) -> u32 {
        (rank_bit + self.lane_bits) % self.bits
    }

    /// A shape whose axis 2 runs between the entries whose ranks differ in this bit.
    fn paired(&self, rank_bit: u32) -> [usize; 4] {
        let bit = self.place_bit(rank_bit);
        [self.rows, 1 << (self.bits - bit - 1), 2, 1 << bit]
    }

    /// Sorts bitonic runs of 2 to the power `run_bits`, forwards and backwards in turn.
    fn merge(&mut self, run_bits: u32) -> Result<()> {
        for bit in (0..run_bits).rev() {
            let shape = self.paired(bit);
            let own = self.entries.map(|part| part.reshape(shape));
            let partner = own.map(|part| part.flip(2));
            let places = Tensor::positions(&shape[1..], own.keys.device()?)?;
            let has = |bit: u32| (&places & (1u32 << self.place_bit(bit))).ne(0);
            let takes_later =
                if run_bits < self.bits { has(bit) ^ has(run_bits) } else { has(bit) };
            self.entries = own.or(&(own.precedes(&partner) ^ takes_later), &partner);
        }
        Ok(())
    }

    /// Of each two sorted runs, keeps the earlier entry at each rank. Since they run in opposite
    /// directions, those are the first half of both, and a bitonic run.
    fn halve(&mut self, run_bits: u32) {
        let pairs = self.entries.map(|part| part.reshape(self.paired(run_bits)));
        let [first, second] = [0, 1].map(|half| pairs.map(|part| part.slice(2, half..=half)));
        self.entries = first.or(&first.precedes(&second), &second);
        self.lane_bits -= u32::from(self.place_bit(run_bits) < self.lane_bits);
        self.bits -= 1;
    }
}
