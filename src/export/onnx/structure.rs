//! Views, reductions, products and indexing in ONNX.

use super::batch::{Size, Sizes};
use super::builder::{Builder, Value, wide};
use super::proto::Attribute;
use crate::DType;
use crate::tensor::shape::AxisSet;
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::ir::Fold;

/// An op that is not elementwise, with its operands already written.
pub struct Structural<'s> {
    pub graph: &'s Builder,
    pub operands: &'s [(Value, DType)],
    /// The shape of the first operand.
    pub from: &'s [Size],
    pub sizes: &'s Sizes,
    pub dtype: DType,
}

impl Structural<'_> {
    pub fn write(&self, kind: Kind) -> Value {
        let (graph, shape) = (self.graph, &self.sizes.shape[..]);
        let along = |axis| vec![Attribute::int("axis", axis)];
        match kind {
            Kind::Position => self.positions(),
            Kind::View(View::Reshape) => graph.reshape(self.first(), shape),
            Kind::View(View::Broadcast) => graph.expand(self.first(), shape),
            Kind::View(View::Permute(_)) if shape.len() < 2 => self.first(),
            Kind::View(View::Permute(order)) => {
                let axes = order.axes(shape.len()).map(|axis| axis as i64).collect();
                graph.op_with("Transpose", &[self.first()], vec![Attribute::ints("perm", axes)])
            }
            Kind::View(View::Slice { axis, step, .. }) => self.slice(axis.into(), step as i64),
            Kind::View(View::Unfold { axis, step, dilation }) => {
                self.unfold(axis.into(), [step, dilation])
            }
            Kind::Unslice { axis, step, .. } => self.unslice(axis.into(), step as i64),
            Kind::Reduce(fold, axes) => self.reduce(fold, AxisSet(axes)),
            Kind::Matmul => self.narrowed(graph.op("MatMul", &[self.widened(0), self.widened(1)])),
            Kind::CheckIndex(_) => self.indices(),
            Kind::Gather(axis) => {
                graph.op_with("GatherElements", &[self.first(), self.widened(1)], along(axis))
            }
            Kind::ScatterAdd(axis) => self.scatter_add(axis, [0, 1, 2].map(|n| self.widened(n))),
            Kind::Scan(axis) => {
                graph.op("CumSum", &[self.first(), graph.bits(axis as u64, DType::I64)])
            }
            Kind::Order { descending } => self.order(descending),
            Kind::Concat(axis) => {
                let parts: Vec<Value> = self.operands.iter().map(|part| part.0).collect();
                graph.op_with("Concat", &parts, along(axis))
            }
            Kind::Softmax(_) | Kind::SoftmaxGradient(_) => unreachable!("a trace has its parts"),
            Kind::Stored { .. } | Kind::Map(_) | Kind::Custom(_) | Kind::CustomOutput(_) => {
                unreachable!("{kind} is not structural")
            }
        }
    }

    fn first(&self) -> Value {
        self.operands[0].0
    }

    fn widened(&self, nth: usize) -> Value {
        let (value, dtype) = self.operands[nth];
        self.graph.cast(value, dtype, wide(dtype))
    }

    fn narrowed(&self, value: Value) -> Value {
        self.graph.cast(value, wide(self.dtype), self.dtype)
    }

    /// The indices as u32, where those that it cannot hold are far out of range. The op that takes
    /// them checks them.
    fn indices(&self) -> Value {
        let (graph, (mut indices, dtype)) = (self.graph, self.operands[0]);
        if dtype == DType::I64 {
            let wrapped = graph.cast(graph.cast(indices, dtype, DType::U32), DType::U32, dtype);
            let fits = graph.op("Equal", &[wrapped, indices]);
            indices = graph.op("Where", &[fits, indices, graph.bits(u32::MAX.into(), dtype)]);
        }
        graph.cast(indices, dtype, DType::U32)
    }

    fn positions(&self) -> Value {
        let (graph, shape) = (self.graph, &self.sizes.shape);
        let to_scalar = vec![Attribute::int("keepdims", 0)];
        let count = graph.op_with("ReduceProd", &[graph.sizes(shape)], to_scalar);
        self.narrowed(graph.reshape(self.count_to(count), shape))
    }

    fn count_to(&self, end: Value) -> Value {
        let [zero, one] = [0, 1].map(|number| self.graph.bits(number, DType::I64));
        self.graph.op("Range", &[zero, end, one])
    }

    /// The indices that a slice of `count` elements takes. As one Range, onnxruntime would turn
    /// them and their Gather into a Slice, which is empty if it goes back to index 0.
    fn sliced_indices(&self, count: Size, step: i64) -> Value {
        let graph = self.graph;
        let [start, step] = [self.sizes.start, Size::constant(step)].map(|size| graph.size(size));
        graph.op("Add", &[graph.op("Mul", &[self.count_to(graph.size(count)), step]), start])
    }

    fn slice(&self, axis: usize, step: i64) -> Value {
        let (graph, start, count) = (self.graph, self.sizes.start, self.sizes.shape[axis]);
        // Slice would clamp to a batch that is too small, and reads an end of −1 as the last index.
        if step < 0 || [start, count, self.from[axis]].iter().any(|size| size.varies()) {
            let inputs = [self.first(), self.sliced_indices(count, step)];
            return graph.op_with("Gather", &inputs, vec![Attribute::int("axis", axis)]);
        }
        let end = start.fixed.saturating_add(count.fixed.saturating_mul(step));
        let [start, end, axis, step] =
            [start.fixed, end, axis as i64, step].map(|number| graph.integers([number]));
        graph.op("Slice", &[self.first(), start, end, axis, step])
    }

    /// ONNX does not say where NaN goes, so it ties with +∞.
    fn order(&self, descending: bool) -> Value {
        let (graph, dtype, shape) = (self.graph, wide(self.operands[0].1), &self.sizes.shape);
        let mut keys = self.widened(0);
        if dtype.is_float() {
            let is_nan = graph.op("IsNaN", &[keys]);
            keys = graph.op("Where", &[is_nan, graph.number(f64::INFINITY, dtype), keys]);
        }
        let (count, largest) =
            (graph.sizes(&shape[shape.len() - 1..]), Attribute::int("largest", descending.into()));
        graph.op_with("TopK", &[keys, count], vec![largest]);
        graph.cast(graph.further_output(), DType::I64, DType::U32)
    }

    fn unfold(&self, axis: usize, steps: [usize; 2]) -> Value {
        let graph = self.graph;
        let [starts, offsets] =
            [0, 1].map(|n| self.sliced_indices(self.sizes.shape[axis + n], steps[n] as i64));
        let starts = graph.op("Unsqueeze", &[starts, graph.integers([1])]);
        let inputs = [self.first(), graph.op("Add", &[starts, offsets])];
        graph.op_with("Gather", &inputs, vec![Attribute::int("axis", axis)])
    }

    fn unslice(&self, axis: usize, step: i64) -> Value {
        let graph = self.graph;
        let mut along = vec![Size::constant(1); self.from.len()];
        along[axis] = self.from[axis];
        let indices = graph.reshape(self.sliced_indices(self.from[axis], step), &along);
        let zeros = graph.expand(graph.number(0.0, wide(self.dtype)), &self.sizes.shape);
        self.scatter_add(axis, [zeros, graph.expand(indices, self.from), self.widened(0)])
    }

    fn scatter_add(&self, axis: usize, operands: [Value; 3]) -> Value {
        let attributes = vec![Attribute::int("axis", axis), Attribute::string("reduction", "add")];
        self.narrowed(self.graph.op_with("ScatterElements", &operands, attributes))
    }

    fn reduce(&self, fold: Fold, axes: AxisSet) -> Value {
        let (graph, shape) = (self.graph, &self.sizes.shape);
        let (reduced, kept): (Vec<usize>, Vec<usize>) =
            (0..self.from.len()).partition(|&axis| axes.has(axis));
        // To ONNX, no axes are all axes.
        if reduced.is_empty() {
            return graph.reshape(self.first(), shape);
        }
        let op_type = match fold {
            Fold::Sum => "ReduceSum",
            Fold::Max => "ReduceMax",
            Fold::Min => "ReduceMin",
        };
        let keeps_axes = shape.len() == self.from.len();
        let inputs = [self.widened(0), graph.integers(reduced.iter().map(|&axis| axis as i64))];
        let attributes = vec![Attribute::int("keepdims", keeps_axes.into())];
        let result = self.narrowed(graph.op_with(op_type, &inputs, attributes));
        let has_shape = keeps_axes || kept.iter().map(|&axis| &self.from[axis]).eq(shape);
        if has_shape { result } else { graph.reshape(result, shape) }
    }
}
