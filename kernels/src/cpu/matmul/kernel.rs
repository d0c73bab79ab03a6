//! The register tiles. Within one kernel, an element's sum is the same chain of operations in a
//! tile of any size, so how the output is cut up never changes a bit.

use super::vector::{Vector, prefetch};
use super::view::{Panels, View};
use std::hint::black_box;

/// The most rows in a tile of [`outer_products`].
pub const TILE_ROWS: usize = 6;

/// The most rows and columns in a tile of [`dot_products`].
pub const DOT_ROWS: usize = 3;
pub const DOT_COLUMNS: usize = 4;

/// How many vectors wide the tiles of [`outer_products`] are, in a product of `rows` rows. Fewer
/// rows need wider tiles to have enough independent sums in flight.
pub fn tile_vectors<V: Vector>(rows: usize) -> usize {
    match rows {
        1 => 8,
        2 | 3 => 4,
        _ => V::REGISTERS / 8,
    }
}

/// The left operand of outer products, which is read an element at a time.
pub trait Left<T>: Copy {
    /// The part from this row on.
    fn below(&self, rows: usize) -> Self;

    /// Where the offsets of a row's elements count from.
    fn row(&self, row: usize) -> *const T;

    /// The first `depth` of those offsets.
    fn columns(&self, depth: usize) -> impl Iterator<Item = isize>;
}

impl<T: Copy> Left<T> for View<T> {
    #[inline(always)]
    fn below(&self, rows: usize) -> Self {
        self.skip(rows, 0)
    }

    #[inline(always)]
    fn row(&self, row: usize) -> *const T {
        self.at(row, 0)
    }

    #[inline(always)]
    fn columns(&self, depth: usize) -> impl Iterator<Item = isize> {
        let stride = self.column_stride;
        (0..depth).map(move |column| column as isize * stride)
    }
}

/// One step along the shared dimension: `sums` becomes, or grows by, `left` times a right operand.
#[derive(Clone, Copy)]
pub struct Step<T, L = View<T>> {
    pub left: L,
    /// Its rows are dense.
    pub sums: View<T>,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub accumulate: bool,
}

/// Multiplies by broadcasting elements of `left` against vectors of `right`.
///
/// # Safety
/// The machine has `V`. `right` has dense rows, and panels as wide as [`tile_vectors`] says for at
/// least this many rows. It is readable and `sums` writable with the columns rounded up to vectors.
pub unsafe fn outer_products<V: Vector, L: Left<V::Scalar>>(
    step: &Step<V::Scalar, L>,
    right: &Panels<V::Scalar>,
) {
    // The width is a power of two.
    let (vectors, width) = (step.columns.div_ceil(V::LANES), right.width / V::LANES);
    let (mut panels, mut rest) = (vectors >> width.trailing_zeros(), vectors & (width - 1));
    // Tiles of one vector take nearly as long as those of two.
    if V::REGISTERS <= 16 && width == 2 && rest == 1 && panels > 0 {
        (panels, rest) = (panels - 1, 3);
    }
    // SAFETY: the tiles cover the step's rows and `vectors` vectors, and no more.
    unsafe {
        if panels > 0 {
            outer_strips::<V, L>(step, right, panels, width);
        }
        for done in (0..rest).step_by(4) {
            let first = right.panel(panels).skip(0, done * V::LANES);
            let sums = step.sums.skip(0, (panels * width + done) * V::LANES);
            let (step, right) = (Step { sums, ..*step }, Panels { first, ..*right });
            outer_strips::<V, L>(&step, &right, 1, (rest - done).min(4));
        }
    }
}

/// Takes all rows through the first `panels` panels, in tiles of so many `vectors`.
unsafe fn outer_strips<V: Vector, L: Left<V::Scalar>>(
    step: &Step<V::Scalar, L>,
    right: &Panels<V::Scalar>,
    panels: usize,
    vectors: usize,
) {
    // Wider tiles have registers for only half the rows.
    let most = if vectors > V::REGISTERS / 8 { TILE_ROWS / 2 } else { TILE_ROWS };
    let mut row = 0;
    while row < step.rows {
        // Two middling strips are faster than a full one and a sliver.
        let (rows, strips) = match step.rows - row {
            left if left <= most => (left, 1),
            left if left.is_multiple_of(most) => (most, left / most),
            left if left < 2 * most => (left.div_ceil(2), 1),
            left if left < 3 * most - 2 => (most - 1, 1),
            left => (most, (left + 2) / most - 2),
        };
        let (left, sums) = (step.left.below(row), step.sums.skip(row, 0));
        let strip = Step { left, sums, rows: rows * strips, ..*step };
        // SAFETY: the strips lie within the step.
        unsafe { outer_tiles_of::<V, L>(rows, vectors)(&strip, right, panels) };
        row += strip.rows;
    }
}

type OuterTiles<T, L> = unsafe fn(&Step<T, L>, &Panels<T>, usize);

#[inline(always)]
fn outer_tiles_of<V: Vector, L: Left<V::Scalar>>(
    rows: usize,
    vectors: usize,
) -> OuterTiles<V::Scalar, L> {
    macro_rules! by_rows {
        ($vectors:literal: $($rows:literal)*) => {
            [$(outer_tiles::<V, L, $rows, $vectors> as OuterTiles<V::Scalar, L>),*][rows - 1]
        };
    }
    match vectors {
        1 => by_rows!(1: 1 2 3 4 5 6),
        2 => by_rows!(2: 1 2 3 4 5 6),
        3 if const { V::REGISTERS > 16 } => by_rows!(3: 1 2 3 4 5 6),
        4 if const { V::REGISTERS > 16 } => by_rows!(4: 1 2 3 4 5 6),
        3 => by_rows!(3: 1 2 3),
        4 => by_rows!(4: 1 2 3),
        _ => by_rows!(8: 1),
    }
}

/// For each strip of the step, one tile from each of the first `panels` panels.
#[allow(clippy::needless_range_loop, reason = "the indices name registers and addresses alike")]
unsafe fn outer_tiles<V: Vector, L: Left<V::Scalar>, const ROWS: usize, const VECTORS: usize>(
    step: &Step<V::Scalar, L>,
    right: &Panels<V::Scalar>,
    panels: usize,
) {
    // SAFETY: all accesses lie within the tiles, for which the caller vouches.
    unsafe {
        V::enabled(
            #[inline(always)]
            move || {
                let Step { mut left, mut sums, rows, depth, accumulate, .. } = *step;
                // A tile of three vectors may reach into the next panel.
                let is_split = VECTORS == 3 && V::REGISTERS <= 16 && right.width == 2 * V::LANES;
                let third = if is_split { right.step } else { 2 * V::LANES as isize };
                for _ in 0..rows / ROWS {
                    // Seeing how the rows are spaced, the compiler may work out each address anew for each term.
                    let mut starts = [left.row(0); ROWS];
                    for row in 1..ROWS {
                        starts[row] = left.row(row);
                    }
                    let starts = black_box(starts);
                    for panel in 0..panels {
                        let right = right.panel(panel);
                        let sum_at = |row, vector| {
                            sums.at(row, 0).add((panel * VECTORS + vector) * V::LANES)
                        };
                        let mut tile = [[V::zero(); VECTORS]; ROWS];
                        if accumulate {
                            for row in 0..ROWS {
                                for vector in (0..VECTORS).step_by(64 / size_of::<V>()) {
                                    prefetch(sum_at(row, vector));
                                }
                            }
                        }
                        for (inner, column) in left.columns(depth).enumerate() {
                            let line = right.at(inner, 0);
                            // The inner loop's operands stay in registers, so it takes the shorter side.
                            for long in 0..ROWS.max(VECTORS) {
                                for short in 0..ROWS.min(VECTORS) {
                                    let (row, vector) =
                                        if ROWS < VECTORS { (short, long) } else { (long, short) };
                                    let factor = V::splat(*starts[row].wrapping_offset(column));
                                    let other = V::load(line.offset(if vector == 2 {
                                        third
                                    } else {
                                        (vector * V::LANES) as isize
                                    }));
                                    tile[row][vector] =
                                        factor.multiply_add(other, tile[row][vector]);
                                }
                            }
                        }
                        for row in 0..ROWS {
                            for vector in 0..VECTORS {
                                let target = sum_at(row, vector);
                                let sum = tile[row][vector];
                                if accumulate { sum.add(V::load(target)) } else { sum }
                                    .store(target);
                            }
                        }
                    }
                    (left, sums) = (left.below(ROWS), sums.skip(ROWS, 0));
                }
            },
        );
    }
}

/// Multiplies with vectors along the shared dimension, which spares a thin product the transposing
/// of its large operand. Row `j` of `right` is column `j` of the right operand.
///
/// # Safety
/// The machine has `V`. `left` and `right` have dense, readable rows, and `sums` is writable.
pub unsafe fn dot_products<V: Vector>(step: &Step<V::Scalar>, right: &View<V::Scalar>) {
    for row in (0..step.rows).step_by(DOT_ROWS) {
        let strip = Step { left: step.left.skip(row, 0), sums: step.sums.skip(row, 0), ..*step };
        let dot_strip = match step.rows - row {
            1 => dot_strip::<V, 1>,
            2 => dot_strip::<V, 2>,
            _ => dot_strip::<V, DOT_ROWS>,
        };
        // SAFETY: the strip lies within the step.
        unsafe { dot_strip(&strip, right) };
    }
}

unsafe fn dot_strip<V: Vector, const ROWS: usize>(step: &Step<V::Scalar>, right: &View<V::Scalar>) {
    // SAFETY: the tiles cover the strip's columns, and no more.
    unsafe {
        V::enabled(
            #[inline(always)]
            move || {
                let (step, right) = (*step, *right);
                let in_full_tiles = step.columns - step.columns % DOT_COLUMNS;
                for column in (0..in_full_tiles).step_by(DOT_COLUMNS) {
                    dot_tile::<V, ROWS, DOT_COLUMNS>(&step, right, column);
                }
                for column in in_full_tiles..step.columns {
                    dot_tile::<V, ROWS, 1>(&step, right, column);
                }
            },
        );
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers and addresses alike")]
unsafe fn dot_tile<V: Vector, const ROWS: usize, const COLUMNS: usize>(
    step: &Step<V::Scalar>,
    right: View<V::Scalar>,
    first_column: usize,
) {
    // SAFETY: all accesses lie within the tile, for which the caller vouches.
    unsafe {
        let mut tile = [[V::zero(); COLUMNS]; ROWS];
        macro_rules! add_products {
            ($inner:expr, $load:ident $(, $count:expr)?) => {
                for column in 0..COLUMNS {
                    let other = V::$load(right.at(first_column + column, 0).add($inner) $(, $count)?);
                    for row in 0..ROWS {
                        let factor = V::$load(step.left.at(row, 0).add($inner) $(, $count)?);
                        tile[row][column] = factor.multiply_add(other, tile[row][column]);
                    }
                }
            };
        }
        let (vectors, rest) = (step.depth / V::LANES, step.depth % V::LANES);
        for vector in 0..vectors {
            add_products!(vector * V::LANES, load);
        }
        if rest > 0 {
            add_products!(vectors * V::LANES, load_first, rest);
        }
        for row in 0..ROWS {
            for column in 0..COLUMNS {
                let target = step.sums.at(row, 0).add(first_column + column);
                let sum = tile[row][column].sum();
                *target = if step.accumulate { sum + *target } else { sum };
            }
        }
    }
}
