//! Tensors that are put together from parts, with zeros where there is none: joins, padding, and the
//! gradients of slices. Nested ones, and sums of disjoint ones, are put together once.

use super::{Args, Simplifier};
use crate::work::{Arg, Task, Use};
use crate::{FusionLevel, Input, Kind, Node};
use fusegrad_kernels::{Layout, Op};
use std::ops::Range;

/// An inner tensor of more parts stays a task of its own, or a growing join would be planned in
/// quadratic time.
const MOST_NESTED_PARTS: usize = 3;

/// The indices along one axis outside which a task is zero.
#[derive(Clone)]
pub struct Band {
    axis: usize,
    range: Range<usize>,
}

impl Simplifier<'_> {
    /// A `Concat` or an `Unslice`.
    pub(super) fn assemble(&mut self, node: &Node, origin: usize) -> Use {
        let (axis, mut start, step) = match node.kind {
            Kind::Unslice { axis, start, step } => (axis.into(), start, step),
            Kind::Concat(axis) => (axis, 0, 1),
            kind => unreachable!("{kind} has no parts"),
        };
        let (whole, first, mut args) = (Layout::contiguous(&node.shape), start, Args::new());
        for &input in &node.inputs {
            let Input::Node(input) = input else { unreachable!("parts are tensors") };
            let Some(part) = self.values[input].clone() else { continue };
            let target = whole.slice(axis, start, step, part.layout.shape[axis]);
            start += part.layout.shape[axis];
            match self.nested(&part, &target).filter(|_| self.reads[input] == 1) {
                Some(parts) => args.extend(parts),
                None => args.extend([Arg::Tensor(part), Arg::Target(target)]),
            }
        }
        let result = self.add(node.kind, args, &node.shape, node.dtype, origin);
        if step == 1 {
            self.bands.insert(origin, Band { axis, range: first..start });
        }
        result
    }

    /// The parts of a part that goes to `target`.
    fn nested(&self, part: &Use, target: &Layout) -> Option<Args> {
        let inner = &self.tasks[part.task];
        let applies = self.level == FusionLevel::Full
            && inner.args.len() <= 2 * MOST_NESTED_PARTS
            && matches!(inner.args.last(), Some(Arg::Target(_)))
            && part.is_whole(&self.tasks);
        applies.then(|| moved(&inner.args, target))?
    }

    /// If `used` is all of a task of a few parts in another order, those parts put together in that order.
    pub(super) fn reordered_parts(&mut self, used: &Use) -> Option<Use> {
        let task = &self.tasks[used.task];
        let applies = self.level == FusionLevel::Full
            && (1..=MOST_NESTED_PARTS).contains(&task.parts().count())
            && used.layout.count() == task.count()
            && used.layout.strides.last() == Some(&1);
        let places = used.layout.inverse().filter(|_| applies)?;
        let (shape, args) = (used.layout.shape.clone(), moved(&task.args, &places)?);
        let task = Task { args, shape, round: self.round, ..task.clone() };
        Some(Use { layout: Layout::contiguous(&task.shape), task: self.push(task) })
    }

    /// The sum of two tensors whose bands do not meet, such as the gradients of a split's pieces.
    pub(super) fn disjoint_sum(&mut self, node: &Node, origin: usize) -> Option<Use> {
        let (Kind::Map(Op::Add), &[Input::Node(a), Input::Node(b)]) = (node.kind, &node.inputs[..])
        else {
            return None;
        };
        let (first, second) = (self.bands.get(&a)?, self.bands.get(&b)?);
        let applies = self.level == FusionLevel::Full
            && [a, b]
                .iter()
                .all(|&n| self.reads[n] == 1 && self.graph.nodes[n].shape == node.shape)
            && first.axis == second.axis
            && (first.range.end <= second.range.start || second.range.end <= first.range.start);
        if !applies {
            return None;
        }
        let range =
            first.range.start.min(second.range.start)..first.range.end.max(second.range.end);
        self.bands.insert(origin, Band { axis: first.axis, range });

        let [(kind, mut args), (_, more)] = [a, b].map(|term| {
            let task = &mut self.tasks[self.values[term].as_ref().expect("it has parts").task];
            // Nothing else knows an earlier sum's task, so a long sum moves its parts along.
            match task.args.last() {
                Some(Arg::Const(..)) => {
                    task.args.pop();
                    (task.kind, std::mem::take(&mut task.args))
                }
                _ => (task.kind, task.args.clone()),
            }
        });

        args.extend(more);

        // As in the sum, −0 becomes 0.
        args.push(Arg::Const(node.dtype.ty(), 0));
        let task = Task {
            kind,
            args,
            shape: node.shape.clone(),
            dtype: node.dtype,
            origin,
            round: self.round,
            target: None,
        };
        Some(Use { task: self.push(task), layout: Layout::contiguous(&node.shape) })
    }
}

/// The arguments of a task of parts, whose elements go on to `places`.
fn moved(args: &[Arg], places: &Layout) -> Option<Args> {
    let moved = |arg: &Arg| match arg {
        Arg::Target(target) => places.compose(target).map(Arg::Target),
        source => Some(source.clone()),
    };
    args.iter().map(moved).collect()
}
