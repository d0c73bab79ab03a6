//! Calls a closure from a function that is compiled for an instruction set. The closure is marked
//! `#[inline(always)]`, as only what is inlined there gets those instructions.
//!
//! Each has a function of its own: inlined into one, all the loops would take the compiler several times as long.

#[inline(never)]
pub fn baseline(body: impl FnOnce()) {
    body();
}

#[cfg(target_arch = "x86_64")]
#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn avx2(body: impl FnOnce()) {
    body();
}

#[cfg(target_arch = "x86_64")]
#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
pub fn avx512(body: impl FnOnce()) {
    body();
}
