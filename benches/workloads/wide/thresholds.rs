//! The registry's thresholds, each with the same work on both of its sides.

use super::{Bench, Case, causal_attention};
use crate::Step;
use fusegrad::prelude::*;

/// A case for each of two values of the threshold `key`.
fn pair(
    name: &str,
    key: &str,
    values: [u32; 2],
    build: impl Fn(&Bench) -> Result<Step> + Copy + 'static,
) -> [Case; 2] {
    values.map(|value| {
        let json =
            key.rsplit('.').fold(value.to_string(), |inner, part| format!("{{{part:?}:{inner}}}"));
        Case::new(format!("{name}/{key}={value}"), move |bench| {
            bench.device.override_thresholds(&json)?;
            build(bench)
        })
    })
}

fn rms_norm_matmul(b: &Bench) -> Result<Step> {
    let inputs = [b.fixed([1, 8192]), b.fixed([8192]), b.fixed([4096, 8192])];
    b.value(inputs, |[x, gain, weight]| x.rms_norm_matmul(gain, weight, 1e-6))
}

fn gated_ffn(b: &Bench, hidden: usize) -> Result<Step> {
    let shapes = [[1, 1024], [hidden, 1024], [hidden, 1024], [1024, hidden]];
    b.value(shapes.map(|shape| b.fixed(shape)), |[x, gate, up, down]| {
        x.gated_ffn(gate, up, down, Activation::Silu)
    })
}

fn attention(b: &Bench, length: usize) -> Result<Step> {
    b.value([(); 3].map(|()| b.fixed([1, 4, length, 64])), causal_attention)
}

fn rms_norm(b: &Bench) -> Result<Step> {
    b.value([b.fixed([4096, 256])], |[x]| x.rms_norm(-1, 1e-6))
}

pub fn thresholds() -> Vec<Case> {
    let pairs = [
        pair("rms_norm_matmul", "matmulRmsNorm.columnsUpTo", [4096, 0], rms_norm_matmul),
        pair("gated_ffn_1024", "ffn.multiOutputUpTo", [1 << 20, 0], |b| gated_ffn(b, 1024)),
        pair("gated_ffn_4096", "ffn.multiOutputUpTo", [1 << 20, 0], |b| gated_ffn(b, 4096)),
        pair("attention_1024", "attention.chunkRows", [256, 1024], |b| attention(b, 1024)),
        pair("attention_4096", "attention.chunkedUpTo", [2048, 4096], |b| attention(b, 4096)),
        pair("rms_norm", "rmsNorm.smallUpTo", [256, 255], rms_norm),
    ];
    pairs.into_iter().flatten().collect()
}
