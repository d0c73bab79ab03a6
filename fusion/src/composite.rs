//! Nodes that stand for several. Recording a node takes longer than a GPU takes over a small tensor.

use crate::{Graph, Input, Kind, Node};
use fusegrad_kernels::ir::Fold;
use fusegrad_kernels::{Activation, Op};

/// The steps of a composite, each with its operands: the node's inputs come first, then the steps.
fn steps(kind: Kind) -> Option<Vec<(Kind, &'static [usize])>> {
    use Kind::{Map, Reduce};
    Some(match kind {
        Kind::Softmax(axes) => vec![
            (Reduce(Fold::Max, axes), &[0]),
            (Map(Op::Sub), &[0, 1]),
            (Map(Op::Activation(Activation::Exp)), &[2]),
            (Reduce(Fold::Sum, axes), &[3]),
            (Map(Op::Div), &[3, 4]),
        ],
        Kind::SoftmaxGradient(axes) => vec![
            (Map(Op::ChainMul), &[1, 0]),
            (Reduce(Fold::Sum, axes), &[2]),
            (Map(Op::Sub), &[1, 3]),
            (Map(Op::ChainMul), &[4, 0]),
        ],
        _ => return None,
    })
}

/// The graph without composites, and for each of its nodes the one that it came from.
pub fn expand(graph: &Graph) -> (Graph, Vec<usize>) {
    let (mut nodes, mut origins, mut moved) = (Vec::new(), Vec::new(), Vec::new());
    for (origin, node) in graph.nodes.iter().enumerate() {
        let inputs = node.inputs.iter().map(|&input| match input {
            Input::Node(input) => Input::Node(moved[input]),
            scalar => scalar,
        });
        let mut whole = Node { inputs: inputs.collect(), ..node.clone() };
        match steps(node.kind) {
            None => nodes.push(whole),
            Some(steps) => {
                let mut values = std::mem::take(&mut whole.inputs);
                for (kind, operands) in steps {
                    let inputs = operands.iter().map(|&operand| values[operand]).collect();
                    let mut step = Node { kind, inputs, ..whole.clone() };
                    if let Kind::Reduce(_, axes) = kind {
                        let reduced = step
                            .shape
                            .iter_mut()
                            .zip(0..)
                            .filter(|(_, axis)| axes >> axis & 1 == 1);
                        reduced.for_each(|(size, _)| *size = 1);
                    }
                    values.push(Input::Node(nodes.len()));
                    nodes.push(step);
                }
            }
        }
        origins.resize(nodes.len(), origin);
        moved.push(nodes.len() - 1);
    }
    (Graph { nodes, outputs: graph.outputs.iter().map(|&output| moved[output]).collect() }, origins)
}
