//! Multi-head attention.

use super::weights::{Init, project};
use super::{Dropout, KvCache, Linear, Module, Visit, Visitor};
use crate::error::bail;
use crate::tensor::op;
use crate::{Attention, DType, Device, Param, Result, Rope, Tensor};

const NAME: &str = "MultiheadAttention";

/// Multi-head attention on `[batch, length, size]`, with the parameters of PyTorch's. The batch axis
/// is optional.
///
/// A mask broadcasts to `[batch, heads, queries, keys]`. Bools are **true where a query may see a
/// key**, as in [`Attention::mask`] and unlike in PyTorch's layer; floats are added to the scores.
#[derive(Debug, Module)]
pub struct MultiheadAttention {
    #[module(flatten)]
    weights: Weights,
    in_proj_bias: Option<Param>,
    /// The projection of the heads' results.
    pub out_proj: Linear,
    #[module(skip)]
    sizes: Sizes,
    is_causal: bool,
    rope: Option<Rope>,
    dropout: Dropout,
}

/// The weights for the queries, keys and values.
#[derive(Debug)]
enum Weights {
    /// In one matrix, if all take inputs of the same size.
    Joined(Param),
    Separate([Param; 3]),
}

impl Visit for Weights {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match self {
            Self::Joined(weight) => visitor.field("in_proj_weight", weight),
            Self::Separate(weights) => {
                for (part, weight) in ["q", "k", "v"].iter().zip(weights) {
                    visitor.field(format_args!("{part}_proj_weight"), weight);
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Sizes {
    /// Of what the queries, the keys and the values are made from.
    inputs: [usize; 3],
    heads: usize,
    kv_heads: usize,
}

impl Sizes {
    fn check(self) -> Result<()> {
        let Self { inputs: [size, ..], heads, kv_heads } = self;
        if size == 0 || !size.is_multiple_of(heads) {
            bail!(Argument, "the size {size} does not divide into {heads} heads");
        }
        if !heads.is_multiple_of(kv_heads) {
            bail!(Argument, "{heads} heads do not divide into groups for {kv_heads} KV heads");
        }
        Ok(())
    }

    fn head(self) -> usize {
        self.inputs[0] / self.heads.max(1)
    }

    /// The sizes of the queries, keys and values.
    fn outputs(self) -> [usize; 3] {
        [self.heads, self.kv_heads, self.kv_heads].map(|heads| heads.saturating_mul(self.head()))
    }

    /// Glorot's uniform weights, and a bias of zeros.
    fn draw(self, init: Init) -> (Weights, Param) {
        let init = init.unless(self.check());
        let glorot = |rows: usize, columns: usize| {
            let bound = (6.0 / (rows as f64 + columns as f64).max(1.0)).sqrt();
            init.uniform(&[rows, columns], bound)
        };
        let (inputs, outputs) = (self.inputs, self.outputs());
        let rows = outputs.into_iter().fold(0, usize::saturating_add);
        let weights = if inputs == [inputs[0]; 3] {
            Weights::Joined(glorot(rows, inputs[0]))
        } else {
            Weights::Separate([0, 1, 2].map(|nth| glorot(outputs[nth], inputs[nth])))
        };
        (weights, init.constant(&[rows], 0.0))
    }
}

impl MultiheadAttention {
    /// `heads` must divide `size`.
    #[track_caller]
    pub fn new(size: usize, heads: usize, device: &Device) -> Self {
        let sizes = Sizes { inputs: [size; 3], heads, kv_heads: heads };
        let (weights, bias) = sizes.draw(Init::on(device));
        let zeros = Init::on(device).constant(&[size], 0.0);
        Self {
            weights,
            in_proj_bias: Some(bias),
            out_proj: Linear { bias: Some(zeros), ..Linear::new(size, size, device) },
            sizes,
            is_causal: false,
            rope: None,
            dropout: Dropout::new(0.0),
        }
    }

    /// Lets a position see only itself and those before it.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// Gives keys and values fewer heads, each for as many consecutive heads of the queries. It draws
    /// the weights anew.
    #[must_use]
    #[track_caller]
    pub fn kv_heads(self, kv_heads: usize) -> Self {
        let sizes = Sizes { kv_heads, ..self.sizes };
        self.resized(sizes)
    }

    /// Sets the sizes of what keys and values are made from, PyTorch's `kdim` and `vdim`. It draws
    /// the weights anew.
    #[must_use]
    #[track_caller]
    pub fn context_sizes(self, keys: usize, values: usize) -> Self {
        let sizes = Sizes { inputs: [self.sizes.inputs[0], keys, values], ..self.sizes };
        self.resized(sizes)
    }

    #[track_caller]
    fn resized(self, sizes: Sizes) -> Self {
        let (weights, bias) = sizes.draw(Init::beside(&self.out_proj.weight));
        Self { weights, in_proj_bias: self.in_proj_bias.and(Some(bias)), sizes, ..self }
    }

    /// Rotates each head's queries and keys by their positions. Decoding starts them at the cache's
    /// length.
    #[must_use]
    pub fn rope(self, rope: Rope) -> Self {
        Self { rope: Some(rope), ..self }
    }

    /// Applies dropout to the attention weights in training.
    #[must_use]
    pub fn dropout(self, probability: f64) -> Self {
        Self { dropout: Dropout::new(probability), ..self }
    }

    /// Leaves out the biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Self-attention.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op(NAME, || self.mix(x, self.project_alone(x)?, None))
    }

    /// Self-attention under a mask.
    #[track_caller]
    pub fn forward_masked(&self, x: &Tensor, mask: &Tensor) -> Tensor {
        op(NAME, || self.mix(x, self.project_alone(x)?, Some(mask)))
    }

    /// Attention from `queries` to other `keys` and `values`, which are often one tensor.
    #[track_caller]
    pub fn cross(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        mask: Option<&Tensor>,
    ) -> Tensor {
        op(NAME, || self.mix(queries, self.project_each([queries, keys, values])?, mask))
    }

    /// Causal self-attention for positions that follow those in `cache`, which they are added to.
    /// Feed it the prompt, and then a position at a time. Gradients do not reach earlier calls.
    #[track_caller]
    pub fn decode(&self, x: &Tensor, cache: &mut KvCache) -> Tensor {
        op(NAME, || self.continued(x, None, cache))
    }

    /// As [`decode`](Self::decode), for prompts of several lengths that are padded on the left.
    /// `is_token` is bools `[batch, length]`; no later call sees a position where it is false.
    #[track_caller]
    pub fn decode_padded(&self, x: &Tensor, is_token: &Tensor, cache: &mut KvCache) -> Tensor {
        op(NAME, || self.continued(x, Some(is_token), cache))
    }

    fn mix(&self, x: &Tensor, projected: [Tensor; 3], mask: Option<&Tensor>) -> Result<Tensor> {
        let [queries, keys, values] = projected;
        let mut options = Attention::new().dropout(self.dropout.probability_now());
        if self.is_causal {
            options = options.causal();
        }
        if let Some(mask) = mask {
            if mask.rank()? == 3 {
                bail!(
                    Shape,
                    "the first axis of the mask {:?} could be the batch or the heads; give it four \
                     axes, [batch, heads, queries, keys]",
                    mask.shape()?
                );
            }
            options = options.mask(mask);
        }
        let [queries, keys] = match self.rope {
            Some(rope) if queries.shape()?[2] == keys.shape()?[2] => rope.apply([&queries, &keys]),
            Some(rope) => [queries.rope(rope), keys.rope(rope)],
            None => [queries, keys],
        };
        self.join_heads(&queries.attention(&keys, &values, options), x)
    }

    fn continued(
        &self,
        x: &Tensor,
        is_token: Option<&Tensor>,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        if !self.is_causal {
            bail!(Argument, "only `causal` attention can be continued from a cache");
        }
        let [queries, keys, values] = self.project_alone(x)?;
        let [batch, _, length, _] = queries.dims()?;
        if length == 0 {
            bail!(Shape, "the input {:?} has no positions to decode", x.shape()?);
        }
        if let Some(given) = is_token {
            let (dtype, shape, wanted) = (given.dtype()?, given.shape()?, x.shape()?);
            let wanted = &wanted[..wanted.len() - 1];
            if dtype != DType::Bool || shape != wanted {
                bail!(Shape, "`is_token` is {dtype} {shape:?}, but must be bool {wanted:?}");
            }
        }
        let [queries, keys] = match self.rope {
            Some(rope) => rope.start(cache.len()).apply([&queries, &keys]),
            None => [queries, keys],
        };
        let is_token = is_token.map(|is_token| is_token.reshape([batch, 1, length, 1]));
        let contents = cache.with([keys, values], is_token)?;

        let mut options =
            Attention::new().causal_from(cache.len()).dropout(self.dropout.probability_now());
        if let Some(is_token) = &contents.is_token {
            options = options.mask(&is_token.reshape([batch, 1, 1, is_token.shape()?[2]]));
        }
        let [keys, values] = &contents.entries;
        let result = self.join_heads(&queries.attention(keys, values, options), x)?;
        cache.store(contents);
        Ok(result)
    }

    /// The queries, keys and values of one tensor, from one product if that can be had.
    fn project_alone(&self, x: &Tensor) -> Result<[Tensor; 3]> {
        let Weights::Joined(weight) = &self.weights else {
            return self.project_each([x; 3]);
        };
        let bias = self.in_proj_bias.as_ref().map(Param::value);
        let all = self.split_heads(x, weight.value(), bias)?;
        let Sizes { heads, kv_heads, .. } = self.sizes;
        Ok(thirds(&all, 1, [heads, kv_heads, kv_heads]))
    }

    fn project_each(&self, inputs: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        let cut = |joined: &Param| thirds(&joined.value(), 0, self.sizes.outputs());
        let weights = match &self.weights {
            Weights::Joined(weight) => cut(weight),
            Weights::Separate(weights) => weights.each_ref().map(Param::value),
        };
        let biases = self.in_proj_bias.as_ref().map(cut);
        let [queries, keys, values] = [0, 1, 2].map(|nth| {
            let bias = biases.as_ref().map(|biases| biases[nth].clone());
            self.split_heads(inputs[nth], weights[nth].clone(), bias)
        });
        Ok([queries?, keys?, values?])
    }

    /// The projection of `x`, as `[batch, heads, length, head size]`.
    fn split_heads(&self, x: &Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        let (batch, length) = match *x.shape()? {
            [batch, length, _] => (batch, length),
            [length, _] => (1, length),
            ref shape => {
                bail!(Shape, "expected [batch, length, size] or [length, size], not {shape:?}")
            }
        };
        let (rows, head) = (weight.shape()?[0], self.sizes.head());
        let projected = project(x, weight, bias)?;
        projected.reshape([batch, length, rows / head, head]).transpose(1, 2).check()
    }

    /// The layer's result, in the shape of `x`.
    fn join_heads(&self, heads: &Tensor, x: &Tensor) -> Result<Tensor> {
        self.out_proj.forward(&heads.transpose(1, 2).reshape(x.shape()?)).check()
    }
}

/// Three consecutive slices of these sizes.
fn thirds(whole: &Tensor, axis: isize, [first, second, _]: [usize; 3]) -> [Tensor; 3] {
    let end = first.saturating_add(second);
    [whole.slice(axis, ..first), whole.slice(axis, first..end), whole.slice(axis, end..)]
}
