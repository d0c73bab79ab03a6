//! Which outputs bypass the caches, which spares reading the lines that they overwrite.

use super::routine::Write;
use crate::{Launch, Operand, Place};
use rustc_hash::FxHashSet;

/// Results this large would only push their inputs out of the last-level cache.
const STREAM_BYTES: usize = 16 << 20;

/// The slots of one launch that nothing reads while a cache could still hold them.
pub struct Streams(Vec<Place>);

impl Streams {
    /// For each launch of a plan. Rounds store a large result in small parts.
    pub fn of(launches: &[Launch]) -> Vec<Self> {
        let (mut read, mut last_uses) = (FxHashSet::default(), Vec::new());
        for launch in launches.iter().rev() {
            read.extend(launch.reads().map(|operand| operand.place));
            let unread = launch.outputs.iter().filter(|output| !read.contains(&output.place));
            last_uses.push(unread.collect::<Vec<_>>());
        }
        let has_large_results = are_large(last_uses.iter().flatten().copied());
        let of_launch = |(launch, unread): (&Launch, &Vec<&Operand>)| {
            let is_large = are_large(launch.outputs.iter());
            let streams = |output: &&Operand| match is_large {
                true => launch.reads().all(|input| input.place != output.place),
                false => has_large_results && unread.contains(output),
            };
            Self(launch.outputs.iter().filter(streams).map(|output| output.place).collect())
        };
        launches.iter().zip(last_uses.iter().rev()).map(of_launch).collect()
    }

    /// How a routine stores rows of so many `columns`. A line that is streamed only in part costs more
    /// than one that is cached.
    pub fn write(&self, output: &Operand, columns: usize) -> Write {
        let steps = output.layout.strides.iter().map(|stride| stride.unsigned_abs());
        let mut lengths = steps.filter(|&step| step != 1).chain([output.layout.offset, columns]);
        let fills_lines = columns >= 1024 || lengths.all(|length| length.is_multiple_of(64));
        if fills_lines && self.0.contains(&output.place) { Write::Stream } else { Write::Dense }
    }
}

fn are_large<'o>(outputs: impl Iterator<Item = &'o Operand>) -> bool {
    let bytes = outputs.map(|output| output.layout.distinct() * output.dtype.size());
    bytes.fold(0, usize::saturating_add) >= STREAM_BYTES
}
