//! How a model depends on its batch size.
//!
//! A recording holds sizes as numbers, and cannot say which of them came from the batch. So the
//! model is recorded at three sizes: two give each number as `fixed + per_item · batch`, and the
//! third checks that.

use crate::error::bail;
use crate::export::recording::{Node, Recording};
use crate::trace::Input;
use crate::{Result, Tensor};
use fusegrad_fusion::{Kind, View};
use std::fmt;

/// An integer that is `fixed + per_item · batch`.
#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    pub fixed: i64,
    pub per_item: i64,
}

impl Size {
    pub fn constant(fixed: i64) -> Self {
        Self { fixed, per_item: 0 }
    }

    pub fn varies(self) -> bool {
        self.per_item != 0
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.per_item != 1 {
            write!(f, "{}*", self.per_item)?;
        }
        f.write_str("batch")?;
        if self.fixed != 0 {
            write!(f, "{:+}", self.fixed)?;
        }
        Ok(())
    }
}

/// The numbers of one node that may depend on the batch.
pub struct Sizes {
    pub shape: Vec<Size>,
    /// Where a slice starts.
    pub start: Size,
    /// For each operand, its value if it is a number that varies, such as a mean's divisor.
    pub counts: Vec<Option<Size>>,
}

impl Sizes {
    fn is_resized(&self) -> bool {
        self.start.varies() || self.shape.iter().any(|size| size.varies())
    }
}

/// Whether a node that is made from constants has one value for every batch size, up to
/// broadcasting.
pub fn may_fold(recording: &Recording, sizes: &[Sizes], index: usize) -> bool {
    let node = &recording.nodes[index];
    match node.kind {
        Kind::Map(_) | Kind::View(View::Broadcast) => {
            sizes[index].counts.iter().all(Option::is_none)
        }
        _ => !node.sources().chain([index]).any(|node| sizes[node].is_resized()),
    }
}

/// The sizes of each node, from recordings with their batch sizes. The second of those is the
/// first or one more. The error says where the recordings differ in some other way.
pub fn fit(recordings: &[(&Recording, usize)]) -> Result<Vec<Sizes>> {
    let first = recordings[0].0;
    let batches: Vec<i64> = recordings.iter().map(|entry| entry.1 as i64).collect();
    let mut sizes = Vec::new();
    for (index, node) in first.nodes.iter().enumerate() {
        let versions: Option<Vec<&Node>> =
            recordings.iter().map(|entry| entry.0.nodes.get(index)).collect();
        let Some(nodes) = versions else { return Err(node.error("this op is not always there")) };
        for other in &nodes[1..] {
            if !is_same_op(node, other) {
                return Err(node.error("another op takes this one's place"));
            }
            if !is_same_data(node.data.as_ref(), other.data.as_ref())? {
                return Err(node.error("this tensor's values change"));
            }
        }
        let fitted = Versions { nodes: &nodes, batches: &batches }.sizes();
        sizes.push(fitted.ok_or_else(|| node.error("a number or size in this op changes"))?);
    }
    if recordings.iter().any(|entry| entry.0.outputs != first.outputs) {
        bail!(Argument, "the outputs come from other ops");
    }
    Ok(sizes)
}

/// One node, as each recording has it.
struct Versions<'v> {
    nodes: &'v [&'v Node],
    batches: &'v [i64],
}

impl Versions<'_> {
    fn sizes(&self) -> Option<Sizes> {
        let first = self.nodes[0];
        let axis = |axis| self.line(|node| Some(node.shape[axis] as i64));
        Some(Sizes {
            shape: (0..first.shape.len()).map(axis).collect::<Option<_>>()?,
            start: self.line(|node| Some(without_sizes(node.kind).1 as i64))?,
            counts: (0..first.operands.len()).map(|nth| self.count(nth)).collect::<Option<_>>()?,
        })
    }

    /// `Some(None)` for an operand that is always the same.
    fn count(&self, position: usize) -> Option<Option<Size>> {
        let scalar = |node: &Node| match node.operands[position] {
            Input::Scalar(ty, bits) => Some((ty, bits)),
            Input::Node(_) => None,
        };
        if self.nodes.iter().all(|node| scalar(node) == scalar(self.nodes[0])) {
            return Some(None);
        }
        let is_count = |value: &f64| value.fract() == 0.0 && value.abs() <= f64::from(u32::MAX);
        let integer = |node: &Node| {
            let value = scalar(node).map(|(ty, bits)| ty.float_value(bits));
            value.filter(is_count).map(|value| value as i64)
        };
        self.line(integer).map(Some)
    }

    /// The line through the versions' values, if there is one.
    fn line(&self, value: impl Fn(&Node) -> Option<i64>) -> Option<Size> {
        let first = value(self.nodes[0])?;
        let per_item = value(self.nodes[1])? - first;
        let size = Size { fixed: first - per_item.checked_mul(self.batches[0])?, per_item };
        let is_on_line = |(node, batch): (&&Node, &i64)| {
            value(node).map(|value| value - size.fixed) == per_item.checked_mul(*batch)
        };
        self.nodes.iter().zip(self.batches).all(is_on_line).then_some(size)
    }
}

fn is_same_op(a: &Node, b: &Node) -> bool {
    let outline = |node: &Node| {
        (without_sizes(node.kind).0, node.dtype, node.shape.len(), node.operands.len())
    };
    let is_same_operand = |pair| match pair {
        (&Input::Node(a), &Input::Node(b)) => a == b,
        (&Input::Scalar(a, _), &Input::Scalar(b, _)) => a == b,
        _ => false,
    };
    outline(a) == outline(b) && a.operands.iter().zip(&b.operands).all(is_same_operand)
}

fn is_same_data(a: Option<&Tensor>, b: Option<&Tensor>) -> Result<bool> {
    let (Some(a), Some(b)) = (a, b) else { return Ok(a.is_some() == b.is_some()) };
    Ok(a.is_same(b)? || (a.shape()? == b.shape()? && a.has_same_bits(b)?))
}

/// The kind with 0 for what may depend on the batch, and where it started if it is a slice.
fn without_sizes(kind: Kind) -> (Kind, usize) {
    match kind {
        Kind::View(View::Slice { axis, start, step }) => {
            (Kind::View(View::Slice { axis, start: 0, step }), start)
        }
        Kind::Unslice { axis, start, step } => (Kind::Unslice { axis, start: 0, step }, start),
        Kind::CheckIndex(_) => (Kind::CheckIndex(0), 0),
        _ => (kind, 0),
    }
}
