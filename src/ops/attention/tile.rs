//! Attention of some consecutive queries to some consecutive keys.

use super::Sight;
use crate::graph::{Backward, Words};
use crate::ops::dropout::Dropout;
use crate::{DType, Result, Tensor, no_grad};
use fusegrad_kernels::Shape;
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Operands<'t> {
    pub queries: &'t Tensor,
    pub keys: &'t Tensor,
    pub values: &'t Tensor,
    pub mask: Option<&'t Tensor>,
}

impl<'t> Operands<'t> {
    pub fn factors(self) -> impl Iterator<Item = &'t Tensor> {
        [self.queries, self.keys, self.values].into_iter()
    }

    pub fn listed(self) -> impl Iterator<Item = &'t Tensor> {
        self.factors().chain(self.mask)
    }

    /// The reverse of [`listed`](Self::listed).
    pub fn of(listed: &'t [Tensor]) -> Self {
        Self { queries: &listed[0], keys: &listed[1], values: &listed[2], mask: listed.get(3) }
    }

    /// The mask, if it has a gradient.
    pub fn bias(self) -> Option<&'t Tensor> {
        self.mask.filter(|mask| mask.is_tracked())
    }
}

/// A part of the matrix of scores, and how its weights are made.
#[derive(Clone, Copy)]
pub struct Tile {
    pub scale: f64,
    pub sight: Sight,
    pub dropout: Option<Dropout>,
    pub first_query: usize,
    pub first_key: usize,
    /// How many keys its queries have in all.
    pub width: usize,
}

impl Tile {
    /// The result for a tile that has the whole width.
    pub fn attend(self, operands: Operands) -> Result<Tensor> {
        let Operands { queries, keys, values, mask } = operands;
        let stacked_queries = stacked(queries, keys)?;
        let scores = self.scores(&stacked_queries, operands)?;
        let weights = match mask {
            _ if self.width == 0 => scores,
            // Every query sees the first key.
            None => {
                let powers = (&scores - no_grad(|| scores.max_keepdim(-1))).exp();
                &powers / powers.sum_keepdim(-1)
            }
            Some(_) => {
                let powers = (&scores - no_grad(|| finite(&scores.max_keepdim(-1)))?).exp();
                &powers / nonzero(&powers.sum_keepdim(-1))
            }
        };
        let dropped = self.dropped(&weights)?;
        let result = stacked(dropped.as_ref().unwrap_or(&weights), keys)?.matmul(values);

        let bias = operands.bias();
        let mut kept: SmallVec<&Tensor, 7> = [&stacked_queries, keys, values].into();
        kept.extend(bias.into_iter().chain([&result, &weights]).chain(&dropped));
        let (scale, has_bias) = (self.scale, bias.is_some());
        let result = result.with_gradients(&kept, || {
            let identity =
                Some(Words::of((Self::gradients as *const (), scale.to_bits(), has_bias)));
            let apply =
                move |kept: &[Tensor], g: &Tensor| Self::gradients(scale, has_bias, kept, g);
            Arc::new(Backward { identity, ..Backward::of(apply) })
        })?;
        unstacked(result, queries)
    }

    /// The gradients of what [`attend`](Self::attend) keeps first: stacked queries, keys, values and
    /// a bias.
    fn gradients(
        scale: f64,
        has_bias: bool,
        kept: &[Tensor],
        upstream: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let ([queries, keys, values, ..], [result, weights, dropped @ ..]) =
            (kept, &kept[3 + usize::from(has_bias)..])
        else {
            unreachable!("all of these are kept")
        };
        let mean = &unstacked(means(upstream, result), weights)?;
        let weighing = Weighing { scale, weights, dropped: dropped.first(), mean };
        let all = weighing.gradients([queries, keys, values], upstream)?;
        Ok(all.into_iter().take(3 + usize::from(has_bias)).collect())
    }

    /// The scaled scores, with −∞ where a query does not see a key.
    pub fn scores(self, stacked_queries: &Tensor, operands: Operands) -> Result<Tensor> {
        let products = unstacked(stacked_queries.matmul(&operands.keys.t()), operands.queries)?;
        let scores = match operands.mask {
            None => products * self.scale,
            Some(visible) if visible.dtype()? == DType::Bool => {
                visible.select(products * self.scale, f64::NEG_INFINITY)
            }
            Some(bias) => products.mul_add(self.scale, bias),
        };
        let &[.., queries, keys] = scores.shape()? else { unreachable!("a product has two axes") };
        let lead = self.first_query as i128 - self.first_key as i128;
        let diagonal = match self.sight {
            Sight::CausalFrom(offset) => Some(lead + offset as i128),
            Sight::Causal if lead + 1 < keys as i128 => (lead != 0).then_some(lead),
            Sight::Causal | Sight::All => return Ok(scores),
        };
        let visible = Tensor::lower_triangle([queries, keys], diagonal, scores.device()?)?;
        Ok(visible.select(scores, f64::NEG_INFINITY))
    }

    /// The weights after dropout, if there is any.
    pub fn dropped(self, weights: &Tensor) -> Result<Option<Tensor>> {
        let Some(dropout) = self.dropout else { return Ok(None) };
        let mut rows = Shape::from(weights.shape()?);
        let count = std::mem::replace(rows.last_mut().expect("weights have two axes"), self.width);
        let keys = self.first_key..self.first_key + count;
        let positions = Tensor::positions(&rows, weights.device()?)?.slice(-1, keys);
        dropout.apply(weights, &positions).map(Some)
    }
}

/// What a tile's gradients take besides its operands.
pub struct Weighing<'t> {
    pub scale: f64,
    pub weights: &'t Tensor,
    pub dropped: Option<&'t Tensor>,
    /// The tile's part of the [`means`].
    pub mean: &'t Tensor,
}

impl Weighing<'_> {
    /// Those of the queries, the keys, the values and the scores. Queries and upstream are [`stacked`].
    pub fn gradients(
        self,
        [queries, keys, values]: [&Tensor; 3],
        upstream: &Tensor,
    ) -> Result<[Tensor; 4]> {
        let Self { scale, weights, dropped, mean } = self;
        let by_weights = unstacked(upstream.matmul(&values.t()), weights)?;
        // A hidden key has no weight, so its score gets no gradient without being masked again.
        let by_scores = match dropped {
            Some(dropped) => by_weights * dropped - mean * weights,
            None => (by_weights - mean) * weights,
        };
        let by_products = stacked(&(&by_scores * scale), keys)?;
        let by_values = stacked(dropped.unwrap_or(weights), keys)?.t().matmul(upstream);
        Ok([by_products.matmul(keys), by_products.t().matmul(queries), by_values, by_scores])
    }
}

/// Softmax's gradient needs Σ weight·gradient over each row. That sum is also one over the row of the
/// result, which is shorter, and leaves the rest to a product's epilogue.
pub fn means(upstream: &Tensor, result: &Tensor) -> Tensor {
    (upstream * result).sum_keepdim(-1)
}

/// `x` with the heads of `shared`: those that share one of them are stacked into a taller matrix.
/// So keys and values are not repeated, and their gradients need no sum.
pub fn stacked(x: &Tensor, shared: &Tensor) -> Result<Tensor> {
    let (mut shape, shared) = (Shape::from(x.shape()?), shared.shape()?);
    match shape.len().checked_sub(3) {
        Some(heads) if shape[heads] != shared[heads] => {
            shape[heads + 1] *= shape[heads] / shared[heads];
            shape[heads] = shared[heads];
            Ok(x.reshape(shape))
        }
        _ => Ok(x.clone()),
    }
}

/// The reverse of [`stacked`]: `x` with the heads and rows of `model`.
pub fn unstacked(x: Tensor, model: &Tensor) -> Result<Tensor> {
    let (mut shape, last) = (Shape::from(model.shape()?), x.rank()? - 1);
    shape[last] = x.shape()?[last];
    Ok(if shape[..] == *x.shape()? { x } else { x.reshape(shape) })
}

/// A row's maximum, raised from −∞ so that a row with nothing visible has powers of 0, not NaN.
pub fn finite(peak: &Tensor) -> Result<Tensor> {
    Ok(peak.maximum(if peak.dtype()? == DType::F64 { f64::MIN } else { f32::MIN.into() }))
}

/// A row's sum of powers as a divisor. It is at least 1, unless nothing is visible.
pub fn nonzero(total: &Tensor) -> Tensor {
    total.maximum(0.5)
}
