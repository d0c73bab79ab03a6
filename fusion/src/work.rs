//! The simplified graph that the later stages share: no views, nothing empty, nothing twice.

use crate::{Kind, Permutation};
use fusegrad_kernels::ir::Ty;
use fusegrad_kernels::{DType, Layout, Op, Shape};
use smallvec::SmallVec;

pub struct Work {
    /// Each after those that it reads.
    pub tasks: Vec<Task>,
    /// For each output of the graph, its task; none if it is empty.
    pub outputs: Vec<Option<usize>>,
    /// For each task, those that read it.
    pub readers: Vec<SmallVec<usize, 2>>,
    pub is_output: Vec<bool>,
}

/// A node that computes or holds something.
#[derive(Clone)]
pub struct Task {
    pub kind: Kind,
    pub args: SmallVec<Arg, 3>,
    pub shape: Shape,
    pub dtype: DType,
    /// The graph node that it came from.
    pub origin: usize,
    /// Which part of the batch it works on.
    pub round: usize,
    /// Where its elements go, if not into a buffer of their own: into the task that they are a part of.
    pub target: Option<Use>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Arg {
    Tensor(Use),
    Scalar(Ty, usize),
    Const(Ty, u64),
    /// In a product's arguments: an op of a prologue, on the last so many values before it.
    Apply {
        op: Op,
        operands: usize,
        dtype: DType,
        origin: usize,
    },
    /// In a task that is put together from parts: where the tensor before it goes. A number after the
    /// last part is added to all.
    Target(Layout),
}

impl Arg {
    pub fn tensor(&self) -> Option<&Use> {
        match self {
            Self::Tensor(used) => Some(used),
            _ => None,
        }
    }
}

/// The arguments of a product's left factor, and those of its right one.
pub fn factors(args: &[Arg]) -> [&[Arg]; 2] {
    let mut wanted = 1;
    let split = args.iter().rposition(|arg| {
        wanted += if let Arg::Apply { operands, .. } = arg { *operands } else { 0 };
        wanted -= 1;
        wanted == 0
    });
    args.split_at(split.expect("a product has two factors")).into()
}

/// A task's elements, as a reader sees them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Use {
    pub task: usize,
    pub layout: Layout,
}

impl Task {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }

    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        self.args.iter().filter_map(Arg::tensor)
    }

    pub fn uses_mut(&mut self) -> impl Iterator<Item = &mut Use> {
        self.args.iter_mut().filter_map(|arg| match arg {
            Arg::Tensor(used) => Some(used),
            _ => None,
        })
    }

    /// If it is put together from parts, each of them and where it goes.
    pub fn parts(&self) -> impl Iterator<Item = (&Use, &Layout)> {
        self.args.chunks(2).filter_map(|pair| match pair {
            [Arg::Tensor(source), Arg::Target(target)] => Some((source, target)),
            _ => None,
        })
    }

    /// Whether its parts leave some elements out.
    pub fn has_gaps(&self) -> bool {
        self.parts().map(|(_, target)| target.count()).sum::<usize>() < self.count()
    }

    /// Whether a kernel has to produce it.
    pub fn is_computed(&self) -> bool {
        !matches!(self.kind, Kind::Stored { .. } | Kind::Position)
    }
}

impl Use {
    pub fn permuted(&self, order: Permutation) -> Self {
        Self { task: self.task, layout: self.layout.permute(order.axes(self.layout.shape.len())) }
    }

    /// Whether it is all of the task's elements, in their own order.
    pub fn is_whole(&self, tasks: &[Task]) -> bool {
        self.layout.count() == tasks[self.task].count() && self.layout.is_contiguous()
    }
}

impl Work {
    /// Keeps the tasks that the outputs depend on.
    pub fn new(tasks: Vec<Task>, mut outputs: Vec<Option<usize>>) -> Self {
        let mut live = vec![false; tasks.len()];
        for &output in outputs.iter().flatten() {
            live[output] = true;
        }
        for (index, task) in tasks.iter().enumerate().rev() {
            if live[index] {
                task.uses().for_each(|used| live[used.task] = true);
            }
        }

        let mut moved = Vec::with_capacity(tasks.len());
        let (mut kept, mut readers) = (Vec::new(), Vec::<SmallVec<_, _>>::new());
        for (mut task, live) in tasks.into_iter().zip(live) {
            moved.push(kept.len());
            if !live {
                continue;
            }
            for used in task.uses_mut() {
                used.task = moved[used.task];
                readers[used.task].push(kept.len());
            }
            kept.push(task);
            readers.push(SmallVec::new());
        }
        let mut is_output = vec![false; kept.len()];
        for output in outputs.iter_mut().flatten() {
            *output = moved[*output];
            is_output[*output] = true;
        }
        Self { tasks: kept, outputs, readers, is_output }
    }
}
