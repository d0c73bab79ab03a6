//! Attention over long sequences, of whose scores only a few rows exist at a time.

mod gradients;
mod pace;

use super::Sight;
use super::tile::{Operands, Tile, finite, nonzero, stacked, unstacked};
use crate::graph::Backward;
use crate::optim::product_type;
use crate::registry::AttentionThresholds;
use crate::{DType, Device, Result, Tensor, no_grad};
use pace::Pace;
use std::ops::Range;
use std::sync::Arc;

pub struct Chunks {
    chunks: Vec<Chunk>,
    /// The most keys in one tile.
    block: usize,
    /// The type of the products under `autocast`.
    narrow: DType,
}

struct Chunk {
    queries: Range<usize>,
    tile: Tile,
}

impl Chunks {
    pub fn new(
        whole: Tile,
        queries: usize,
        thresholds: AttentionThresholds,
        device: &Device,
    ) -> Self {
        let chunks = pieces(queries, thresholds.chunk_rows).map(|queries| {
            let width = match whole.sight {
                Sight::Causal => queries.end.min(whole.width),
                _ => whole.width,
            };
            let dropout = whole.dropout.map(|dropout| dropout.redrawn(device));
            Chunk { tile: Tile { first_query: queries.start, width, dropout, ..whole }, queries }
        });
        Self { chunks: chunks.collect(), block: thresholds.chunked_up_to, narrow: product_type() }
    }

    /// How many tiles each chunk has.
    fn tile_counts(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().map(|chunk| chunk.tile.width.div_ceil(self.block))
    }

    pub fn attend(self, operands: Operands) -> Result<Tensor> {
        let (results, parts) = no_grad(|| -> Result<_> {
            let whole = Operands { queries: &unshared(operands.queries), ..operands };
            let (mut parts, mut pace) =
                (Vec::<[Tensor; 3]>::new(), Pace::new(&self, whole.factors())?);
            for chunk in &self.chunks {
                let mut so_far = None;
                for (tile, part) in chunk.tiles(whole, self.block)? {
                    so_far = Some(absorb(tile, part.operands(), so_far)?);
                    pace.count_tile(parts.iter().chain(&so_far).flatten())?;
                }
                let [mixed, total, peak] = so_far.expect("there is a key");
                let total = stored(&nonzero(&total));
                parts.push([mixed / &total, total, peak]);
            }
            Ok((stored(&Tensor::concat(parts.iter().map(|part| &part[0]), -2)), parts))
        })?;
        let (count, chunks) = (operands.listed().count(), Arc::new(self));
        let rows = parts.iter().flat_map(|part| &part[1..]);
        let kept: Vec<&Tensor> = operands.listed().chain([&results]).chain(rows).collect();
        let apply = move |kept: &[Tensor], upstream: &Tensor| {
            let forward = Forward { results: &kept[count], rows: kept[count + 1..].as_chunks().0 };
            chunks.gradients(Operands::of(&kept[..count]), forward, upstream)
        };
        results.with_gradients(&kept, || Arc::new(Backward::of(apply)))
    }
}

/// What the backward pass takes from the forward pass.
#[derive(Clone, Copy)]
struct Forward<'t> {
    results: &'t Tensor,
    /// For each chunk, its queries' sums of powers, and the peaks that those are relative to.
    rows: &'t [[Tensor; 2]],
}

/// Views of what one tile reads.
struct Part {
    factors: [Tensor; 3],
    mask: Option<Tensor>,
}

impl Part {
    fn operands(&self) -> Operands<'_> {
        let [queries, keys, values] = &self.factors;
        Operands { queries, keys, values, mask: self.mask.as_ref() }
    }
}

impl Chunk {
    fn part(&self, whole: Operands, keys: Range<usize>) -> Result<Part> {
        let of_mask = |mask: &Tensor| -> Result<Tensor> {
            let rows = if size(mask, 2)? == 1 { 0..1 } else { self.queries.clone() };
            let columns = if size(mask, 1)? == 1 { 0..1 } else { keys.clone() };
            Ok(mask.slice(-2, rows).slice(-1, columns))
        };
        let factors = [
            whole.queries.slice(-2, self.queries.clone()),
            whole.keys.slice(-2, keys.clone()),
            whole.values.slice(-2, keys.clone()),
        ];
        Ok(Part { factors, mask: whole.mask.map(of_mask).transpose()? })
    }

    /// Its tiles, of at most `block` keys each.
    fn tiles(&self, whole: Operands, block: usize) -> Result<Vec<(Tile, Part)>> {
        let tile = |keys: Range<usize>| {
            Ok((Tile { first_key: keys.start, ..self.tile }, self.part(whole, keys)?))
        };
        pieces(self.tile.width, block).map(tile).collect()
    }
}

/// Takes one more tile into each query's sums of weighted values and of powers, and into the largest score so
/// far, which those are relative to.
fn absorb(tile: Tile, operands: Operands, so_far: Option<[Tensor; 3]>) -> Result<[Tensor; 3]> {
    let Operands { queries, keys, values, .. } = operands;
    let scores = tile.scores(&stacked(queries, keys)?, operands)?;
    let peak = stored(&match &so_far {
        Some([.., earlier]) => scores.max_keepdim(-1).maximum(earlier),
        None => finite(&scores.max_keepdim(-1))?,
    });
    let powers = (scores - &peak).exp();
    let mut total = powers.sum_keepdim(-1);
    let weights = tile.dropped(&powers)?.unwrap_or(powers);
    let mut mixed = unstacked(stacked(&weights, keys)?.matmul(values), queries)?;
    if let Some([earlier_mixed, earlier_total, earlier_peak]) = so_far {
        let fade = (earlier_peak - &peak).exp();
        total = earlier_total.mul_add(&fade, total);
        mixed = earlier_mixed.mul_add(fade, mixed);
    }
    Ok([mixed, total, peak])
}

/// An evaluation stores the reductions that outlive it. With this one, which costs nothing, it stores
/// `x` instead of every tile's share of it.
fn stored(x: &Tensor) -> Tensor {
    x.sum([])
}

/// Fusion shares no op that takes a number. Were one pass's scores another's, they would all be kept until
/// then. Each pass takes such a copy, so that their products round alike.
fn unshared(queries: &Tensor) -> Tensor {
    queries * 1.0
}

/// `0..length` in ranges of `most`, the last one shorter.
fn pieces(length: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(most).map(move |start| start..length.min(start.saturating_add(most)))
}

/// The size of the axis that is so many from the end, counted from 1.
fn size(tensor: &Tensor, from_end: usize) -> Result<usize> {
    Ok(tensor.shape()?[tensor.rank()? - from_end])
}
