//! Has kernels store their results straight where a copy would put them: the parts of a join, the
//! gradients of a split's pieces, attention's heads.
//!
//! Such a copy becomes an elementwise task with a [target](Task::target), which fuses like any other.

use crate::Kind;
use crate::work::{Arg, Task, Use, Work};
use fusegrad_kernels::{Layout, Op};
use smallvec::smallvec;

/// With shorter runs of consecutive elements, a kernel would lose more than the copy costs.
const SHORTEST_RUN: usize = 16;

pub fn place(work: Work) -> Work {
    let (mut tasks, mut moved) = (Vec::<Task>::new(), Vec::with_capacity(work.tasks.len()));
    for mut task in work.tasks {
        task.uses_mut().for_each(|used| used.task = moved[used.task]);
        if let Some(part) = reordering(&task, &tasks) {
            (task.kind, task.args) = (Kind::Concat(0), part.into_iter().collect());
        }
        let first = tasks.len();
        // The zeros in gaps are written first, and would cover the parts.
        if !task.has_gaps() {
            place_parts(&mut task, &mut tasks);
        }
        let whole = tasks.len();
        tasks[first..].iter_mut().flat_map(|copy| &mut copy.target).for_each(|to| to.task = whole);
        moved.push(whole);
        tasks.push(task);
    }
    Work::new(tasks, work.outputs.iter().map(|output| output.map(|task| moved[task])).collect())
}

/// If the task copies a product into another order, that as its only part.
fn reordering(task: &Task, tasks: &[Task]) -> Option<[Arg; 2]> {
    let (Kind::Map(Op::Cast), [Arg::Tensor(source)]) = (task.kind, &task.args[..]) else {
        return None;
    };
    let (product, target) = (&tasks[source.task], Layout::contiguous(&task.shape));
    let applies = product.kind == Kind::Matmul && !source.is_whole(tasks);
    placement(task, source, &target, tasks).filter(|_| applies)?;
    Some([Arg::Tensor(source.clone()), Arg::Target(target)])
}

/// Adds a copy for each part that its kernel can store, and makes that the part.
fn place_parts(whole: &mut Task, tasks: &mut Vec<Task>) {
    let addend = whole.args.last().filter(|arg| matches!(arg, Arg::Const(..))).cloned();
    let placements: Vec<_> =
        whole.parts().map(|(source, target)| placement(whole, source, target, tasks)).collect();
    for (part, placement) in whole.args.chunks_mut(2).zip(placements) {
        let ([Arg::Tensor(source), _], Some(layout)) = (part, placement) else { continue };
        let shape = layout.shape.clone();
        let mut args =
            smallvec![Arg::Tensor(Use { layout: Layout::contiguous(&shape), ..*source })];
        args.extend(addend.clone());
        let kind = Kind::Map(if addend.is_some() { Op::Add } else { Op::Cast });
        let target = Some(Use { task: usize::MAX, layout });
        let copy = Task { kind, args, shape, target, ..tasks[source.task].clone() };
        source.task = tasks.len();
        tasks.push(Task { origin: whole.origin, ..copy });
    }
}

/// Where the elements of the part's task go, in its own order, if its kernel can store them there.
fn placement(whole: &Task, source: &Use, target: &Layout, tasks: &[Task]) -> Option<Layout> {
    let task = &tasks[source.task];
    let applies = matches!(task.kind, Kind::Map(_) | Kind::Matmul)
        && (task.dtype, task.round, task.count()) == (whole.dtype, whole.round, target.count());
    let places = target.compose(&source.layout.inverse().filter(|_| applies)?)?;
    let layout = places.compose(&Layout::contiguous(&task.shape))?;
    let Layout { shape, strides, .. } = layout.collapsed();
    (strides.last() == Some(&1) && shape.last() >= Some(&SHORTEST_RUN)).then_some(layout)
}
