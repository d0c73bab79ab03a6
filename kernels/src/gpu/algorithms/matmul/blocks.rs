//! What the products share whose lanes read the factors straight from the buffers, and whose slices of
//! the inner axis meet in shared memory.

use super::tile::{Axis, Tile, dense_axis, has_runs};
use crate::gpu::shader::Lanes;
use crate::ir::Val;

/// A lane reads the factors in squares of this side.
pub const BLOCK: usize = 4;

/// A square of a factor from `[side, depth]` on: for each depth, the elements along the side.
pub fn read_block<'s>(
    tile: &Tile<'s>,
    factor: usize,
    at: [Val<'s>; 2],
    may_overrun: bool,
) -> [[Val<'s>; BLOCK]; BLOCK] {
    use std::array::from_fn;
    let operand = &tile.job.factors[factor];
    let read = |side: usize, depth: usize, width: usize| {
        let at = [at[0] + tile.s.constant(side), at[1] + tile.s.constant(depth)];
        tile.read(factor, at, width, may_overrun)
    };
    if !has_runs(operand, BLOCK) {
        return from_fn(|depth| from_fn(|side| read(side, depth, 1)[0]));
    }
    let is_dense_in_depth = dense_axis(operand) == Axis::Depth;
    let runs: [Lanes; BLOCK] =
        from_fn(|nth| if is_dense_in_depth { read(nth, 0, BLOCK) } else { read(0, nth, BLOCK) });
    from_fn(|depth| {
        from_fn(|side| if is_dense_in_depth { runs[side][depth] } else { runs[depth][side] })
    })
}

pub fn add_pairwise<'s>(parts: &[Lanes<'s>]) -> Lanes<'s> {
    if let [only] = parts {
        return only.clone();
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    add_pairwise(first).into_iter().zip(add_pairwise(second)).map(|(a, b)| a + b).collect()
}
