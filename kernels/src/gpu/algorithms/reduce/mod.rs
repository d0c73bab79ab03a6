//! Kernels with reductions: a team of lanes for each row.
//!
//! A row that a team holds at once stays in registers through all passes. Longer ones are read again
//! in each. Where several teams share a row, each pass is a dispatch that leaves its partial results
//! in scratch, and the later ones fold those again. No order depends on timing.

mod team;

use crate::gpu::Sequence;
use crate::gpu::choose::{Chooser, Rows, Teams};
use crate::gpu::shader::{ShaderBuilder, is_vectorizable};
use crate::ir::{Fold, Link, Stage, Ty, Value};
use crate::{DType, Launch, Operand, Place};
use team::Team;

/// How a launch, with its reduced axes last, is spread over lanes.
struct Geometry {
    launch: Launch,
    kept: usize,
    rows: usize,
    /// The elements that a lane reads at once, and how many such reads a row has.
    width: usize,
    units: usize,
    along_row: bool,
    teams: Teams,
    subgroup: usize,
    /// Where split rows leave the partial result of each fold: `[fold, row, split]`.
    partials: Option<Operand>,
}

pub fn reduce(launch: &Launch, chooser: &Chooser<'_>, sequence: &mut Sequence) {
    let (launch, kept) = launch.with_reduced_last();
    let (rows, length) =
        (launch.shape()[..kept].iter().product(), launch.shape()[kept..].iter().product::<usize>());
    let last = launch.shape().len() - 1;
    let in_memory = || {
        launch
            .inputs
            .iter()
            .chain(&launch.outputs)
            .filter(|o| o.varies(kept) && o.place != Place::Position)
    };
    let dense_along =
        |axis: usize| in_memory().filter(|o| o.layout.strides[axis].abs() == 1).count();
    let moving_along = |axis: usize| in_memory().filter(|o| o.layout.strides[axis] != 0).count();
    let along_row =
        moving_along(last) - dense_along(last) <= moving_along(kept - 1) - dense_along(kept - 1);
    let is_vector = along_row
        && launch.shape()[last] % 4 == 0
        && length >= 128
        && launch.outputs.iter().filter(|output| output.varies(kept)).all(is_vectorizable);
    let teams = chooser.teams(Rows { count: rows, length, along_row, is_vectorizable: is_vector });
    let (width, units) = (teams.width, length / teams.width);

    let program = launch.program().expect("a reduction has a program");
    let stages = program.stages(
        |input| launch.inputs[input].varies(kept),
        |output| launch.outputs[output].varies(kept),
        units <= teams.size,
    );
    let folded = stages.iter().flat_map(folds).map(|(_, value, _)| program.ty(value));
    let dtype = if folded.clone().any(Ty::is_wide) { DType::I64 } else { DType::U32 };
    let partials = (teams.splits > 1)
        .then(|| sequence.add_scratch(&[folded.count(), rows, teams.splits], dtype));
    let subgroup = chooser.capabilities.subgroup as usize;
    let geometry =
        Geometry { launch, kept, rows, width, units, along_row, teams, subgroup, partials };

    for (number, stage) in stages.iter().enumerate() {
        let is_last = number + 1 == stages.len();
        if is_last || (teams.splits > 1 && !stage.per_row) {
            let splits = if stage.per_row { 1 } else { teams.splits };
            let shader = ShaderBuilder::default();
            Team::new(&shader, &geometry, splits).run(&stages[..=number]);
            let groups = rows.div_ceil(teams.workgroup / teams.size) * splits;
            sequence.dispatches.push(shader.finish(teams.workgroup as u32, groups));
        }
    }
}

/// A stage's folds, each with its result and the number of its output.
fn folds(stage: &Stage) -> impl Iterator<Item = (Fold, Value, usize)> + Clone {
    stage.outputs.iter().enumerate().filter_map(|(output, link)| match *link {
        Link::Fold(fold, result) => Some((fold, result, output)),
        _ => None,
    })
}
