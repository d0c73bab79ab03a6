//! Initial values, mixed precision and fusion.

use super::assert_close;
use crate::harness::*;
use fusegrad::nn::*;

#[test]
fn initial_values_follow_pytorch() {
    let on = &device();
    let uniform: [(Box<dyn Module>, &str, f64); 7] = [
        (Box::new(Linear::new(16, 400, on)), "weight", 0.25),
        (Box::new(Linear::new(16, 400, on)), "bias", 0.25),
        (Box::new(Conv2d::new(8, 400, 2, on).groups(2)), "weight", 0.25),
        (Box::new(Conv1d::new(8, 400, 4, on).groups(2)), "bias", 0.25),
        (Box::new(Lstm::new(9, 16, on).layers(2)), "weight_ih_l1", 0.25),
        (Box::new(MultiheadAttention::new(24, 2, on)), "in_proj_weight", 0.25),
        (Box::new(MultiheadAttention::new(25, 5, on)), "out_proj.weight", 0.2),
    ];
    for (module, name, bound) in uniform {
        let values = read(&module.state_dict()[name]);
        for sign in [1.0, -1.0] {
            let largest = values.iter().fold(0.0, |largest: f64, x| largest.max(sign * x));
            assert!((0.95 * bound..=bound + 1e-7).contains(&largest), "{name}: {largest}");
        }
    }

    let table = Embedding::new(100, 40, on).padding_index(2).weight.value();
    assert!((read(&table.square().mean(..))[0] - 1.0).abs() < 0.1);
    assert_values(&table.slice(0, 2..3), &[0.0; 40]);
    let state = (BatchNorm::new(1, on), LayerNorm::new(1, on), MultiheadAttention::new(1, 1, on));
    for (name, tensor) in state.state_dict().iter().filter(|(name, _)| !name.contains("proj_w")) {
        let is_one = ["0.weight", "0.running_var", "1.weight"].contains(&name.as_str());
        let is_drawn = name == "2.out_proj.weight";
        assert!(is_drawn || read(tensor).iter().all(|&x| x == f64::from(is_one)), "{name}");
    }
}

#[test]
fn a_half_input_computes_in_its_type_with_f32_weights() -> Result<()> {
    #[derive(Module)]
    struct Model(Sequential, Lstm, Gru);

    let on = &device();
    let layers = Sequential::new()
        .then(Conv1d::new(3, 3, 3, on).padding(1).without_bias())
        .then(BatchNorm::new(3, on))
        .then(LayerNorm::new(4, on))
        .then(MultiheadAttention::new(4, 2, on))
        .then(RmsNorm::new(4, on))
        .then(GatedFfn::new(4, 4, on))
        .then(Linear::new(4, 4, on));
    let model = Model(layers, Lstm::new(4, 4, on), Gru::new(4, 4, on));
    let forward =
        |x: &Tensor| model.2.forward(&model.1.forward(&model.0.forward(x), None).0, None).0;
    let x = noise(&[2, 3, 4], 0, on);
    for dtype in [BF16, F16].into_iter().filter(|&dtype| runs(on, dtype)) {
        let y = forward(&x.cast(dtype));
        assert_eq!(y.dtype()?, dtype);
        assert_close(&y, &forward(&x), 8.0 * tolerance::ulp(1.0, dtype), "the output");
        AdamW::new(model.parameters(), 1e-3).step(y.cast(F32).sum(..).backward()?)?;
        for (name, tensor) in model.state_dict() {
            assert!(tensor.dtype()? == F32 || name.ends_with("tracked"), "{name}");
        }
    }
    Ok(())
}

#[test]
fn statistics_of_half_inputs_do_not_overflow() {
    let on = &device();
    if runs(on, F16) {
        let (norm, x) = (BatchNorm::new(1, on), upload(&[-1000.0, 1000.0], &[2, 1], F16, on));
        assert_values(&norm.forward(&x), &[-1.0, 1.0]);
        assert_near(&norm.state_dict()["running_var"], &[200_000.9]);
    }
}

#[test]
fn layers_fuse_with_what_follows_them() {
    let on = &device();
    let x = noise(&[4, 6, 8], 0, on);
    let kernels = |layer: &dyn Layer| launches(&[&no_grad(|| layer.forward(&x).relu())]);
    assert_eq!(kernels(&Linear::new(8, 5, on)), 1);
    assert_eq!(kernels(&LayerNorm::new(8, on)), 1);
    assert_eq!(kernels(&RmsNorm::new(8, on)), 1);
    assert_eq!(kernels(&GatedFfn::new(8, 5, on)), 3);
    let conv = Conv1d::new(6, 5, 3, on);
    assert_eq!(kernels(&conv), launches(&[&x.conv1d(&conv.weight.value(), Default::default())]));
}

#[test]
fn a_step_through_linear_layers_takes_the_kernels_of_plain_ops() -> Result<()> {
    let on = &device();
    let (x, layers) = (noise(&[4, 8], 0, on), [(); 2].map(|()| Linear::new(8, 8, on)));
    let kernels = |forward: &dyn Fn(&Linear, &Tensor) -> Tensor| {
        let mut optimizer = AdamW::new(layers.parameters(), 0.1);
        let loss = layers.iter().fold(x.clone(), |x, layer| forward(layer, &x).relu()).sum(..);
        let before = on.stats().kernels_launched;
        optimizer.step(loss.backward()?).map(|()| on.stats().kernels_launched - before)
    };
    let untransposed = |layer: &Linear, x: &Tensor| {
        x.matmul(&layer.weight.value()) + layer.bias.as_ref().unwrap().value()
    };
    assert_eq!(kernels(&Linear::forward)?, kernels(&untransposed)?);
    Ok(())
}

#[test]
fn a_long_sequence_takes_memory_in_proportion() -> Result<()> {
    let peak = |length| {
        let on = &device();
        let (layer, x) = (Lstm::new(4, 4, on), noise(&[8, length, 4], 0, on));
        let loss = layer.forward(&x, None).0.sum(..);
        Sgd::new(layer.parameters(), 0.1).step(loss.backward()?).map(|()| on.stats().peak_bytes)
    };
    assert!(peak(64)? < 6 * peak(16)?);
    Ok(())
}

#[test]
fn same_padding_puts_its_odd_zeros_at_the_end() -> Result<()> {
    let on = &device();
    let conv = Conv2d::new(1, 1, [2, 3], on).padding_same().dilation([1, 2]).without_bias();
    conv.weight.set(upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[1, 1, 2, 3], F32, on))?;
    let x = upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[1, 1, 2, 3], F32, on);
    assert_eq!(conv.forward(&x).shape()?, [1, 1, 2, 3]);
    assert_values(&conv.forward(&x), &[67.0, 29.0, 53.0, 26.0, 10.0, 16.0]);
    assert_gradcheck!(GradCheck::new().params(conv.parameters()), |[x]| conv.forward(x), [&x]);
    assert_error(conv.stride(2).forward(&x).check(), ErrorKind::Argument, &["stride of 1"]);
    Ok(())
}

#[test]
fn adaptive_windows_cover_their_share_of_the_input() -> Result<()> {
    let x = Tensor::arange(0, 20, 1, F32, &device()).reshape([1, 1, 4, 5]);
    let pool = |size: [usize; 2]| AdaptiveAvgPool2d::new(size).forward(&x);
    assert_eq!(pool([1, 1]).shape()?, [1, 1, 1, 1]);
    assert_near(&pool([1, 1]), &[9.5]);
    assert_near(&pool([2, 3]), &[3.0, 4.5, 6.0, 13.0, 14.5, 16.0]);
    let wider = AdaptiveAvgPool1d::new(3).forward(&vector(&[2.0, 4.0], x.device()?).unsqueeze(0));
    assert_near(&wider, &[2.0, 3.0, 4.0]);
    assert_gradcheck!(|[x]| AdaptiveAvgPool2d::new([2, 3]).forward(x), [&x]);
    assert_error(pool([0, 1]).check(), ErrorKind::Shape, &["empty"]);
    Ok(())
}
