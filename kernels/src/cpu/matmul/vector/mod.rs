//! The few vector operations that the kernels are written over.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use portable::Portable;

/// The most lanes of any vector.
pub const MAX_LANES: usize = 16;

/// A type that sums are kept in.
pub trait Float: Copy + Default + Into<f64> + std::ops::Add<Output = Self> + 'static {
    fn narrow(value: f64) -> Self;

    /// `self * factor + addend`, fused only where every processor of the target can.
    fn multiply_add(self, factor: Self, addend: Self) -> Self;
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Float for $float {
            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn multiply_add(self, factor: Self, addend: Self) -> Self {
                if cfg!(any(target_arch = "aarch64", target_feature = "fma")) {
                    self.mul_add(factor, addend)
                } else {
                    self * factor + addend
                }
            }
        }
    )*};
}
floats!(f32, f64);

/// A SIMD register, made of one or more 128-bit segments.
///
/// # Safety
/// Every method needs a machine with the vector's instruction set, and pointers that are valid for
/// the lanes it touches. They need only the alignment of an element.
pub trait Vector: Copy + 'static {
    type Scalar: Float;

    const LANES: usize = size_of::<Self>() / size_of::<Self::Scalar>();
    const SEGMENT_LANES: usize = 16 / size_of::<Self::Scalar>();
    const REGISTERS: usize;

    /// Calls `body` with the instruction set's [`features`](crate::cpu::features). Only there are the other
    /// methods single instructions.
    unsafe fn enabled(body: impl FnOnce());

    unsafe fn splat(value: Self::Scalar) -> Self;

    /// Loads fewer than all lanes, and zeroes the others.
    unsafe fn load_first(source: *const Self::Scalar, count: usize) -> Self;

    /// Loads each segment from the address given for its index.
    unsafe fn load_segments(source: impl Fn(usize) -> *const Self::Scalar) -> Self;

    unsafe fn add(self, other: Self) -> Self;

    unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self;

    /// Within each segment, interleaves the two low halves and the two high halves.
    unsafe fn interleave(self, other: Self) -> [Self; 2];

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { Self::splat(Self::Scalar::default()) }
    }

    #[inline(always)]
    unsafe fn load(source: *const Self::Scalar) -> Self {
        // SAFETY: the caller vouches for the pointer.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut Self::Scalar) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    /// The sum of the lanes, in a fixed order.
    unsafe fn sum(self) -> Self::Scalar;
}

/// Asks for the cache line at any address, on targets where stable Rust can.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// A type that loads into vectors `V`.
pub trait Element<V: Vector>: Copy + Into<V::Scalar> + 'static {
    /// # Safety
    /// As for [`Vector`].
    unsafe fn load(source: *const Self) -> V;
}

impl<V: Vector<Scalar = T>, T: Float> Element<V> for T {
    #[inline(always)]
    unsafe fn load(source: *const T) -> V {
        // SAFETY: the same contract.
        unsafe { V::load(source) }
    }
}
