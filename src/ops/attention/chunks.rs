//! Attention over long sequences, of whose scores only a few rows exist at a time.

use super::Sight;
use super::tile::{Operands, Tile, finite, nonzero, stacked, unstacked};
use crate::graph::Backward;
use crate::registry::AttentionThresholds;
use crate::{Device, Padding, Result, Tensor, no_grad, vjp};
use std::ops::Range;
use std::sync::Arc;

/// Causal chunks skip the keys that they cannot see, in this many steps. Each step lengthens the sums of
/// gradients by keys and values, which takes a copy.
const WIDTHS: usize = 16;

pub struct Chunks {
    chunks: Vec<Chunk>,
    /// The most keys in one tile of the forward pass.
    block: usize,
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
                Sight::Causal => {
                    queries.end.next_multiple_of(whole.width.div_ceil(WIDTHS)).min(whole.width)
                }
                _ => whole.width,
            };
            let dropout = whole.dropout.map(|dropout| dropout.redrawn(device));
            Chunk { tile: Tile { first_query: queries.start, width, dropout, ..whole }, queries }
        });
        Self { chunks: chunks.collect(), block: thresholds.chunked_up_to }
    }

    pub fn attend(self, operands: Operands) -> Result<Tensor> {
        let result = no_grad(|| -> Result<Tensor> {
            let parts = self.chunks.iter().map(|chunk| chunk.attend(operands, self.block));
            // An evaluation stores the reductions that outlive it. With this one, which costs
            // nothing, it stores the result instead of every tile's share of it.
            Ok(Tensor::concat(parts.collect::<Result<Vec<_>>>()?, -2).sum([]))
        })?;
        let Operands { queries, keys, values, mask } = operands;
        let inputs: Vec<&Tensor> = [queries, keys, values].into_iter().chain(mask).collect();
        let apply = move |inputs: &[Tensor], upstream: &Tensor| self.gradients(inputs, upstream);
        result.with_gradients(&inputs, || Arc::new(Backward { identity: None, apply }))
    }

    /// Computes each chunk's weights again, from ordinary ops so that this has a gradient too.
    fn gradients(&self, inputs: &[Tensor], upstream: &Tensor) -> Result<Vec<Tensor>> {
        // Fusion shares no op that takes a number. Were these the forward pass's scores, they would
        // all be kept until now.
        let queries = &(&inputs[0] * 1.0);
        let (keys, values, mask) = (&inputs[1], &inputs[2], inputs.get(3));
        let bias = mask.filter(|mask| mask.is_tracked());
        let (mut by_queries, mut by_bias) = (Vec::new(), Vec::new());
        let (mut by_keys, mut by_values) = (None, None);
        for chunk in &self.chunks {
            let part = chunk.part(Operands { queries, keys, values, mask }, 0..chunk.tile.width)?;
            let [queries, keys, values] = &part.factors;
            let upstream = upstream.slice(-2, chunk.queries.clone());
            let attend = |[queries, keys, values]: [&Tensor; 3], mask: Option<&Tensor>| {
                let result = chunk.tile.attend(Operands { queries, keys, values, mask });
                Tensor::carrying(result)
            };
            let [dq, dk, dv] = match bias.zip(part.mask.as_ref()) {
                Some((whole, bias)) => {
                    let attend = |[q, k, v, bias]: [&Tensor; 4]| attend([q, k, v], Some(bias));
                    let [dq, dk, dv, db] = vjp(attend, [queries, keys, values, bias], &upstream)?.1;
                    by_bias.push(lengthened(&db, whole, 1)?);
                    [dq, dk, dv]
                }
                None => {
                    let attend = |factors: [&Tensor; 3]| attend(factors, part.mask.as_ref());
                    vjp(attend, [queries, keys, values], &upstream)?.1
                }
            };
            by_queries.push(dq);
            by_keys = Some(accumulated(by_keys, dk)?);
            by_values = Some(accumulated(by_values, dv)?);
        }

        let mut gradients = vec![Tensor::concat(by_queries, -2)];
        for (total, input) in by_keys.iter().chain(&by_values).zip([keys, values]) {
            gradients.push(lengthened(total, input, 2)?);
        }
        if let Some(bias) = bias {
            gradients.extend(match size(bias, 2)? {
                1 => by_bias.into_iter().reduce(|total, next| total + next),
                _ => Some(Tensor::concat(by_bias, -2)),
            });
        }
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

    fn attend(&self, whole: Operands, block: usize) -> Result<Tensor> {
        if self.tile.width <= block {
            return self.tile.attend(self.part(whole, 0..self.tile.width)?.operands());
        }
        // The largest score so far, and relative to it the sums of powers and of weighted values.
        let mut so_far: Option<[Tensor; 3]> = None;
        for keys in pieces(self.tile.width, block) {
            let tile = Tile { first_key: keys.start, ..self.tile };
            let part = self.part(whole, keys)?;
            let operands @ Operands { queries, keys, values, .. } = part.operands();
            let scores = tile.scores(&stacked(queries, keys)?, operands)?;
            let peak = match &so_far {
                Some([earlier, ..]) => scores.max_keepdim(-1).maximum(earlier),
                None => finite(&scores.max_keepdim(-1))?,
            };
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
        let [_, total, mixed] = so_far.expect("there is more than one block");
        Ok(mixed / nonzero(&total))
    }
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

/// The sum of two gradients by keys or values, of which the later covers at least as many.
fn accumulated(total: Option<Tensor>, next: Tensor) -> Result<Tensor> {
    Ok(match total {
        Some(total) => lengthened(&total, &next, 2)? + next,
        None => next,
    })
}
