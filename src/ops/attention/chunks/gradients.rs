//! The backward pass of chunked attention, which computes each tile's weights again.

use super::{Chunk, Chunks, Forward, Pace, size, unshared};
use crate::graph::{Backward, is_differentiating, transient};
use crate::ops::attention::tile::{Operands, Weighing, means, stacked, unstacked};
use crate::optim::autocast;
use crate::{Padding, Result, Tensor, no_grad, trace, vjp};
use std::sync::Arc;

impl Chunks {
    /// Those of the queries, the keys, the values and any bias.
    pub(super) fn gradients(
        self: &Arc<Self>,
        operands: Operands,
        forward: Forward,
        upstream: &Tensor,
    ) -> Result<Vec<Tensor>> {
        // As in `hvp`, forward mode may come next, which would keep the tiles of three rules at once.
        if is_differentiating() && !trace::is_tracing() {
            let inputs = inputs(upstream, operands);
            return self.sum(|chunk| self.with_history(chunk, operands, inputs));
        }
        let kept: Vec<&Tensor> = [upstream].into_iter().chain(operands.listed()).collect();
        let tracked = |(nth, gradient): (usize, &Tensor)| {
            let chunks = self.clone();
            let apply = move |kept: &[Tensor], by_gradient: &Tensor| {
                chunks.second_order(nth, &kept[0], Operands::of(&kept[1..]), by_gradient)
            };
            let rule = Backward { is_linear: true, ..Backward::of(apply) };
            gradient.with_gradients(&kept, || Arc::new(rule))
        };
        // With their history, the sums would keep each value that they have had.
        let gradients = no_grad(|| self.by_tiles(operands, forward, upstream))?;
        gradients.iter().enumerate().map(tracked).collect()
    }

    fn by_tiles(
        &self,
        operands: Operands,
        forward: Forward,
        upstream: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let whole = Operands { queries: &unshared(operands.queries), ..operands };
        let means = &means(upstream, forward.results);
        let mut pace = Pace::new(self, whole.factors().chain([upstream, means]))?;
        let blocks = self.tile_counts().max().unwrap_or(0);
        let (mut by_keys, mut by_values) = (vec![None; blocks], vec![None; blocks]);
        let (mut by_queries, mut by_bias) = (Vec::new(), Vec::new());
        for (chunk, [total, peak]) in self.chunks.iter().zip(forward.rows) {
            let [upstream, mean] =
                [upstream, means].map(|all| all.slice(-2, chunk.queries.clone()));
            let (upstream, share) = (stacked(&upstream, whole.keys)?, total.recip());
            let (mut by_own, mut by_own_bias) = (None, Vec::new());
            for (nth, (tile, part)) in chunk.tiles(whole, self.block)?.into_iter().enumerate() {
                let operands @ Operands { queries, keys, values, mask } = part.operands();
                let [dq, dk, dv, by_scores] = transient(|| {
                    let factors = [&stacked(queries, keys)?, keys, values];
                    // The peaks and totals are those of scores that are rounded so.
                    let scores = autocast(self.narrow, || tile.scores(factors[0], operands))?;
                    let weights = &((scores - peak).exp() * &share);
                    let (scale, dropped) = (tile.scale, tile.dropped(weights)?);
                    let weighing =
                        Weighing { scale, weights, dropped: dropped.as_ref(), mean: &mean };
                    weighing.gradients(factors, &upstream)
                })?;
                accumulate(&mut by_own, unstacked(dq, queries)?)?;
                accumulate(&mut by_keys[nth], dk)?;
                accumulate(&mut by_values[nth], dv)?;
                if let Some(mask) = whole.bias().and(mask) {
                    by_own_bias.push(by_scores.sum_to(mask.shape()?)?);
                }
                let sums = by_keys.iter().chain(&by_values).chain([&by_own]).flatten();
                pace.count_tile(sums.chain(&by_queries).chain(&by_bias).chain(&by_own_bias))?;
            }
            by_queries.extend(by_own);
            by_bias.extend(whole.bias().map(|bias| joined(by_own_bias, bias, 1)).transpose()?);
        }

        let mut gradients = vec![Tensor::concat(by_queries, -2)];
        for (blocks, input) in [(by_keys, whole.keys), (by_values, whole.values)] {
            gradients.push(joined(blocks.into_iter().flatten().collect(), input, 2)?);
        }
        gradients.extend(whole.bias().map(|bias| joined(by_bias, bias, 2)).transpose()?);
        Ok(gradients)
    }

    /// The gradients of the `nth` of those, by the upstream and by each operand.
    fn second_order(
        &self,
        nth: usize,
        upstream: &Tensor,
        operands: Operands,
        by_gradient: &Tensor,
    ) -> Result<Vec<Tensor>> {
        self.sum(|chunk| {
            let gradient = |inputs: [&Tensor; 5]| {
                let all = self.with_history(chunk, operands, inputs);
                Tensor::carrying(all.map(|all| all[nth].clone()))
            };
            Ok(vjp(gradient, inputs(upstream, operands), by_gradient)?.1)
        })
    }

    /// One chunk's share of the gradients at these [`inputs`], from ordinary ops on its whole width.
    fn with_history(
        &self,
        chunk: &Chunk,
        operands: Operands,
        [upstream, others @ ..]: [&Tensor; 5],
    ) -> Result<[Tensor; 4]> {
        let attend = |[queries, keys, values, bias]: [&Tensor; 4]| {
            let mask = operands.bias().map_or(operands.mask, |_| Some(bias));
            let mut part =
                chunk.part(Operands { queries, keys, values, mask }, 0..chunk.tile.width)?;
            part.factors[0] = unshared(&part.factors[0]);
            autocast(self.narrow, || chunk.tile.attend(part.operands()))
        };
        let upstream = upstream.slice(-2, chunk.queries.clone());
        Ok(vjp(|all| Tensor::carrying(attend(all)), others, &upstream)?.1)
    }

    fn sum<const N: usize>(
        &self,
        terms: impl Fn(&Chunk) -> Result<[Tensor; N]>,
    ) -> Result<Vec<Tensor>> {
        let mut sums = terms(&self.chunks[0])?;
        for chunk in &self.chunks[1..] {
            sums.iter_mut().zip(terms(chunk)?).for_each(|(sum, term)| *sum += term);
        }
        Ok(sums.into())
    }
}

/// What the gradients depend on. Without a bias, the values stand in its place and go unread.
fn inputs<'t>(upstream: &'t Tensor, operands: Operands<'t>) -> [&'t Tensor; 5] {
    let Operands { queries, keys, values, .. } = operands;
    [upstream, queries, keys, values, operands.bias().unwrap_or(values)]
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
