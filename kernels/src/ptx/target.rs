//! The generations of NVIDIA's GPUs, and what each offers.

use crate::gpu::Capabilities;
use std::fmt;

/// What code is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Ten times the compute capability.
    pub(super) generation: u32,
    has_fast_cores: bool,
}

impl Target {
    /// The generations that code is written for. It also runs on all later ones.
    pub const ALL: [Self; 4] = [Self::own(75), Self::own(80), Self::own(86), Self::own(90)];

    /// In the A100 and the H100, tensor cores are some fifteen times as fast as the units for f32. In GPUs
    /// for graphics, they are two to four times as fast.
    const fn own(generation: u32) -> Self {
        Self { generation, has_fast_cores: matches!(generation, 80 | 90) }
    }

    /// The latest that a GPU of this compute capability runs, if any.
    pub fn of(major: u32, minor: u32) -> Option<Self> {
        let own = Self::own(10 * major + minor);
        let latest = Self::ALL.into_iter().rfind(|target| target.generation <= own.generation)?;
        Some(Self { generation: latest.generation, ..own })
    }

    /// What its shaders may use.
    pub fn capabilities(self) -> Capabilities {
        Capabilities {
            subgroup: 32,
            shared_bytes: 48 << 10,
            workgroup: 1024,
            has_f16: true,
            groups_per_axis: None,
            matrix_cores: self.generation >= 80,
            has_fast_cores: self.has_fast_cores,
        }
    }

    /// Whether a kernel can be launched before those that it depends on have finished, and wait for
    /// them itself.
    pub fn launches_early(self) -> bool {
        self.generation >= 90
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.generation)
    }
}
