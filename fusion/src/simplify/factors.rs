//! What a matrix product reads: a tensor in memory, overlapping windows of one, or a short chain of
//! ops that runs as its prologue.

use super::{Args, DEAR_OP, Simplifier};
use crate::work::{Arg, Use, factors};
use crate::{FusionLevel, Input, Kind, Node, Permutation, View};
use fusegrad_kernels::{Layout, Op, Overlap};
use std::ops::Range;

/// The most ops in a prologue, all of which are cheap.
const MOST_PROLOGUE_COST: usize = DEAR_OP / 2;

/// A prologue runs again for each tile across the product, about this many columns wide. That beats a
/// kernel of its own while all the repeats cost no more than a launch.
const TILE_SIDE: usize = 32;
const MOST_REPEATED_COST: usize = 1 << 25;

/// With fewer rows a product reads a transposed factor as it lies; with more, transposing costs little.
const FEW_ROWS: Range<usize> = 4..128;
const MOST_TRANSPOSITIONS: usize = 2;

impl Simplifier<'_> {
    pub(super) fn product(&mut self, node: &Node, operands: &[Use], origin: usize) -> Use {
        let (batch, sides) = node.shape.split_at(node.shape.len() - 2);
        let (mut args, mut is_folded) = (Args::new(), false);
        for (Use { task, layout }, &across) in operands.iter().zip(sides.iter().rev()) {
            let shape = [batch, &layout.shape[layout.shape.len() - 2..]].concat();
            let factor = Use { task: *task, layout: layout.broadcast(&shape) };
            // Matrix cores take halves as they lie in memory.
            let may_fuse = self.level == FusionLevel::Full && !node.dtype.is_half();
            if may_fuse
                && !is_folded
                && let Some(windows) = self.windows(&factor)
            {
                is_folded = true;
                args.push(Arg::Tensor(windows));
            } else if may_fuse && let Some(steps) = self.prologue(&factor, across) {
                args.extend(steps);
            } else if args.is_empty() {
                args.push(Arg::Tensor(factor));
            } else {
                args.push(Arg::Tensor(self.with_dense_rows(factor, sides[0], origin)));
            }
        }
        self.add(Kind::Matmul, args, &node.shape, node.dtype, origin)
    }

    /// The CPU transposes a right factor anew for each product. One that meets a few `rows` again and
    /// again, as in a recurrent layer, is copied instead.
    fn with_dense_rows(&mut self, factor: Use, rows: usize, origin: usize) -> Use {
        let is_transposed = matches!(factor.layout.strides[..], [1, (2..)]);
        let is_cpu = matches!(self.limits.overlap, Overlap::Strands(_));
        if !(is_cpu && is_transposed && FEW_ROWS.contains(&rows)) {
            return factor;
        }
        let uses = self.transposed_uses.entry(factor.clone()).or_default();
        *uses += 1;
        if *uses <= MOST_TRANSPOSITIONS { factor } else { self.copy(factor, origin) }
    }

    /// If the factor is a copy that is larger than its source, the same elements of that source.
    fn windows(&self, factor: &Use) -> Option<Use> {
        let copy = &self.tasks[factor.task];
        let (Kind::Map(Op::Cast), [Arg::Tensor(source)]) = (copy.kind, &copy.args[..]) else {
            return None;
        };
        let original = &self.tasks[source.task];
        if original.dtype != copy.dtype || original.kind == Kind::Position || !self.overlaps(source)
        {
            return None;
        }
        let inner = source.layout.collapsed().shape;
        let cuts = (1..inner.len()).map(|axis| inner[axis..].iter().product::<usize>() as isize);
        let Layout { mut shape, mut strides, offset } = factor.layout.clone();
        let matrix = shape.len() - 2;
        for cut in cuts {
            let spans_it =
                |&axis: &usize| strides[axis] < cut && cut < strides[axis] * shape[axis] as isize;
            let Some(axis) = (matrix..shape.len()).find(spans_it) else { continue };
            let size = (cut / strides[axis]) as usize;
            if cut % strides[axis] != 0 || shape[axis] % size != 0 {
                return None;
            }
            let outer = std::mem::replace(&mut shape[axis], size) / size;
            shape.insert(axis, outer);
            strides.insert(axis, cut);
        }
        let layout = source.layout.compose(&Layout::new(&shape, strides, offset))?;
        Some(Use { task: source.task, layout })
    }

    /// The steps of the factor's prologue, if it is best computed by one.
    fn prologue(&self, factor: &Use, across: usize) -> Option<Args> {
        let cost = self.costs[factor.task];
        let repeats = factor.layout.count().saturating_mul(across / TILE_SIDE);
        if !(1..=MOST_PROLOGUE_COST).contains(&cost)
            || repeats.saturating_mul(cost) > MOST_REPEATED_COST
        {
            return None;
        }
        let mut steps = Args::new();
        self.append_steps(factor, &mut steps)?;
        let mut inputs: Vec<&Use> = Vec::new();
        for used in steps.iter().filter_map(Arg::tensor) {
            inputs.extend((!inputs.contains(&used)).then_some(used));
        }
        // Loads bound a small product, so only one input may be as large as the factor.
        let large = inputs.iter().filter(|used| used.layout.distinct() == factor.layout.distinct());
        let fits = (1..=self.limits.prologue_inputs).contains(&inputs.len()) && large.count() <= 1;
        fits.then_some(steps)
    }

    /// The chain's cost bounds the recursion.
    fn append_steps(&self, used: &Use, steps: &mut Args) -> Option<()> {
        let task = &self.tasks[used.task];
        let Kind::Map(op) = task.kind else {
            steps.push(Arg::Tensor(used.clone()));
            return (task.kind != Kind::Position).then_some(());
        };
        for arg in &task.args {
            match arg {
                Arg::Tensor(Use { task, layout }) => {
                    let layout = layout.compose(&used.layout)?;
                    self.append_steps(&Use { task: *task, layout }, steps)?;
                }
                number => steps.push(number.clone()),
            }
        }
        steps.push(Arg::Apply {
            op,
            operands: task.args.len(),
            dtype: task.dtype,
            origin: task.origin,
        });
        Some(())
    }

    /// (A·B)ᵀ is Bᵀ·Aᵀ. The gradient of a transposed weight then comes out in the weight's own
    /// order, and its update can be the product's epilogue.
    pub(super) fn transposed_product(
        &mut self,
        view: View,
        node: &Node,
        input: &Use,
        origin: usize,
    ) -> Option<Use> {
        let (rank, Input::Node(source)) = (node.shape.len(), node.inputs[0]) else { return None };
        let order = Permutation::swapping(rank.checked_sub(2)?, rank - 1, rank);
        let product = &self.tasks[input.task];
        let applies = view == View::Permute(order)
            && self.graph.nodes[source].kind == Kind::Matmul
            && product.kind == Kind::Matmul
            && self.reads[source] == 1
            && product.uses().all(|used| used.layout.shape.len() == rank);
        if !applies {
            return None;
        }
        let mut args = Args::new();
        for step in factors(&product.args).into_iter().rev().flatten() {
            args.push(
                step.tensor()
                    .map_or_else(|| step.clone(), |used| Arg::Tensor(used.permuted(order))),
            );
        }
        let origin = product.origin.min(origin);
        Some(self.add(Kind::Matmul, args, &node.shape, node.dtype, origin))
    }
}
