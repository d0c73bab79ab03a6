//! Every op, and which models take any batch size.

use super::Agreement::{self, Close, Exact};
use super::{export, rows};
use crate::harness::*;
use fusegrad::export::Onnx;
use fusegrad::{Attention, CrossEntropy, Padding, Reduction, Rope, Sampling};

fn assert_takes_any_batch(
    name: &str,
    agreement: Agreement,
    model: impl Fn(&Tensor) -> Vec<Tensor>,
) -> Result<()> {
    let summary = export(name, (Onnx::new(), agreement), rows(&device()), model)?;
    assert_eq!(summary.fixed_batch, None, "{name}");
    Ok(())
}

fn weights(shape: &[usize], beside: &Tensor) -> Tensor {
    noise(shape, 7, beside.device().unwrap())
}

fn batch_of(x: &Tensor) -> usize {
    x.shape().unwrap()[0]
}

#[test]
fn activations_and_their_gradients() -> Result<()> {
    assert_takes_any_batch("activations", Close, |x| {
        let x = x.requires_grad();
        let mut values = Activation::ALL.map(|activation| x.apply(activation)).to_vec();
        values.extend([x.leaky_relu(0.1), x.elu_with(0.5), x.pow(3), x.slice_step(1, 1.., -2)]);
        let gradients: Vec<Tensor> = values.iter().map(|y| gradient(y, &x)).collect();
        [values, gradients].concat()
    })
}

#[test]
fn arithmetic_in_every_type() -> Result<()> {
    if !runs(&device(), I64) {
        return Ok(());
    }
    let device = device();
    for &dtype in NUMBERS.iter().filter(|&&dtype| runs(&device, dtype)) {
        assert_takes_any_batch(&format!("arithmetic_{dtype}"), Exact, |x| {
            let a = (x * 50).cast(dtype);
            let b = a.flip(1);
            let mut outputs = vec![&a + &b, &a - &b, &a * &b, &a * 3, -&a, &a / &b];
            outputs.extend([a.abs(), a.sign(), a.relu(), a.maximum(&b), a.minimum(9)]);
            outputs.extend([a.clamp(2, 90), a.clamp(&b, 90), a.lt(&b).select(&a, 1)]);
            outputs.extend([a.eq(&b), a.ne(0), a.le(&b), a.gt(7), a.ge(&b), a.cast(Bool)]);
            outputs.extend([a.max(0), a.min_keepdim(1), a.argmax(1), a.argmin(..), a.cast(I8)]);
            outputs.extend([Tensor::concat([&a, &b], 0).t(), a.slice(1, 1..3).flatten()]);
            if !dtype.is_float() {
                outputs.extend([&a & &b, &a | 5, &a ^ &b, a.sum(1), a.matmul(&b.t())]);
                outputs.extend([a.clamp(0, 5).pow(3), a.mul_add(&b, 1)]);
            }
            // NumPy has no bf16.
            let savable = |y: Tensor| if y.dtype().unwrap() == BF16 { y.cast(F32) } else { y };
            outputs.into_iter().map(savable).collect()
        })?;
    }
    Ok(())
}

#[test]
fn bools_and_saturating_casts() -> Result<()> {
    if !runs(&device(), I64) {
        return Ok(());
    }
    assert_takes_any_batch("bools", Exact, |x| {
        let (a, b, wild) = (x.gt(0), x.abs().lt(2), x.lt(3).select(x * 1e19, NAN));
        let mut outputs = vec![&a & &b, &a | &b, &a ^ &b, !&a, a.eq(&b), a.select(&b, false)];
        outputs.extend([a.max(1), a.sum(0), a.cast(F32), wild.is_nan()]);
        outputs.extend(INTEGERS.iter().map(|&dtype| wild.cast(dtype)));
        outputs
    })
}

#[test]
fn views_and_indexing() -> Result<()> {
    if !runs(&device(), I64) {
        return Ok(());
    }
    assert_takes_any_batch("views", Exact, |x| {
        let (n, device, labels) = (batch_of(x), x.device().unwrap(), x.argmax_keepdim(1));
        let token = weights(&[1, 6], x).broadcast_to([n, 6]);
        vec![
            x.clone(),
            weights(&[2], x),
            x.reshape([-1, 2, 3]).permute([2, 0, 1]),
            x.reshape([3 * n, 2]),
            x.unsqueeze(0).broadcast_to([n, n, 6]).reshape([n, 2 * n, 3]),
            x.slice(0, 1..),
            x.slice(0, -1..),
            x.slice(0, ..2),
            x.flip(0),
            x.slice_step(1, 1..6, 2),
            x.slice(1, ..0).reshape([0, 5]),
            Tensor::concat([&token, x, &x.zeros_like()], 1),
            x + Tensor::arange(0, n, 1, F32, device).unsqueeze(1),
            x * Tensor::arange(0, 6, 1, F32, device),
            x.full_like(n),
            x.gather(1, &labels),
            x.index_select(0, &x.argmin(0)),
            weights(&[6, 5], x).index_select(0, &labels),
            x.scatter_add(1, &labels, &x.slice(1, ..1)),
        ]
    })
}

#[test]
fn reductions_and_products() -> Result<()> {
    if !runs(&device(), I64) {
        return Ok(());
    }
    assert_takes_any_batch("reductions", Close, |x| {
        let (cube, w) = (x.reshape([-1, 2, 3]), weights(&[3, 4], x));
        vec![
            x.sum(..).sum(0),
            x.mean(0),
            x.mean(..),
            cube.sum_keepdim([0, 2]),
            x.softmax(-1),
            x.log_softmax(0),
            x.cross_entropy(&x.argmin(1)),
            x.mul_add(x, 1),
            cube.matmul(&w),
            cube.matmul(&cube.t()),
            x.matmul(&weights(&[6], x)),
            x.matmul(&x.t()),
        ]
    })
}

#[test]
fn masks_padding_and_order() -> Result<()> {
    assert_takes_any_batch("order", Exact, |x| {
        let (cube, (values, indices)) = (x.reshape([-1, 2, 3]), x.sort(1, true));
        let paddings = [0.0, 1.5].map(Padding::Constant).into_iter();
        let paddings = paddings.chain([Padding::Reflect, Padding::Replicate, Padding::Circular]);
        let mut outputs: Vec<Tensor> = paddings.map(|padding| x.pad([2, 1], padding)).collect();
        outputs.extend([cube.tril(0), cube.triu(1), x.masked_fill(&x.gt(0), 9)]);
        outputs.extend([indices.one_hot(6, F32), indices.padding_mask(5), values, indices]);
        outputs.extend([x.round().argsort(1, false), x.topk(2, 1).0, x.bottomk(3, 1).1]);
        outputs.extend([x.sample(Sampling::greedy()), Tensor::stack(x.unbind(1).unwrap(), 0)]);
        outputs
    })
}

#[test]
fn layers() -> Result<()> {
    assert_takes_any_batch("layers", Close, |x| {
        let (square, long) = (weights(&[6, 6], x), x.matmul(&weights(&[6, 48], x)) * 0.25);
        let (queries, keys) = (long.reshape([-1, 4, 3, 4]), long.reshape([-1, 2, 6, 4]).tanh());
        let visible = x.gt(0).reshape([-1, 1, 1, 6]);
        vec![
            x.layer_norm(-1, 1e-5),
            x.rms_norm(-1, 1e-5),
            x.var(0, 1),
            x.std_keepdim(1, 0),
            x.cumsum(0),
            long.slice(1, 1..).cumsum(1),
            queries.rope(Rope::new().start(7)),
            queries.rope(Rope::new().interleaved()),
            queries.attention(&keys, &keys, Attention::new().causal()),
            queries.attention(&keys, &keys, Attention::new().causal_from(3).mask(&visible)),
            x.gated_ffn(&square, &square.t(), &square, Activation::Silu),
            x.rms_norm_matmul(&weights(&[6], x), &square, 1e-5),
        ]
    })
}

#[test]
fn attention_in_chunks() -> Result<()> {
    let device = device();
    device.override_thresholds(r#"{ "attention": { "chunkRows": 2, "chunkedUpTo": 2 } }"#)?;
    let summary = export("chunks", (Onnx::new(), Close), rows(&device), |x| {
        let x = x.reshape([-1, 1, 3, 2]);
        vec![x.attention(&x, &x, Attention::new().causal())]
    })?;
    assert_eq!(summary.fixed_batch, None);
    Ok(())
}

#[test]
fn losses() -> Result<()> {
    assert_takes_any_batch("losses", Close, |x| {
        let (y, labels) = (x.flip(1).softmax(1), x.sample(Sampling::greedy()).cast(I32));
        let options = CrossEntropy::new().ignore_index(-100).label_smoothing(0.1);
        let holed = labels.eq(0).select(-100, &labels);
        vec![
            x.cross_entropy_with(&holed, options.class_weights(&weights(&[6], x).abs())),
            x.cross_entropy(&y),
            x.nll_loss(&labels),
            x.mse_loss(&y, Reduction::Mean),
            x.l1_loss(&y, Reduction::Sum),
            x.huber_loss(&y, 1.0, Reduction::None),
            x.kl_div(&y, Reduction::BatchMean),
            x.binary_cross_entropy_with_logits(&y, Some(&weights(&[6], x)), Reduction::Mean),
        ]
    })
}

#[test]
fn a_model_that_is_tied_to_its_batch_size_says_where() -> Result<()> {
    type Model = fn(&Tensor) -> Tensor;
    let cases: [(&str, Model); 6] = [
        ("reshape", |x| x.reshape([4, 2, 3])),
        ("add", |x| x + weights(&[4, 6], x)),
        ("from_slice", |x| x * weights(&[batch_of(x), 1], x)),
        ("mul", |x| x * (1.0 / batch_of(x) as f64)),
        ("slice", |x| x.slice(0, ..batch_of(x) / 2)),
        ("neg", |x| if batch_of(x) == 4 { -x } else { x.abs() }),
    ];
    for (op, model) in cases {
        let settings = (Onnx::new(), Exact);
        let summary = export(&format!("tied_{op}"), settings, rows(&device()), |x| vec![model(x)])?;
        let reason = summary.fixed_batch.expect(op);
        assert!(reason.contains(&format!("{op}:")), "{reason}");
    }
    Ok(())
}

/// `one_hot` shows which index a runtime sees, where a lookup would fail.
#[test]
fn an_index_beyond_u32_does_not_wrap_into_range() -> Result<()> {
    let (device, folder) = (Device::cpu(), super::folder(Exact));
    let example = Tensor::from_slice(&[0i64, 1, 1, 0], [4], &device)?;
    Onnx::new().save(folder.join("far.onnx"), |[x]| x.one_hot(2, F32), [&example])?;
    let far = Tensor::from_slice(&[1i64, 1 << 32, 1 - (1 << 32), -1], [4], &device)?;
    let marks = upload(&[0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], &[4, 2], F32, &device);
    fusegrad::io::save(folder.join("far.npz"), [("4/input", far), ("4/0", marks)])
}
