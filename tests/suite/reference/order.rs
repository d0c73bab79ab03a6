//! Sorting. Where errors leave the order of a line open, nothing is known of its result.

use super::Array;
use super::number::Number;
use crate::harness::*;

/// The elements in stable order, each with where it came from.
fn sorted(line: &[Number], descending: bool) -> Vec<[Number; 2]> {
    let sign = if descending { -1.0 } else { 1.0 };
    let mut entries: Vec<[Number; 2]> =
        line.iter().zip(0..).map(|(&x, place)| [x, Number::exact(f64::from(place))]).collect();
    // Adding 0 makes the two zeros equal.
    entries.sort_by(|a, b| (sign * a[0].value + 0.0).total_cmp(&(sign * b[0].value + 0.0)));

    let may_swap = |pair: &[[Number; 2]]| {
        let (a, b) = (pair[0][0], pair[1][0]);
        a.error + b.error > 0.0 && (a.value - b.value).abs() <= a.error + b.error
    };
    if entries.windows(2).any(may_swap) {
        entries.iter_mut().flatten().for_each(|x| x.error = INF);
    }
    entries
}

impl Array {
    pub fn sort(&self, axis: isize, descending: bool) -> (Self, Self) {
        let part = |nth: usize, dtype| {
            self.along(axis, dtype, &|line| {
                sorted(line, descending).iter().map(|entry| entry[nth]).collect()
            })
        };
        (part(0, self.dtype), part(1, U32))
    }

    pub fn topk(&self, k: usize, axis: isize) -> (Self, Self) {
        let (values, places) = self.sort(axis, true);
        (values.slice(axis, ..k), places.slice(axis, ..k))
    }

    pub fn bottomk(&self, k: usize, axis: isize) -> (Self, Self) {
        let (values, places) = self.sort(axis, false);
        (values.slice(axis, ..k), places.slice(axis, ..k))
    }
}
