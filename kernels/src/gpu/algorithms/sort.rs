//! A stable merge sort in which lanes share nothing.
//!
//! Each pass merges several sorted runs. A lane takes one key, searches the other runs for how many
//! of theirs come first, and writes it that far on.

use crate::gpu::Sequence;
use crate::gpu::shader::ShaderBuilder;
use crate::{DType, Operand};

/// How many single keys the first pass merges, and how many runs each later one.
const FIRST_FAN: usize = 64;
const FAN: usize = 8;

/// The runs that three passes make.
pub const SHORT_RUN: usize = FIRST_FAN * FAN * FAN;

/// The keys of each line along the last axis, in sorted runs of one length.
pub struct Runs {
    pub keys: Operand,
    /// Where in its line each came from; none while they are all still there.
    pub places: Option<Operand>,
    length: usize,
}

impl Runs {
    /// Merges `keys` until a run has at least `length`, of which only the first `kept` are written.
    /// The last pass puts the places into `result`, if one is given, and writes no keys.
    pub fn of(
        keys: &Operand,
        [length, kept]: [usize; 2],
        result: Option<&Operand>,
        workgroup: usize,
        sequence: &mut Sequence,
    ) -> Self {
        let (mut runs, mut spare) = (Self { keys: keys.clone(), places: None, length: 1 }, None);
        loop {
            let fan = if runs.length == 1 { FIRST_FAN } else { FAN };
            let merged = runs.length.saturating_mul(fan);
            if let Some(result) = result.filter(|_| merged >= length) {
                runs.merge(fan, kept, None, result, workgroup, sequence);
                return runs;
            }
            let [keys, places] = spare.take().unwrap_or_else(|| {
                [keys.dtype, DType::U32]
                    .map(|dtype| sequence.add_scratch(&keys.layout.shape, dtype))
            });
            runs.merge(fan, kept, Some(&keys), &places, workgroup, sequence);
            spare = runs.places.map(|places| [runs.keys, places]);
            runs = Self { keys, places: Some(places), length: merged };
            if merged >= length {
                return runs;
            }
        }
    }

    fn merge(
        &self,
        fan: usize,
        kept: usize,
        keys: Option<&Operand>,
        places: &Operand,
        workgroup: usize,
        sequence: &mut Sequence,
    ) {
        let (shape, count) = (&self.keys.layout.shape, self.keys.layout.count());
        let last = shape.len() - 1;
        let shader = ShaderBuilder::default();
        let s = &shader;
        let nth = s.global_lane(workgroup);
        let index = s.unravel(nth, shape);
        let at = |position| [&index[..last], &[position]].concat();
        let (run, within) = index[last].div_rem(s.constant(self.length));
        let most = s.parameter(kept);

        s.when(nth.lt(s.parameter(count)) & within.lt(most), || {
            let (key, rank) = (s.read(&self.keys, &index, 1)[0], s.variable(within));
            let first = run - (run & s.constant(fan - 1));
            let end =
                (first + s.constant(fan)).at_most(s.parameter(shape[last].div_ceil(self.length)));
            s.repeat(first, end, 1.0, |other| {
                let start = other * s.constant(self.length);
                let size = (s.parameter(shape[last]) - start)
                    .at_most(most.at_most(s.constant(self.length)));
                let mut before = s.constant(0);
                for bit in (0..=self.length.min(kept).ilog2()).rev() {
                    let probe = before + s.constant(1 << bit);
                    let theirs = s.read(&self.keys, &at(start + probe.at_most(size) - 1.0), 1)[0];
                    let comes_first = theirs.lt(key) | (theirs.eq(key) & other.lt(run));
                    before = (probe.le(size) & comes_first).select(probe, before);
                }
                rank.set(rank.get() + other.ne(run).select(before, 0.0));
            });
            let rank = rank.get();
            s.when(rank.lt(most), || {
                let target = at(first * s.constant(self.length) + rank);
                let place =
                    self.places.as_ref().map_or(index[last], |places| s.read(places, &index, 1)[0]);
                s.write(places, &target, &[place]);
                keys.iter().for_each(|keys| s.write(keys, &target, &[key]));
            });
        });
        sequence.dispatches.push(shader.finish(workgroup as u32, count.div_ceil(workgroup)));
    }
}
