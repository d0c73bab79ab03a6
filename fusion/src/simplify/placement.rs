//! Has kernels store their results straight where a copy would put them: the parts of a join, the
//! gradients of a split's pieces, attention's heads, the results of a batch's rounds.
//!
//! Such a copy becomes an elementwise task with a [target](Task::target), which fuses like any other.

use super::Args;
use crate::Kind;
use crate::work::{Arg, Task, Use, Work};
use fusegrad_kernels::{Layout, Op};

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
    let places = sort_by_round(&mut tasks);
    let outputs = work.outputs.iter().map(|output| output.map(|task| places[moved[task]]));
    Work::new(tasks, outputs.collect())
}

/// Moves each copy to the end of its part's round. Gives each task's new number.
fn sort_by_round(tasks: &mut [Task]) -> Vec<usize> {
    let mut places: Vec<usize> = (0..tasks.len()).collect();
    if !tasks.is_sorted_by_key(|task| task.round) {
        let mut order = places.clone();
        order.sort_by_key(|&task| tasks[task].round);
        order.into_iter().enumerate().for_each(|(place, task)| places[task] = place);
        for task in tasks.iter_mut() {
            task.uses_mut().for_each(|used| used.task = places[used.task]);
            task.target.iter_mut().for_each(|to| to.task = places[to.task]);
        }
        tasks.sort_by_key(|task| task.round);
    }
    places
}

/// If the task copies a product into another order, that as its only part.
fn reordering(task: &Task, tasks: &[Task]) -> Option<[Arg; 2]> {
    let (Kind::Map(Op::Cast), [Arg::Tensor(source)]) = (task.kind, &task.args[..]) else {
        return None;
    };
    let (product, target) = (&tasks[source.task], Layout::contiguous(&task.shape));
    let applies =
        product.kind == Kind::Matmul && product.round == task.round && !source.is_whole(tasks);
    placement(task, source, &target, tasks).filter(|_| applies)?;
    Some([Arg::Tensor(source.clone()), Arg::Target(target)])
}

/// Adds a copy for each part that its kernel or its round can store, and makes that the part.
fn place_parts(whole: &mut Task, tasks: &mut Vec<Task>) {
    let addend = whole.args.last().filter(|arg| matches!(arg, Arg::Const(..))).cloned();
    let rounds_store = rounds_keep_apart(whole, tasks);
    let copy = |(source, target): (&Use, &Layout)| {
        let round = tasks[source.task].round;
        let fused = placement(whole, source, target, tasks)
            .map(|places| (Use { layout: Layout::contiguous(&places.shape), ..*source }, places));
        match round {
            _ if round == whole.round => fused,
            1.. if rounds_store => fused.or_else(|| Some((source.clone(), target.clone()))),
            _ => None,
        }
    };
    let copies: Vec<_> = whole.parts().map(copy).collect();
    for (part, copy) in whole.args.chunks_mut(2).zip(copies) {
        let ([Arg::Tensor(source), _], Some((read, layout))) = (part, copy) else { continue };
        let (shape, mut args) = (layout.shape.clone(), Args::from([Arg::Tensor(read)]));
        args.extend(addend.clone());
        let kind = Kind::Map(if addend.is_some() { Op::Add } else { Op::Cast });
        let (target, round) = (Some(Use { task: usize::MAX, layout }), tasks[source.task].round);
        source.task = tasks.len();
        tasks.push(Task {
            kind,
            args,
            shape,
            target,
            round,
            dtype: whole.dtype,
            origin: whole.origin,
        });
    }
}

/// Whether each round's parts lie behind those of the rounds before, so that threads can share the whole.
fn rounds_keep_apart(whole: &Task, tasks: &[Task]) -> bool {
    let (mut round, mut taken_before, mut taken) = (0, -1, -1);
    whole.parts().all(|(source, target)| {
        let (own, (low, high)) = (tasks[source.task].round, target.extent());
        if own > round {
            (round, taken_before) = (own, taken);
        }
        taken = taken.max(high);
        own == 0 || (own == round && low > taken_before)
    })
}

/// Where the elements of the part's task go, in its own order, if its kernel can store them there.
fn placement(whole: &Task, source: &Use, target: &Layout, tasks: &[Task]) -> Option<Layout> {
    let task = &tasks[source.task];
    let applies = matches!(task.kind, Kind::Map(_) | Kind::Matmul)
        && (task.dtype, task.count()) == (whole.dtype, target.count());
    let places = target.compose(&source.layout.inverse().filter(|_| applies)?)?;
    let layout = places.compose(&Layout::contiguous(&task.shape))?;
    let Layout { shape, strides, .. } = layout.collapsed();
    (strides.last() == Some(&1) && shape.last() >= Some(&SHORTEST_RUN)).then_some(layout)
}
