//! Evaluates a long pass's sums together, every few tiles. The graph's own flush would take them one at a
//! time, and store or compute again each tile that they share.

use super::Chunks;
use crate::{Result, Tensor, eval};

/// A pass of so many tiles is recorded whole without a flush.
const MOST_LAZY_TILES: usize = 128;
const TILES_AT_ONCE: usize = 32;

pub struct Pace {
    /// Those recorded so far, if the pass is long.
    tiles: Option<usize>,
}

impl Pace {
    /// `operands` are what every tile reads. Left pending, they would bring on a flush by their age. A mask is
    /// not among them, as it may be far larger once stored.
    pub fn new<'t>(chunks: &Chunks, operands: impl Iterator<Item = &'t Tensor>) -> Result<Self> {
        let is_long = chunks.tile_counts().sum::<usize>() > MOST_LAZY_TILES;
        if is_long {
            eval(operands)?;
        }
        Ok(Self { tiles: is_long.then_some(0) })
    }

    pub fn count_tile<'t>(&mut self, sums: impl Iterator<Item = &'t Tensor>) -> Result<()> {
        let Some(tiles) = &mut self.tiles else { return Ok(()) };
        *tiles += 1;
        if tiles.is_multiple_of(TILES_AT_ONCE) { eval(sums) } else { Ok(()) }
    }
}
