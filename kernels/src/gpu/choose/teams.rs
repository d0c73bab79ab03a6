//! How the lanes share out the rows of a reduction.

use super::{BUSY_LANES, Chooser, parameter, width};
use crate::registry::{Resolved, Thresholds, names};

/// The rows of a reduction.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub length: usize,
    /// Whether a row's elements lie side by side in memory.
    pub along_row: bool,
    /// Whether a lane may take four at once.
    pub is_vectorizable: bool,
}

/// How the lanes share a reduction.
#[derive(Clone, Copy)]
pub struct Teams {
    /// A power of two.
    pub workgroup: usize,
    /// The elements that a lane reads at once.
    pub width: usize,
    /// The lanes that work on one row together; a power of two.
    pub size: usize,
    /// How many teams share a row. Above 1, each pass is a dispatch of its own.
    pub splits: usize,
}

impl Chooser<'_> {
    pub fn teams(&self, rows: Rows) -> Teams {
        let operation = match self.chosen.get() {
            Some(thin) if thin.parameter(names::TEAMS).is_some() => return self.spread(rows, thin),
            Some(_) => names::REDUCE,
            None => self.operation,
        };
        let Thresholds { rms_norm, softmax, .. } = self.tuning.thresholds();
        let limits = if operation == names::RMS_NORM { rms_norm } else { softmax };
        let single = if rows.length <= limits.small_up_to { names::SMALL } else { names::LARGE };
        let mut variant = self.resolve(operation, &[single]);
        if self.spread(rows, &variant).splits > 1 {
            variant = self.resolve(operation, &[names::MULTI_PASS, single]);
        }
        let teams = self.spread(rows, &variant);
        self.chosen.get_or_init(|| variant);
        teams
    }

    fn spread(&self, rows: Rows, variant: &Resolved) -> Teams {
        /// A lane's longest run of additions, which bounds a sum's error.
        const LONGEST_RUN: usize = 1024;
        /// A run that is worth further dispatches to shorten, where lanes are idle.
        const SLOW_RUN: usize = 64;
        /// Each team folds all partial results of its row again, so there are few for each lane.
        const SPLITS_PER_LANE: usize = 16;

        let (workgroup, count) = (1 << self.lanes(variant).ilog2(), rows.count);
        let width = width(variant, rows.is_vectorizable);
        let (units, teams) = (rows.length / width, parameter(variant, names::TEAMS));
        // Neighbouring lanes read neighbouring elements: of one row, or of at least 8 rows.
        let (least, teams) = match rows.along_row {
            true => (parameter(variant, names::TEAM_SIZE), teams),
            false => (1, teams.max(8)),
        };
        let most = workgroup / count.next_power_of_two().min(teams);
        let size = (BUSY_LANES / count).max(least).min(units).next_power_of_two().min(most);
        let run = units.div_ceil(size);
        let for_speed = match run > SLOW_RUN {
            true => (BUSY_LANES / (count * size)).min(run / 8).min(SPLITS_PER_LANE * size),
            false => 1,
        };
        Teams { workgroup, width, size, splits: for_speed.max(run.div_ceil(LONGEST_RUN)) }
    }
}
