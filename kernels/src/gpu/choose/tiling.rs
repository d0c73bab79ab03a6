//! How a product is cut into tiles, and its inner axis into parts.

use super::{Chooser, parameter};
use crate::DType;
use crate::registry::names;

/// A large GPU has about this many multiprocessors.
const BUSY_GROUPS: usize = 128;

/// A product's inner axis is not cut, for speed, into parts shorter than this.
const SHORTEST_SPLIT: usize = 256;

/// From this length of its inner axis, even a product with few results is tiled.
const DEEP: usize = 4096;

/// A workgroup that multiplies f32 on matrix cores has so many subgroups, each with a square of sums
/// of this side.
pub const SUBGROUPS: usize = 8;
pub const SQUARE: usize = 32;

/// What decides how a product is cut up.
#[derive(Clone, Copy)]
pub struct Product {
    pub batches: usize,
    /// The rows, the columns and the inner axis.
    pub sizes: [usize; 3],
    /// The factors'.
    pub dtype: DType,
    /// Whether the outputs can be stored four columns at a time.
    pub stores_vectors: bool,
    /// Whether the factors are of a half type, and can be read eight elements at a time.
    pub has_packed_halves: bool,
}

/// How a workgroup of 256 lanes computes a tile of a product.
#[derive(Clone, Copy)]
pub enum Tiling {
    /// Its lanes share out the inner axis of a tile of 16 or 32.
    Sliced { side: usize },
    /// Its lanes share out the tile.
    Tiled {
        /// The rows, and the columns, of a lane: 1, 2, 4 or 8.
        per_lane: usize,
        /// How much of the inner axis is in shared memory at a time.
        depth: usize,
    },
    /// Matrix cores compute a tile of 64 or 128.
    Cores { side: usize },
    /// Matrix cores multiply the thirds of f32, in a tile of so many squares down and across.
    Thirds { squares: [usize; 2] },
}

impl Chooser<'_> {
    /// The tiling, and into how many parts the inner axis is cut, whose products are added up
    /// afterwards. `None` for a product so thin that each element is a reduction of its own.
    pub fn tiling(&self, product: Product) -> Option<(Tiling, usize)> {
        /// The longest run of additions.
        const LONGEST_RUN: usize = 16384;
        const SLOW_RUN: usize = 1024;

        let (k, preferred) = (product.sizes[2], self.preferred_variants(product));
        let variant = self.choose(&preferred.iter().map(String::as_str).collect::<Vec<_>>());
        let (tiling, side) = if let Some(side) = variant.parameter(names::SIDE) {
            let side = if product.stores_vectors { side } else { 16 };
            self.has_room_for_slices(product).then_some((Tiling::Sliced { side }, side))?
        } else {
            let per_lane = variant.parameter(names::PER_LANE)?;
            // The depth is given for sums of four bytes.
            let depth = parameter(variant, names::DEPTH) * 4 / product.sum_bytes();
            let depth = depth.min(k.next_power_of_two()).max(16 / per_lane);
            match 16 * per_lane {
                side @ 64.. if self.has_cores_for(product) => (Tiling::Cores { side }, side),
                side => (Tiling::Tiled { per_lane, depth }, side),
            }
        };
        let (tiling, sides) = match self.squares(product) {
            Some(squares) => (Tiling::Thirds { squares }, squares.map(|count| count * SQUARE)),
            None => (tiling, [side; 2]),
        };
        let tiles = product.oblong_tiles(sides);
        let is_slow = k > SLOW_RUN || (sides == [128; 2] && tiles < BUSY_GROUPS);
        let most = match tiling {
            // Each further round of a lane's loads adds its latency.
            Tiling::Sliced { .. } => k.div_ceil(SHORTEST_SPLIT / 2),
            _ => k / SHORTEST_SPLIT,
        };
        let for_speed = if is_slow { (2 * BUSY_GROUPS / tiles).min(most) } else { 1 };
        Some((tiling, for_speed.max(k.div_ceil(LONGEST_RUN))))
    }

    /// The squares of a tile, if the product is one of f32 that goes to matrix cores: as many as keep the
    /// GPU busy, since a larger tile reads less and has fewer slices to add up.
    fn squares(&self, product: Product) -> Option<[usize; 2]> {
        let [m, n, k] = product.sizes;
        let terms = (product.batches * m * n).saturating_mul(k);
        // With few tiles, the smaller ones of other kernels keep more of the GPU busy.
        let share = if product.tiles(SQUARE) < BUSY_GROUPS * 3 / 4 { 8 } else { 1 };
        let has_cores = self.capabilities.matrix_cores && self.capabilities.has_fast_cores;
        let is_large = (terms / share) as u64 >= self.tuning.thresholds().tensor_cores.f32_from;
        if !(has_cores && is_large && product.dtype == DType::F32) {
            return None;
        }
        let mut squares = [1, 1];
        while squares[0] * squares[1] < SUBGROUPS {
            let can_grow = |&axis: &usize| squares[axis] * SQUARE < [m, n][axis];
            let Some(axis) = (0..2).filter(can_grow).min_by_key(|&axis| squares[axis]) else {
                break;
            };
            let mut larger = squares;
            larger[axis] *= 2;
            if product.oblong_tiles(larger.map(|count| count * SQUARE)) < BUSY_GROUPS * 3 / 4 {
                break;
            }
            squares = larger;
        }
        Some(squares)
    }

    fn preferred_variants(&self, product: Product) -> Vec<String> {
        let (thresholds, [m, n, k]) = (self.tuning.thresholds().matmul, product.sizes);
        // A reduction for each result would read long factors again and again.
        let is_deep = k >= DEEP && m.min(n) >= 8 && m.max(n) < thresholds.tiled_from_rows;
        let is_thin = (m < thresholds.tiled_from_rows || n < 4)
            && !is_deep
            && (product.batches * m * n).saturating_mul(k) <= i32::MAX as usize;
        let fills =
            |side: usize, groups: usize| product.tiles(side) >= groups && m.min(n) > side / 2;
        let suits = |side: usize| match side {
            16 => true,
            32 => fills(32, BUSY_GROUPS * 3 / 4),
            64 if self.has_cores_for(product) => fills(64, BUSY_GROUPS / 8),
            // The largest tile reads half as much for each term, which pays for adding up splits.
            128 if !self.has_cores_for(product) && fills(64, BUSY_GROUPS) => {
                fills(128, BUSY_GROUPS.min((2 * BUSY_GROUPS).div_ceil((k / SHORTEST_SPLIT).max(1))))
            }
            // Slices read far more, which only an idle GPU makes up for.
            64 if k <= SHORTEST_SPLIT => fills(64, BUSY_GROUPS * 3 / 4),
            _ => fills(side, BUSY_GROUPS),
        };
        let mut preferred = Vec::new();
        for per_lane in names::TILES.into_iter().skip_while(|&size| is_thin || !suits(16 * size)) {
            // Slices that have nothing to add cost a busy GPU time.
            let is_shallow = k <= 16 && product.tiles(16 * per_lane) >= 4 * BUSY_GROUPS;
            let is_sliced = per_lane <= 2 && self.has_room_for_slices(product) && !is_shallow;
            if is_sliced {
                preferred.push(names::sliced(if product.stores_vectors {
                    16 * per_lane
                } else {
                    16
                }));
            }
            preferred.extend((product.dtype == DType::F16).then(|| names::tiled(per_lane, true)));
            preferred.push(names::tiled(per_lane, false));
        }
        preferred.extend((n >= thresholds.multi_column_from).then(|| names::MULTI_COLUMN.into()));
        preferred.push(names::GEMV.into());
        preferred
    }

    fn has_cores_for(&self, product: Product) -> bool {
        self.capabilities.matrix_cores && product.has_packed_halves
    }

    fn has_room_for_slices(&self, product: Product) -> bool {
        names::SLICED_SUMS * product.sum_bytes() <= self.capabilities.shared_bytes as usize
    }
}

impl Product {
    fn tiles(self, side: usize) -> usize {
        self.oblong_tiles([side; 2])
    }

    fn oblong_tiles(self, [rows, columns]: [usize; 2]) -> usize {
        self.batches * self.sizes[0].div_ceil(rows) * self.sizes[1].div_ceil(columns)
    }

    fn sum_bytes(self) -> usize {
        self.dtype.ty().dtype().size()
    }
}
