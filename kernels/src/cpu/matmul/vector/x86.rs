//! AVX2 and AVX-512 registers as vectors.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Element, Vector};
use crate::cpu::features;

macro_rules! vector {
    (
        $vector:ty: $scalar:ty, $registers:literal registers, $features:ident,
        [$splat:ident, $add:ident, $multiply_add:ident, $low:ident, $high:ident],
        load_first: |$source:ident, $count:ident| $load_first:expr,
        load_segments: |$segment:ident| $load_segments:expr,
        sum: |$value:ident| $sum:expr,
    ) => {
        #[allow(unsafe_op_in_unsafe_fn, reason = "each method has the contract of its intrinsics")]
        impl Vector for $vector {
            type Scalar = $scalar;

            const REGISTERS: usize = $registers;

            #[inline(always)]
            unsafe fn enabled(body: impl FnOnce()) {
                features::$features(body);
            }

            #[inline(always)]
            unsafe fn splat(value: $scalar) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load_first($source: *const $scalar, $count: usize) -> Self {
                $load_first
            }

            #[inline(always)]
            unsafe fn load_segments($segment: impl Fn(usize) -> *const $scalar) -> Self {
                $load_segments
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                $add(self, other)
            }

            #[inline(always)]
            unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self {
                $multiply_add(self, factor, addend)
            }

            #[inline(always)]
            unsafe fn interleave(self, other: Self) -> [Self; 2] {
                [$low(self, other), $high(self, other)]
            }

            #[inline(always)]
            unsafe fn sum(self) -> $scalar {
                let $value = self;
                $sum
            }
        }
    };
}

vector! {
    __m256: f32, 16 registers, avx2,
    [_mm256_set1_ps, _mm256_add_ps, _mm256_fmadd_ps, _mm256_unpacklo_ps, _mm256_unpackhi_ps],
    load_first: |source, count| {
        let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        _mm256_maskload_ps(source, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes))
    },
    load_segments: |segment| _mm256_loadu2_m128(segment(1), segment(0)),
    sum: |value| {
        let four = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps::<1>(value));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    },
}

vector! {
    __m256d: f64, 16 registers, avx2,
    [_mm256_set1_pd, _mm256_add_pd, _mm256_fmadd_pd, _mm256_unpacklo_pd, _mm256_unpackhi_pd],
    load_first: |source, count| {
        let lanes = _mm256_setr_epi64x(0, 1, 2, 3);
        _mm256_maskload_pd(source, _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), lanes))
    },
    load_segments: |segment| _mm256_loadu2_m128d(segment(1), segment(0)),
    sum: |value| {
        let two = _mm_add_pd(_mm256_castpd256_pd128(value), _mm256_extractf128_pd::<1>(value));
        _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
    },
}

vector! {
    __m512: f32, 32 registers, avx512,
    [_mm512_set1_ps, _mm512_add_ps, _mm512_fmadd_ps, _mm512_unpacklo_ps, _mm512_unpackhi_ps],
    load_first: |source, count| _mm512_maskz_loadu_ps((1 << count) - 1, source),
    load_segments: |segment| {
        let low = _mm512_castps256_ps512(_mm256_loadu2_m128(segment(1), segment(0)));
        _mm512_insertf32x8::<1>(low, _mm256_loadu2_m128(segment(3), segment(2)))
    },
    sum: |value| {
        _mm256_add_ps(_mm512_castps512_ps256(value), _mm512_extractf32x8_ps::<1>(value)).sum()
    },
}

vector! {
    __m512d: f64, 32 registers, avx512,
    [_mm512_set1_pd, _mm512_add_pd, _mm512_fmadd_pd, _mm512_unpacklo_pd, _mm512_unpackhi_pd],
    load_first: |source, count| _mm512_maskz_loadu_pd((1 << count) - 1, source),
    load_segments: |segment| {
        let low = _mm512_castpd256_pd512(_mm256_loadu2_m128d(segment(1), segment(0)));
        _mm512_insertf64x4::<1>(low, _mm256_loadu2_m128d(segment(3), segment(2)))
    },
    sum: |value| {
        _mm256_add_pd(_mm512_castpd512_pd256(value), _mm512_extractf64x4_pd::<1>(value)).sum()
    },
}

macro_rules! widen {
    ($($half:ty => $vector:ty: |$bits:ident: $narrow:ty| $widened:expr;)*) => {$(
        impl Element<$vector> for $half {
            #[inline(always)]
            unsafe fn load(source: *const Self) -> $vector {
                // SAFETY: the caller vouches for the pointer and the instruction set.
                unsafe {
                    let $bits = source.cast::<$narrow>().read_unaligned();
                    $widened
                }
            }
        }
    )*};
}

widen! {
    f16 => __m256: |bits: __m128i| _mm256_cvtph_ps(bits);
    f16 => __m512: |bits: __m256i| _mm512_cvtph_ps(bits);
    bf16 => __m256: |bits: __m128i| {
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits)))
    };
    bf16 => __m512: |bits: __m256i| {
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits)))
    };
}
