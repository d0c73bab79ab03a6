//! Scaled dot-product attention.

mod chunks;
mod tile;

use super::dropout::Dropout;
use crate::error::bail;
use crate::tensor::{op, shape};
use crate::{DType, Result, Tensor};
use chunks::Chunks;
use fusegrad_kernels::Shape;
use tile::{Operands, Tile};

/// The options of [`Tensor::attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f64>,
    sight: Sight,
    mask: Option<Tensor>,
    dropout: f64,
}

/// Which keys a query sees, by their positions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Sight {
    #[default]
    All,
    Causal,
    /// The offset changes from step to step, so no shape may depend on it.
    CausalFrom(usize),
}

impl Attention {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the scores are multiplied by; 1 / √size by default.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Query `i` sees the keys up to and including `i`.
    pub fn causal(self) -> Self {
        Self { sight: Sight::Causal, ..self }
    }

    /// Query `i` sees the keys up to and including `offset + i`: for a KV cache that held `offset`
    /// tokens before these. A new offset reuses the plan.
    pub fn causal_from(self, offset: usize) -> Self {
        Self { sight: Sight::CausalFrom(offset), ..self }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`. Bools are true where a query may
    /// see a key, as in PyTorch's `scaled_dot_product_attention`. Floats are added to the scaled
    /// scores, and get a gradient. It applies on top of a causal mask.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Applies [`Tensor::dropout`] to the attention weights.
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: p, ..self }
    }
}

impl Tensor {
    /// softmax(self · keysᵀ · scale + mask) · values, for queries `[batch, heads, length, size]`. There
    /// may be any number of batch axes, or no axis but the last two.
    ///
    /// Keys and values may have fewer heads, each of which serves as many consecutive heads of the
    /// queries. A query whose keys are all masked gives zeros, and has a zero gradient. Half types
    /// compute in f32. Memory grows linearly with the lengths, in the backward pass too.
    #[track_caller]
    pub fn attention(&self, keys: &Self, values: &Self, options: Attention) -> Self {
        op("attention", || {
            let scores = score_shape(self, keys, values)?;
            let (rank, device) = (scores.len(), self.device()?);
            shape::check_pieces(scores[rank - 2], "queries")?;
            shape::check_pieces(scores[rank - 1], "keys")?;
            let size = self.shape()?[rank - 1];
            let scale = options.scale.unwrap_or_else(|| (size.max(1) as f64).sqrt().recip());
            if !scale.is_finite() {
                bail!(Argument, "the scale is {scale}, but must be finite");
            }
            let (sight, dropout) = (options.sight, Dropout::new(options.dropout, device)?);
            let width = scores[rank - 1];
            let whole = Tile { scale, sight, dropout, first_query: 0, first_key: 0, width };
            let thresholds = device.thresholds().attention;
            let is_whole = scores[rank - 2] <= thresholds.chunk_rows || scores.contains(&0);
            self.widened(|queries| {
                let dtype = queries.dtype()?;
                let mask = options.mask.map(|mask| fitted(&mask, &scores, dtype)).transpose()?;
                let (keys, values) = (&keys.cast(dtype), &values.cast(dtype));
                let operands = Operands { queries, keys, values, mask: mask.as_ref() };
                match is_whole {
                    true => whole.attend(operands),
                    false => {
                        Chunks::new(whole, scores[rank - 2], thresholds, device).attend(operands)
                    }
                }
            })
        })
    }
}

/// `[.., heads, queries, keys]`, if the operands fit each other.
fn score_shape(queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Shape> {
    let [queries, keys, values] = [queries.handle()?, keys.handle()?, values.handle()?];
    queries.expect_float()?;
    queries.expect_same_dtype(keys)?;
    queries.expect_same_dtype(values)?;
    let (q, k, v) = (&queries.shape, &keys.shape, &values.shape);
    let (rank, batch) = (q.len(), q.len().saturating_sub(3));
    let problem = if rank < 2 || k.len() != rank || v.len() != rank {
        "each must be [.., heads, length, size], with as many axes"
    } else if q[rank - 1] != k[rank - 1] {
        "queries and keys differ in size"
    } else if k[..rank - 1] != v[..rank - 1] {
        "keys and values differ in more than their size"
    } else if q[..batch] != k[..batch] {
        "their batch axes differ"
    } else if rank > 2 && !q[batch].is_multiple_of(k[batch]) {
        "the heads of the keys do not divide those of the queries"
    } else {
        let mut shape = q.clone();
        shape[rank - 1] = k[rank - 2];
        return Ok(shape);
    };
    bail!(Shape, "the queries are {q:?}, the keys {k:?} and the values {v:?}: {problem}")
}

/// A mask with at least two axes, as bools or in `dtype`.
fn fitted(mask: &Tensor, scores: &[usize], dtype: DType) -> Result<Tensor> {
    let shape = mask.shape()?;
    if !shape::expands(shape, scores) {
        bail!(Shape, "a mask of {shape:?} does not broadcast to the scores, which are {scores:?}");
    }
    let mask = mask.reshape(shape::broadcast(shape, &[1, 1])?);
    match mask.dtype()? {
        DType::Bool => Ok(mask),
        given if given.is_float() => Ok(mask.cast(dtype)),
        given => bail!(DType, "a mask is bools or floats, not {given}; compare it, as in `.ne(0)`"),
    }
}
