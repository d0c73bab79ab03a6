//! Attention over long sequences, of whose scores only a few rows exist at a time.

use super::Sight;
use super::tile::{Operands, Tile, Weighing, finite, mean, nonzero, stacked, unstacked};
use crate::graph::Backward;
use crate::registry::AttentionThresholds;
use crate::{Device, Padding, Result, Tensor, no_grad};
use std::ops::Range;
use std::sync::Arc;

pub struct Chunks {
    chunks: Vec<Chunk>,
    /// The most keys in one tile.
    block: usize,
}

struct Chunk {
    queries: Range<usize>,
    tile: Tile,
}

/// What the forward pass gives each query that depends on the operands.
#[derive(Clone, Copy)]
enum Outcome {
    Result,
    /// The sum of the powers, beside the peak that they are relative to. Only a gradient's gradient asks
    /// about it. No weight depends on the peak, so that counts as fixed.
    Total,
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
        Self { chunks: chunks.collect(), block: thresholds.chunked_up_to }
    }

    pub fn attend(self, operands: Operands) -> Result<Tensor> {
        let rows = no_grad(|| -> Result<[Tensor; 2]> {
            let parts = self.chunks.iter().map(|chunk| chunk.attend(operands, self.block));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let [results, totals, peaks] =
                [0, 1, 2].map(|nth| Tensor::concat(parts.iter().map(|part| &part[nth]), -2));
            Ok([kept(&results), kept(&Tensor::concat([totals, peaks], -1))])
        })?;
        let Operands { queries, keys, values, mask } = operands;
        let all: Vec<_> = [queries, keys, values].into_iter().chain(mask).chain(&rows).collect();
        Arc::new(self).tracked(Outcome::Result, &all)
    }

    /// `all` has the operands, and then both outcomes without their history.
    fn tracked(self: &Arc<Self>, outcome: Outcome, all: &[&Tensor]) -> Result<Tensor> {
        let chunks = self.clone();
        let apply = move |all: &[Tensor], upstream: &Tensor| {
            chunks.gradients(outcome, &all.iter().collect::<Vec<_>>(), upstream)
        };
        all[all.len() - 2 + outcome as usize]
            .with_gradients(all, || Arc::new(Backward { identity: None, apply }))
    }

    /// Computes each tile's weights again, from tracked tensors so that this has a gradient too.
    fn gradients(
        self: &Arc<Self>,
        outcome: Outcome,
        all: &[&Tensor],
        upstream: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let [queries, keys, values, ref mask @ .., _, _] = *all else {
            unreachable!("all of these are kept")
        };
        let results = self.tracked(Outcome::Result, all)?;
        let pairs = self.tracked(Outcome::Total, all)?;
        let [totals, peaks] = [0, 1].map(|nth| pairs.slice(-1, nth..=nth));
        let (upstream, means) = match outcome {
            Outcome::Result => (upstream.clone(), mean(upstream, &results)),
            Outcome::Total => (results.zeros_like(), -upstream.slice(-1, ..1) * &totals),
        };
        // Fusion shares no op that takes a number. Were these the forward pass's scores, they would
        // all be kept until now.
        let whole =
            Operands { queries: &(queries * 1.0), keys, values, mask: mask.first().copied() };
        let (bias, shares) = (whole.mask.filter(|mask| mask.is_tracked()), totals.recip());

        let (mut by_queries, mut by_bias) = (Vec::new(), Vec::new());
        let blocks = self.chunks.last().map_or(0, |last| last.tile.width.div_ceil(self.block));
        let (mut by_keys, mut by_values) = (vec![None; blocks], vec![None; blocks]);
        for chunk in &self.chunks {
            let [upstream, mean, peak, share] = [&upstream, &means, &peaks, &shares]
                .map(|all| all.slice(-2, chunk.queries.clone()));
            let (upstream, mut by_own, mut by_own_bias) = (stacked(&upstream, keys)?, None, vec![]);
            for (nth, (tile, part)) in chunk.tiles(whole, self.block)?.into_iter().enumerate() {
                let operands @ Operands { queries, keys, values, mask } = part.operands();
                let factors = [&stacked(queries, keys)?, keys, values];
                let weights = &((tile.scores(factors[0], operands)? - &peak).exp() * &share);
                let (scale, dropped) = (tile.scale, tile.dropped(weights)?);
                let weighing = Weighing { scale, weights, dropped: dropped.as_ref(), mean: &mean };
                let [dq, dk, dv, by_scores] = weighing.gradients(factors, &upstream)?;
                accumulate(&mut by_own, unstacked(dq, queries)?)?;
                accumulate(&mut by_keys[nth], dk)?;
                accumulate(&mut by_values[nth], dv)?;
                if let Some(bias) = bias.and(mask) {
                    by_own_bias.push(by_scores.sum_to(bias.shape()?)?);
                }
            }
            by_queries.extend(by_own);
            by_bias.extend(bias.map(|bias| joined(by_own_bias, bias, 1)).transpose()?);
        }

        let mut gradients = vec![Tensor::concat(by_queries, -2)];
        for (blocks, input) in [(by_keys, keys), (by_values, values)] {
            gradients.push(joined(blocks.into_iter().flatten().collect(), input, 2)?);
        }
        gradients.extend(bias.map(|bias| joined(by_bias, bias, 2)).transpose()?);
        Ok(gradients)
    }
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

    /// Each query's result, its sum of powers, and the peak that those are relative to.
    fn attend(&self, whole: Operands, block: usize) -> Result<[Tensor; 3]> {
        // The largest score so far, and relative to it the sums of powers and of weighted values.
        let mut so_far: Option<[Tensor; 3]> = None;
        for (tile, part) in self.tiles(whole, block)? {
            let operands @ Operands { queries, keys, values, .. } = part.operands();
            let scores = tile.scores(&stacked(queries, keys)?, operands)?;
            let peak = kept(&match &so_far {
                Some([earlier, ..]) => scores.max_keepdim(-1).maximum(earlier),
                None => finite(&scores.max_keepdim(-1))?,
            });
            let powers = (scores - &peak).exp();
            let mut total = powers.sum_keepdim(-1);
            let weights = tile.dropped(&powers)?.unwrap_or(powers);
            let mut mixed = unstacked(stacked(&weights, keys)?.matmul(values), queries)?;
            if let Some([earlier_peak, earlier_total, earlier_mixed]) = so_far {
                let fade = (earlier_peak - &peak).exp();
                total = earlier_total.mul_add(&fade, total);
                mixed = earlier_mixed.mul_add(fade, mixed);
            }
            so_far = Some([peak, total, mixed]);
        }
        let [peak, total, mixed] = so_far.expect("there is a key");
        let total = kept(&nonzero(&total));
        Ok([mixed / &total, total, peak])
    }
}

/// An evaluation stores the reductions that outlive it. With this one, which costs nothing, it stores
/// `x` instead of every tile's share of it.
fn kept(x: &Tensor) -> Tensor {
    x.sum([])
}

/// `0..length` in ranges of `most`, the last one shorter.
fn pieces(length: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(most).map(move |start| start..length.min(start.saturating_add(most)))
}

/// The size of the axis that is so many from the end, counted from 1.
fn size(tensor: &Tensor, from_end: usize) -> Result<usize> {
    Ok(tensor.shape()?[tensor.rank()? - from_end])
}

/// `part`, followed by zeros up to the size that `model` has on that axis.
fn lengthened(part: &Tensor, model: &Tensor, from_end: usize) -> Result<Tensor> {
    let missing = size(model, from_end)? - size(part, from_end)?;
    part.pad_axis(part.rank()? - from_end, [0, missing], Padding::Constant(0.0))
}

/// The gradient of `model` from those of consecutive parts along that axis, over which it may be broadcast.
fn joined(parts: Vec<Tensor>, model: &Tensor, from_end: usize) -> Result<Tensor> {
    match size(model, from_end)? {
        1 => Ok(parts.into_iter().reduce(|total, next| total + next).expect("there is a part")),
        _ => lengthened(&Tensor::concat(parts, -(from_end as isize)), model, from_end),
    }
}

/// Adds a gradient that has at least as many rows as those before it.
fn accumulate(total: &mut Option<Tensor>, next: Tensor) -> Result<()> {
    *total = Some(match total.take() {
        Some(total) => lengthened(&total, &next, 2)? + next,
        None => next,
    });
    Ok(())
}
