//! Which instructions run the kernels.

/// A vector instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Whatever the build targets: NEON on aarch64, SSE2 on x86-64.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// The above with AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Isa {
    /// Whether this machine has it.
    pub fn is_available(self) -> bool {
        cfg_select! {
            target_arch = "x86_64" => {
                use std::arch::is_x86_feature_detected as has;
                let avx2 = has!("avx2") && has!("fma") && has!("f16c");
                let avx512 =
                    has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                match self {
                    Self::Portable => true,
                    Self::Avx2 => avx2,
                    Self::Avx512 => avx2 && avx512,
                }
            }
            _ => self == Self::Portable,
        }
    }
}

/// How the CPU runs kernels. Every path gives the same bits for elementwise work.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[strum(ascii_case_insensitive)]
pub enum CpuPath {
    /// The interpreter, on the build's baseline instructions.
    #[strum(serialize = "portable")]
    Portable,
    /// The interpreter on AVX2.
    #[strum(serialize = "avx2-interpreter")]
    Avx2Interpreter,
    /// The same, with products on AVX-512.
    #[strum(serialize = "avx512-interpreter")]
    Avx512Interpreter,
    /// Machine code generated for AVX2.
    #[strum(serialize = "avx2")]
    Avx2,
    /// Machine code generated for AVX-512.
    #[strum(serialize = "avx512")]
    Avx512,
}

impl CpuPath {
    /// The paths that this machine can run, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let all = <Self as strum::VariantArray>::VARIANTS;
        all.iter().copied().filter(|path| path.isa().is_available())
    }

    /// The fastest path that this machine can run.
    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::Portable)
    }

    /// The instruction set that the path needs.
    #[doc(hidden)]
    pub fn isa(self) -> Isa {
        match self {
            Self::Portable => Isa::Portable,
            Self::Avx2Interpreter | Self::Avx2 => Isa::Avx2,
            Self::Avx512Interpreter | Self::Avx512 => Isa::Avx512,
        }
    }
}
