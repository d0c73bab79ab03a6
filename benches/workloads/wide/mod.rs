//! The wide set. `benches/peers/torch_wide.py` has the same cases under the same names.

mod bench;
mod programs;
mod thresholds;

pub use bench::Bench;
pub use thresholds::thresholds;

use crate::{Step, kernels, models};
use fusegrad::DType::{BF16, F16, F32, F64};
use fusegrad::nn::{BatchNorm, Conv1d, Conv2d, Gru, Lstm, MaxPool2d};
use fusegrad::optim::Stepper;
use fusegrad::prelude::*;
use fusegrad::quant::{FloatFormat, Scheme};
use fusegrad::{Attention, Sampling};
use programs::Lion;

/// The cases whose names start with this run on the CPU's interpreter.
pub const INTERPRETER: &str = "interpreter/";

type Build = fn(&Bench) -> Result<Step>;
type AnyBuild = dyn Fn(&Bench) -> Result<Step>;

pub struct Case {
    pub name: String,
    pub build: Box<AnyBuild>,
}

impl Case {
    fn new(name: impl Into<String>, build: impl Fn(&Bench) -> Result<Step> + 'static) -> Self {
        Self { name: name.into(), build: Box::new(build) }
    }
}

const SQUARE: [usize; 2] = [512, 512];
const CUBE: [usize; 3] = [64, 128, 128];
const IMAGES: [usize; 4] = [8, 32, 28, 28];

#[rustfmt::skip]
const CASES: &[(&str, Build)] = &[
    ("activation/leaky_relu", |b| b.gradient([b.rows(SQUARE)], |[x]| x.leaky_relu(0.01))),

    ("view/transposed", |b| b.value([b.rows(SQUARE), b.fixed([512, b.scaled(512)])], |[x, y]| x + y.t())),
    ("view/permuted", |b| b.value([b.rows(CUBE), b.rows(CUBE)], |[x, y]| x * y.permute([0, 2, 1]))),
    ("view/broadcast_row", |b| b.gradient([b.rows(SQUARE), b.fixed([512])], |[x, y]| x * y)),
    ("view/broadcast_column", |b| b.gradient([b.rows(SQUARE), b.rows([512, 1])], |[x, y]| x * y)),
    ("view/broadcast_outer", |b| b.value([b.rows([512, 1]), b.fixed([512])], |[x, y]| x * y)),
    ("view/broadcast_narrow", |b| b.value([b.rows([65536, 3]), b.fixed([3])], |[x, y]| x * y)),
    ("view/sliced", |b| b.gradient([b.rows(SQUARE)], |[x]| x.slice(1, 1..) * x.slice(1, ..511))),
    ("view/stepped", |b| b.gradient([b.rows(SQUARE)], |[x]| x.slice_step(1, .., 2) * x.slice_step(1, 1.., 2))),
    ("view/matmul_transposed", |b| b.value([b.fixed([256, b.scaled(256)]), b.fixed([256, 256])], |[x, y]| x.t().matmul(&y.t()))),
    ("view/matmul_sliced", |b| b.value([b.rows([256, 300]), b.fixed([256, 300])], |[x, y]| x.slice(1, 3..259).matmul(&y.slice(1, 5..261)))),
    ("view/matmul_batched", |b| b.gradient([b.rows([32, 64, 48]), b.rows([32, 48, 64])], |[x, y]| x.matmul(y))),

    ("reduce/sum_all", |b| b.value([b.rows(CUBE)], |[x]| x.sum(..))),
    ("reduce/sum_narrow", |b| b.value([b.rows([65536, 3])], |[x]| x.sum(1))),
    ("reduce/sum_tall", |b| b.value([b.rows([65536, 3])], |[x]| x.sum(0))),
    ("reduce/layer_norm", |b| b.layer(nn::LayerNorm::new(512, &b.device), b.rows(SQUARE))),

    ("quant/per_channel", |b| b.gradient([b.rows(SQUARE)], |[x]| Scheme::narrow_int(8).per_channel(0).quantize(x))),
    ("quant/per_group", |b| b.gradient([b.rows(SQUARE)], |[x]| Scheme::narrow_int(4).per_group(1, 32).quantize(x))),
    ("quant/lsq", |b| b.gradient([b.rows(SQUARE), b.fixed([]).full_like(0.25)], |[x, s]| Scheme::int(4).with_scale(s).quantize(x))),
    ("quant/lsq_per_channel", |b| b.gradient([b.rows(SQUARE), b.rows([512]).abs() + 0.1], |[x, s]| Scheme::int(4).per_channel(0).with_scale(s).quantize(x))),
    ("quant/fp8", |b| b.gradient([b.rows(SQUARE)], |[x]| Scheme::float(FloatFormat::E4M3).quantize(x))),

    ("index/gather", |b| {
        let index = b.indices([512, 128], 512)?;
        b.gradient([b.rows(SQUARE)], move |[x]| x.gather(1, &index))
    }),
    ("index/embedding", |b| {
        let tokens = b.indices([2048], b.scaled(8192))?;
        b.gradient([b.rows([8192, 128])], move |[table]| table.index_select(0, &tokens))
    }),
    ("index/concat_outer", |b| b.value([b.rows(SQUARE), b.rows([256, 512])], |parts| Tensor::concat(parts, 0))),
    ("index/concat_inner", |b| b.value([72, 10, 200].map(|width| b.rows([1024, width])), |parts| Tensor::concat(parts, 1))),

    ("order/cumsum_inner", |b| b.value([b.rows(SQUARE)], |[x]| x.cumsum(1))),
    ("order/cumsum_outer", |b| b.value([b.rows(SQUARE)], |[x]| x.cumsum(0))),
    ("order/topk_rows", |b| b.values([b.rows([128, 1000])], |[x]| x.topk(5, 1).into())),
    ("order/topk_long", |b| b.values([b.rows([50257])], |[x]| x.topk(50, 0).into())),
    ("order/sort_rows", |b| b.values([b.rows([128, 500])], |[x]| x.sort(1, false).into())),
    ("order/sort_long", |b| b.values([b.rows([50257])], |[x]| x.sort(0, false).into())),

    ("layer/conv_depthwise", |b| b.layer(Conv2d::new(32, 32, 3, &b.device).padding(1).groups(32), b.rows(IMAGES))),
    ("layer/conv_strided", |b| b.layer(Conv2d::new(32, 64, 3, &b.device).padding(1).stride(2), b.rows(IMAGES))),
    ("layer/conv_pointwise", |b| b.layer(Conv2d::new(32, 64, 1, &b.device), b.rows(IMAGES))),
    ("layer/conv1d", |b| b.layer(Conv1d::new(32, 64, 5, &b.device).padding(2), b.rows([8, 32, 500]))),
    ("layer/max_pool_overlapping", |b| b.layer(MaxPool2d::new(3).stride(2).padding(1), b.rows(IMAGES))),
    ("layer/batch_norm", |b| b.layer(BatchNorm::new(32, &b.device), b.rows(IMAGES))),
    ("layer/lstm", |b| {
        let lstm = Lstm::new(64, 128, &b.device);
        b.differentiate([b.fixed([16, b.scaled(32), 64])], lstm.parameters(), move |[x]| lstm.forward(x, None).0)
    }),
    ("layer/gru", |b| {
        let gru = Gru::new(64, 128, &b.device);
        b.differentiate([b.fixed([16, b.scaled(32), 64])], gru.parameters(), move |[x]| gru.forward(x, None).0)
    }),
    ("layer/attention_1024", |b| b.gradient([(); 3].map(|()| b.rows([1, 4, 1024, 64])), causal_attention)),
    ("layer/attention_4096", |b| b.gradient([(); 3].map(|()| b.rows([1, 1, 4096, 32])), causal_attention)),

    ("optimizer/sgd", |b| b.optimize(|params| Sgd::new(params, 1e-3))),
    ("optimizer/sgd_momentum", |b| b.optimize(|params| Sgd::new(params, 1e-3).momentum(0.9))),
    ("optimizer/adam", |b| b.optimize(|params| Adam::new(params, 1e-3))),
    ("optimizer/adamw", |b| b.optimize(|params| AdamW::new(params, 1e-3))),
    ("optimizer/adamw_clipped", |b| b.optimize(|params| AdamW::new(params, 1e-3).clip_norm(1.0))),
    ("optimizer/rmsprop", |b| b.optimize(|params| RmsProp::new(params, 1e-3))),
    ("optimizer/own_rule", |b| b.optimize(|params| Stepper::with_rule(Lion, params, 1e-4))),

    ("inference/mlp", |b| b.infer(b.mlp(&[784, b.scaled(256), 128, 10]), b.fixed([1, 784]))),
    ("inference/cnn", |b| b.infer(models::convolutional(&[1, 16, b.scaled(32), 10], &b.device), b.fixed([1, 1, 28, 28]))),
    ("inference/transformer", |b| b.infer(models::Block::new(128, b.scaled(512), &b.device), b.fixed([1, 64, 128]))),

    ("loop/decode_greedy", |b| b.decode(Sampling::greedy())),
    ("loop/decode_top_k", |b| b.decode(Sampling::new().temperature(0.8).top_k(40))),
    ("loop/recurring_shapes", |b| b.changing_shapes(programs::STEPS)),
    ("loop/new_shapes", |b| b.changing_shapes(usize::MAX)),
    ("loop/epoch", Bench::epoch),

    ("file/save", Bench::save),
    ("file/load", Bench::load),
    ("file/save_checkpoint", |b| b.checkpoint(|run, path| run.save(path))),
    ("file/load_checkpoint", |b| b.checkpoint(|run, path| run.load(path))),

    ("interpreter/fake_quant", |b| kernels::fake_quant(b.scaled(1 << 18), &b.device)),
    ("interpreter/act_chain", |b| kernels::act_chain(b.scaled(1 << 18), &b.device)),
    ("interpreter/softmax", |b| kernels::softmax(&[b.scaled(4096), 256], &b.device)),
    ("interpreter/mlp", |b| models::mlp(&[b.scaled(128)], &[784, 256, 128, 10], &b.device)),
    ("interpreter/cnn", |b| models::cnn(&[b.scaled(64)], &[1, 16, 32, 10], &b.device)),
    ("interpreter/gpt_tiny", |b| models::gpt(&[b.scaled(16), 64], &[256, 128, 512], &b.device)),
];

fn causal_attention([queries, keys, values]: &[Tensor; 3]) -> Tensor {
    queries.attention(keys, values, Attention::new().causal())
}

fn activation(activation: Activation) -> Case {
    use Activation::{Log, Rsqrt, Sqrt};
    Case::new(format!("activation/{activation}").to_lowercase(), move |b| {
        let x = b.rows(SQUARE);
        let x = if matches!(activation, Log | Sqrt | Rsqrt) { x.abs() + 0.1 } else { x };
        b.gradient([x], move |[x]| x.apply(activation))
    })
}

fn reductions((place, axis): (&str, isize)) -> [Case; 5] {
    let name = |op| format!("reduce/{op}_{place}");
    [
        Case::new(name("sum"), move |b| b.value([b.rows(CUBE)], move |[x]| x.sum(axis))),
        Case::new(name("max"), move |b| b.value([b.rows(CUBE)], move |[x]| x.max(axis))),
        Case::new(name("argmax"), move |b| b.value([b.rows(CUBE)], move |[x]| x.argmax(axis))),
        Case::new(name("var"), move |b| b.value([b.rows(CUBE)], move |[x]| x.var(axis, 1))),
        Case::new(name("softmax"), move |b| b.gradient([b.rows(CUBE)], move |[x]| x.softmax(axis))),
    ]
}

fn typed(dtype: DType) -> [Case; 3] {
    let name = |op| format!("dtype/{op}_{dtype}");
    let pair = move |b: &Bench| [b.rows(SQUARE), b.rows(SQUARE)].map(|x| x.cast(dtype));
    let factors = move |b: &Bench| [b.rows([128, 256]), b.fixed([256, 256])].map(|x| x.cast(dtype));
    [
        Case::new(name("add"), move |b| b.value(pair(b), |[x, y]| x + y)),
        Case::new(name("gated"), move |b| b.gradient(pair(b), |[x, y]| x.gelu() * y)),
        Case::new(name("matmul"), move |b| b.value(factors(b), |[x, y]| x.matmul(y))),
    ]
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::from(Activation::ALL.map(activation));
    cases.extend([("outer", 0), ("middle", 1), ("inner", 2)].into_iter().flat_map(reductions));
    cases.extend([F32, F64, F16, BF16].into_iter().flat_map(typed));
    cases.extend(CASES.iter().map(|&(name, build)| Case::new(name, build)));
    cases
}
