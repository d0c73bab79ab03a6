//! Products of half types on matrix cores. The workgroup's eight subgroups form two rows of four, and
//! each keeps the sums of several fragments, laid out as [`Statement::MultiplyFragments`] says.
//!
//! [`Statement::MultiplyFragments`]: crate::gpu::shader::Statement::MultiplyFragments

use super::panels::Panels;
use super::tile::{Axis, Job, Tile, dense_axis};
use crate::gpu::Dispatch;
use crate::gpu::shader::{Lanes, Memory};
use crate::ir::{Ty, Val};

const SUBGROUP: usize = 32;

/// The halves that are read at once.
pub const RUN: usize = 8;

/// How much of the inner axis is in shared memory at a time.
const DEPTH: usize = 64;

/// The side of a square of four fragments.
const SQUARE: usize = 16;

/// One factor's panel in shared memory: pairs of halves, in lines along the factor's dense axis.
struct Panel {
    shared: Memory,
    dense: Axis,
    /// The halves from one line to the next. The padding spreads eight lines over all banks.
    pitch: usize,
}

impl Panel {
    fn new(tile: &Tile<'_>, factor: usize, side: usize) -> Self {
        let dense = dense_axis(&tile.job.factors[factor]);
        let (lines, length) = if dense == Axis::Depth { (side, DEPTH) } else { (DEPTH, side) };
        let pitch = length + RUN;
        Self { shared: tile.s.shared(Ty::U32, lines * pitch / 2), dense, pitch }
    }

    fn line_and_offset<T>(&self, [side, depth]: [T; 2]) -> [T; 2] {
        if self.dense == Axis::Depth { [side, depth] } else { [depth, side] }
    }

    fn pair<'s>(&self, at: [Val<'s>; 2]) -> Val<'s> {
        let [line, offset] = self.line_and_offset(at);
        line * (self.pitch / 2) as i64 + (offset >> 1.0)
    }

    /// Where this lane points when its subgroup loads the square that starts at `side` and depth 0.
    /// The fragments come in the order that a product takes them: the left factor's down its side first,
    /// the right one's into the depth.
    fn origin<'s>(&self, factor: usize, side: Val<'s>, member: Val<'s>) -> Val<'s> {
        let (fragment, line) = (member >> 3.0, member & 7.0);
        let steps = [fragment & 1.0, fragment >> 1.0];
        let mut at = [side + steps[factor] * 8.0, steps[1 - factor] * 8.0];
        let across = usize::from(self.dense == Axis::Side);
        at[across] = at[across] + line;
        self.pair(at)
    }

    fn square<'s>(&self, tile: &Tile<'s>, origin: Val<'s>, at: [usize; 2]) -> Lanes<'s> {
        let [line, offset] = self.line_and_offset(at);
        let offset = (line * self.pitch + offset) / 2;
        tile.s.load_fragments(
            self.shared,
            origin + tile.s.constant(offset),
            self.dense == Axis::Side,
        )
    }
}

/// `side` is 64 or 128.
pub fn dispatch(job: &Job, side: usize) -> Dispatch {
    let extents = [side / 2, side / 4];
    let fragments_across = extents[1] / 8;

    job.dispatch([side; 2], |tile| {
        let s = tile.s;
        let panels = [0, 1].map(|factor| Panel::new(tile, factor, side));
        let (subgroup, member) = tile.lane.div_rem(s.constant(SUBGROUP));
        let place: [Val; 2] = subgroup.div_rem(s.constant(4)).into();
        let firsts = [0, 1].map(|axis| place[axis] * s.constant(extents[axis]));
        let origins = [0, 1].map(|factor| panels[factor].origin(factor, firsts[factor], member));

        let sums = Panels { side, depth: DEPTH, widths: [RUN; 2] }.sum(
            tile,
            extents[0] * extents[1] / SUBGROUP,
            |factor, at, pairs| s.store(panels[factor].shared, panels[factor].pair(at), pairs),
            |sums| {
                for deep in (0..DEPTH).step_by(SQUARE) {
                    let [rows, columns] = [0, 1].map(|factor| {
                        let square =
                            |along| panels[factor].square(tile, origins[factor], [along, deep]);
                        (0..extents[factor]).step_by(SQUARE).map(square).collect::<Vec<_>>()
                    });
                    for (nth, sums) in sums.chunks_mut(4).enumerate() {
                        let (row, column) = (nth / fragments_across, nth % fragments_across);
                        let right = &columns[column / 2][column % 2 * 2..][..2];
                        let factors = [&rows[row][..], right].concat();
                        sums.copy_from_slice(&s.multiply_fragments(
                            job.factors[0].dtype(),
                            &factors,
                            sums,
                        ));
                    }
                }
            },
        );

        // Neighbours trade two columns of one row for two of the other, and have four of one row.
        let is_even = (member & 1.0).eq(0.0);
        let mut runs = Vec::new();
        for sums in sums.chunks(4) {
            let traded = [0, 1].map(|n| s.shuffle(is_even.select(sums[2 + n], sums[n]), 1));
            runs.extend([0, 1].map(|n| is_even.select(sums[n], traded[n])));
            runs.extend([0, 1].map(|n| is_even.select(traded[n], sums[2 + n])));
        }
        tile.finish_all(&runs, 4, |nth| {
            let (fragment, within) = nth.div_rem(s.constant(4));
            let (row, column) = fragment.div_rem(s.constant(fragments_across));
            [
                firsts[0] + row * s.constant(SQUARE) + (member & 1.0) * 8.0 + (member >> 2.0),
                firsts[1] + column * 8.0 + (member & 2.0) * 2.0 + within,
            ]
        });
    })
}
