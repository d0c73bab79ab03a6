//! From a recording to an ONNX graph: decides how each node is written, and then writes them.

use super::activations::Quantizer;
use super::batch::{self, Sizes};
use super::builder::{Builder, Value};
use super::structure::Structural;
use super::weights::Weights;
use super::{elementwise, proto, windows};
use crate::error::bail;
use crate::export::codes::Decoding;
use crate::export::constants::Constants;
use crate::export::recording::Recording;
use crate::trace::{Input, Windowed};
use crate::{DType, Result, Tensor};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::Op;

/// How a node is written.
enum Form<'t> {
    Constant(Tensor),
    Weights(Weights),
    Quantizer(Quantizer),
    Windowed(&'t Windowed),
    Op,
}

pub struct Translation<'t> {
    constants: Constants<'t>,
    sizes: &'t [Sizes],
    /// `None` for the nodes that need not be written, and for the inputs.
    forms: Vec<Option<Form<'t>>>,
}

impl<'t> Translation<'t> {
    pub fn new(recording: &'t Recording, sizes: &'t [Sizes], exact_ties: bool) -> Result<Self> {
        if let Some(node) = recording.nodes.iter().find(|node| matches!(node.kind, Kind::Custom(_)))
        {
            bail!(Argument, "ONNX has no form for the custom kernel at {}", node.site.line());
        }
        let constants = Constants::of(recording, |index| batch::may_fold(recording, sizes, index))?;
        let shows_codes = shows_codes(&constants);
        let mut is_needed = vec![false; recording.nodes.len()];
        recording.outputs.iter().for_each(|&output| is_needed[output] = true);
        let mut forms = Vec::new();
        for (index, node) in recording.nodes.iter().enumerate().rev() {
            let form = match constants.get(Input::Node(index)) {
                _ if !is_needed[index] => None,
                None if matches!(node.kind, Kind::Stored { .. }) => None,
                None => Some(match node.windowed.as_ref().filter(|_| windows::has_op(node)) {
                    Some(windowed) => Form::Windowed(windowed),
                    None => Quantizer::find(&constants, sizes, index, exact_ties)?
                        .map_or(Form::Op, Form::Quantizer),
                }),
                Some(value) if !shows_codes[index] => Some(Form::Constant(value)),
                Some(value) => Some(match weights(&constants, sizes, index)? {
                    Some(weights) => Form::Weights(weights),
                    None if keeps_codes(node.kind) => Form::Op,
                    None => Form::Constant(value),
                }),
            };
            match &form {
                Some(Form::Op) => node.sources().for_each(|source| is_needed[source] = true),
                Some(Form::Quantizer(quantizer)) => is_needed[quantizer.source] = true,
                Some(Form::Windowed(windowed)) => {
                    windowed.inputs.iter().for_each(|&input| is_needed[input] = true);
                }
                _ => {}
            }
            forms.push(form);
        }
        forms.reverse();
        Ok(Self { constants, sizes, forms })
    }

    pub fn quantized_weights(&self) -> usize {
        self.forms.iter().filter(|form| matches!(form, Some(Form::Weights(_)))).count()
    }

    pub fn quantized_activations(&self) -> usize {
        self.forms.iter().filter(|form| matches!(form, Some(Form::Quantizer(_)))).count()
    }

    pub fn graph(&self, input_names: &[String], output_names: &[String]) -> Result<proto::Graph> {
        let (graph, recording) = (Builder::default(), self.constants.recording);
        let mut values: Vec<Option<Value>> = Vec::new();
        for (index, (node, form)) in recording.nodes.iter().zip(&self.forms).enumerate() {
            let shape = &self.sizes[index].shape;
            let written = |source: usize| values[source].expect("operands are written first");
            let value = match form {
                None => input_names.get(index).map(|name| graph.input(name, node.dtype, shape)),
                Some(Form::Constant(value)) => {
                    let is_whole = node.shape[..] == *value.shape()?
                        && !shape.iter().any(|size| size.varies());
                    let value = graph.tensor(value)?;
                    Some(if is_whole { value } else { graph.expand(value, shape) })
                }
                Some(Form::Weights(weights)) => Some(weights.write(&graph)?),
                Some(Form::Quantizer(quantizer)) => {
                    Some(quantizer.write(&graph, written(quantizer.source))?)
                }
                Some(Form::Windowed(windowed)) => {
                    let inputs: Vec<Value> = windowed.inputs.iter().copied().map(written).collect();
                    Some(windows::write(&graph, windowed, node, &inputs))
                }
                Some(Form::Op) => Some(self.op(&graph, index, written)),
            };
            values.push(value);
        }
        for (name, &index) in output_names.iter().zip(&recording.outputs) {
            let value = values[index].expect("outputs are needed");
            graph.output(name, value, recording.nodes[index].dtype, &self.sizes[index].shape);
        }
        Ok(graph.finish())
    }

    fn op(&self, graph: &Builder, index: usize, written: impl Fn(usize) -> Value) -> Value {
        let nodes = &self.constants.recording.nodes;
        let (node, sizes) = (&nodes[index], &self.sizes[index]);
        let operand = |(&operand, &count)| match (operand, count) {
            (Input::Node(source), _) => (written(source), nodes[source].dtype),
            (Input::Scalar(ty, bits), None) => (graph.bits(bits, ty.dtype()), ty.dtype()),
            (Input::Scalar(ty, _), Some(count)) => {
                (graph.cast(graph.size(count), DType::I64, ty.dtype()), ty.dtype())
            }
        };
        let operands: Vec<_> = node.operands.iter().zip(&sizes.counts).map(operand).collect();
        let from = node.sources().next().map(|source| &self.sizes[source].shape[..]);
        let Kind::Map(op) = node.kind else {
            let (operands, from) = (&operands[..], from.unwrap_or_default());
            return Structural { graph, operands, from, sizes, dtype: node.dtype }.write(node.kind);
        };
        let result = elementwise::map(graph, op, &operands, node.dtype);
        if from.is_some() { result } else { graph.expand(result, &sizes.shape) }
    }
}

/// Whether an op on codes' values stays in the graph. Folding it would store floats.
fn keeps_codes(kind: Kind) -> bool {
    matches!(kind, Kind::View(_) | Kind::Concat(_) | Kind::Map(Op::Cast))
}

/// For each node, whether it looks like the end of a chain, or like a view of one.
fn shows_codes(constants: &Constants) -> Vec<bool> {
    let mut shows = Vec::new();
    for (index, node) in constants.recording.nodes.iter().enumerate() {
        let inherits = keeps_codes(node.kind) && node.sources().any(|source| shows[source]);
        shows.push(inherits || !Decoding::candidates(constants, index).is_empty());
    }
    shows
}

/// The codes of a constant that ends a chain, or joins the groups of one.
fn weights(constants: &Constants, sizes: &[Sizes], index: usize) -> Result<Option<Weights>> {
    let node = &constants.recording.nodes[index];
    match (node.kind, node.sources().next()) {
        _ if sizes[index].shape.iter().any(|size| size.varies()) => Ok(None),
        (Kind::View(View::Reshape), Some(source)) => {
            Ok(Weights::find(constants, source)?.and_then(|found| found.ungrouped(&node.shape)))
        }
        _ => Weights::find(constants, index),
    }
}
