//! Moves elements between their storage and lanes, one run of consecutive elements at a time.

use super::operations::mask;
use super::width::Width;
use crate::DType;
use crate::cpu::routine::Cursor;
use crate::ir::{Fold, Ty};
use half::f16;
use half::slice::HalfFloatSliceExt;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The lanes that one turn of a fold handles.
const CHUNK: usize = 16;

/// Evaluates `$body` with `$f` as the step of the fold on lanes of that type.
macro_rules! with_fold {
    ($op:expr, $ty:expr, |$f:ident| $body:expr) => {
        match $ty {
            Ty::F32 => with_fold!($op, f32, std::ops::Add::add, $f, $body),
            Ty::F64 => with_fold!($op, f64, std::ops::Add::add, $f, $body),
            Ty::I32 => with_fold!($op, i32, i32::wrapping_add, $f, $body),
            Ty::U32 => with_fold!($op, u32, u32::wrapping_add, $f, $body),
            Ty::I64 => with_fold!($op, i64, i64::wrapping_add, $f, $body),
            Ty::Bool => unreachable!("fold of bools"),
        }
    };
    ($op:expr, $lane:ty, $add:expr, $f:ident, $body:expr) => {{
        let is_nan = |a: $lane| a.partial_cmp(&a).is_none();
        match $op {
            Fold::Sum => {
                let $f = |a: $lane, b: $lane| -> $lane { $add(a, b) };
                $body
            }
            Fold::Max => {
                let $f = |a: $lane, b: $lane| if (b > a) | is_nan(b) { b } else { a };
                $body
            }
            Fold::Min => {
                let $f = |a: $lane, b: $lane| if (b < a) | is_nan(b) { b } else { a };
                $body
            }
        }
    }};
}

impl Width {
    /// Widens `count` elements into lanes.
    ///
    /// # Safety
    /// Both pointers are aligned and valid for `count` items, and the two do not overlap.
    pub unsafe fn load(self, dtype: DType, from: *const u8, to: *mut u8, count: usize) {
        // SAFETY: the caller's promise, with the types that `dtype` stands for.
        unsafe {
            match dtype {
                DType::F32 | DType::I32 | DType::U32 => self.copy(from, to, count, |a: u32| a),
                DType::F64 | DType::I64 => self.copy(from, to, count, |a: u64| a),
                DType::F16 => from_raw_parts(from.cast::<f16>(), count)
                    .convert_to_f32_slice(from_raw_parts_mut(to.cast(), count)),
                DType::BF16 => self.copy(from, to, count, |a: u16| u32::from(a) << 16),
                DType::U8 => self.copy(from, to, count, |a: u8| i32::from(a)),
                DType::I8 => self.copy(from, to, count, |a: i8| i32::from(a)),
                DType::Bool => self.copy(from, to, count, |a: u8| mask(a != 0)),
            }
        }
    }

    /// Narrows `count` lanes into elements.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn store(self, dtype: DType, from: *const u8, to: *mut u8, count: usize) {
        // SAFETY: the caller's promise, with the types that `dtype` stands for.
        unsafe {
            match dtype {
                DType::F32 | DType::I32 | DType::U32 => self.copy(from, to, count, |a: u32| a),
                DType::F64 | DType::I64 => self.copy(from, to, count, |a: u64| a),
                DType::F16 => from_raw_parts_mut(to.cast::<f16>(), count)
                    .convert_from_f32_slice(from_raw_parts(from.cast(), count)),
                DType::BF16 => self.copy(from, to, count, |a: u32| (a >> 16) as u16),
                DType::U8 | DType::I8 => self.copy(from, to, count, |a: u32| a as u8),
                DType::Bool => self.copy(from, to, count, |a: u32| a as u8 & 1),
            }
        }
    }

    unsafe fn copy<A: Copy, B>(
        self,
        from: *const u8,
        to: *mut u8,
        count: usize,
        f: impl Fn(A) -> B,
    ) {
        // SAFETY: as for `load`.
        let (from, to) =
            unsafe { (from_raw_parts(from.cast(), count), from_raw_parts_mut(to.cast(), count)) };
        self.run(
            #[inline(always)]
            || {
                for (to, &from) in to.iter_mut().zip(from) {
                    *to = f(from);
                }
            },
        );
    }

    /// Fills rows of lanes, which follow each other, each with the one lane that `from` has for it.
    ///
    /// # Safety
    /// Both are aligned and valid for their rows, `to` also for a chunk behind them. They do not overlap.
    pub unsafe fn splat(self, lane_bytes: usize, from: Cursor, to: *mut u8, shape: [usize; 2]) {
        // SAFETY: the caller's promise.
        unsafe {
            match lane_bytes {
                8 => self.splat_rows::<u64>(from, to.cast(), shape),
                _ => self.splat_rows::<u32>(from, to.cast(), shape),
            }
        }
    }

    unsafe fn splat_rows<T: Copy>(self, from: Cursor, to: *mut T, [rows, columns]: [usize; 2]) {
        self.run(
            #[inline(always)]
            move || {
                for row in 0..rows {
                    // SAFETY: as for `splat`. What reaches into the next row is overwritten in turn.
                    unsafe {
                        let (value, to) = (*from.row(row).cast::<T>(), to.add(row * columns));
                        from_raw_parts_mut(to.cast(), columns.div_ceil(CHUNK)).fill([value; CHUNK]);
                    }
                }
            },
        );
    }

    /// Folds each of the rows of lanes, which follow each other, into its lane of `totals`. What that held
    /// is ignored if these lanes are the row's first.
    ///
    /// # Safety
    /// Both are aligned and valid for their rows.
    pub unsafe fn fold(
        self,
        op: Fold,
        ty: Ty,
        from: *const u8,
        [rows, columns]: [usize; 2],
        totals: Cursor,
        is_first: bool,
    ) {
        let size = ty.dtype().size();
        // SAFETY: the caller's promise.
        unsafe {
            with_fold!(op, ty, |f| self.run(
                #[inline(always)]
                move || {
                    for row in 0..rows {
                        let lanes = from_raw_parts(from.add(row * columns * size).cast(), columns);
                        let total = totals.row(row).cast();
                        let before = (!is_first).then(|| std::ptr::read(total));
                        std::ptr::write(total, fold_run(lanes, before, f));
                    }
                },
            ))
        }
    }

    /// Folds rows of lanes, which follow each other, into the one row at `totals`.
    ///
    /// # Safety
    /// Both pointers are aligned and valid for their rows, and the two do not overlap.
    pub unsafe fn accumulate(
        self,
        op: Fold,
        ty: Ty,
        from: *const u8,
        [rows, columns]: [usize; 2],
        totals: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            with_fold!(op, ty, |f| {
                let lanes = from_raw_parts(from.cast(), rows * columns);
                self.run(
                    #[inline(always)]
                    || fold_rows(lanes, from_raw_parts_mut(totals.cast(), columns), f),
                );
            })
        }
    }
}

#[inline(always)]
fn fold_rows<T: Copy>(lanes: &[T], totals: &mut [T], f: impl Fn(T, T) -> T) {
    let (columns, whole) = (totals.len(), totals.len() / CHUNK * CHUNK);
    for (first, chunk) in (0..).step_by(CHUNK).zip(totals.as_chunks_mut::<CHUNK>().0) {
        let mut totals = *chunk;
        for row in lanes.chunks(columns) {
            let row = &row[first..][..CHUNK];
            (0..CHUNK).for_each(|lane| totals[lane] = f(totals[lane], row[lane]));
        }
        *chunk = totals;
    }
    for (column, total) in totals.iter_mut().enumerate().skip(whole) {
        *total = lanes[column..].iter().step_by(columns).copied().fold(*total, &f);
    }
}

/// Folds `before` and at least one lane, with an accumulator for each lane of a chunk.
#[inline(always)]
fn fold_run<T: Copy>(lanes: &[T], before: Option<T>, f: impl Fn(T, T) -> T) -> T {
    let (chunks, rest) = lanes.as_chunks::<CHUNK>();
    let (mut total, rest) = match chunks.split_first() {
        None => (rest[0], &rest[1..]),
        Some((&(mut totals), chunks)) => {
            for chunk in chunks {
                for lane in 0..CHUNK {
                    totals[lane] = f(totals[lane], chunk[lane]);
                }
            }
            // Or the compiler would vectorize the loop above as narrowly as the last levels.
            totals = std::hint::black_box(totals);
            for level in (0..CHUNK.ilog2()).rev() {
                for lane in 0..1 << level {
                    totals[lane] = f(totals[lane], totals[lane + (1 << level)]);
                }
            }
            (totals[0], rest)
        }
    };
    for &lane in rest {
        total = f(total, lane);
    }
    before.map_or(total, |before| f(before, total))
}
