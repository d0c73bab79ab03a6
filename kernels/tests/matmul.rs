//! Matrix products against a naive f64 product, on every instruction set of this machine.

use std::sync::Mutex;

use fastrand::Rng;
use fusegrad_kernels::DType;
use fusegrad_kernels::cpu::Isa;
use fusegrad_kernels::cpu::matmul::{Matrix, Product, Sink, Tile, multiply};
use fusegrad_kernels::cpu::routine::OVERREAD;
use fusegrad_kernels::cpu::threads::Threads;
use half::{bf16, f16};

const DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];

fn isas() -> impl Iterator<Item = Isa> {
    [Isa::Portable, Isa::Avx2, Isa::Avx512].into_iter().filter(|isa| isa.is_available())
}

/// A strided batch of matrices. All that lies between and behind its elements is NaN.
struct Operand {
    dtype: DType,
    storage: Vec<u64>,
    origin: isize,
    /// By batch, row and column.
    strides: [isize; 3],
}

impl Operand {
    fn new(
        dtype: DType,
        shape: [usize; 3],
        strides: [isize; 3],
        mut value: impl FnMut() -> f64,
    ) -> Self {
        let reach = [0, 1, 2].map(|axis| (shape[axis] as isize - 1) * strides[axis]);
        let origin = reach.iter().map(|&reach| (-reach).max(0)).sum();
        let elements = 1 + reach.iter().map(|reach| reach.unsigned_abs()).sum::<usize>();
        let storage = vec![u64::MAX; (elements * dtype.size() + OVERREAD).div_ceil(8)];
        let mut operand = Self { dtype, storage, origin, strides };
        let distinct = [0, 1, 2].map(|axis| if strides[axis] == 0 { 1 } else { shape[axis] });
        for position in positions(distinct) {
            operand.set(position, value());
        }
        operand
    }

    fn random(rng: &mut Rng, dtype: DType, shape: [usize; 3]) -> Self {
        let [rows, columns] = [shape[1] as isize, shape[2] as isize];
        let gap = [0, 0, 1, 5][rng.usize(..4)];
        let step = [1, 1, 1, 1, 1, 1, 2, -1, 0][rng.usize(..9)];
        let sign = [1, 1, 1, 1, 1, 1, -1, 0][rng.usize(..8)];
        let line = |length: isize| sign * (length * isize::abs(step).max(1) + gap);
        let [row, column] = if rng.bool() { [line(columns), step] } else { [step, line(rows)] };
        let batch = if rng.u8(..5) == 0 { 0 } else { rows * row.abs() + columns * column.abs() };
        Self::new(dtype, shape, [batch, row, column], || rng.f64() * 2.0 - 1.0)
    }

    fn index(&self, position: [usize; 3]) -> usize {
        let offsets = position.iter().zip(self.strides).map(|(&at, stride)| at as isize * stride);
        (self.origin + offsets.sum::<isize>()) as usize
    }

    fn set(&mut self, position: [usize; 3], value: f64) {
        use bytemuck::cast_slice_mut as cast;
        let index = self.index(position);
        match self.dtype {
            DType::F32 => cast(&mut self.storage)[index] = value as f32,
            DType::F16 => cast(&mut self.storage)[index] = f16::from_f64(value),
            DType::BF16 => cast(&mut self.storage)[index] = bf16::from_f64(value),
            _ => cast(&mut self.storage)[index] = value,
        }
    }

    fn get(&self, position: [usize; 3]) -> f64 {
        use bytemuck::cast_slice as cast;
        let index = self.index(position);
        match self.dtype {
            DType::F32 => cast::<_, f32>(&self.storage)[index].into(),
            DType::F16 => cast::<_, f16>(&self.storage)[index].into(),
            DType::BF16 => cast::<_, bf16>(&self.storage)[index].into(),
            _ => cast(&self.storage)[index],
        }
    }

    fn matrix(&self, batch: usize) -> Matrix {
        let offset = self.index([batch, 0, 0]) * self.dtype.size();
        let start = self.storage.as_ptr().cast::<u8>().wrapping_add(offset);
        Matrix { start, row_stride: self.strides[1], column_stride: self.strides[2] }
    }
}

fn positions([batches, rows, columns]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..batches * rows * columns)
        .map(move |index| [index / columns / rows, index / columns % rows, index % columns])
}

struct Case {
    /// Batches, m, n and k.
    sizes: [usize; 4],
    left: Operand,
    right: Operand,
}

impl Case {
    fn random(rng: &mut Rng, dtype: DType, sizes @ [batches, m, n, k]: [usize; 4]) -> Self {
        let left = Operand::random(rng, dtype, [batches, m, k]);
        Self { sizes, left, right: Operand::random(rng, dtype, [batches, k, n]) }
    }

    fn sum_dtype(&self) -> DType {
        if self.left.dtype == DType::F64 { DType::F64 } else { DType::F32 }
    }

    fn multiply(&self, isa: Isa, threads: &Threads, sink: Sink) {
        let [batches, m, n, k] = self.sizes;
        let operands = &|batch| [self.left.matrix(batch), self.right.matrix(batch)];
        let product = Product { dtype: self.left.dtype, batches, m, n, k, operands, folded: None };
        // SAFETY: the operands are padded, and the callers size their sinks.
        unsafe { multiply(isa, threads, &product, sink) };
    }

    fn stored(&self, isa: Isa, threads: &Threads) -> Vec<f64> {
        let [batches, m, n, _] = self.sizes;
        let count = batches * m * n;
        let mut result = Operand::new(self.sum_dtype(), [1, 1, count], [0, 0, 1], || f64::NAN);
        self.multiply(isa, threads, Sink::Store(result.storage.as_mut_ptr().cast()));
        let behind = &bytemuck::cast_slice::<_, u8>(&result.storage)[count * result.dtype.size()..];
        assert!(behind.iter().all(|&byte| byte == u8::MAX), "{self}: wrote past the result");
        (0..count).map(|index| result.get([0, 0, index])).collect()
    }

    fn through_epilogue(&self, isa: Isa, threads: &Threads) -> Vec<f64> {
        let [batches, m, n, _] = self.sizes;
        let result = Mutex::new(vec![None; batches * m * n]);
        let run = &|tile: Tile| {
            assert!(tile.rows > 0 && tile.row + tile.rows <= m, "{self}: {tile:?}");
            assert!(tile.columns > 0 && tile.column + tile.columns <= n, "{self}: {tile:?}");
            let mut result = result.lock().unwrap();
            for [_, row, column] in positions([1, tile.rows, tile.columns]) {
                let line = tile.start.wrapping_offset(row as isize * tile.row_stride);
                // SAFETY: the element lies within the tile.
                let sum = unsafe {
                    match self.sum_dtype() {
                        DType::F64 => *line.cast::<f64>().add(column),
                        _ => f64::from(*line.cast::<f32>().add(column)),
                    }
                };
                let index = (tile.batch * m + tile.row + row) * n + tile.column + column;
                assert!(result[index].replace(sum).is_none(), "{self}: {index} came twice");
            }
        };
        // So costly that even small products are split.
        self.multiply(isa, threads, Sink::Epilogue { run, cost: 10_000 });
        let result = result.into_inner().unwrap();
        result.into_iter().map(|sum| sum.expect("every element is delivered")).collect()
    }

    /// Each element's sum, and the sum of its terms' magnitudes.
    fn naive(&self) -> Vec<(f64, f64)> {
        let [batches, m, n, k] = self.sizes;
        let left: Vec<_> = positions([batches, m, k]).map(|at| self.left.get(at)).collect();
        let right: Vec<_> = positions([batches, n, k])
            .map(|[batch, column, inner]| self.right.get([batch, inner, column]))
            .collect();
        let element = |[batch, row, column]: [usize; 3]| {
            let row = &left[(batch * m + row) * k..][..k];
            let terms = row.iter().zip(&right[(batch * n + column) * k..]).map(|(a, b)| a * b);
            terms.fold((0.0, 0.0), |(sum, scale), term| (sum + term, scale + term.abs()))
        };
        positions([batches, m, n]).map(element).collect()
    }

    /// Right values, and the same bits from both sinks on any number of threads.
    fn check(&self, pools: &[Threads]) {
        let expected = self.naive();
        // The bound of a chain of additions: the naive sum is one of `k`, a kernel's at most 300.
        let k = self.sizes[3] as f64;
        let tolerance = match self.sum_dtype() {
            DType::F64 => k * f64::EPSILON,
            _ => k.min(300.0) * f64::from(f32::EPSILON) / 2.0,
        };
        let bits = |sums: &[f64]| sums.iter().map(|sum| sum.to_bits()).collect::<Vec<_>>();
        for isa in isas() {
            let first = self.stored(isa, &pools[0]);
            for (index, (sum, (exact, scale))) in first.iter().zip(&expected).enumerate() {
                let is_close = (sum - exact).abs() <= tolerance * scale;
                assert!(is_close, "{self} on {isa:?}: element {index} is {sum}, not {exact}");
            }
            for threads in pools {
                for other in [self.stored(isa, threads), self.through_epilogue(isa, threads)] {
                    let count = threads.count();
                    assert!(bits(&other) == bits(&first), "{self} on {isa:?}, {count} threads");
                }
            }
        }
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { sizes, left, right } = self;
        write!(f, "{} {sizes:?} with strides {:?}, {:?}", left.dtype, left.strides, right.strides)
    }
}

fn pools() -> [Threads; 4] {
    [1, 2, 3, 4].map(Threads::new)
}

#[test]
fn random_shapes_strides_and_types() {
    let (mut rng, pools) = (Rng::with_seed(1), pools());
    for round in 0..1200 {
        let mut size = || {
            let largest = [1, 4, 13, 40, 150][rng.usize(..5)];
            rng.usize(1..=largest)
        };
        let sizes = [1 + round % 3, size(), size(), size()];
        Case::random(&mut rng, DTYPES[round % 4], sizes).check(&pools);
    }
}

#[test]
fn every_tile_size() {
    let (mut rng, pools) = (Rng::with_seed(2), [Threads::new(1)]);
    for dtype in [DType::F32, DType::F64] {
        for (m, n) in (1..=19).flat_map(|m| (1..=140).map(move |n| (m, n))) {
            let mut dense = |rows, columns| {
                Operand::new(dtype, [1, rows, columns], [0, columns as isize, 1], || rng.f64())
            };
            Case { sizes: [1, m, n, 3], left: dense(m, 3), right: dense(3, n) }.check(&pools);
        }
    }
}

#[test]
fn shapes_of_many_blocks_and_steps() {
    let (mut rng, pools) = (Rng::with_seed(3), [1, 3].map(Threads::new));
    let shapes = [
        [1, 530, 270, 260],
        [1, 70, 1100, 20],
        [2, 64, 64, 600],
        [1, 1, 1300, 1100],
        [1, 1300, 2, 1100],
        [1, 11, 300, 520],
        [1, 40_000, 3, 2],
        [1, 66, 67, 4500],
        [1, 3, 50, 5000],
        [2, 5, 19, 9000],
        [1, 1, 1, 300_000],
        [3000, 2, 2, 2],
    ];
    for sizes in shapes {
        for dtype in [DType::F32].iter().chain(&DTYPES) {
            Case::random(&mut rng, *dtype, sizes).check(&pools);
        }
    }
}

#[test]
fn a_long_sum_stays_accurate() {
    let (k, threads) = (20_000_000, Threads::new(2));
    let exact = k as f64 * f64::from(0.1f32);
    // A dot product, and a tile of outer products.
    for (m, n) in [(1, 1), (2, 16)] {
        let left = Operand::new(DType::F32, [1, m, k], [0, 0, isize::from(m == 1)], || 0.1);
        let right = Operand::new(
            DType::F32,
            [1, k, n],
            [0, isize::from(n == 1), isize::from(n > 1)],
            || 1.0,
        );
        let case = Case { sizes: [1, m, n, k], left, right };
        for isa in isas() {
            for sum in case.stored(isa, &threads) {
                assert!((sum / exact - 1.0).abs() < 1e-6, "{case} on {isa:?}: {sum}");
            }
        }
    }
}

#[test]
fn infinity_and_nan_reach_their_own_row_alone() {
    let threads = Threads::new(1);
    for sizes @ [_, m, n, k] in [[1, 3, 5, 21], [1, 20, 33, 7], [1, 3, 2, 9001], [1, 3, 9, 5000]] {
        for right_strides in [[0, n as isize, 1], [0, 1, k as isize]] {
            let mut left = Operand::new(DType::F32, [1, m, k], [0, k as isize, 1], || 1.0);
            left.set([0, 1, 0], f64::INFINITY);
            left.set([0, 2, 0], f64::NAN);
            let right = Operand::new(DType::F32, [1, k, n], right_strides, || 1.0);
            let case = Case { sizes, left, right };
            for isa in isas() {
                for (index, sum) in case.stored(isa, &threads).into_iter().enumerate() {
                    let is_right = match index / n {
                        1 => sum == f64::INFINITY,
                        2 => sum.is_nan(),
                        _ => sum == k as f64,
                    };
                    assert!(is_right, "{case} on {isa:?}: element {index} is {sum}");
                }
            }
        }
    }
}
