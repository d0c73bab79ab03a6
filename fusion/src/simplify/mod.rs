//! From a graph to its work: views become index arithmetic, empty tensors vanish, and equal
//! computations are shared. No rewrite changes an elementwise result.

mod factors;
mod order;
mod parts;
mod placement;

use crate::work::{Arg, Task, Use, Work};
use crate::{FusionLevel, Graph, Input, Kind, Node, View};
use fusegrad_kernels::{DType, Layout, Limits, Op, Shape};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

type Args = SmallVec<Arg, 3>;

/// A chain that starts from stored tensors is computed again under a view if its cost is at most
/// this. An op costs 1, or `DEAR_OP` if it is transcendental.
const MOST_COST_UNDER_VIEW: usize = 256;
const DEAR_OP: usize = 24;
/// Under a broadcast the chain runs once for each copy. That beats a kernel of its own if the chain
/// is cheap, or if all the repeats together cost no more than this.
const MOST_REPEATED_COST: usize = 1 << 20;

/// `round_starts` are the nodes with which a new round begins.
pub fn simplify(graph: &Graph, round_starts: &[usize], level: FusionLevel, limits: Limits) -> Work {
    let reads = graph.reads();
    let ((round, tasks, costs, known, values, bands, transposed_uses), is_pinned) =
        (Default::default(), order::pinned(graph));
    let mut pass = Simplifier {
        graph,
        level,
        limits,
        reads,
        is_pinned,
        round,
        tasks,
        costs,
        known,
        values,
        bands,
        transposed_uses,
    };
    for (origin, node) in graph.nodes.iter().enumerate() {
        if round_starts.get(pass.round) == Some(&origin) {
            pass.round += 1;
            // What rounds shared would go through memory.
            pass.known.clear();
            pass.transposed_uses.clear();
        }
        let value = (!node.shape.contains(&0)).then(|| pass.node(node, origin));
        pass.values.push(value);
    }
    let outputs = graph.outputs.iter().map(|&output| {
        let value = pass.values[output].clone()?;
        Some(pass.in_order(value, output).task)
    });
    let outputs = outputs.collect();
    let work = Work::new(pass.tasks, outputs);
    if level == FusionLevel::Full { placement::place(work) } else { work }
}

struct Simplifier<'g> {
    graph: &'g Graph,
    level: FusionLevel,
    limits: Limits,
    /// How often each node is read.
    reads: Vec<usize>,
    is_pinned: Vec<bool>,
    /// That of the node in hand.
    round: usize,
    tasks: Vec<Task>,
    /// What each task costs to compute from stored tensors; the maximum unless it is elementwise.
    costs: Vec<usize>,
    known: FxHashMap<(Kind, Args, Shape, DType), usize>,
    /// Each node's elements; none if it is empty.
    values: Vec<Option<Use>>,
    /// For the nodes that are put together from parts.
    bands: FxHashMap<usize, parts::Band>,
    /// How many products of this round have had each transposed right factor.
    transposed_uses: FxHashMap<Use, usize>,
}

impl Simplifier<'_> {
    fn node(&mut self, node: &Node, origin: usize) -> Use {
        let Node { kind, shape, dtype, .. } = node;
        let mut tensors: SmallVec<Use, 3> =
            node.sources().filter_map(|source| self.values[source].clone()).collect();
        let args = match *kind {
            Kind::Stored { .. } | Kind::Position => Args::new(),
            Kind::Map(_) => {
                return self.disjoint_sum(node, origin).unwrap_or_else(|| self.map(node, origin));
            }
            Kind::Custom(_) => {
                node.inputs.iter().map(|&input| self.whole_arg(input, origin)).collect()
            }
            // Sums and products over nothing, and nothing put among zeros.
            _ if tensors.is_empty() => {
                let zero = [Arg::Const(dtype.ty(), 0)].into();
                return self.add(Kind::Map(Op::Cast), zero, shape, *dtype, origin);
            }
            Kind::View(view) => return self.view(view, node, tensors.remove(0), origin),
            Kind::Reduce(..) if tensors[0].layout.count() == shape.iter().product::<usize>() => {
                return self.view(View::Reshape, node, tensors.remove(0), origin);
            }
            Kind::Reduce(..) => return self.reduce(node, tensors.remove(0), origin),
            Kind::ScatterAdd(_) if tensors.len() == 1 => return tensors.remove(0),
            Kind::ScatterAdd(_) => {
                let base =
                    self.number(&tensors[0]).unwrap_or_else(|| Arg::Tensor(tensors[0].clone()));
                [base].into_iter().chain(tensors.into_iter().skip(1).map(Arg::Tensor)).collect()
            }
            Kind::Scan(_) => [self.whole_arg(node.inputs[0], origin)].into(),
            Kind::Order { descending } => {
                let lines = tensors.remove(0);
                let is_wide = self.tasks[lines.task].dtype.ty().is_wide();
                let (shape, dtype) =
                    (lines.layout.shape.clone(), if is_wide { DType::I64 } else { DType::I32 });
                let args = [self.elementwise_arg(lines)].into();
                [Arg::Tensor(self.add(
                    Kind::Map(Op::OrderKey(descending)),
                    args,
                    &shape,
                    dtype,
                    origin,
                ))]
                .into()
            }
            Kind::Matmul => return self.product(node, &tensors, origin),
            Kind::Concat(_) | Kind::Unslice { .. } => return self.assemble(node, origin),
            _ => tensors.into_iter().map(Arg::Tensor).collect(),
        };
        self.add(*kind, args, shape, *dtype, origin)
    }

    fn add(&mut self, kind: Kind, args: Args, shape: &Shape, dtype: DType, origin: usize) -> Use {
        let task = Task {
            kind,
            args,
            shape: shape.clone(),
            dtype,
            origin,
            round: self.round,
            target: None,
        };
        let mut index = self.tasks.len();
        if task.is_computed() {
            index =
                *self.known.entry((kind, task.args.clone(), shape.clone(), dtype)).or_insert(index);
        }
        if index == self.tasks.len() {
            self.push(task);
        }
        Use { task: index, layout: Layout::contiguous(shape) }
    }

    /// Adds a task that no equal one will share, and gives its number.
    fn push(&mut self, task: Task) -> usize {
        let own = match task.kind {
            Kind::Map(op) if self.level.fuses(op) && op.is_cheap() => 1,
            Kind::Map(op) if self.level.fuses(op) => DEAR_OP,
            _ if task.is_computed() => usize::MAX,
            _ => 0,
        };
        let cost = match own {
            usize::MAX => own,
            _ => task.uses().fold(own, |sum, arg| sum.saturating_add(self.costs[arg.task])),
        };
        self.costs.push(cost);
        self.tasks.push(task);
        self.tasks.len() - 1
    }

    /// An operand of a kernel that knows nothing of views.
    fn whole_arg(&mut self, input: Input, origin: usize) -> Arg {
        match input {
            Input::Scalar(ty, number) => Arg::Scalar(ty, number),
            Input::Node(node) => {
                let used = self.values[node].clone().expect("empty tensors cannot be bound");
                Arg::Tensor(self.in_order(used, origin))
            }
        }
    }

    fn elementwise_arg(&mut self, used: Use) -> Arg {
        self.number(&used).unwrap_or_else(|| Arg::Tensor(self.under_view(used)))
    }

    /// A tensor filled with one number is that number.
    fn number(&self, used: &Use) -> Option<Arg> {
        let task = &self.tasks[used.task];
        match (task.kind, &task.args[..]) {
            (Kind::Map(Op::Cast), [number @ (Arg::Scalar(ty, _) | Arg::Const(ty, _))])
                if ty.dtype() == task.dtype && self.level != FusionLevel::Off =>
            {
                Some(number.clone())
            }
            _ => None,
        }
    }

    fn view(&mut self, view: View, node: &Node, mut input: Use, origin: usize) -> Use {
        if let Some(product) = self.transposed_product(view, node, &input, origin) {
            return product;
        }
        let layout = view.layout(&input.layout.shape, &node.shape);
        if let Some(layout) = input.layout.compose(&layout) {
            return Use { task: input.task, layout };
        }
        input = self.in_order(input, origin);
        Use { task: input.task, layout }
    }

    /// Whether it shows some elements several times, and not by broadcasting.
    fn overlaps(&self, used: &Use) -> bool {
        used.layout.distinct() > self.tasks[used.task].count()
    }

    /// The same elements as all of a task's, in their own order; copied if need be.
    fn in_order(&mut self, used: Use, origin: usize) -> Use {
        // A product sees through a plain copy of windows.
        let used = if self.overlaps(&used) { used } else { self.under_view(used) };
        if used.is_whole(&self.tasks) && self.tasks[used.task].kind != Kind::Position {
            return used;
        }
        if let Some(reordered) = self.reordered_parts(&used) {
            return reordered;
        }
        self.copy(used, origin)
    }

    fn copy(&mut self, used: Use, origin: usize) -> Use {
        let (shape, dtype) = (used.layout.shape.clone(), self.tasks[used.task].dtype);
        self.add(Kind::Map(Op::Cast), [Arg::Tensor(used)].into(), &shape, dtype, origin)
    }

    /// Moves a view from a short elementwise chain to the tensors that it starts from, so that the
    /// chain can fuse with its reader. The chain's cost bounds the recursion.
    fn under_view(&mut self, used: Use) -> Use {
        let (task, cost) = (&self.tasks[used.task], self.costs[used.task]);
        let count = used.layout.count();
        // Back ends hoist what is the same for every element.
        let repeats_little = count <= task.count()
            || task.count() == 1
            || cost < DEAR_OP
            || cost.saturating_mul(count) <= MOST_REPEATED_COST;
        if !(1..=MOST_COST_UNDER_VIEW).contains(&cost)
            || !repeats_little
            || used.is_whole(&self.tasks)
        {
            return used;
        }
        let Task { kind, mut args, dtype, origin, .. } = task.clone();
        for arg in &mut args {
            if let Arg::Tensor(inner) = arg {
                let Some(layout) = inner.layout.compose(&used.layout) else { return used };
                *arg = self.elementwise_arg(Use { task: inner.task, layout });
            }
        }
        self.add(kind, args, &used.layout.shape, dtype, origin)
    }
}
