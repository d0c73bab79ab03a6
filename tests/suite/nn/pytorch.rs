//! Each layer against PyTorch, from the state dicts of `scripts/fixtures/layers.py`, and against
//! central differences.

use super::{assert_close, rounding_share};
use crate::harness::*;
use fusegrad::Rope;
use fusegrad::io::{self, Tensors};
use fusegrad::nn::*;

/// The fixture's tensors below `prefix`, without it. They are on the host, which has i64.
fn fixture(prefix: &str) -> Result<Tensors> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/layers.safetensors");
    let tensors = io::load(path, &Device::cpu())?.into_iter();
    Ok(tensors.filter_map(|(name, x)| Some((name.strip_prefix(prefix)?.into(), x))).collect())
}

fn check<M: Module, const N: usize, const OUTPUTS: usize>(
    case: &str,
    make: impl FnOnce(&Device) -> M,
    call: impl Fn(&M, [&Tensor; N]) -> [Tensor; OUTPUTS],
) -> Result<()> {
    let (device, part) = (device(), |part| fixture(&format!("{case}/{part}/")));
    let module = make(&device);
    module.load_state_dict(&part("state")?)?;
    let inputs = part("input")?;
    let inputs: [Tensor; N] = std::array::from_fn(|nth| {
        let input = inputs[&nth.to_string()].to_device(&device);
        if input.dtype().unwrap().is_float() { input.requires_grad() } else { input }
    });

    let outputs = call(&module, inputs.each_ref());
    let mut loss = Tensor::zeros([], F32, &device);
    for output in &outputs {
        let cosines: Vec<f64> = (0..output.numel()?).map(|nth| (nth as f64).cos()).collect();
        loss += (output.flatten() * vector(&cosines, &device)).sum(..);
    }
    let (gradients, mut ours) = (loss.backward()?, Tensors::new());
    let params = module.named_parameters().into_iter().map(|(name, param)| (name, param.value()));
    let tracked = inputs.iter().enumerate().map(|(nth, input)| (nth.to_string(), input.clone()));
    for (name, x) in params.chain(tracked).filter(|(_, x)| x.is_tracked()) {
        ours.insert(format!("gradient/{name}"), gradients.of(&x)?);
    }
    ours.extend(outputs.into_iter().enumerate().map(|(nth, y)| (format!("output/{nth}"), y)));
    for (name, buffer) in module.named_buffers() {
        ours.insert(format!("after/{name}"), buffer.value());
    }
    eval(ours.values())?;

    let mut theirs = fixture(&format!("{case}/"))?;
    theirs.retain(|name, _| !name.starts_with("state/") && !name.starts_with("input/"));
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    for (name, expected) in &theirs {
        assert_close(&ours[name], expected, rounding_share(), name);
    }

    let joined =
        |inputs: [&Tensor; N]| Tensor::concat(call(&module, inputs).map(|y| y.flatten()), 0);
    assert_gradcheck!(GradCheck::new().params(module.parameters()), joined, inputs.each_ref());
    Ok(())
}

/// A test for each case. Without a call, the layer takes one tensor.
macro_rules! cases {
    ($($case:ident: $make:expr $(=> $call:expr)?;)+) => {$(
        #[test]
        fn $case() -> Result<()> {
            check(stringify!($case), $make, cases!(@call $($call)?))
        }
    )+};
    (@call) => { |layer, [x]| [layer.forward(x)] };
    (@call $call:expr) => { $call };
}

cases! {
    linear: |on| Linear::new(4, 3, on);
    linear_vector: |on| Linear::new(4, 3, on).without_bias();
    conv1d: |on| Conv1d::new(4, 6, 3, on).stride(2).padding(2).dilation(2).groups(2);
    conv2d: |on| Conv2d::new(2, 3, 3, on).padding(1);
    conv2d_odd: |on| {
        Conv2d::new(2, 4, [2, 3], on).stride([2, 1]).padding([0, 1]).dilation([1, 2]).groups(2)
    };
    max_pool1d: |_| MaxPool1d::new(3).stride(2).padding(1).dilation(2);
    max_pool2d: |_| MaxPool2d::new(2);
    avg_pool1d: |_| AvgPool1d::new(2);
    avg_pool2d: |_| AvgPool2d::new([3, 2]).stride(1).padding(1);
    embedding: |on| Embedding::new(5, 3, on).padding_index(1);
    layer_norm: |on| LayerNorm::new(5, on);
    layer_norm_wide: |on| LayerNorm::over([3, 2], on).epsilon(0.1).without_bias();
    rms_norm: |on| RmsNorm::new(5, on).epsilon(0.01);
    batch_norm1d: |on| BatchNorm::new(3, on).epsilon(0.01).momentum(0.3);
    batch_norm2d: |on| BatchNorm::new(3, on);
    batch_norm_eval: |on| evaluating(BatchNorm::new(3, on));
    batch_norm_cumulative: |on| BatchNorm::new(3, on).momentum(None).without_affine()
        => |layer, batches: [_; 3]| batches.map(|x| layer.forward(x));
    gated_ffn: |on| GatedFfn::new(4, 6, on);
    sequential: |on| evaluating(
        Sequential::new()
            .then(Conv2d::new(1, 2, 3, on).without_bias())
            .then(BatchNorm::new(2, on))
            .then(Activation::Relu)
            .then(MaxPool2d::new(2))
            .then(Flatten)
            .then(Dropout::new(0.5))
            .then_fn(|x| x.softmax(-1))
            .then(Sequential::new().then(Activation::Tanh).then(Linear::new(8, 3, on)))
    );

    attention: |on| MultiheadAttention::new(6, 2, on);
    attention_causal: |on| MultiheadAttention::new(6, 2, on).without_bias().causal();
    attention_padded: |on| MultiheadAttention::new(6, 2, on)
        => |layer, [x, is_token]| [layer.forward_masked(x, &is_token.reshape([2, 1, 1, 4]))];
    attention_cross: |on| MultiheadAttention::new(6, 2, on)
        => |layer, [queries, keys, values, mask]| [layer.cross(queries, keys, values, Some(mask))];
    attention_sizes: |on| MultiheadAttention::new(6, 2, on).context_sizes(3, 5)
        => |layer, [queries, keys, values]| [layer.cross(queries, keys, values, None)];
    attention_grouped: |on| {
        let layer = MultiheadAttention::new(16, 4, on).without_bias().kv_heads(2);
        layer.causal().rope(Rope::new().theta(100.0))
    };

    lstm: |on| Lstm::new(3, 4, on) => |layer, [x]| all_of(layer.forward(x, None));
    lstm_deep: |on| Lstm::new(3, 2, on).layers(2).bidirectional()
        => |layer, [x, hidden, cell]| all_of(layer.forward(x, Some(&(hidden.clone(), cell.clone()))));
    gru: |on| Gru::new(3, 4, on).without_bias()
        => |layer, [x, state]| <[_; 2]>::from(layer.forward(x, Some(state)));
    gru_deep: |on| Gru::new(3, 2, on).bidirectional().layers(2)
        => |layer, [x, state]| <[_; 2]>::from(layer.forward(x, Some(state)));
}

fn evaluating<M: Module>(module: M) -> M {
    module.eval();
    module
}

fn all_of((outputs, (hidden, cell)): (Tensor, (Tensor, Tensor))) -> [Tensor; 3] {
    [outputs, hidden, cell]
}
