//! Vectors as arrays, which the compiler maps onto the target's baseline registers.

use std::array::from_fn;

use half::{bf16, f16};

use super::{Element, Float, Vector};

/// One segment of `N` lanes.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Portable<T, const N: usize>([T; N]);

impl<T: Float, const N: usize> Vector for Portable<T, N> {
    type Scalar = T;

    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

    #[inline(always)]
    unsafe fn enabled(body: impl FnOnce()) {
        crate::cpu::features::baseline(body);
    }

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        Self([value; N])
    }

    #[inline(always)]
    unsafe fn load_first(source: *const T, count: usize) -> Self {
        // SAFETY: the caller vouches for the first `count` elements.
        Self(from_fn(|lane| if lane < count { unsafe { *source.add(lane) } } else { T::default() }))
    }

    #[inline(always)]
    unsafe fn load_segments(source: impl Fn(usize) -> *const T) -> Self {
        // SAFETY: the caller vouches for the pointer.
        unsafe { Self::load(source(0)) }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].multiply_add(factor.0[lane], addend.0[lane])))
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        let half = |first| Self(from_fn(|lane| [self, other][lane % 2].0[first + lane / 2]));
        [half(0), half(N / 2)]
    }

    #[inline(always)]
    unsafe fn sum(self) -> T {
        self.0[1..].iter().fold(self.0[0], |sum, &lane| sum + lane)
    }
}

macro_rules! widen_by_lane {
    ($($half:ty),*) => {$(
        impl Element<Portable<f32, 4>> for $half {
            #[inline(always)]
            unsafe fn load(source: *const Self) -> Portable<f32, 4> {
                // SAFETY: the caller vouches for the pointer.
                Portable(unsafe { source.cast::<[$half; 4]>().read() }.map(f32::from))
            }
        }
    )*};
}
widen_by_lane!(f16, bf16);
