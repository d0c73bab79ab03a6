//! The backward pass of chunked attention, which computes each tile's weights again.

use super::{Chunks, Forward, Pace, size, unshared};
use crate::graph::Backward;
use crate::ops::attention::tile::{Operands, Weighing, means, stacked, unstacked};
use crate::optim::autocast;
use crate::{Padding, Result, Tensor, no_grad, vjp};
use std::sync::Arc;

impl Chunks {
    /// Those of the queries, the keys, the values and any bias.
    pub(super) fn gradients(
        self: &Arc<Self>,
        operands: Operands,
        forward: Forward,
        upstream: &Tensor,
    ) -> Result<Vec<Tensor>> {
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
        let blocks = self.chunks.last().map_or(0, |last| last.tile.width.div_ceil(self.block));
        let (mut by_keys, mut by_values) = (vec![None; blocks], vec![None; blocks]);
        let (mut by_queries, mut by_bias) = (Vec::new(), Vec::new());
        for (chunk, [total, peak]) in self.chunks.iter().zip(forward.rows) {
            let [upstream, mean] =
                [upstream, means].map(|all| all.slice(-2, chunk.queries.clone()));
            let (upstream, share) = (stacked(&upstream, whole.keys)?, total.recip());
            let (mut by_own, mut by_own_bias) = (None, Vec::new());
            for (nth, (tile, part)) in chunk.tiles(whole, self.block)?.into_iter().enumerate() {
                let operands @ Operands { queries, keys, values, mask } = part.operands();
                let factors = [&stacked(queries, keys)?, keys, values];
                // The peaks and totals are those of scores that are rounded so.
                let scores = autocast(self.narrow, || tile.scores(factors[0], operands))?;
                let weights = &((scores - peak).exp() * &share);
                let (scale, dropped) = (tile.scale, tile.dropped(weights)?);
                let weighing = Weighing { scale, weights, dropped: dropped.as_ref(), mean: &mean };
                let [dq, dk, dv, by_scores] = weighing.gradients(factors, &upstream)?;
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

    /// The gradients of the `nth` of those, by the upstream and by each operand. They come from ordinary ops on
    /// each chunk's whole width, and so have gradients in turn.
    fn second_order(
        &self,
        nth: usize,
        upstream: &Tensor,
        operands: Operands,
        by_gradient: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let Operands { queries, keys, values, mask } = operands;
        let (has_bias, bias) = (operands.bias().is_some(), operands.bias().unwrap_or(values));
        let mut sums = [const { None }; 5];
        for chunk in &self.chunks {
            let attend = |[queries, keys, values, bias]: [&Tensor; 4]| {
                let mask = if has_bias { Some(bias) } else { mask };
                let whole = Operands { queries: &unshared(queries), keys, values, mask };
                let part = chunk.part(whole, 0..chunk.tile.width)?;
                autocast(self.narrow, || chunk.tile.attend(part.operands()))
            };
            let first = |[upstream, operands @ ..]: [&Tensor; 5]| {
                let upstream = upstream.slice(-2, chunk.queries.clone());
                let parts = vjp(|all| Tensor::carrying(attend(all)), operands, &upstream)?.1;
                Ok(parts[nth].clone())
            };
            let inputs = [upstream, queries, keys, values, bias];
            let terms = vjp(|all| Tensor::carrying(first(all)), inputs, by_gradient)?.1;
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum = Some(sum.take().map_or_else(|| term.clone(), |sum: Tensor| sum + &term));
            }
        }
        Ok(sums.into_iter().flatten().collect())
    }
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
