//! One tensor in the lazy graph.

use super::Bound;
use super::{Backlog, Site};
use crate::{DType, Device, Result, Tensor};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::ir::Ty;
use fusegrad_kernels::{Buffer, Shape};
use smallvec::SmallVec;
use std::ops::Deref;
use std::sync::Arc;

/// A node's place in its graph. Places are reused; serial numbers are not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

/// An operand.
#[derive(Clone, Copy)]
pub enum Edge {
    Node(NodeId),
    /// A number's bits. They reach the kernel at launch, and are never part of a plan.
    Scalar(Ty, u64, Tag),
}

impl Edge {
    /// A number that comes from no other.
    pub fn number(ty: Ty, bits: u64) -> Self {
        Self::Scalar(ty, bits, Tag::NONE)
    }
}

/// Which of a step's arguments a number is a copy of. It has a meaning only while that step is being
/// learned, so that its replays can pass in new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(u32);

impl Tag {
    pub const NONE: Self = Self(u32::MAX);

    pub fn at(place: usize) -> Self {
        Self(place as u32)
    }

    pub fn place(self) -> usize {
        self.0 as usize
    }
}

pub type Edges = SmallVec<Edge, 3>;

/// A backward rule that stands for several ops.
pub type Rule = Arc<Backward<dyn Fn(&[Tensor], &Tensor) -> Result<Vec<Tensor>> + Send + Sync>>;

pub struct Backward<F: ?Sized> {
    /// Rules with one identity record the same ops and numbers. Nothing is known of a user's.
    pub identity: Option<Vec<u64>>,
    /// Whether the value is linear in the first input, which forward mode cannot tell from untracked ops.
    pub is_linear: bool,
    /// From the inputs and the upstream gradient, one gradient for each input.
    pub apply: F,
}

impl<F> Backward<F> {
    /// A rule of which nothing is known.
    pub fn of(apply: F) -> Self {
        Self { identity: None, is_linear: false, apply }
    }
}

/// What a backward pass does at a node.
#[derive(Clone)]
pub enum History {
    /// It never gets there.
    Untracked,
    /// It ends: the user asked for this gradient.
    Leaf,
    /// It goes on to the inputs, by the built-in rule.
    Op,
    /// It goes on to all inputs but the first, which is the value.
    Custom(Rule),
    /// It fails: the history went through a parameter's value that has been replaced.
    Expired,
}

impl History {
    pub fn is_tracked(&self) -> bool {
        !matches!(self, Self::Untracked)
    }

    /// Whether the node needs its inputs even once it has a value.
    pub fn needs_inputs(&self) -> bool {
        matches!(self, Self::Op | Self::Custom(_))
    }
}

/// What never changes about a tensor. An elementwise chain shares one, which keeps recording cheap.
pub struct Descriptor {
    pub device: Device,
    pub shape: Shape,
    pub dtype: DType,
}

impl Descriptor {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.dtype.size())
    }
}

pub struct Node {
    pub kind: Kind,
    pub inputs: Edges,
    /// `None` once the node is freed, or the device would keep itself alive.
    pub(super) descriptor: Option<Arc<Descriptor>>,
    /// Its elements in row-major order, once they are stored.
    pub value: Option<Buffer>,
    pub history: History,
    pub site: Site,
    /// Counts up from 1 in the order of recording; 0 once the node is freed.
    pub serial: u64,
    /// How many `Tensor`s refer to it.
    pub handles: u32,
    /// How many edges do.
    pub readers: u32,
    /// How many of those edges are from nodes that a backward pass may come from.
    pub watchers: u32,
    pub backlog: Backlog,
    /// What is known of the range of its integers.
    pub bound: Option<Bound>,
    /// Whether its history has a rule or a kernel of the user's.
    pub is_opaque: bool,
    /// Whether a backward pass recorded it.
    pub is_gradient: bool,
    /// Whether it is stored only if it is asked for.
    pub is_transient: bool,
    /// Whether an evaluation has computed it without storing it.
    pub was_computed: bool,
    /// Whether it was stored because too much was pending behind it.
    pub was_overdue: bool,
    /// Scratch for walks: which one last reached the node, and the number that it gave it.
    pub mark: (u64, u32),
}

impl Deref for Node {
    type Target = Arc<Descriptor>;

    #[inline]
    fn deref(&self) -> &Arc<Descriptor> {
        self.descriptor.as_ref().expect("the node is live")
    }
}

impl Node {
    pub(super) fn vacant() -> Self {
        Self {
            kind: Kind::Position,
            inputs: Edges::new(),
            descriptor: None,
            value: None,
            history: History::Untracked,
            site: Site::current(),
            serial: 0,
            handles: 0,
            readers: 0,
            watchers: 0,
            backlog: Backlog::NONE,
            bound: None,
            is_opaque: false,
            is_gradient: false,
            is_transient: false,
            was_computed: false,
            was_overdue: false,
            mark: (0, 0),
        }
    }

    /// The operands that the value is computed from.
    pub fn operands(&self) -> &[Edge] {
        match self.kind {
            Kind::View(View::Reshape) => &self.inputs[..self.inputs.len().min(1)],
            _ => &self.inputs,
        }
    }

    /// The node as an error message names it.
    pub fn describe(&self) -> String {
        format!("the {} {:?} from {} at {}", self.dtype, self.shape, self.site.op, self.site.line())
    }
}

/// The nodes among some operands.
pub fn nodes(edges: &[Edge]) -> impl Iterator<Item = NodeId> {
    edges.iter().filter_map(|edge| match edge {
        Edge::Node(id) => Some(*id),
        Edge::Scalar(..) => None,
    })
}
