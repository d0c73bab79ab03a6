//! Matrix products.
//!
//! `plan` picks a kernel and cuts the output into blocks, which threads compute independently.
//! `block` walks one of them through the caches, `pack` copies the operands where that pays,
//! `kernel` holds the register tiles, and `output` hands the sums to the sink. All of it is written
//! once, over `vector`.

mod block;
mod folded;
mod kernel;
mod output;
mod pack;
mod plan;
mod scratch;
mod source;
mod vector;
mod view;

pub use folded::Folded;
pub use vector::MAX_LANES;

use std::ops::Range;

use half::{bf16, f16};

use self::block::{Block, SPAN};
use self::output::Output;
use self::plan::{Cut, Grid, Method, oriented};
use self::scratch::Scratch;
use self::source::Source;
use self::vector::{Element, Float, Portable, Vector};
use self::view::{Panels, View};
use super::Isa;
use super::threads::Threads;
use crate::DType;

/// A result of at most this many elements has too few blocks to share out, so a long shared
/// dimension is split as well, into at most `MAX_SLICES`.
const SMALL_RESULT: usize = 4096;
const MAX_SLICES: usize = 64;

/// Enough for stealing to even out the threads, and few enough to cost nothing.
const TASKS_PER_THREAD: usize = 16;

/// An operand. Strides are in elements, and may be zero or negative.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The element in the first row and column.
    pub start: *const u8,
    /// From one row to the next.
    pub row_stride: isize,
    /// From one column to the next.
    pub column_stride: isize,
}

/// A batch of products of `[m, k]` by `[k, n]`. Every size is at least 1.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// Of both operands, a floating-point type. Halves are widened, and summed in f32.
    pub dtype: DType,
    /// How many products there are.
    pub batches: usize,
    /// The rows of each result.
    pub m: usize,
    /// The columns of each result.
    pub n: usize,
    /// The shared dimension.
    pub k: usize,
    /// The left and right operand of a batch.
    pub operands: &'a (dyn Fn(usize) -> [Matrix; 2] + Sync),
    /// Where one operand's elements lie, if not by its strides, which are then 0. It is f32 or f64.
    pub folded: Option<Folded<'a>>,
}

/// Finished f32 or f64 sums, valid during the call that receives them. Rows are dense, and
/// [`OVERREAD`](super::routine::OVERREAD) bytes behind each are readable.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// Which product they belong to.
    pub batch: usize,
    /// The first row within that product.
    pub row: usize,
    /// The first column within that product.
    pub column: usize,
    /// At least 1.
    pub rows: usize,
    /// At least 1.
    pub columns: usize,
    /// The first sum.
    pub start: *const u8,
    /// In bytes.
    pub row_stride: isize,
}

/// Where the sums go.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    /// Into a contiguous `[batches, m, n]` array of f32, or of f64 for f64 operands.
    Store(*mut u8),
    /// To a function, which gets each element exactly once, on any thread.
    Epilogue {
        /// Called while the tile is in cache.
        run: &'a (dyn Fn(Tile) + Sync),
        /// Scalar instructions per element, for the decision to fork.
        cost: usize,
    },
}

// SAFETY: the pointer is only used by `multiply`, whose threads write disjoint blocks through it.
unsafe impl Sync for Sink<'_> {}

/// Calls a function that is generic over the vectors of f32 and of f64 with those of an instruction set.
macro_rules! for_isa {
    ($isa:expr, $function:ident($argument:expr)) => {{
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => $function::<__m256, __m256d>($argument),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => $function::<__m512, __m512d>($argument),
            _ => $function::<Portable<f32, 4>, Portable<f64, 2>>($argument),
        }
    }};
}

/// Computes `product` into `sink`. The bits do not depend on the sink, the threads or their timing.
///
/// # Safety
/// The machine has `isa`. Every element of the operands is aligned and readable, with
/// [`OVERREAD`](super::routine::OVERREAD) readable bytes behind it, and nothing writes to one during
/// the call, not even the sink. A [`Sink::Store`] is aligned, writable, and used by nothing else.
///
/// # Panics
/// If the type is not a floating-point type.
pub unsafe fn multiply(isa: Isa, threads: &Threads, product: &Product, sink: Sink) {
    // SAFETY: the same contract.
    unsafe { for_isa!(isa, for_dtype(product.dtype))(threads, product, sink) }
}

/// Copies so many rows and columns of elements of 4 or 8 bytes, of any type, into dense rows at `target`.
/// Gives the elements from one of those to the next.
///
/// # Safety
/// The machine has `isa`, and the source is as an operand of [`multiply`]. The target is aligned, and has
/// room for the rows with their columns rounded up to [`MAX_LANES`].
pub unsafe fn copy_to_rows(
    isa: Isa,
    source: Matrix,
    size: usize,
    shape: [usize; 2],
    target: *mut u8,
) -> usize {
    type Copier = unsafe fn(Matrix, [usize; 2], *mut u8) -> usize;
    fn for_size<Single: Vector, Double: Vector>(size: usize) -> Copier {
        if size == 4 { copy::<Single> } else { copy::<Double> }
    }
    unsafe fn copy<V: Vector>(
        source: Matrix,
        [rows, columns]: [usize; 2],
        target: *mut u8,
    ) -> usize {
        let stride = columns.next_multiple_of(V::LANES);
        let target = Panels::in_place(View::row_major(target.cast(), stride), stride);
        // SAFETY: the same contract. Packing floats changes no bits.
        unsafe { pack::pack::<V, V::Scalar>(source, rows, columns, target) };
        stride
    }
    // SAFETY: the same contract.
    unsafe { for_isa!(isa, for_size(size))(source, shape, target) }
}

fn for_dtype<Single, Double>(dtype: DType) -> unsafe fn(&Threads, &Product, Sink)
where
    Single: Vector<Scalar = f32>,
    f16: Element<Single>,
    bf16: Element<Single>,
    Double: Vector<Scalar = f64>,
{
    match dtype {
        DType::F32 => multiply_as::<Single, f32>,
        DType::F16 => multiply_as::<Single, f16>,
        DType::BF16 => multiply_as::<Single, bf16>,
        DType::F64 => multiply_as::<Double, f64>,
        _ => panic!("a matrix product needs a floating-point type, not {dtype}"),
    }
}

unsafe fn multiply_as<V: Vector, E: Element<V>>(threads: &Threads, product: &Product, sink: Sink) {
    let operands = |batch| (product.operands)(batch).map(Source::of::<E>);
    // SAFETY: the same contract.
    unsafe { multiply_sources::<V>(threads, product, &operands, sink) }
}

/// The operands of each batch.
type Sources<'a, V> = &'a (dyn Fn(usize) -> [Source<V>; 2] + Sync);

unsafe fn multiply_sources<V: Vector>(
    threads: &Threads,
    product: &Product,
    operands: Sources<'_, V>,
    sink: Sink,
) {
    let &Product { batches, m, n, k, .. } = product;
    let count = batches * m * n;
    if k < 2 * SPAN || count > SMALL_RESULT {
        // SAFETY: the same contract.
        return unsafe { multiply_slices(threads, product, operands, Cut::even(k, 1), sink) };
    }
    let slices = Cut::new(k, 64, SPAN.max(k.div_ceil(MAX_SLICES) + 64));
    Scratch::with(|scratch| {
        let partial = scratch.sums.reserve::<V::Scalar>(slices.parts * count);
        // SAFETY: `partial` holds a result for each slice. A batch's first receives their sum.
        unsafe {
            multiply_slices(threads, product, operands, slices, Sink::Store(partial.cast()));
            for batch in 0..batches {
                let first = partial.add(batch * slices.parts * m * n);
                for index in 0..m * n {
                    let terms = (0..slices.parts).map(|slice| *first.add(slice * m * n + index));
                    *first.add(index) = Float::narrow(terms.map(Into::<f64>::into).sum());
                }
                let output =
                    Output { sink, shape: [m, n], batch, transposed: false, corner: [0; 2] };
                output.deliver::<V>(View::row_major(first, n), 0..m, n, &mut scratch.transposed);
            }
        }
    });
}

/// To the sink, each slice of each product's shared dimension is a batch of its own.
unsafe fn multiply_slices<V: Vector>(
    threads: &Threads,
    product: &Product,
    operands: Sources<'_, V>,
    slices: Cut,
    sink: Sink,
) {
    let &Product { batches, m, n, .. } = product;
    let k = slices.part(0).len();
    let method = Method::<V>::choose(
        operands(0),
        [m, n, k],
        slices.parts > 1,
        product.folded.map(|folded| folded.is_right),
    );
    let sink_cost = match sink {
        Sink::Store(_) => 1,
        Sink::Epilogue { cost, .. } => cost,
    };
    let products = slices.parts * batches;
    let grid = Grid::new::<V>(&method, products, k, sink_cost, threads.count());

    let compute = |index: usize, scratch: &mut Scratch| {
        let (index, columns) = grid.columns.locate(index);
        let (batch, rows) = grid.rows.locate(index);
        let (source_batch, slice) = slices.locate(batch);
        let transposed = method.transposed;
        let [left, right] = oriented(operands(source_batch), transposed);
        let block = Block {
            method: &method,
            left: if product.folded.is_some() { left } else { left.skip(rows.start, slice.start) },
            folded: product.folded.map(|folded| (folded, [rows.start, slice.start])),
            right: right.skip(slice.start, columns.start),
            rows: rows.len(),
            columns: columns.len(),
            k: slice.len(),
        };
        let corner = [rows.start, columns.start];
        let output = Output { sink, shape: [m, n], batch, transposed, corner };
        // SAFETY: the block lies within the product, and no other index has any of its elements.
        unsafe { block.compute(&output, scratch) };
    };
    let blocks = products * grid.rows.parts * grid.columns.parts;
    let compute_all = |indices: Range<usize>| {
        Scratch::with(|scratch| indices.for_each(|index| compute(index, scratch)));
    };
    let tasks = match grid.threads {
        1 => return compute_all(0..blocks),
        some if some < threads.count() => some,
        all => all * TASKS_PER_THREAD,
    };
    let tasks = Cut::even(blocks, tasks);
    threads.run(tasks.parts, &|task| compute_all(tasks.part(task)));
}
