//! The KV cache.

use super::{assert_close, rounding_share};
use crate::harness::*;
use fusegrad::Rope;
use fusegrad::nn::*;

fn layer(device: &Device) -> MultiheadAttention {
    MultiheadAttention::new(8, 4, device).kv_heads(2).causal().rope(Rope::new())
}

#[test]
fn decoding_in_pieces_gives_what_the_whole_does() {
    let device = device();
    let (layer, x) = (layer(&device), noise(&[2, 11, 8], 0, &device));
    let mut cache = KvCache::with_capacity(4);
    for _ in 0..2 {
        let pieces = [0..3, 3..4, 4..5, 5..10, 10..11]
            .map(|positions| layer.decode(&x.slice(1, positions), &mut cache));
        assert_close(&Tensor::concat(pieces, 1), &layer.forward(&x), rounding_share(), "pieces");
        assert_eq!(cache.len(), 11);
        cache.clear();
    }
}

#[test]
fn a_clone_of_a_cache_goes_on_by_itself() {
    let device = device();
    let (layer, x) = (layer(&device), noise(&[4, 8], 0, &device));
    let mut cache = KvCache::new();
    read(&layer.decode(&x.slice(0, ..3), &mut cache));
    let mut other = cache.clone();
    for seed in 1..3 {
        read(&layer.decode(&noise(&[1, 8], seed, &device), &mut other));
    }
    let last = layer.decode(&x.slice(0, 3..), &mut cache);
    assert_close(&last, &layer.forward(&x).slice(0, 3..), rounding_share(), "the last position");
}

#[test]
fn padding_on_the_left_is_never_seen() {
    let device = device();
    let (layer, x) = (layer(&device), noise(&[2, 6, 8], 0, &device));
    let is_token = upload(&[1.0, 1.0, 1.0, 0.0, 0.0, 1.0], &[2, 3], Bool, &device);
    let mut cache = KvCache::with_capacity(4);
    let prompts = layer.decode_padded(&x.slice(1, ..3), &is_token, &mut cache);
    let rest = [3, 4, 5].map(|nth| layer.decode(&x.slice(1, nth..=nth), &mut cache));
    let decoded = Tensor::concat([&prompts].into_iter().chain(&rest), 1);
    for (item, start) in [(0, 0), (1, 2)] {
        let tokens = |all: &Tensor| all.slice(0, item..=item).slice(1, start..);
        assert_close(&tokens(&decoded), &layer.forward(&tokens(&x)), rounding_share(), "tokens");
    }
}

#[test]
fn gradients_reach_the_new_keys_and_values() {
    let device = device();
    let (layer, x) = (layer(&device), noise(&[1, 3, 8], 0, &device).requires_grad());
    let decoded = layer.decode(&x, &mut KvCache::with_capacity(4));
    let [ours, whole] = [decoded, layer.forward(&x)].map(|y| gradient(&y.sin(), &x));
    assert_close(&ours, &whole, rounding_share(), "the gradient");
}

#[test]
fn steps_share_their_plans_whether_or_not_they_are_read() -> Result<()> {
    for is_read in [true, false] {
        let device = device();
        let mut layers = [(); 2].map(|()| (layer(&device), KvCache::new()));
        let mut x = noise(&[1, 1, 8], 0, &device);
        let mut run = |steps| {
            for _ in 0..steps {
                for (layer, cache) in &mut layers {
                    x = no_grad(|| layer.decode(&x, cache).tanh());
                }
                if is_read {
                    eval([&x])?;
                }
            }
            Result::<_>::Ok(device.stats())
        };
        let (early, late) = (run(6)?, run(50)?);
        assert_eq!(late.plans_built, early.plans_built);
        assert!(
            !is_read || late.plans_reused - early.plans_reused == 50,
            "a step is one evaluation"
        );
        assert_eq!((late.bytes_in_use, late.graph_nodes), (early.bytes_in_use, early.graph_nodes));
        // The cache doubles once, which takes plans for that step and for those after it.
        assert!(run(70)?.plans_built <= 3 * early.plans_built);
    }
    Ok(())
}
