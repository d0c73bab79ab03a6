//! Attention: in one piece, in chunks of queries, and streamed over blocks of keys.

use super::*;
use fusegrad::optim::autocast;
use fusegrad::{Attention, hvp, vjp};

const WHOLE: &str = "{}";
const CHUNKED: &str = r#"{ "attention": { "chunkRows": 2 } }"#;
const STREAMED: &str = r#"{ "attention": { "chunkRows": 3, "chunkedUpTo": 4 } }"#;

fn operands(shape: [usize; 4], device: &Device) -> [Tensor; 3] {
    [0, 1, 2].map(|seed| noise(&shape, seed, device).requires_grad())
}

fn gradients(y: &Tensor, operands: &[Tensor; 3]) -> [Tensor; 3] {
    let all = y.square().sum(..).backward().unwrap();
    operands.each_ref().map(|operand| all.of(operand).unwrap())
}

/// A new device for each way, with its thresholds.
fn each_way() -> [(&'static str, Device); 3] {
    [WHOLE, CHUNKED, STREAMED].map(|way| {
        let device = device();
        device.override_thresholds(way).unwrap();
        (way, device)
    })
}

fn products(tensors: impl IntoIterator<Item = Tensor>) -> Result<usize> {
    let plan = explain(tensors)?;
    Ok(plan.kernels.iter().filter(|kernel| kernel.ops.contains(&"matmul".into())).count())
}

fn assert_matches_pytorch(way: &str) {
    let new = Attention::new;
    like_pytorch!(under way; "attention", q, k, v => q.attention(k, v, new()));
    like_pytorch!(under way; "attention_causal", q, k, v => {
        q.attention(k, v, new().causal().scale(0.3))
    });
    like_pytorch!(under way; "attention_cached", q, k, v, visible => {
        q.attention(k, v, new().causal_from(2).mask(visible))
    });
    like_pytorch!(under way; "attention_bias", q, k, v, bias => {
        q.attention(k, v, new().causal().mask(bias))
    });
    like_pytorch!(under way; "attention_key_bias", q, k, v, key_bias => {
        q.attention(k, v, new().mask(key_bias))
    });
}

#[test]
fn one_piece_matches_pytorch() {
    assert_matches_pytorch(WHOLE);
}

#[test]
fn chunks_match_pytorch() {
    assert_matches_pytorch(CHUNKED);
}

#[test]
fn streaming_matches_pytorch() {
    assert_matches_pytorch(STREAMED);
}

#[test]
fn each_threshold_changes_the_number_of_products() -> Result<()> {
    let device = device();
    let [q, k, v] = operands([1, 2, 6, 4], &device);
    for (rows, keys, tiles) in [(6, 1, 1), (5, 6, 2), (5, 5, 4)] {
        let json =
            format!(r#"{{ "attention": {{ "chunkRows": {rows}, "chunkedUpTo": {keys} }} }}"#);
        device.override_thresholds(&json)?;
        assert_eq!(products([q.attention(&k, &v, Attention::new())])?, 2 * tiles);
    }
    let no_rows = device.override_thresholds(r#"{ "attention": { "chunkRows": 0 } }"#);
    assert_error(no_rows, ErrorKind::Argument, &["attention.chunkRows"]);
    Ok(())
}

#[test]
fn a_tile_takes_five_products_backwards() -> Result<()> {
    let device = device();
    device.override_thresholds(STREAMED)?;
    let all @ [q, k, v] = &operands([1, 1, 6, 4], &device);
    assert_eq!(products(gradients(&q.attention(k, v, Attention::new()), all))?, 4 * (2 + 5));
    Ok(())
}

#[test]
fn a_short_sequence_takes_its_products_and_one_row_kernel_each_way() -> Result<()> {
    let device = device();
    let all @ [q, k, v] = &operands([2, 2, 24, 16], &device);
    let y = q.attention(k, v, Attention::new().causal());
    assert_eq!(kernels(&[&y]), 3);
    let [dq, dk, dv] = gradients(&y, all);
    assert_eq!(kernels(&[&y, &dq, &dk, &dv]), 3 + 5);
    Ok(())
}

#[test]
fn a_query_that_sees_nothing_gives_zeros() -> Result<()> {
    for (_, device) in each_way() {
        let all @ [q, k, v] = &operands([1, 1, 5, 2], &device);
        let visible = vector(&[1.0, 0.0, 1.0, 1.0, 1.0], &device).unsqueeze(1);
        for mask in [visible.ne(0), visible.log()] {
            let y = q.attention(k, v, Attention::new().mask(&mask));
            let [dq, dk, dv] = gradients(&(&y + 1), all);
            assert_values(&Tensor::concat([&y, &dq], -1).slice(2, 1..2), &[0.0; 4]);
            assert!([dk, dv].iter().flat_map(read).all(|value| value.is_finite() && value != 0.0));
        }
        let none = k.slice(2, ..0);
        assert_values(&q.attention(&none, &none, Attention::new()), &[0.0; 10]);
    }
    Ok(())
}

#[test]
fn the_backward_pass_drops_what_the_forward_pass_did() -> Result<()> {
    for (way, device) in each_way() {
        let [q, k, v] = &operands([1, 2, 7, 2], &device);
        let options = || Attention::new().causal().dropout(0.5);
        assert_gradcheck!(|[q, k, v]| q.attention(k, v, options()), [q, k, v]);

        // With these values, the result is the weights.
        let unit = Tensor::ones([1, 2, 7, 7], F32, &device).tril(0).triu(0);
        let plain = read(&q.attention(k, &unit, Attention::new()));
        let dropped = read(&q.attention(k, &unit, Attention::new().dropout(0.5)));
        let expected = dropped.iter().zip(plain).map(|(&d, p)| if d == 0.0 { d } else { 2.0 * p });
        assert_within(&dropped, &expected.collect::<Vec<_>>(), &|_| 1e-6, way);
        assert!((25..74).contains(&dropped.iter().filter(|&&weight| weight == 0.0).count()));
    }
    Ok(())
}

#[test]
fn gradients_have_gradients() -> Result<()> {
    for (way, device) in each_way() {
        let [q, k, v] = &operands([1, 2, 6, 2], &device);
        let (k, v, bias) = (&k.slice(1, ..1), &v.slice(1, ..1), &noise(&[6, 6], 3, &device));
        let first = |all: [&Tensor; 4]| {
            let attend = |[q, k, v, bias]: [&Tensor; 4]| {
                q.attention(k, v, Attention::new().causal().mask(bias)).sin()
            };
            let parts = vjp(attend, all, &all[0].cos()).unwrap().1;
            Tensor::concat(parts.map(|part| part.reshape([-1])), 0)
        };
        assert_gradcheck!(first, [q, k, v, bias]);

        // Outside a trace, `hvp` takes another way to the first gradients.
        let loss =
            |[q, k]: [&Tensor; 2]| q.attention(k, v, Attention::new().mask(bias)).sin().sum(..);
        let found = loss([q, k]).backward()?;
        let along = (found.of(q)? * q.detach()).sum(..) + (found.of(k)? * k.detach()).sum(..);
        let (twice, [product, _]) = (along.backward()?.of(q)?, hvp(loss, [q, k], [q, k])?.1);
        assert_within(&read(&product), &read(&twice), &|_| 1e-4, way);
    }
    Ok(())
}

/// The logarithm of a row's sum would be lost beside its peak.
#[test]
fn a_huge_bias_on_a_whole_row_leaves_its_weights_summing_to_one() -> Result<()> {
    for (_, device) in each_way() {
        let [q, k, v] = &operands([1, 1, 6, 2], &device);
        let bias = Tensor::ones([6, 6], F32, &device) * -1e30;
        let y = q.attention(k, v, Attention::new().mask(&bias));
        assert_values(&y.sum(..).backward()?.of(v)?, &[1.0; 12]);
    }
    Ok(())
}

#[test]
fn the_backward_pass_rounds_large_scores_as_the_forward_pass_did() -> Result<()> {
    for (narrow, size) in [(F32, 1e3), (DType::BF16, 16.0), (DType::F16, 16.0)] {
        let device = device();
        device.override_thresholds(STREAMED)?;
        let [q, k, v] = &operands([1, 1, 24, 24], &device);
        let (q, k) = (q * size, k * size);
        eval([&q, &k])?;
        let y = autocast(narrow, || q.t().attention(&k, v, Attention::new()));
        // Each row's weights add up to 1.
        let totals = read(&y.sum(..).backward()?.of(v)?.mean(-2));
        assert_within(&totals, &[1.0; 24], &|_| 1e-5, &narrow.to_string());
    }
    Ok(())
}

#[test]
fn a_new_offset_reuses_the_plan() {
    let device = device();
    let [q, k, v] = operands([1, 2, 6, 4], &device);
    let q = noise(&[1, 4, 1, 4], 9, &device) + q.detach().sum(..);
    eval([&q]).unwrap();
    assert_one_plan(&device, |step| q.attention(&k, &v, Attention::new().causal_from(step)));
}

#[test]
fn memory_is_linear_in_the_length() -> Result<()> {
    type Step = fn(&Tensor, &[Tensor; 3]) -> Result<()>;
    let together: Step = |y, all| eval(gradients(y, all));
    let one_by_one: Step = |y, all| {
        eval([y])?;
        gradients(y, all).iter().try_for_each(|gradient| eval([gradient]))
    };
    let without_history: Step = |y, all| {
        let loss = y.square().sum(..);
        let found = no_grad(|| loss.backward())?;
        all.iter().try_for_each(|operand| eval([found.of(operand)?]))
    };
    let inference: Step = |y, _| eval([y.detach().sum(..)]);
    let (new, streamed) = (Attention::new, 64);
    let cases = [
        (new(), 2048, together),
        (new().causal(), streamed, together),
        (new().causal().dropout(0.1), 2048, one_by_one),
        (new(), streamed, inference),
        (new(), 2048, without_history),
        // More tiles than the graph leaves pending.
        (new(), 8, without_history),
        (new().causal(), 4, together),
    ];
    // A software adapter takes many seconds over each.
    for (options, keys, step) in cases.into_iter().take(if is_wgpu() { 2 } else { usize::MAX }) {
        let peaks = [128, 256, 512].map(|length| {
            let device = device();
            let json =
                format!(r#"{{ "attention": {{ "chunkRows": 32, "chunkedUpTo": {keys} }} }}"#);
            device.override_thresholds(&json).unwrap();
            let all @ [q, k, v] = &operands([4, 6, length, 4], &device);
            step(&q.attention(k, v, options.clone()), all).unwrap();
            device.stats().peak_bytes as f64
        });
        assert!(peaks[2] < 4.4 * peaks[0] && peaks[2] < 2.2 * peaks[1], "{peaks:?}: {options:?}");
    }
    Ok(())
}

#[test]
fn operands_that_do_not_fit_are_named() {
    let device = device();
    let [q, k, v] = &operands([2, 4, 5, 6], &device);
    let (new, three_heads) = (Attention::new, k.slice(1, ..3));
    for (result, part) in [
        (q.attention(&k.slice(3, ..2), v, new()), "differ in size"),
        (q.attention(k, &v.slice(2, ..2), new()), "keys and values"),
        (q.attention(&three_heads, &three_heads, new()), "do not divide"),
        (q.slice(0, ..1).attention(k, v, new()), "batch"),
        (q.attention(k, v, new().mask(&noise(&[2, 5], 0, &device))), "[2, 4, 5, 5]"),
    ] {
        assert_error(result.check(), ErrorKind::Shape, &["attention", part]);
    }
}
