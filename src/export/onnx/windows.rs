//! Convolution and pooling in ONNX.

use super::builder::{Builder, Value, wide};
use super::proto::Attribute;
use crate::DType;
use crate::export::recording::Node;
use crate::trace::{WindowOp, Windowed};

/// Whether runtimes have these ops for the node's type.
pub fn has_op(node: &Node) -> bool {
    wide(node.dtype) == DType::F32
}

/// Writes the one op that gives `node` from the `inputs` of `windowed`.
pub fn write(graph: &Builder, windowed: &Windowed, node: &Node, inputs: &[Value]) -> Value {
    let Windowed { op, size, stride, padding, dilation, .. } = windowed;
    let list = |name, values: &[usize]| {
        Attribute::ints(name, values.iter().map(|&value| value as i64).collect())
    };
    let mut attributes = vec![
        list("kernel_shape", size),
        list("strides", stride),
        list("pads", &padding.repeat(2)),
        list("dilations", dilation),
    ];
    let (op_type, own) = match *op {
        WindowOp::Convolution { groups } => ("Conv", Some(Attribute::int("group", groups))),
        WindowOp::MaxPool => ("MaxPool", None),
        WindowOp::AvgPool => ("AveragePool", Some(Attribute::int("count_include_pad", 1))),
    };
    attributes.extend(own);

    let on_batch_axis = |op_type, value| match node.shape.len() == size.len() + 2 {
        true => value,
        false => graph.op(op_type, &[value, graph.integers([0])]),
    };
    let mut inputs: Vec<Value> =
        inputs.iter().map(|&input| graph.cast(input, node.dtype, DType::F32)).collect();
    inputs[0] = on_batch_axis("Unsqueeze", inputs[0]);
    let result = on_batch_axis("Squeeze", graph.op_with(op_type, &inputs, attributes));
    graph.cast(result, DType::F32, node.dtype)
}
