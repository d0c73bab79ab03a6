//! Compiles the interpreter's machine and loops for the build's baseline, and on x86-64 for AVX2 too.

use crate::cpu::{Isa, features};

/// The vectors that loops run on. Those of AVX-512 would only be a third copy to compile: a machine that
/// has them interprets only where it is refused executable memory.
#[derive(Clone, Copy)]
pub struct Width {
    #[cfg_attr(
        not(target_arch = "x86_64"),
        expect(dead_code, reason = "there is only the baseline")
    )]
    has_avx2: bool,
}

impl Width {
    pub fn of(isa: Isa) -> Self {
        Self { has_avx2: isa != Isa::Portable && Isa::Avx2.is_available() }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn has_avx2(self) -> bool {
        self.has_avx2
    }

    /// Calls `body`, as [`features`] says.
    #[inline(always)]
    pub fn run(self, body: impl FnOnce()) {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 {
            // SAFETY: `of` saw that the machine has these features.
            return unsafe { features::avx2(body) };
        }
        features::baseline(body);
    }
}
