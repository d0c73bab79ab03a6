//! Every reader on damaged copies of good input. It gives a result or an error, never panics, takes
//! memory in proportion to the input, and leaves nothing behind. `FUSEGRAD_CASES` makes the runs longer.

mod files;
mod mutate;
mod texts;

use super::allocator::with_peak;
use super::alone_on_the_cpu;
use crate::harness::*;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Inputs have a few kilobytes. This is for them, for decoders' tables and for new plans.
const MOST_BYTES: usize = 4 << 20;

/// Gives `read` what `damage` makes of each seed.
fn fuzz(
    device: &Device,
    damage: impl Fn(&mut Rng) -> Vec<u8>,
    mut read: impl FnMut(&[u8]) -> Result<()>,
) {
    let (cases, mut accepted) = (setting("FUSEGRAD_CASES").unwrap_or(500), 0);
    for seed in 0..cases {
        let (input, before) = (damage(&mut Rng::new(seed)), device.stats().bytes_in_use);
        let case = || format!("seed {seed}: b\"{}\"", input.escape_ascii());
        device.reset_peak();
        let (outcome, heap) = with_peak(|| catch_unwind(AssertUnwindSafe(|| read(&input))));
        let result = outcome.unwrap_or_else(|_| panic!("{}", case()));
        let peak = heap.max(device.stats().peak_bytes);
        assert!(peak <= MOST_BYTES, "{peak} bytes for {}", case());
        assert_eq!(device.stats().bytes_in_use, before, "{}", case());
        accepted += u64::from(result.is_ok());
    }
    eprintln!("{accepted} of {cases} damaged inputs were accepted");
    // Otherwise the damage stops at the first check, or reaches none.
    assert!(0 < accepted && accepted < cases);
}
