//! Products of f32 on matrix cores, with the accuracy of f32.
//!
//! An f32 is exactly the sum of three bf16, each with a third of its digits. Of the nine products of two
//! numbers' thirds, the three smallest are below 2⁻²¹ of the whole, some 2⁻²⁵ as a rule, and are left out.
//!
//! Each subgroup computes a square over its slice of the inner axis, straight from the buffers. Matrix
//! cores take rows, columns and terms in any order that both factors agree on, so a lane's fragments
//! are simply a block of each factor.

use super::blocks::{BLOCK, add_pairwise, read_block};
use super::tile::{Job, LANES, Tile, stores_vectors};
use crate::DType;
use crate::gpu::Dispatch;
use crate::gpu::choose::{SQUARE, SUBGROUPS};
use crate::gpu::shader::{Lanes, ShaderBuilder, Variable};
use crate::ir::{Ty, Val};
use std::array::from_fn;

/// How much of the inner axis a subgroup takes at a time.
const DEPTH: usize = 16;

/// Which thirds of the two factors are multiplied, the smallest products first.
const TERMS: [[usize; 2]; 6] = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]];

/// A tile has so many `squares` down and across. The other subgroups slice the inner axis.
pub fn dispatch(job: &Job, squares: [usize; 2]) -> Dispatch {
    let sides = squares.map(|count| count * SQUARE);
    let (slices, elements) = (SUBGROUPS / (squares[0] * squares[1]), sides[0] * sides[1]);
    let may_overrun = !job.depth().is_multiple_of(DEPTH);
    let width = if stores_vectors(job.launch) { 4 } else { 1 };

    job.dispatch(sides, |tile| {
        let s = tile.s;
        let (subgroup, member) = tile.lane.div_rem(s.constant(LANES / SUBGROUPS));
        let (slice, square) = subgroup.div_rem(s.constant(squares[0] * squares[1]));
        let corner = <[Val; 2]>::from(square.div_rem(s.constant(squares[1])));
        let corner = corner.map(|nth| nth * s.constant(SQUARE));
        let (line, quarter) = member.div_rem(s.constant(4));
        let firsts = corner.map(|first| first + line * s.constant(BLOCK));

        let sums: Vec<Variable> = (0..SQUARE).map(|_| s.variable(tile.zero)).collect();
        let read = |from| -> Vec<Val> {
            let from =
                if may_overrun { from } else { Val::at_most(from, tile.end - s.constant(DEPTH)) };
            let depth = from + quarter * s.constant(BLOCK);
            let block = |factor| read_block(tile, factor, [firsts[factor], depth], may_overrun);
            [0, 1].into_iter().flat_map(block).flatten().collect()
        };
        let add = |blocks: Vec<_>| {
            let products = multiply(s, blocks.split_at(BLOCK * BLOCK).into());
            // Matrix cores round towards zero, which would add up over a long inner axis.
            sums.iter().zip(products).for_each(|(sum, product)| sum.set(sum.get() + product));
        };
        let (start, step) = (tile.start + slice * s.constant(DEPTH), slices * DEPTH);
        if job.depth() <= step {
            s.when(start.lt(tile.end), || add(read(start)));
        } else {
            s.take_room();
            s.repeat_ahead([start, tile.end, s.constant(step)], read, |_, blocks| add(blocks));
        }

        let parts = s.shared(Ty::F32, slices * elements);
        let first = slice * s.constant(elements)
            + firsts[0] * s.constant(sides[1])
            + (corner[1] + quarter * s.constant(2 * BLOCK));
        for (nth, run) in sums.chunks(BLOCK).enumerate() {
            let run: Lanes = run.iter().map(|sum| sum.get()).collect();
            s.store(parts, first + s.constant(nth / 2 * sides[1] + nth % 2 * BLOCK), &run);
        }
        s.barrier();

        let place = |share| <[Val; 2]>::from(Val::div_rem(share, s.constant(sides[1])));
        let shares =
            [tile.lane * s.constant(width), s.constant(elements), s.constant(LANES * width)];
        let inputs = |share| tile.inputs(place(share), width).into_iter().flatten().collect();
        s.repeat_ahead(shares, inputs, |share, inputs| {
            tile.finish(place(share), || {
                let part =
                    |slice: usize| s.load(parts, share + s.constant(slice * elements), width);
                let sums = add_pairwise(&(0..slices).map(part).collect::<Vec<_>>());
                (mended(tile, place(share), sums), inputs.chunks(width).map(Lanes::from).collect())
            });
        });
    })
}

/// A subgroup's product of its lanes' blocks. Lane `4r + c` gets four rows from `4r` on, and of each
/// the eight columns from `8c` on.
fn multiply<'s>(s: &'s ShaderBuilder, blocks: [&[Val<'s>]; 2]) -> Vec<Val<'s>> {
    // For each factor, line of its block and pair of depths, the thirds.
    let [left, right] = blocks.map(|block| {
        from_fn::<_, BLOCK, _>(|line| {
            [0, 2].map(|depth| thirds([depth, depth + 1].map(|depth| block[depth * BLOCK + line])))
        })
    });
    let zero = s.values.bits(Ty::F32, 0);
    let mut products = vec![zero; SQUARE];
    for row in [0, 2] {
        let mut fragments = vec![Lanes::from([zero; 4]); BLOCK];
        for [a, b] in TERMS {
            for (column, sums) in fragments.iter_mut().enumerate() {
                let rows = [0, 1].map(|pair| [left[row][pair][a], left[row + 1][pair][a]]);
                let factors = [rows[0], rows[1], right[column].map(|pair| pair[b])].concat();
                *sums = s.multiply_fragments(DType::BF16, &factors, sums);
            }
        }
        for (column, sums) in fragments.iter().enumerate() {
            for (nth, &sum) in sums.iter().enumerate() {
                products[(2 * row + nth) * BLOCK + column] = sum;
            }
        }
    }
    products
}

/// The thirds of two numbers, the largest first, as pairs of bf16.
fn thirds(mut rest: [Val<'_>; 2]) -> [Val<'_>; 3] {
    from_fn(|_| {
        let leading = rest.map(|number| number.bitcast(Ty::U32) & 0xffff_0000);
        let pair = (rest[0].bitcast(Ty::U32) >> 16) | leading[1];
        rest = [0, 1].map(|nth| rest[nth] - leading[nth].bitcast(Ty::F32));
        pair
    })
}

/// An infinity has no thirds, and makes its sums NaN. So where a sum is not finite, plain
/// multiplications find out what it is.
fn mended<'s>(tile: &Tile<'s>, [row, column]: [Val<'s>; 2], sums: Lanes<'s>) -> Lanes<'s> {
    let s = tile.s;
    let are_finite = sums.iter().map(|sum| sum.abs().lt(f64::INFINITY)).reduce(|a, b| a & b);
    let sums: Vec<Variable> = sums.into_iter().map(|sum| s.variable(sum)).collect();
    s.when(!are_finite.expect("there is a sum"), || {
        sums.iter().for_each(|sum| sum.set(tile.zero));
        s.repeat(tile.start, tile.end, s.constant(1), |depth| {
            let element = |factor, side| tile.read(factor, [side, depth], 1, false)[0];
            let left = element(0, row);
            for (nth, sum) in sums.iter().enumerate() {
                sum.set(left.mul_add(element(1, column + s.constant(nth)), sum.get()));
            }
        });
    });
    sums.iter().map(|sum| sum.get()).collect()
}
