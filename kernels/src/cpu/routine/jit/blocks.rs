//! Decides which straight-line blocks a routine has, and selects the instructions of each.

use super::body::Body;
use super::graph::{Graph, Id};
use super::legalize;
use super::opcodes::Target;
use super::schedule::Schedule;
use super::transfer::Span;
use crate::cpu::routine::stage::Stage;
use crate::cpu::routine::{Spec, Write};
use crate::ir::Program;
use std::ops::Range;

/// Instructions in the order that they run in.
pub type Block = Vec<Id>;

/// All the vector code of a routine.
pub struct Blocks {
    pub graph: Graph,
    pub call: Block,
    pub row: Block,
    /// Blocks for whole vectors, with their number, which halves from each to the next. The first
    /// is the main loop.
    pub groups: Vec<(usize, Block)>,
    /// For the last two vectors of a row, and for the last one.
    pub tails: [(usize, Block); 2],
    /// The full program, if those are its common case: for one whole vector, and for a row's last.
    pub rare: Option<[Block; 2]>,
    /// Stores the folded outputs.
    pub row_end: Block,
}

impl Blocks {
    pub fn new(spec: &Spec, target: Target) -> Self {
        let schedule = |program: &Program| {
            let program = match target {
                Target::Avx2 => legalize::for_avx2(program),
                Target::Avx512 => program.clone().pruned(),
            };
            Schedule::new(program, &spec.reads)
        };
        let common_case = spec.program.common_case();
        let common = schedule(common_case.as_ref().unwrap_or(&spec.program));
        let full = common_case.map(|_| schedule(&spec.program));

        let mut graph = Graph::new(target);
        let folds =
            spec.writes.iter().zip(&spec.program.outputs).map(|(write, (_, dtype))| match write {
                Write::Fold(fold) => Some((*fold, dtype.ty())),
                Write::Dense | Write::Stream | Write::Accumulate(_) => None,
            });
        let totals: Vec<_> =
            folds.clone().map(|fold| fold.map(|(fold, ty)| graph.accumulator(fold, ty))).collect();

        let widths = group_widths(&common, target);
        let mut body = |schedule, vectors, is_tail| {
            let start = graph.len();
            let span = Span { vectors, is_tail };
            Body::new(&mut graph, spec, schedule, span)
                .write_outputs(&totals, vectors == widths[0] && !is_tail);
            start..graph.len()
        };
        let groups: Vec<_> =
            widths.iter().map(|&vectors| (vectors, body(&common, vectors, false))).collect();
        let tails = [2, 1].map(|vectors| (vectors, body(&common, vectors, true)));
        let rare = full.as_ref().map(|full| [false, true].map(|is_tail| body(full, 1, is_tail)));

        let row_end = graph.len();
        for (output, (fold, total)) in folds.zip(totals).enumerate() {
            if let Some(((fold, ty), total)) = fold.zip(total) {
                graph.store_total((spec.reads.len() + output) as u32, total, fold, ty);
            }
        }

        let needed = graph.needed();
        let block = |range: Range<usize>, stage| -> Block {
            let belongs = |&id: &Id| {
                needed[id.index()] && graph[id].stage == stage && graph[id].is_instruction()
            };
            Graph::ids(range).filter(belongs).collect()
        };
        let column_block = |(vectors, range)| (vectors, block(range, Stage::Column));
        Self {
            call: block(0..graph.len(), Stage::Call),
            row: block(0..graph.len(), Stage::Row),
            groups: groups.into_iter().map(column_block).collect(),
            tails: tails.map(column_block),
            rare: rare.map(|ranges| ranges.map(|range| block(range, Stage::Column))),
            row_end: block(row_end..graph.len(), Stage::Column),
            graph,
        }
    }

    pub fn main_loop(&self) -> &Block {
        &self.groups[0].1
    }

    /// The blocks inside the row loop but for `row`.
    pub fn inner(&self) -> impl Iterator<Item = &Block> {
        let common = self.groups.iter().chain(&self.tails).map(|(_, block)| block);
        common.chain(self.rare.iter().flatten()).chain([&self.row_end])
    }
}

/// The vectors that each group handles at once. Four hide most latency, and more only add spills.
/// A program that overfills the registers even with one has parallel work of its own.
fn group_widths(schedule: &Schedule, target: Target) -> &'static [usize] {
    if schedule.pressure > target.registers() { &[2] } else { &[4, 2] }
}
