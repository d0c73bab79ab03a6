//! Writes an ONNX graph, a node at a time.

use super::batch::Size;
use super::proto::{self, Attribute, data_type};
use crate::{DType, Result, Tensor};
use std::cell::{OnceCell, RefCell};

/// A tensor of the graph.
#[derive(Clone, Copy)]
pub struct Value(usize);

/// Its methods take `&self`, so that calls nest as formulas do.
#[derive(Default)]
pub struct Builder {
    graph: RefCell<proto::Graph>,
    names: RefCell<Vec<String>>,
    /// The input whose first axis is the batch, and that size as a vector of one.
    batched_input: OnceCell<Value>,
    batch: OnceCell<Value>,
}

impl Builder {
    pub fn input(&self, name: &str, dtype: DType, shape: &[Size]) -> Value {
        self.graph.borrow_mut().input.push(value_info(name, dtype, shape));
        let value = self.named(name.into());
        if shape.first().is_some_and(|size| size.varies()) {
            self.batched_input.get_or_init(|| value);
        }
        value
    }

    pub fn output(&self, name: &str, value: Value, dtype: DType, shape: &[Size]) {
        self.push("Identity", &[value], Vec::new(), name.into());
        self.graph.borrow_mut().output.push(value_info(name, dtype, shape));
    }

    pub fn finish(self) -> proto::Graph {
        proto::Graph { name: "model".into(), ..self.graph.into_inner() }
    }

    pub fn op(&self, op_type: &str, inputs: &[Value]) -> Value {
        self.op_with(op_type, inputs, Vec::new())
    }

    pub fn op_with(&self, op_type: &str, inputs: &[Value], attributes: Vec<Attribute>) -> Value {
        self.push(op_type, inputs, attributes, self.fresh_name(op_type))
    }

    /// The next output of the last op.
    pub fn further_output(&self) -> Value {
        let name = self.fresh_name("output");
        self.graph.borrow_mut().node.last_mut().expect("there is an op").output.push(name.clone());
        self.named(name)
    }

    pub fn cast(&self, value: Value, from: DType, to: DType) -> Value {
        if from == to {
            return value;
        }
        self.op_with("Cast", &[value], vec![Attribute::int("to", data_type(to) as usize)])
    }

    pub fn initializer(&self, data_type: i32, shape: &[usize], raw_data: Vec<u8>) -> Value {
        let (name, dims) = (self.fresh_name("constant"), shape.iter().map(|&n| n as i64).collect());
        let tensor = proto::Tensor { dims, data_type, name: name.clone(), raw_data };
        self.graph.borrow_mut().initializer.push(tensor);
        self.named(name)
    }

    pub fn tensor(&self, tensor: &Tensor) -> Result<Value> {
        Ok(self.initializer(data_type(tensor.dtype()?), tensor.shape()?, tensor.download()?))
    }

    /// A number from its bits, in a type that has no narrower storage.
    pub fn bits(&self, bits: u64, dtype: DType) -> Value {
        self.initializer(data_type(dtype), &[], bits.to_le_bytes()[..dtype.size()].into())
    }

    pub fn number(&self, number: f64, dtype: DType) -> Value {
        self.bits(dtype.ty().float_bits(number), dtype)
    }

    pub fn integers(&self, integers: impl IntoIterator<Item = i64>) -> Value {
        let bytes: Vec<u8> = integers.into_iter().flat_map(i64::to_le_bytes).collect();
        self.initializer(data_type(DType::I64), &[bytes.len() / size_of::<i64>()], bytes)
    }

    /// The sizes as a vector of i64, computed from the batch size if need be.
    pub fn sizes(&self, sizes: &[Size]) -> Value {
        let fixed = self.integers(sizes.iter().map(|size| size.fixed));
        if !sizes.iter().any(|size| size.varies()) {
            return fixed;
        }
        let batch = *self.batch.get_or_init(|| {
            let input = *self.batched_input.get().expect("sizes vary only with an input's");
            self.op_with("Shape", &[input], vec![Attribute::int("end", 1)])
        });
        let per_item = self.integers(sizes.iter().map(|size| size.per_item));
        self.op("Add", &[self.op("Mul", &[batch, per_item]), fixed])
    }

    /// One size, as an i64 without axes.
    pub fn size(&self, size: Size) -> Value {
        match size.varies() {
            true => self.op("Squeeze", &[self.sizes(&[size])]),
            false => self.bits(size.fixed as u64, DType::I64),
        }
    }

    pub fn expand(&self, value: Value, shape: &[Size]) -> Value {
        self.op("Expand", &[value, self.sizes(shape)])
    }

    pub fn reshape(&self, value: Value, shape: &[Size]) -> Value {
        let varying = shape.iter().filter(|size| size.varies()).count();
        if varying > 1 || shape.contains(&Size::constant(0)) {
            // Without the attribute, a 0 would stand for the input's size.
            let keeps_zeros = vec![Attribute::int("allowzero", 1)];
            return self.op_with("Reshape", &[value, self.sizes(shape)], keeps_zeros);
        }
        let inferred = shape.iter().map(|size| if size.varies() { -1 } else { size.fixed });
        self.op("Reshape", &[value, self.integers(inferred)])
    }

    fn push(&self, op: &str, inputs: &[Value], attribute: Vec<Attribute>, output: String) -> Value {
        let input = inputs.iter().map(|value| self.names.borrow()[value.0].clone()).collect();
        self.graph.borrow_mut().node.push(proto::Node {
            input,
            output: vec![output.clone()],
            name: self.fresh_name(op),
            op_type: op.into(),
            attribute,
        });
        self.named(output)
    }

    /// The user's names do not start with an underscore.
    fn fresh_name(&self, hint: &str) -> String {
        format!("_{}_{hint}", self.names.borrow().len())
    }

    fn named(&self, name: String) -> Value {
        let mut names = self.names.borrow_mut();
        names.push(name);
        Value(names.len() - 1)
    }
}

fn value_info(name: &str, dtype: DType, shape: &[Size]) -> proto::ValueInfo {
    let dimension = |size: &Size| proto::Dimension {
        dim_value: (!size.varies()).then_some(size.fixed),
        dim_param: size.varies().then(|| size.to_string()),
    };
    proto::ValueInfo::new(name, dtype, shape.iter().map(dimension).collect())
}

/// The type to compute in. Halves compute in f32 as they do here, and runtimes have few ops for the
/// other narrow types.
pub fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::U8 | DType::I8 | DType::Bool => DType::I32,
        DType::U32 => DType::I64,
        _ => dtype,
    }
}
