//! The shader of one dispatch: what a team does with its row, pass by pass.

use super::{Geometry, folds};
use crate::Operand;
use crate::gpu::choose::{BUSY_LANES, Teams};
use crate::gpu::shader::{Lanes, Memory, ShaderBuilder, Variable};
use crate::ir::{Fold, Link, Stage, Ty, Val, Value};
use rustc_hash::FxHashMap;
use std::iter::repeat_n;

/// A loop over a row has the loads of so many rounds in flight, if its program has no more than so many
/// instructions. Few rows leave too few lanes to hide their latency.
const ROUNDS_AT_ONCE: usize = 4;
const LONGEST_UNROLLED: usize = 48;

/// One lane's view of its team and row, while a shader is written.
pub struct Team<'s> {
    s: &'s ShaderBuilder,
    geometry: &'s Geometry,
    lane: Val<'s>,
    /// The lane's number in its team, and the team's among those that share the row.
    member: Val<'s>,
    split: Val<'s>,
    /// Teams past the last row repeat it, since they must reach the barriers, and store nothing.
    row: Val<'s>,
    has_row: Val<'s>,
    row_index: Vec<Val<'s>>,
    /// What the passes so far hand on.
    known: FxHashMap<Value, Lanes<'s>>,
    /// The inputs of a row that stays in registers.
    loaded: FxHashMap<usize, Lanes<'s>>,
    exchanges: FxHashMap<Ty, Memory>,
    folds_done: usize,
}

impl<'s> Team<'s> {
    pub(super) fn new(s: &'s ShaderBuilder, geometry: &'s Geometry, splits: usize) -> Self {
        let Teams { workgroup, size, .. } = geometry.teams;
        let lane = s.lane();
        let (team, member) = match geometry.along_row {
            true => lane.div_rem(s.constant(size)),
            false => {
                let (member, team) = lane.div_rem(s.constant(workgroup / size));
                (team, member)
            }
        };
        let (block, split) = match splits {
            1 => (s.group(), s.constant(0)),
            _ => s.group().div_rem(s.parameter(splits)),
        };
        let (unclamped, last_row) =
            (block * s.constant(workgroup / size) + team, s.parameter(geometry.rows - 1));
        let row = unclamped.at_most(last_row);
        let row_index = s.unravel(row, &geometry.launch.shape()[..geometry.kept]);
        let (known, loaded, exchanges) = Default::default();
        let has_row = unclamped.le(last_row);
        Self {
            s,
            geometry,
            lane,
            member,
            split,
            row,
            has_row,
            row_index,
            known,
            loaded,
            exchanges,
            folds_done: 0,
        }
    }

    pub fn run(&mut self, stages: &[Stage]) {
        for (number, stage) in stages.iter().enumerate() {
            let is_last = number + 1 == stages.len();
            let totals = match &self.geometry.partials {
                _ if stage.per_row => {
                    self.run_per_row(stage);
                    continue;
                }
                Some(partials) if !is_last => self.recall(stage, partials),
                _ => self.run_elements(stage),
            };
            for ((fold, result, _), total) in folds(stage).zip(totals) {
                let total = self.across_team(fold, total);
                if let Some(partials) = self.geometry.partials.as_ref().filter(|_| is_last) {
                    let index = [self.s.constant(self.folds_done), self.row, self.split];
                    self.s.when(self.leads(), || {
                        self.s.write(partials, &index, &[pack(total, partials.dtype.ty())])
                    });
                }
                self.known.insert(result, [total].into());
                self.folds_done += 1;
            }
        }
    }

    /// Whether this lane stores what the team has found.
    fn leads(&self) -> Val<'s> {
        self.has_row & self.member.eq(0.0)
    }

    fn run_per_row(&mut self, stage: &Stage) {
        let mut index = self.row_index.clone();
        index.resize(self.geometry.launch.shape().len(), self.s.constant(0));
        if stage.outputs.iter().any(|link| matches!(link, Link::Operand(_))) {
            // An output may overwrite an input that the rest of the team is still reading.
            self.s.buffer_barrier();
            self.s.when(self.leads(), || drop(self.apply(stage, &index, 1, self.leads())));
        } else {
            self.apply(stage, &index, 1, self.has_row);
        }
    }

    /// Runs a stage on this lane's share of the row, and gives its share of each fold.
    fn run_elements(&mut self, stage: &Stage) -> Vec<Val<'s>> {
        let (s, Geometry { launch, kept, rows, width, units, teams, .. }) = (self.s, self.geometry);
        let index_of = |row_index: &[Val<'s>], unit: Val<'s>| {
            [row_index, &s.unravel(unit * s.constant(*width), &launch.shape()[*kept..])].concat()
        };
        let fold_lanes = |fold, lanes: &Lanes<'s>| {
            lanes.iter().copied().reduce(|a, b| a.fold(fold, b)).expect("it has lanes")
        };
        let end = s.parameter(*units);
        if *units <= teams.size {
            let has_unit = self.member.lt(end);
            let index = index_of(&self.row_index, has_unit.select(self.member, 0.0));
            for link in &stage.inputs {
                if let Link::Operand(input) = *link {
                    self.loaded
                        .entry(input)
                        .or_insert_with(|| s.read(&launch.inputs[input], &index, *width));
                }
            }
            let outputs = self.apply(stage, &index, *width, self.has_row & has_unit);
            let share = |(fold, _, output): (Fold, Value, usize)| {
                let total = fold_lanes(fold, &outputs[output]);
                has_unit.select(total, self.identity(fold, total.ty()))
            };
            return folds(stage).map(share).collect();
        }
        let totals = self.totals(stage);
        let step = if teams.splits == 1 {
            s.constant(teams.size)
        } else {
            s.parameter(teams.size * teams.splits)
        };
        let lanes = teams.size * teams.splits;
        let is_unrolled = stage.program.instrs.len() * width <= LONGEST_UNROLLED
            && *units >= ROUNDS_AT_ONCE * lanes
            && rows * lanes < BUSY_LANES;
        let rounds = if is_unrolled { ROUNDS_AT_ONCE } else { 1 };
        let start = self.split * s.constant(teams.size) + self.member;
        s.repeat(start, end, step * s.constant(rounds), |first| {
            let read = |round: usize| {
                let unit = first + step * s.constant(round);
                let has_unit = (round > 0).then(|| unit.lt(end));
                let index = index_of(
                    &self.row_index,
                    has_unit.map_or(first, |has| has.select(unit, first)),
                );
                (self.inputs(stage, &index, *width), index, has_unit)
            };
            for (inputs, index, has_unit) in (0..rounds).map(read).collect::<Vec<_>>() {
                let stores = has_unit.map_or(self.has_row, |has_unit| has_unit & self.has_row);
                let outputs = self.compute(stage, &inputs, &index, *width, stores);
                for ((fold, _, output), total) in folds(stage).zip(&totals) {
                    let so_far = total.get();
                    let next = so_far.fold(fold, fold_lanes(fold, &outputs[output]));
                    total.set(has_unit.map_or(next, |has_unit| has_unit.select(next, so_far)));
                }
            }
        });
        totals.iter().map(|total| total.get()).collect()
    }

    /// This lane's share of the partial results that an earlier dispatch left for a stage.
    fn recall(&self, stage: &Stage, partials: &Operand) -> Vec<Val<'s>> {
        let (s, teams, totals) = (self.s, self.geometry.teams, self.totals(stage));
        s.repeat(self.member, s.parameter(teams.splits), s.constant(teams.size), |split| {
            for (number, ((fold, ..), total)) in folds(stage).zip(&totals).enumerate() {
                let packed =
                    s.read(partials, &[s.constant(self.folds_done + number), self.row, split], 1)
                        [0];
                let so_far = total.get();
                total.set(so_far.fold(fold, unpack(packed, so_far.ty())));
            }
        });
        totals.iter().map(|total| total.get()).collect()
    }

    fn identity(&self, fold: Fold, ty: Ty) -> Val<'s> {
        self.s.values.bits(ty, fold.identity(ty))
    }

    fn totals(&self, stage: &Stage) -> Vec<Variable<'s>> {
        let ty = |output: usize| stage.program.outputs[output].1.ty();
        folds(stage)
            .map(|(fold, _, output)| self.s.variable(self.identity(fold, ty(output))))
            .collect()
    }

    /// Runs a stage's program at `index`. It stores the launch's outputs where `stores` holds.
    fn apply(
        &mut self,
        stage: &Stage,
        index: &[Val<'s>],
        width: usize,
        stores: Val<'s>,
    ) -> Vec<Lanes<'s>> {
        self.compute(stage, &self.inputs(stage, index, width), index, width, stores)
    }

    fn inputs(&self, stage: &Stage, index: &[Val<'s>], width: usize) -> Vec<Lanes<'s>> {
        let (s, launch) = (self.s, &self.geometry.launch);
        let inputs = stage.inputs.iter().map(|link| match link {
            Link::Operand(input) => {
                let loaded = self.loaded.get(input).cloned();
                loaded.unwrap_or_else(|| s.read(&launch.inputs[*input], index, width))
            }
            Link::Elements(value) => self.known[value].clone(),
            Link::Row(value) | Link::Fold(_, value) => {
                repeat_n(self.known[value][0], width).collect()
            }
        });
        inputs.collect()
    }

    fn compute(
        &mut self,
        stage: &Stage,
        inputs: &[Lanes<'s>],
        index: &[Val<'s>],
        width: usize,
        stores: Val<'s>,
    ) -> Vec<Lanes<'s>> {
        let (s, launch) = (self.s, &self.geometry.launch);
        let outputs = s.apply(&stage.program, inputs, &launch.scalars, width);
        for (link, values) in stage.outputs.iter().zip(&outputs) {
            match *link {
                Link::Operand(output) => {
                    s.when(stores, || s.write(&launch.outputs[output], index, values))
                }
                Link::Row(value) | Link::Elements(value) => {
                    drop(self.known.insert(value, values.clone()))
                }
                Link::Fold(..) => {}
            }
        }
        outputs
    }

    /// Folds the members' shares pairwise, so that each ends up with the total.
    fn across_team(&mut self, fold: Fold, mut total: Val<'s>) -> Val<'s> {
        let (s, Geometry { teams, along_row, subgroup, .. }, ty) =
            (self.s, self.geometry, total.ty());
        let spacing = if *along_row { 1 } else { teams.workgroup / teams.size };
        for mask in (0..teams.size.ilog2()).map(|level| spacing << level) {
            let other = if mask < *subgroup && !ty.is_wide() {
                s.shuffle(total, mask as u32)
            } else {
                let exchange =
                    *self.exchanges.entry(ty).or_insert_with(|| s.shared(ty, teams.workgroup));
                s.store(exchange, self.lane, &[total]);
                s.barrier();
                let other = s.load(exchange, self.lane ^ s.constant(mask), 1)[0];
                s.barrier();
                other
            };
            total = total.fold(fold, other);
        }
        total
    }
}

/// A value's bits as an integer of type `word`, so that folds of all types share one buffer.
fn pack(value: Val<'_>, word: Ty) -> Val<'_> {
    value.bitcast(if value.ty().is_wide() { Ty::I64 } else { Ty::U32 }).convert(word)
}

fn unpack(word: Val<'_>, ty: Ty) -> Val<'_> {
    word.convert(if ty.is_wide() { Ty::I64 } else { Ty::U32 }).bitcast(ty)
}
