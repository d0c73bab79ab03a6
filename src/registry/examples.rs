//! A typical use of each built-in variant, whose generated source stands for it.

use crate::eval::Sketch;
use crate::shaders::gradient;
use crate::{Activation, Attention, DType, Result, Rope, Sampling, Tensor};
use fusegrad_kernels::registry::{Family, family};
use fusegrad_kernels::{Launch, Place};

/// An argument's name, shape and type.
pub type Argument = (&'static str, Vec<usize>, DType);

pub struct Example {
    pub arguments: Vec<Argument>,
    pub sketch: Sketch,
    /// The launch of the sketch that is the operation.
    pub launch: Launch,
}

impl Example {
    pub fn of(operation: &str, variant: &str) -> Result<Self> {
        let arguments = arguments(operation, variant);
        let types: Vec<_> =
            arguments.iter().map(|(_, shape, dtype)| (&shape[..], *dtype)).collect();
        let sketch = Sketch::of(&types, &|inputs| record(operation, inputs))?;
        let is_it = |launch: &&Launch| {
            use fusegrad_kernels::Kernel::{CheckIndex, Gather, Reduce, ScatterAdd, Sort};
            match operation {
                "check_index" => matches!(launch.kernel, CheckIndex { .. }),
                "gather" | "scatter_add" => matches!(launch.kernel, Gather(_) | ScatterAdd(_)),
                "merge_sort" => launch.kernel == Sort,
                "attention" => matches!(launch.kernel, Reduce { .. }),
                // The table of angles comes first.
                "rope" => launch
                    .inputs
                    .iter()
                    .any(|input| Some(input.place) == sketch.arguments[0].map(Place::Slot)),
                _ => true,
            }
        };
        let launch = sketch.plan.launches.iter().find(is_it).expect("it was recorded");
        let launch = Launch { labels: vec![operation.into()], ..launch.clone() };
        Ok(Self { arguments, sketch, launch })
    }
}

fn arguments(operation: &str, variant: &str) -> Vec<Argument> {
    let floats = |name, shape: &[usize]| (name, shape.to_vec(), DType::F32);
    let indices = |count: usize| ("indices", vec![count], DType::I32);
    let (rows, length) = match variant {
        "small" => (4096, 256),
        "large" => (4096, 4096),
        "multi_pass" => (1, 1 << 20),
        _ => (1, 1 << 16),
    };
    match (family(operation), operation) {
        (_, "gather" | "check_index") => vec![floats("x", &[1000]), indices(length)],
        (_, "scatter_add") => vec![floats("x", &[1000]), indices(1024), floats("addend", &[1024])],
        (_, "merge_sort" | "running_sum") => vec![floats("x", &[500])],
        (_, "rope") => vec![floats("x", &[32, 256, 64])],
        (_, "attention") => {
            vec![floats("queries", &[rows.min(256), 64]), floats("keys", &[length, 64])]
        }
        (_, "gated_ffn" | "rms_norm_matmul") => {
            let (outputs, inputs) = (rows.clamp(2, 1024), length.min(8192));
            let (x, weight) = (floats("x", &[inputs]), |name| floats(name, &[outputs, inputs]));
            match operation {
                "gated_ffn" => vec![x, weight("gate"), weight("up")],
                _ => vec![x, floats("gain", &[inputs]), weight("weight")],
            }
        }
        (Some(Family::Rows), _) => vec![floats("x", &[rows, length])],
        (Some(Family::Matmul), _) => {
            let [m, n, k] = match variant {
                "gemv" => [1, 128, 256],
                "multi_column" => [1, 1024, 256],
                _ => [512, 512, 256],
            };
            let dtype = if variant.ends_with("_f16") { DType::F16 } else { DType::F32 };
            vec![("a", vec![m, k], dtype), ("b", vec![k, n], dtype)]
        }
        _ if operation.ends_with("_backward") => {
            vec![floats("x", &[length]), floats("upstream", &[length])]
        }
        _ => vec![floats("x", &[length])],
    }
}

fn record(operation: &str, inputs: &[Tensor]) -> Result<Tensor> {
    if let Some(forward) = operation.strip_suffix("_backward") {
        return gradient(&|x| Tensor::carrying(record(forward, std::slice::from_ref(x))), inputs);
    }
    let x = &inputs[0];
    Ok(match operation {
        "elementwise" => (x * 16.0).round().clamp(-128.0, 127.0) * 0.0625,
        "cast" => x.cast(DType::F16),
        "leaky_relu" => x.leaky_relu(0.01),
        "elu_with" => x.elu_with(1.0),
        "reduce" => x.sum(-1),
        "softmax" => x.softmax(-1),
        "rms_norm" => x.rms_norm(-1, 1e-6),
        "layer_norm" => x.layer_norm(-1, 1e-5),
        "rms_norm_matmul" => x.rms_norm_matmul(&inputs[1], &inputs[2], 1e-6),
        "gated_ffn" => x.gated_ffn(&inputs[1], &inputs[2], &inputs[2].t(), Activation::Silu),
        "attention" => x.attention(&inputs[1], &inputs[1], Attention::new()),
        "sample" => x.sample(Sampling::new()),
        "merge_sort" => x.argsort(0, false),
        "running_sum" => x.cumsum(0),
        "rope" => x.rope(Rope::new()),
        "matmul" => x.matmul(&inputs[1]),
        "gather" | "check_index" => x.gather(0, &inputs[1]),
        "scatter_add" => x.scatter_add(0, &inputs[1], &inputs[2]),
        activation => x.apply(activation.parse().expect("all other operations are activations")),
    })
}
