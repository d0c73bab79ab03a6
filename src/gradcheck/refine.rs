//! A careful derivative, with a bound on its error, for a column that one step did not confirm.
//!
//! No one step suits `log` at 1e-9, `sin` at 1e9 and a saturated `tanh`. So this tries a ladder of
//! steps, measures the noise on each rung by replaying it with random rounding errors, and climbs
//! for as long as the rungs agree within their noise. It never looks at what the rules gave.

use super::branches::Side;
use super::jacobian::{Jacobian, Partition, both_ways, slope};
use crate::Result;
use std::ops::Range;

/// The ladder runs from this share of the smaller of 1 and the element…
const LOWEST: f64 = 1e-13;
/// …to this multiple of the larger.
const HIGHEST: f64 = 1e2;
/// The ratio of one rung's step to that of the one below.
const RISE: f64 = 10.0;
/// The replays of each rung; all but the first are noisy.
const REPLAYS: usize = 4;
/// So few samples may all fall short of the noise; this makes up for it.
const MARGIN: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub slope: f64,
    pub error: f64,
    pub step: f64,
}

/// The cells of one column.
pub fn column(
    jacobian: &Jacobian,
    elements: &Range<usize>,
    rows: &Partition,
    side: Side,
) -> Result<Vec<Estimate>> {
    let sizes = jacobian.point[elements.clone()].iter().map(|x| x.abs()).filter(|x| x.is_normal());
    // The weights of the large elements scale their steps up.
    let lowest = LOWEST * sizes.map(|x| x.min(x.recip())).fold(1.0, f64::min);
    let steps =
        std::iter::successors(Some(lowest.max(f64::MIN_POSITIVE)), |step| Some(step * RISE));
    let steps: Vec<f64> = steps.take_while(|&step| step <= HIGHEST).collect();

    let (mut probes, mut noise) = (Vec::new(), Vec::new());
    for &step in &steps {
        for replay in 0..REPLAYS {
            probes.extend(both_ways(elements, step));
            noise.extend([f64::from(replay > 0); 2]);
        }
    }
    let changes = jacobian.changes(&probes, rows, side, Some(&noise))?;

    let mut rungs = Vec::with_capacity(steps.len());
    let estimate = |row: usize| {
        rungs.clear();
        rungs.extend(steps.iter().enumerate().map(|(rung, &step)| {
            let replayed = |replay: usize| {
                let up = 2 * (rung * REPLAYS + replay) * rows.count + row;
                slope(changes[up], changes[up + rows.count], step)
            };
            let slope = replayed(0);
            let spread =
                (1..REPLAYS).map(|replay| (replayed(replay) - slope).abs()).fold(0.0, f64::max);
            // Changes below the normal range have lost their digits.
            Estimate { slope, error: MARGIN * spread + f64::MIN_POSITIVE / step, step }
        }));
        best(&rungs)
    };
    Ok((0..rows.count).map(estimate).collect())
}

/// The most exact of the rungs that agree with all below them. Each rung's error is its noise.
fn best(rungs: &[Estimate]) -> Estimate {
    let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
    let mut best: Option<Estimate> = None;
    for (number, &[rung, above]) in rungs.array_windows().enumerate() {
        // Noise falls as the step grows, but no faster, so the neighbours' samples count too.
        let from_below = number.checked_sub(1).map_or(0.0, |below| rungs[below].error / RISE);
        let noise = rung.error.max(above.error).max(from_below);
        (low, high) = (low.max(rung.slope - noise), high.min(rung.slope + noise));
        // The next rung shows how much of the slope is owed to the step's length.
        let error = noise + (above.slope - rung.slope).abs();
        if low > high || !error.is_finite() {
            break;
        }
        if best.is_none_or(|best| error < best.error) {
            best = Some(Estimate { error, ..rung });
        }
    }
    best.unwrap_or(Estimate { error: 0.0, ..rungs[0] })
}
