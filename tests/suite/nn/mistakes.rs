//! Bad settings and bad inputs.

use crate::harness::*;
use fusegrad::ErrorKind::{Argument, DType, Index, Shape};
use fusegrad::nn::*;

#[test]
fn a_bad_input_names_the_layer_and_the_line() {
    let on = &device();
    let x = noise(&[2, 3, 4], 0, on);
    let fails = |y: Tensor, kind, parts: &[&str]| {
        assert_error(y.check(), kind, &[parts, &[file!()]].concat());
    };
    fails(Linear::new(5, 2, on).forward(&x), Shape, &["Linear", "5 features", "[2, 3, 4]"]);
    fails(Linear::new(4, 2, on).forward(&x.cast(I32)), DType, &["input is i32", "cast"]);
    fails(Conv1d::new(2, 2, 3, on).forward(&x), Shape, &["Conv1d", "3 channels"]);
    fails(Conv2d::new(2, 2, 5, on).forward(&x), Shape, &["Conv2d", "does not fit"]);
    fails(MaxPool2d::new(0).forward(&x), Argument, &["MaxPool2d"]);
    fails(LayerNorm::new(1, on).forward(&x), Shape, &["LayerNorm", "[1]", "[2, 3, 4]"]);
    fails(RmsNorm::new(3, on).forward(&x), Shape, &["RmsNorm", "[3]"]);
    fails(BatchNorm::new(4, on).forward(&x), Shape, &["4 channels on axis 1"]);
    fails(BatchNorm::new(3, on).momentum(2.0).forward(&x), Argument, &["momentum is 2"]);
    fails(BatchNorm::new(3, on).forward(&noise(&[1, 3], 0, on)), Shape, &["more than one value"]);
    fails(Embedding::new(3, 2, on).forward(&x), DType, &["Embedding", "integers"]);
    fails(Dropout::new(1.5).forward(&x), Argument, &["1.5"]);
    fails(Flatten.forward(&x.flatten()), Shape, &["batch axis"]);
    fails(GatedFfn::new(3, 2, on).forward(&x), Shape, &["GatedFfn", "[2, 3, 4]"]);
    fails(Gru::new(3, 2, on).forward(&x, None).1, Shape, &["Gru", "[batch, length, 3]"]);
    fails(Gru::new(4, 2, on).forward(&x, Some(&x)).0, Shape, &["[1, 2, 2], not [2, 3, 4]"]);
    fails(Lstm::new(4, 2, on).forward(&x.slice(1, ..0), None).0, Shape, &["at least 1"]);
    fails(Lstm::new(4, 2, on).layers(0).forward(&x, None).0, Argument, &["one layer"]);
    fails(Lstm::new(4, 2, on).layers(usize::MAX).forward(&x, None).0, Shape, &["too many"]);
    fails(AdaptiveAvgPool1d::new(usize::MAX).forward(&x), Shape, &["windows are too many"]);
    fails(Tensor::zeros([1; 16], U32, on).one_hot(2, F32), Shape, &["16"]);

    let (attention, mut cache) = (MultiheadAttention::new(4, 2, on), KvCache::new());
    fails(attention.forward(&x.flatten()), Shape, &["MultiheadAttention", "[24]"]);
    fails(attention.forward_masked(&x, &noise(&[2, 3, 3], 0, on)), Shape, &["four axes"]);
    fails(attention.decode(&x, &mut cache), Argument, &["causal"]);
    let attention = attention.causal();
    fails(attention.decode_padded(&x, &x, &mut cache), Shape, &["must be bool [2, 3]"]);
    attention.decode(&x, &mut cache).check().unwrap();
    fails(attention.decode(&x.slice(0, ..1), &mut cache), Shape, &["a batch of 2"]);
    assert_eq!(cache.len(), 3);
}

#[test]
fn a_bad_setting_is_the_error_of_the_result() {
    let on = &device();
    let x = noise(&[2, 3, 4], 0, on);
    let fails = |layer: &dyn Layer, kind, part: &str| {
        assert_error(layer.forward(&x).check(), kind, &[part, file!()]);
        assert!(layer.summary().to_string().contains(part));
    };
    fails(&Conv1d::new(3, 4, 1, on).groups(2), Argument, "do not make 2 groups");
    fails(&Conv1d::new(3, 4, 1, on).groups(0), Argument, "do not make 0 groups");
    fails(&MultiheadAttention::new(4, 3, on), Argument, "into 3 heads");
    fails(&MultiheadAttention::new(4, 0, on), Argument, "into 0 heads");
    fails(&MultiheadAttention::new(4, 4, on).kv_heads(3), Argument, "3 KV heads");
    fails(&Embedding::new(3, 2, on).padding_index(3), Index, "padding index 3");
    fails(&Linear::new(usize::MAX, 2, on), Shape, "too large");
}

#[test]
fn a_sequence_names_the_line_that_added_the_layer() {
    let on = &device();
    let model = Sequential::new().then(Linear::new(4, 3, on)).then(Activation::Relu);
    let (model, line) = (model.then(Linear::new(4, 2, on)), line!());
    let y = model.forward(&noise(&[2, 4], 0, on));
    assert_error(y.check(), Shape, &["Linear: expected 4", &format!("{}:{line}", file!())]);
}
