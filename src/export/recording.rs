//! The part of a trace that a model's outputs are computed from.

use crate::error::bail;
use crate::graph::Site;
use crate::trace::{Input, Role, Trace, Windowed};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::{Op, Shape};

/// A model's ops, without those that no output needs and those that only steer gradients.
pub struct Recording {
    /// The model's inputs come first, and each node after its operands.
    pub nodes: Vec<Node>,
    pub outputs: Vec<usize>,
    pub device: Device,
}

pub struct Node {
    pub kind: Kind,
    pub operands: Vec<Input>,
    pub shape: Shape,
    pub dtype: DType,
    pub site: Site,
    /// The values of a stored tensor that is not an input.
    pub data: Option<Tensor>,
    /// The convolution or pooling that ends here.
    pub windowed: Option<Windowed>,
}

impl Recording {
    /// Calls `model`, which reads `inputs`. They are distinct tensors.
    pub fn of(inputs: &[Tensor], model: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Self> {
        let (results, mut trace) = Trace::of(model);
        let results = results?;
        let Some(first) = results.first() else { bail!(Argument, "there is nothing to export") };
        let mut indices = |tensors: &[Tensor]| -> Result<Vec<usize>> {
            tensors.iter().map(|tensor| trace.index_of(tensor)).collect()
        };
        let (inputs, outputs) = (indices(inputs)?, indices(&results)?);

        let is_needed = trace.ancestry_by(outputs.iter().copied(), |node, position, _| {
            position < node.operands().len()
        });
        let others =
            (0..trace.nodes.len()).filter(|&index| is_needed[index] && !inputs.contains(&index));
        let (mut nodes, mut places) = (Vec::<Node>::new(), vec![0; trace.nodes.len()]);
        for index in inputs.iter().copied().chain(others) {
            let traced = &trace.nodes[index];
            let renumbered = |&operand| match operand {
                Input::Node(earlier) => Input::Node(places[earlier]),
                number => number,
            };
            let node = Node {
                kind: traced.kind,
                operands: traced.operands().iter().map(renumbered).collect(),
                shape: traced.shape.clone(),
                dtype: traced.dtype,
                site: traced.site,
                data: match &traced.role {
                    Role::Constant(data) if nodes.len() >= inputs.len() => Some(data.clone()),
                    _ => None,
                },
                windowed: None,
            };
            places[index] = match (node.kind, &node.operands[..]) {
                (Kind::View(View::Reshape) | Kind::Map(Op::Cast), &[Input::Node(source)])
                    if nodes[source].shape == node.shape && nodes[source].dtype == node.dtype =>
                {
                    source
                }
                _ => {
                    nodes.push(node);
                    nodes.len() - 1
                }
            };
        }
        for mut windowed in trace.windowed {
            if is_needed[windowed.result] && windowed.inputs.iter().all(|&input| is_needed[input]) {
                windowed.inputs.iter_mut().for_each(|input| *input = places[*input]);
                let result = places[windowed.result];
                nodes[result].windowed = Some(Windowed { result, ..windowed });
            }
        }
        let outputs = outputs.iter().map(|&index| places[index]).collect();
        Ok(Self { nodes, outputs, device: first.device()?.clone() })
    }

    /// The operands of `operand`, if it is the result of this elementwise op.
    pub fn operands_of<const N: usize>(&self, operand: Input, op: Op) -> Option<[Input; N]> {
        let node = &self.nodes[operand.node()?];
        node.operands[..].try_into().ok().filter(|_| node.kind == Kind::Map(op))
    }
}

impl Node {
    /// The operands that are tensors.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().copied().filter_map(Input::node)
    }

    /// An error that names the op and its line.
    pub fn error(&self, message: &str) -> Error {
        Error::new(ErrorKind::Argument, message.into()).at(self.site)
    }
}
