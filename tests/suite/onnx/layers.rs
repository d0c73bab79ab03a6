//! Layers.

use super::Agreement::Close;
use super::export;
use crate::harness::*;
use fusegrad::Rope;
use fusegrad::export::Onnx;
use fusegrad::nn::*;
use fusegrad::quant::{Observer, Scheme};

/// How often an exported file names an op's type, which is field 4 of a node.
fn count_of(op_type: &str, name: &str) -> usize {
    let path = format!("{}/onnx/close/{name}.onnx", env!("CARGO_TARGET_TMPDIR"));
    let field = [&[4 << 3 | 2, op_type.len() as u8], op_type.as_bytes()].concat();
    std::fs::read(path).unwrap().windows(field.len()).filter(|bytes| *bytes == field).count()
}

#[test]
fn convolution_and_pooling_are_single_ops() -> Result<()> {
    let on = &device();
    let strided = Conv2d::new(4, 6, [3, 2], on).stride([2, 1]).padding([1, 0]).dilation([1, 2]);
    let (strided, along) = (strided.groups(2), Conv1d::new(4, 2, 3, on).padding(2));
    let images = |batch| noise(&[batch, 4, 7, 6], batch as u64, on);
    let summary = export("windows", (Onnx::new(), Close), images, |x| {
        let (rows, one) = (x.sum(2), x.mean(0));
        vec![
            strided.forward(x),
            strided.forward(&one),
            along.forward(&rows),
            MaxPool2d::new(3).stride(2).padding(1).dilation([2, 1]).forward(x),
            MaxPool1d::new(2).forward(&rows),
            AvgPool2d::new([3, 2]).padding(1).forward(x),
            AvgPool2d::new(2).dilation(2).forward(&one),
        ]
    })?;
    assert_eq!(summary.fixed_batch, None);
    let counts = ["Conv", "MaxPool", "AveragePool", "MatMul"].map(|op| count_of(op, "windows"));
    assert_eq!(counts, [3, 2, 2, 0]);
    Ok(())
}

#[test]
fn a_quantized_network_is_codes_and_convolutions() -> Result<()> {
    let on = &device();
    let observer = Observer::new(Scheme::uint(8).affine(), [], on);
    let conv = Conv2d::new(2, 4, 3, on).padding(1).input_quantizer(observer);
    let model = Sequential::new()
        .then(conv.weight_quantizer(Scheme::int(4).per_channel(0)))
        .then(BatchNorm::new(4, on))
        .then(Activation::Relu)
        .then(MaxPool2d::new(2))
        .then(Flatten)
        .then(Dropout::new(0.5))
        .then(Linear::new(16, 3, on).weight_quantizer(|w: &Tensor| (w * 16).round() * 0.0625));
    let images = |batch| noise(&[batch, 2, 4, 4], batch as u64, on);
    eval([model.forward(&images(8))])?;
    model.eval();
    let summary =
        export("cnn", (Onnx::new().exact_ties(), Close), images, |x| vec![model.forward(x)])?;
    assert_eq!((summary.quantized_weights, summary.quantized_activations), (2, 1));
    assert_eq!((summary.fixed_batch, count_of("Conv", "cnn")), (None, 1));
    Ok(())
}

#[test]
fn sequence_layers_take_any_batch() -> Result<()> {
    let on = &device();
    let block = Sequential::new()
        .then(LayerNorm::new(8, on))
        .then(MultiheadAttention::new(8, 4, on).kv_heads(2).causal().rope(Rope::new()))
        .then(RmsNorm::new(8, on))
        .then(GatedFfn::new(8, 6, on));
    let (lstm, gru) = (Lstm::new(8, 3, on).bidirectional(), Gru::new(8, 3, on));
    let sequences = |batch| noise(&[batch, 3, 8], batch as u64, on);
    let summary = export("sequences", (Onnx::new(), Close), sequences, |x| {
        vec![block.forward(x), lstm.forward(x, None).0, gru.forward(x, None).1]
    })?;
    assert_eq!(summary.fixed_batch, None);
    Ok(())
}
