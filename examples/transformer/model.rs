//! A decoder-only transformer: RMSNorm before each part, grouped attention with rotary positions,
//! and SwiGLU.

use fusegrad::Rope;
use fusegrad::nn::{Embedding, GatedFfn, KvCache, Linear, MultiheadAttention, RmsNorm};
use fusegrad::prelude::*;

const SIZE: usize = 96;
const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const HIDDEN: usize = 256;
const BLOCKS: usize = 3;

#[derive(Module)]
pub struct Transformer {
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
}

#[derive(Module)]
struct Block {
    attention_norm: RmsNorm,
    attention: MultiheadAttention,
    ffn_norm: RmsNorm,
    ffn: GatedFfn,
}

/// What each block has seen of a text.
pub type Caches = [KvCache; BLOCKS];

impl Transformer {
    pub fn new(characters: usize, on: &Device) -> Self {
        Self {
            embedding: Embedding::new(characters, SIZE, on),
            blocks: (0..BLOCKS).map(|_| Block::new(on)).collect(),
            norm: RmsNorm::new(SIZE, on),
            head: Linear::new(SIZE, characters, on),
        }
    }

    /// From tokens `[batch, length]` to the logits of each one's successor. With `caches`, the tokens
    /// follow those of earlier calls.
    pub fn forward(&self, tokens: &Tensor, mut caches: Option<&mut Caches>) -> Tensor {
        let mut x = self.embedding.forward(tokens);
        for (depth, block) in self.blocks.iter().enumerate() {
            x = block.forward(&x, caches.as_mut().map(|caches| &mut caches[depth]));
        }
        self.head.forward(&self.norm.forward(&x))
    }
}

impl Block {
    fn new(on: &Device) -> Self {
        let attention = MultiheadAttention::new(SIZE, HEADS, on).kv_heads(KV_HEADS).without_bias();
        Self {
            attention_norm: RmsNorm::new(SIZE, on),
            attention: attention.causal().rope(Rope::new()),
            ffn_norm: RmsNorm::new(SIZE, on),
            ffn: GatedFfn::new(SIZE, HIDDEN, on),
        }
    }

    fn forward(&self, x: &Tensor, cache: Option<&mut KvCache>) -> Tensor {
        let normalized = self.attention_norm.forward(x);
        let attended = match cache {
            Some(cache) => self.attention.decode(&normalized, cache),
            None => self.attention.forward(&normalized),
        };
        let x = x + attended;
        self.ffn.forward(&self.ffn_norm.forward(&x)) + x
    }
}
