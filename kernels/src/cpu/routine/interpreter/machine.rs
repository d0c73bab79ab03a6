//! Runs ops on a strip of lanes. The last result stays in registers, as the accumulator, so a chain of
//! instructions stores only what is needed again.

use super::operations::Code;
use super::width::Width;
use crate::cpu::features;
use std::mem::{MaybeUninit, transmute_copy};

/// Half of the vector registers of AVX2, and of NEON.
pub const STRIP_BYTES: usize = 256;
/// The vectors in a strip, if they are the narrowest.
const MOST_VECTORS: usize = STRIP_BYTES / size_of::<Baseline>();

/// The number of a pointer to a strip.
pub type Place = u32;

/// Stands where an op loads or stores nothing.
pub const NOWHERE: Place = Place::MAX;

/// Loads the accumulator, computes, and stores it.
#[derive(Clone, Copy)]
pub struct Op {
    pub load: Place,
    pub code: Code,
    /// Those beside the accumulator, in their order. Any strip stands for one that it lacks.
    pub operands: [Place; 2],
    /// False only where the next op goes on with Horner's rule.
    pub is_last: bool,
    pub store: Place,
}

/// One register. With an array of numbers, or of registers, the compiler would keep each lane apart.
pub trait Vector: Copy {
    /// The narrow lanes that go with a vector of wide ones.
    type Half: Copy + Default;
}

type Baseline = cfg_select! {
    target_arch = "x86_64" => std::arch::x86_64::__m128,
    target_arch = "aarch64" => std::arch::aarch64::float32x4_t,
    _ => [u64; 2],
};

impl Vector for Baseline {
    type Half = [u32; 2];
}

#[cfg(target_arch = "x86_64")]
impl Vector for std::arch::x86_64::__m256 {
    type Half = [u32; 4];
}

/// Every method requires the contract of [`run`].
pub struct Accumulator<'a, V> {
    vectors: [V; MOST_VECTORS],
    op: *const Op,
    places: &'a mut [*mut u8],
}

/// Evaluates `$body` for each vector `V` of a strip. A loop might stay one, and so keep the accumulator in memory.
macro_rules! each_vector {
    (|$nth:ident| $body:expr) => {
        each_vector!($nth, $body, 0 1 2 3 4 5 6 7);
        if const { STRIP_BYTES / size_of::<V>() > 8 } {
            each_vector!($nth, $body, 8 9 10 11 12 13 14 15);
        }
    };
    ($nth:ident, $body:expr, $($number:literal)*) => {$({
        let $nth: usize = $number;
        $body;
    })*};
}

/// Runs `ops` on so many strips. After each, the first places move on by their `steps`.
///
/// # Safety
/// Each place that an op names is valid for the strips that it comes to; for half of one if it is spread or
/// packed. The last op `is_last`.
pub unsafe fn run(
    width: Width,
    ops: &[Op],
    places: &mut [*mut u8],
    steps: &[usize],
    strips: usize,
) {
    if ops.is_empty() {
        return;
    }
    // SAFETY: the caller's, and the width is one that the machine has.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if width.has_avx2() {
            return features::avx2(
                #[inline(always)]
                || run_on::<std::arch::x86_64::__m256>(ops, places, steps, strips),
            );
        }
        features::baseline(
            #[inline(always)]
            || run_on::<Baseline>(ops, places, steps, strips),
        );
    }
}

#[inline(always)]
unsafe fn run_on<V: Vector>(ops: &[Op], places: &mut [*mut u8], steps: &[usize], strips: usize) {
    let ops = ops.as_ptr_range();
    // SAFETY: any bits are a vector. The ops lie in their slice, and the caller vouches for their places.
    unsafe {
        let mut accumulator =
            Accumulator::<V> { vectors: std::mem::zeroed(), op: ops.start, places };
        for _ in 0..strips {
            accumulator.op = ops.start;
            while accumulator.op != ops.end {
                accumulator.step();
            }
            for (place, step) in accumulator.places.iter_mut().zip(steps) {
                *place = place.wrapping_add(*step);
            }
        }
    }
}

impl<V: Vector> Accumulator<'_, V> {
    #[inline(always)]
    unsafe fn step(&mut self) {
        // SAFETY: the caller's.
        unsafe {
            if (*self.op).load != NOWHERE {
                let from = self.place((*self.op).load);
                each_vector!(|nth| self.vectors[nth] = from.add(nth).read_unaligned());
            }
            self.compute((*self.op).code);
            if (*self.op).store != NOWHERE {
                let to = self.place((*self.op).store);
                each_vector!(|nth| to.add(nth).write_unaligned(self.vectors[nth]));
            }
            self.op = self.op.add(1);
        }
    }

    #[inline(always)]
    unsafe fn place(&self, place: Place) -> *mut V {
        // SAFETY: the caller's.
        unsafe { self.places.get_unchecked(place as usize).cast() }
    }

    #[inline(always)]
    unsafe fn operands(&self) -> [*mut V; 2] {
        // SAFETY: the caller's.
        unsafe { [self.place((*self.op).operands[0]), self.place((*self.op).operands[1])] }
    }

    /// Applies `meaning`, whose operand at `POSITION` is the accumulator.
    #[inline(always)]
    pub unsafe fn apply<const POSITION: usize, A, B, R>(
        &mut self,
        meaning: impl Fn(A, B, B) -> R + Copy,
    ) {
        // SAFETY: the caller's.
        unsafe {
            let others = self.operands();
            each_vector!(|nth| self.vectors[nth] = by_lane::<POSITION, V, A, B, R>(
                self.vectors[nth],
                others[0].add(nth),
                others[1].add(nth),
                meaning,
            ));
        }
    }

    /// Saves a dispatch for each term, which takes longer than the term does.
    #[inline(always)]
    pub unsafe fn horner<T>(&mut self, mul_add: impl Fn(T, T, T) -> T + Copy) {
        // SAFETY: the caller's; an op that is not the last has another behind it.
        unsafe {
            loop {
                let [x, addend] = self.operands();
                each_vector!(|nth| self.vectors[nth] =
                    by_lane::<0, V, T, T, T>(self.vectors[nth], x.add(nth), addend, mul_add));
                if (*self.op).is_last {
                    break;
                }
                self.op = self.op.add(1);
            }
        }
    }

    #[inline(always)]
    pub unsafe fn spread(&mut self) {
        // SAFETY: the caller's; two halves are a vector.
        unsafe {
            let from = self.operands()[0].cast::<V::Half>();
            each_vector!(
                |nth| self.vectors[nth] = transmute_copy(&[*from.add(nth), V::Half::default()])
            );
        }
    }

    #[inline(always)]
    pub unsafe fn pack(&mut self) {
        // SAFETY: the caller's; a vector starts with its low half.
        unsafe {
            let to = self.operands()[0].cast::<V::Half>();
            each_vector!(|nth| *to.add(nth) = transmute_copy(&{ self.vectors[nth] }));
        }
    }
}

/// One vector of results. Beside wide lanes, narrow ones take the low half of a vector.
///
/// Forced inline, it would be unrolled anew for each vector, which doubles the time to compile the machine.
///
/// # Safety
/// The pointers are valid for a vector, and any bits are a lane.
#[inline]
unsafe fn by_lane<const POSITION: usize, V: Vector, A, B, R>(
    own: V,
    first: *const V,
    second: *const V,
    meaning: impl Fn(A, B, B) -> R,
) -> V {
    let mut results = MaybeUninit::<V>::zeroed();
    // SAFETY: the caller's; every lane lies inside its vector.
    unsafe {
        let (first, second) = (first.read_unaligned(), second.read_unaligned());
        let (a, b, c): (*const V, *const V, *const V) = match POSITION {
            0 => (&own, &first, &second),
            1 => (&first, &own, &second),
            _ => (&first, &second, &own),
        };
        let is_wide = size_of::<A>() == 8 || size_of::<B>() == 8 || size_of::<R>() == 8;
        let mut lane = 0;
        while lane < size_of::<V>() / if is_wide { 8 } else { 4 } {
            let (a, b, c) =
                (a.cast::<A>().add(lane), b.cast::<B>().add(lane), c.cast::<B>().add(lane));
            results.as_mut_ptr().cast::<R>().add(lane).write(meaning(a.read(), b.read(), c.read()));
            lane += 1;
        }
        results.assume_init()
    }
}
