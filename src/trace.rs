//! A copy of all that a closure records, as a plain list.
//!
//! The lazy graph lets go of an op's inputs once it has a value, and keeps no history for untracked
//! tensors. A trace is written beside it, so neither reading values nor flushing takes anything away.

use crate::graph::{Edge, Graph, History, NodeId, Site};
use crate::tensor::Handle;
use crate::{DType, Device, Result, Tensor, Window};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Shape;
use fusegrad_kernels::ir::Ty;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};

thread_local! {
    /// Whether `OPEN` has any trace. Unlike that, it takes one load to read.
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
    /// The traces being written, outermost first.
    static OPEN: RefCell<Vec<Trace>> = const { RefCell::new(Vec::new()) };
}

/// The ops that one thread recorded, whether or not anything came of them.
#[derive(Default)]
pub struct Trace {
    /// In the order of recording, so each comes after its inputs.
    pub nodes: Vec<Node>,
    /// The convolutions and poolings among them.
    pub windowed: Vec<Windowed>,
    devices: Vec<Device>,
    /// By a place in `devices` and a serial number there.
    indices: FxHashMap<(usize, u64), usize>,
}

/// One tensor of a trace.
pub struct Node {
    /// `Kind::Stored` exactly if the role is `Constant`.
    pub kind: Kind,
    /// The operands. Those of a `Custom` or `Surrogate` node go on after the one that is its value.
    pub inputs: SmallVec<Input, 3>,
    pub shape: Shape,
    pub dtype: DType,
    pub site: Site,
    pub role: Role,
    /// Whether it is a `Custom` node that is known to be linear in the first input of its rule.
    pub is_linear: bool,
}

/// An operand.
#[derive(Clone, Copy)]
pub enum Input {
    /// An earlier node.
    Node(usize),
    /// A number's bits.
    Scalar(Ty, u64),
}

/// What a node is to a backward pass. `detach`, `requires_grad`, `with_backward` and
/// `with_surrogate` each record a reshape to the same shape.
pub enum Role {
    /// Data, or a tensor from before the closure or from another thread. It may be pending.
    Constant(Tensor),
    /// No gradient reaches it.
    Untracked,
    /// Its history begins here.
    Leaf,
    /// Its gradient goes on by the built-in rule.
    Op,
    /// It is its first input, and a user's rule takes its gradient to the others.
    Custom,
    /// It is its first input, and its gradient goes to the second.
    Surrogate,
}

/// A convolution or a pooling as a whole. Its nodes are views and arithmetic like any others.
#[cfg_attr(not(feature = "onnx"), expect(dead_code, reason = "only the export reads it"))]
#[derive(Clone)]
pub struct Windowed {
    pub op: WindowOp,
    pub size: Vec<usize>,
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
    /// The input's node, and then any weight's.
    pub inputs: Vec<usize>,
    pub result: usize,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "onnx"), expect(dead_code, reason = "only the export reads it"))]
pub enum WindowOp {
    Convolution { groups: usize },
    MaxPool,
    AvgPool,
}

impl Trace {
    /// Runs `f`, and gives what it recorded on this thread. Traces nest.
    pub fn of<R>(f: impl FnOnce() -> R) -> (R, Self) {
        /// Closes the trace even if `f` panics.
        struct Close<'t>(&'t mut Trace);
        impl Drop for Close<'_> {
            fn drop(&mut self) {
                *self.0 = OPEN.with_borrow_mut(|open| {
                    IS_TRACING.set(open.len() > 1);
                    open.pop().expect("it was opened")
                });
            }
        }
        let mut trace = Self::default();
        OPEN.with_borrow_mut(|open| open.push(Self::default()));
        IS_TRACING.set(true);
        let close = Close(&mut trace);
        let result = f();
        drop(close);
        (result, trace)
    }

    /// The node that `tensor` is. One that the trace has not met is appended, as a constant.
    pub fn index_of(&mut self, tensor: &Tensor) -> Result<usize> {
        let handle = tensor.handle()?;
        Ok(self.index(&mut handle.device.lock().graph, handle.id))
    }

    /// For each node, whether `root` is it or comes from it, by value or by history.
    pub fn ancestry(&self, root: usize) -> Vec<bool> {
        self.ancestry_by([root], |_, _, _| true)
    }

    /// The same for several roots, through the inputs that `follows` accepts. It gets a node, a
    /// position among its inputs, and the node there.
    pub fn ancestry_by(
        &self,
        roots: impl IntoIterator<Item = usize>,
        follows: impl Fn(&Node, usize, &Node) -> bool,
    ) -> Vec<bool> {
        let mut is_ancestor = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| is_ancestor[root] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if !is_ancestor[index] {
                continue;
            }
            for (position, input) in node.inputs.iter().enumerate() {
                if let Some(input) = input.node() {
                    is_ancestor[input] |= follows(node, position, &self.nodes[input]);
                }
            }
        }
        is_ancestor
    }

    fn index(&mut self, graph: &mut Graph, id: NodeId) -> usize {
        let key = self.key(graph, id);
        if let Some(&index) = self.indices.get(&key) {
            return index;
        }
        let role = Role::Constant(Tensor(Ok(Handle::to(graph, id))));
        self.push(graph, id, Kind::Stored { reusable: false }, SmallVec::new(), role)
    }

    fn key(&mut self, graph: &Graph, id: NodeId) -> (usize, u64) {
        let node = &graph[id];
        let known = self.devices.iter().position(|device| *device == node.device);
        let device = known.unwrap_or_else(|| {
            self.devices.push(node.device.clone());
            self.devices.len() - 1
        });
        (device, node.serial)
    }

    fn copy(&mut self, graph: &mut Graph, id: NodeId, edges: &[Edge]) -> usize {
        let kind = graph[id].kind;
        let role = match graph[id].history {
            _ if matches!(kind, Kind::Stored { .. }) => return self.index(graph, id),
            History::Untracked => Role::Untracked,
            History::Leaf | History::Expired => Role::Leaf,
            History::Custom(_) => Role::Custom,
            History::Op if graph[id].operands().len() < edges.len() => Role::Surrogate,
            History::Op => Role::Op,
        };
        let inputs = edges.iter().map(|&edge| match edge {
            Edge::Node(input) => Input::Node(self.index(graph, input)),
            Edge::Scalar(ty, bits, _) => Input::Scalar(ty, bits),
        });
        let inputs = inputs.collect();
        self.push(graph, id, kind, inputs, role)
    }

    fn push(
        &mut self,
        graph: &Graph,
        id: NodeId,
        kind: Kind,
        inputs: SmallVec<Input, 3>,
        role: Role,
    ) -> usize {
        let (key, node, index) = (self.key(graph, id), &graph[id], self.nodes.len());
        let (shape, dtype, site) = (node.shape.clone(), node.dtype, node.site);
        let is_linear = matches!((&role, &node.history), (Role::Custom, History::Custom(rule)) if rule.is_linear);
        self.nodes.push(Node { kind, inputs, shape, dtype, site, role, is_linear });
        self.indices.insert(key, index);
        index
    }
}

impl Input {
    /// The node, unless it is a number.
    pub fn node(self) -> Option<usize> {
        match self {
            Self::Node(index) => Some(index),
            Self::Scalar(..) => None,
        }
    }
}

impl Node {
    /// The inputs that the value is computed from.
    pub fn operands(&self) -> &[Input] {
        match self.kind {
            Kind::View(_) => &self.inputs[..1],
            _ => &self.inputs,
        }
    }
}

/// Whether this thread is writing a trace.
#[inline]
pub fn is_tracing() -> bool {
    IS_TRACING.get()
}

/// Runs `f` outside this thread's traces.
pub fn unseen<R>(f: impl FnOnce() -> R) -> R {
    let open = OPEN.take();
    let result = crate::graph::scoped(&IS_TRACING, false, f);
    OPEN.set(open);
    result
}

/// Copies a node that was just recorded with these inputs into this thread's traces.
#[cold]
pub fn note(handle: &Handle, inputs: &[Edge]) {
    let graph = &mut handle.device.lock().graph;
    OPEN.with_borrow_mut(|open| {
        for trace in open {
            trace.copy(graph, handle.id, inputs);
        }
    });
}

/// Tells this thread's traces that `result` is one op on `inputs`, and gives it back.
pub fn windowed<const N: usize>(
    op: WindowOp,
    (size, window): (&[usize], Window<N>),
    inputs: &[&Tensor],
    result: Tensor,
) -> Result<Tensor> {
    if is_tracing() {
        let [stride, padding, dilation] = [window.stride, window.padding, window.dilation];
        OPEN.with_borrow_mut(|open| {
            open.iter_mut().try_for_each(|trace| {
                let windowed = Windowed {
                    op,
                    size: size.into(),
                    stride: stride.into(),
                    padding: padding.into(),
                    dilation: dilation.into(),
                    inputs: inputs.iter().map(|x| trace.index_of(x)).collect::<Result<_>>()?,
                    result: trace.index_of(&result)?,
                };
                trace.windowed.push(windowed);
                Result::<()>::Ok(())
            })
        })?;
    }
    Ok(result)
}
