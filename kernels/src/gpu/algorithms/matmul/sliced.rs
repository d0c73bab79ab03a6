//! Products too small to fill a GPU with large tiles, which are bound by latency.
//!
//! A workgroup's lanes form slices, each of which computes the whole tile over its own part of the
//! inner axis, straight from the buffers. They meet once, to add up their sums and to share out the
//! epilogue.

use super::blocks::{BLOCK, add_pairwise, read_block};
use super::tile::{Axis, Job, LANES, accumulate, dense_axis};
use crate::gpu::Dispatch;
use crate::gpu::shader::{Lanes, Variable};
use crate::ir::Val;

/// `side` is 16, or 32 where the outputs take vectors. A lane has the sums of a block.
pub fn dispatch(job: &Job, side: usize) -> Dispatch {
    let across = side / BLOCK;
    let slices = LANES / (across * across);
    // A lane's loads of this many blocks are in flight together.
    let blocks = job.depth().div_ceil(slices * BLOCK).min(2);
    let may_overrun = !job.depth().is_multiple_of(blocks * BLOCK);
    let width = side * side / LANES;

    job.dispatch([side; 2], |tile| {
        let s = tile.s;
        // The lane's share of the epilogue. Its inputs arrive while the product is computed.
        let share = tile.lane * s.constant(width);
        let at = share.div_rem(s.constant(side)).into();
        let inputs = tile.inputs(at, width);

        // Neighbouring lanes read neighbouring elements, of the right factor at least. But where
        // most slices have nothing to do, they had better make up whole subgroups.
        let (slice, member) =
            if dense_axis(&job.factors[1]) == Axis::Depth && job.depth() >= slices * BLOCK {
                let (member, slice) = tile.lane.div_rem(s.constant(slices));
                (slice, member)
            } else {
                tile.lane.div_rem(s.constant(across * across))
            };
        let firsts =
            <[Val; 2]>::from(member.div_rem(s.constant(across))).map(|n| n * s.constant(BLOCK));
        let sums: Vec<Variable> = (0..BLOCK * BLOCK).map(|_| s.variable(tile.zero)).collect();
        let start = tile.start + slice * s.constant(blocks * BLOCK);
        s.repeat(start, tile.end, s.constant(slices * blocks * BLOCK), |from| {
            let [rows, columns] = [0, 1].map(|factor| {
                let depths = (0..blocks).map(|block| from + s.constant(block * BLOCK));
                let block = |depth| read_block(tile, factor, [firsts[factor], depth], may_overrun);
                depths.flat_map(block).collect::<Vec<_>>()
            });
            let mut totals: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
            rows.iter()
                .zip(&columns)
                .for_each(|(rows, columns)| accumulate(&mut totals, rows, columns));
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
        });

        let parts = s.shared(tile.zero.ty(), slices * side * side);
        let first = (slice * s.constant(side) + firsts[0]) * s.constant(side) + firsts[1];
        for (row, sums) in sums.chunks(BLOCK).enumerate() {
            let sums: Lanes = sums.iter().map(|sum| sum.get()).collect();
            s.store(parts, first + s.constant(row * side), &sums);
        }
        s.barrier();
        tile.finish(at, || {
            let part = |slice: usize| s.load(parts, share + s.constant(slice * side * side), width);
            (add_pairwise(&(0..slices).map(part).collect::<Vec<_>>()), inputs)
        });
    })
}
