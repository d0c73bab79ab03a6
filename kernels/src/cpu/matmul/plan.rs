//! How a product is computed, and how its output is cut into blocks.

use std::marker::PhantomData;
use std::ops::Range;

use super::kernel::{DOT_COLUMNS, DOT_ROWS, TILE_ROWS, tile_vectors};
use super::source::Source;
use super::vector::Vector;

/// How many terms a lane sums in a register. The rounding error grows with it, to 2.4e-6 if all
/// terms are equal.
pub const CHAIN: usize = 256;

/// The same for a product that is one long reduction, which is to be as accurate as a sum.
const REDUCTION_CHAIN: usize = 64;

/// Up to this many rows use a large right operand too little to pay for packing it.
const STREAMED_ROWS: usize = 24;

/// How many of its rows are then read side by side, each a stream for the prefetcher to follow.
const STREAMED_DEPTH: usize = 16;

/// A packed part of the right operand stays in the second-level cache.
pub const RIGHT_BYTES: usize = 256 << 10;

/// Bounds a block's sums, if they are all kept at once.
const SUMS_BYTES: usize = 512 << 10;

/// Bounds a row of a block.
const ROW_BYTES: usize = 4 << 10;

/// What the smallest first-level cache holds.
pub const L1_BYTES: usize = 32 << 10;

/// Some five microseconds: less work is not worth another thread.
const CYCLES_PER_THREAD: f32 = 16_000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    Outer,
    Dot,
}

/// Everything that decides the order of summation. It does not depend on the thread count.
#[derive(Clone, Copy)]
pub struct Method<V> {
    pub kernel: Kernel,
    /// Whether the transposed product is computed. The sizes here are then those of that product.
    pub transposed: bool,
    pub rows: usize,
    pub columns: usize,
    /// Whether the right operand is read where it lies, a few whole rows at a time.
    pub is_streamed: bool,
    /// The longest step along the shared dimension.
    pub depth: usize,
    /// An estimate for one product.
    cycles: f32,
    vector: PhantomData<fn() -> V>,
}

impl<V: Vector> Method<V> {
    /// The cheapest way to multiply operands with these strides. `folded` says whether a folded operand
    /// is the right one; only the left of outer products can be.
    pub fn choose(
        operands: [Source<V>; 2],
        [m, n, k]: [usize; 3],
        is_reduction: bool,
        folded: Option<bool>,
    ) -> Self {
        let sizes = |transposed| if transposed { [n, m, k] } else { [m, n, k] };
        let [left, right] = operands;
        // Transposing the result back has a cost too.
        let back = if n > 1 { 100.0 + 4.0 * m as f32 * n.div_ceil(V::LANES) as f32 } else { 0.0 };
        let plain = outer_cycles(right, sizes(false));
        let flipped = outer_cycles(left.transposed(), sizes(true)) + back;
        let (mut kernel, mut transposed) = (Kernel::Outer, folded.unwrap_or(flipped < plain));
        let mut cycles = if transposed { flipped } else { plain };
        // Dot products are not blocked for reuse, so they serve thin products only.
        if m.min(n) <= 4 * DOT_ROWS && folded.is_none() {
            let dot = dot_cycles(oriented(operands, n < m), sizes(n < m))
                + if n < m { back } else { 0.0 };
            if dot < cycles {
                (kernel, transposed, cycles) = (Kernel::Dot, n < m, dot);
            }
        }

        let [rows, columns, _] = sizes(transposed);
        let is_streamed = kernel == Kernel::Outer
            && rows <= STREAMED_ROWS
            && oriented(operands, transposed)[1].matrix.column_stride == 1
            && columns > tile_vectors::<V>(rows) * V::LANES
            && k.saturating_mul(columns) > RIGHT_BYTES / left.size;
        let chain = if is_reduction { REDUCTION_CHAIN } else { CHAIN };
        let depth = match kernel {
            // With more rows, reloading the sums costs more than following twice the streams.
            Kernel::Outer if is_streamed && rows > 3 => 2 * STREAMED_DEPTH,
            Kernel::Outer if is_streamed => STREAMED_DEPTH,
            Kernel::Outer => chain,
            Kernel::Dot => (chain * V::LANES).min(4 * CHAIN),
        };
        Self { kernel, transposed, rows, columns, is_streamed, depth, cycles, vector: PhantomData }
    }
}

/// The operands of the product, or of its transpose.
pub fn oriented<V: Vector>([left, right]: [Source<V>; 2], transposed: bool) -> [Source<V>; 2] {
    if transposed { [right.transposed(), left.transposed()] } else { [left, right] }
}

/// Two multiply-adds start in a cycle, and each takes four.
fn outer_cycles<V: Vector>(right: Source<V>, [rows, columns, k]: [usize; 3]) -> f32 {
    let vectors = columns.div_ceil(V::LANES);
    let in_flight = rows.min(TILE_ROWS) * vectors.min(tile_vectors::<V>(rows));
    let each = (4.0 / in_flight as f32).max(0.5);
    rows as f32 * vectors as f32 * (k as f32 * each + 1.0) + pack_cycles(right, k, columns)
}

fn dot_cycles<V: Vector>([left, right]: [Source<V>; 2], [rows, columns, k]: [usize; 3]) -> f32 {
    let in_flight = rows.min(DOT_ROWS) * if columns < DOT_COLUMNS { 1 } else { DOT_COLUMNS };
    let each = (4.0 / in_flight as f32).max(0.6);
    rows as f32 * columns as f32 * (k.div_ceil(V::LANES) as f32 * each + 4.0)
        + pack_cycles(left, rows, k)
        + pack_cycles(right.transposed(), columns, k)
}

/// What it takes to give a matrix dense rows.
fn pack_cycles<V: Vector>(source: Source<V>, rows: usize, columns: usize) -> f32 {
    let each = match (source.matrix.row_stride, source.matrix.column_stride) {
        _ if columns == 1 => 0.0,
        (_, 1) => 0.0,
        (1, _) if rows >= V::SEGMENT_LANES => 2.5,
        _ => 2.0 + columns.min(V::LANES) as f32,
    };
    rows as f32 * columns.div_ceil(V::LANES) as f32 * each
}

/// A length cut into nearly equal parts, at multiples of a unit.
#[derive(Clone, Copy)]
pub struct Cut {
    length: usize,
    unit: usize,
    units: usize,
    pub parts: usize,
}

impl Cut {
    /// The fewest parts that are no longer than `longest`, or than one unit.
    #[inline]
    pub fn new(length: usize, unit: usize, longest: usize) -> Self {
        let units = length.div_ceil(unit);
        let parts = if length <= longest { 1 } else { units.div_ceil((longest / unit).max(1)) };
        Self { length, unit, units, parts }
    }

    /// This many parts, unless the length is less.
    pub fn even(length: usize, parts: usize) -> Self {
        Self { length, unit: 1, units: length, parts: parts.min(length) }
    }

    /// Splits an index that runs through the parts again and again into its round and its part.
    #[inline]
    pub fn locate(&self, index: usize) -> (usize, Range<usize>) {
        match self.parts {
            1 => (index, 0..self.length),
            parts => (index / parts, self.part(index % parts)),
        }
    }

    #[inline]
    pub fn part(&self, index: usize) -> Range<usize> {
        if self.parts == 1 {
            return 0..self.length;
        }
        let (each, longer) = (self.units / self.parts, self.units % self.parts);
        let start = |index: usize| (index * each + index.min(longer)) * self.unit;
        start(index)..start(index + 1).min(self.length)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.parts).map(move |index| self.part(index))
    }

    fn can_split(&self) -> bool {
        self.parts < self.units
    }
}

/// The blocks of each product, which threads compute independently.
pub struct Grid {
    pub rows: Cut,
    pub columns: Cut,
    /// How many threads the work is worth.
    pub threads: usize,
}

impl Grid {
    /// `sink_cost` is in scalar instructions per element.
    #[inline]
    pub fn new<V: Vector>(
        method: &Method<V>,
        products: usize,
        k: usize,
        sink_cost: usize,
        threads: usize,
    ) -> Self {
        let size = size_of::<V::Scalar>();
        let (row_unit, column_unit) = match method.kernel {
            Kernel::Outer if method.rows <= TILE_ROWS => {
                (TILE_ROWS, tile_vectors::<V>(method.rows) * V::LANES)
            }
            Kernel::Outer => (4, tile_vectors::<V>(method.rows) * V::LANES),
            Kernel::Dot => (method.rows, DOT_COLUMNS),
        };
        let widest = (RIGHT_BYTES / method.depth.min(k)).min(ROW_BYTES) / size;
        let mut columns = Cut::new(method.columns, column_unit, widest);
        let tallest = SUMS_BYTES / size / columns.part(0).len().max(V::LANES);
        let mut rows = Cut::new(method.rows, row_unit, tallest);

        let vectors = method.rows as f32 * method.columns as f32 / V::LANES as f32;
        let cycles = products as f32 * (100.0 + method.cycles + vectors * sink_cost as f32 / 2.0);
        let threads = ((cycles / CYCLES_PER_THREAD) as usize).clamp(1, threads);
        // Square blocks read and pack the least in all. On a tie rows win, as other kernels also
        // give each thread a range of rows. They also win where the result outweighs the right operand:
        // threads that share its rows prefetch each other's lines.
        let is_shallow = 4 * k <= rows.length;
        loop {
            let blocks = products * rows.parts * columns.parts;
            if threads == 1 || blocks.is_multiple_of(threads) || blocks >= 8 * threads {
                break;
            }
            let is_tall = rows.length * columns.parts >= columns.length * rows.parts;
            match (rows.can_split(), columns.can_split()) {
                (true, true) if is_tall || is_shallow => rows.parts += 1,
                (_, true) => columns.parts += 1,
                (true, false) => rows.parts += 1,
                (false, false) => break,
            }
        }
        Self { rows, columns, threads }
    }
}
