//! A recorded op, as its rule sees it.

use crate::error::bail;
use crate::graph::{Edge, History, NodeId, Rule, Site, Tag, nodes};
use crate::ops::map;
use crate::tensor::{Handle, Term};
use crate::{DType, Device, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Op;
use smallvec::SmallVec;

pub struct Step {
    pub kind: Kind,
    /// The user's rule, if there is one.
    pub rule: Option<Rule>,
    pub site: Site,
    pub result: Tensor,
    /// Whether the forward pass was flushed here.
    pub was_overdue: bool,
    /// For a concatenation, where each input starts and where the last one ends.
    pub starts: Vec<usize>,
    inputs: SmallVec<Input, 3>,
}

enum Input {
    Tensor(Tensor),
    Number(f64, Tag),
}

impl Step {
    /// The op of a tracked node, or `None` where history begins.
    pub fn at(device: &Device, id: NodeId, serial: u64) -> Result<Option<Self>> {
        let graph = &mut device.lock().graph;
        let node = &graph[id];
        let rule = match &node.history {
            // A rule or another thread may have updated parameters since the pass began.
            _ if node.serial != serial => {
                bail!(Gradient, "parameters were updated during the backward pass")
            }
            History::Leaf => return Ok(None),
            History::Op => None,
            History::Custom(rule) => Some(rule.clone()),
            History::Expired | History::Untracked => bail!(
                Gradient,
                "{} comes from a parameter's value that an update has since replaced, or tried to, so \
                 its history was let go; call `backward` before the update, or `detach` what you \
                 keep across it",
                node.describe()
            ),
        };
        let (kind, site, was_overdue) = (node.kind, node.site, node.was_overdue);
        let mut starts = Vec::new();
        if let Kind::Concat(axis) = kind {
            starts.push(0);
            for part in nodes(&node.inputs) {
                starts.push(starts[starts.len() - 1] + graph[part].shape[axis]);
            }
        }
        let mut inputs = SmallVec::new();
        for position in 0..node.inputs.len() {
            inputs.push(match graph[id].inputs[position] {
                Edge::Node(input) => Input::Tensor(Tensor(Ok(Handle::to(graph, input)))),
                Edge::Scalar(ty, bits, tag) => Input::Number(ty.float_value(bits), tag),
            });
        }
        Ok(Some(Self {
            kind,
            rule,
            site,
            was_overdue,
            result: Tensor(Ok(Handle::to(graph, id))),
            starts,
            inputs,
        }))
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn term(&self, position: usize) -> Term<'_> {
        match &self.inputs[position] {
            Input::Tensor(tensor) => Term::Tensor(tensor),
            &Input::Number(number, tag) => Term::Tagged(number, tag),
        }
    }

    /// An input that is known to be a tensor.
    pub fn input(&self, position: usize) -> &Tensor {
        match &self.inputs[position] {
            Input::Tensor(tensor) => tensor,
            Input::Number(..) => unreachable!("only elementwise ops take numbers, and never alone"),
        }
    }

    /// An input, with a number made a tensor like the result.
    pub fn tensor(&self, position: usize) -> Tensor {
        match &self.inputs[position] {
            Input::Tensor(tensor) => tensor.clone(),
            Input::Number(..) => self.result.full_like(self.term(position)),
        }
    }

    /// The same elementwise op on half types, carried out in f32.
    pub fn widened(&self, op: Op) -> Result<Self> {
        let inputs = self.inputs.iter().map(|input| match input {
            Input::Tensor(tensor) => Input::Tensor(tensor.cast(DType::F32)),
            &Input::Number(number, tag) => Input::Number(number, tag),
        });
        let mut step = Self {
            inputs: inputs.collect(),
            result: self.result.clone(),
            rule: None,
            starts: Vec::new(),
            ..*self
        };
        let terms: SmallVec<Term, 3> = (0..step.input_count()).map(|n| step.term(n)).collect();
        let result = map(op, &terms)?;
        drop(terms);
        step.result = result;
        Ok(step)
    }
}
