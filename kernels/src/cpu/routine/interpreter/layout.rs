//! Where a translated program's streams and strips lie in scratch memory.

use super::direct::Direct;
use super::machine::STRIP_BYTES;
use super::translate::{Stream, Translation};
use crate::cpu::routine::stage::{Stage, stages};
use crate::cpu::routine::{Spec, scratch};
use crate::ir::Program;

/// The bytes of a tile's streams, which leaves some of a 32 KiB L1 for the strips.
const TILE_BYTES: usize = 24 * 1024;
/// Below this, a tile's own work costs more than missing L1 does.
const MIN_LANES: usize = 256;
const MAX_LANES: usize = 1024;

/// A program laid out in scratch memory.
pub struct Layout {
    pub code: Translation,
    pub direct: Direct,
    /// The most elements that a tile holds.
    pub lanes: usize,
    /// The elements of a strip.
    pub strip_lanes: usize,
    /// The offset of the machine's pointers.
    pub pointers: usize,
    /// The offset of each place.
    pub offsets: Vec<usize>,
    /// How far each stream moves from strip to strip, in a tile of one row and in one of several.
    pub steps: [Vec<usize>; 2],
    /// The offset behind it all.
    pub end: usize,
}

impl Layout {
    /// Lays `program` out from offset `start`, for tiles of `lanes` or else of what suits it.
    pub fn new(program: &Program, spec: &Spec, start: usize, lanes: Option<usize>) -> Self {
        let code = Translation::new(program, &stages(program, &spec.reads));
        let strip_lanes = STRIP_BYTES / if code.is_wide { 8 } else { 4 };
        let bytes_per_lane: usize = code.streams.iter().map(|it| it.lane_bytes).sum();
        let fitting = (TILE_BYTES / bytes_per_lane.max(1)).clamp(MIN_LANES, MAX_LANES);
        let lanes = lanes.unwrap_or(fitting / MIN_LANES * MIN_LANES);

        let mut end =
            start + (code.places * size_of::<*mut u8>()).next_multiple_of(scratch::ALIGNMENT);
        let offsets = (0..code.places).map(|place| {
            // The spare strip keeps streams from lying a multiple of 4 KiB apart, where loads would
            // wait for unrelated stores.
            let bytes = code.streams.get(place).map_or(0, |it| it.lane_bytes * lanes) + STRIP_BYTES;
            end += bytes;
            end - bytes
        });
        let offsets = offsets.collect();
        let steps = [Stage::Column, Stage::Row].map(|outermost| {
            let step =
                |it: &Stream| if it.stage >= outermost { it.lane_bytes * strip_lanes } else { 0 };
            code.streams.iter().map(step).collect()
        });
        let direct = Direct::new(program, spec, &code);
        Self { code, direct, lanes, strip_lanes, pointers: start, offsets, steps, end }
    }
}
