//! The sizes at which one variant takes over from another.

use super::{RegistryError, json, reject};
use serde::{Deserialize, Serialize};

/// What chooses between the variants of built-in operations, and between the ways to compose an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Thresholds {
    /// For matrix products.
    pub matmul: MatmulThresholds,
    /// For matrix products on NVIDIA GPUs.
    pub tensor_cores: TensorCoreThresholds,
    /// For `rms_norm_matmul`.
    pub matmul_rms_norm: MatmulRmsNormThresholds,
    /// For `rms_norm`.
    pub rms_norm: RmsNormThresholds,
    /// For softmax, and all other reductions.
    pub softmax: SoftmaxThresholds,
    /// For `gated_ffn`.
    pub ffn: FfnThresholds,
    /// For `rope`.
    pub rope: RopeThresholds,
    /// For `attention`.
    pub attention: AttentionThresholds,
    /// For the grid of workgroups.
    pub dispatch: DispatchThresholds,
    /// For a device that gives no limits.
    pub tuner: TunerThresholds,
}

/// For a product of `[m, k]` and `[k, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MatmulThresholds {
    /// From this `n`, `multi_column` takes over from `gemv`.
    pub multi_column_from: usize,
    /// From this `m`, the product is tiled.
    pub tiled_from_rows: usize,
}

/// For GPUs whose tensor cores multiply f32, in thirds, faster than their other units do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TensorCoreThresholds {
    /// From this many multiplications, a tiled product of f32 goes to them; from eight times as many if
    /// it has few results.
    pub f32_from: u64,
}

/// For kernels that reduce rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SoftmaxThresholds {
    /// The longest row of the `small` variant.
    pub small_up_to: usize,
}

/// For a single row that is normalized, and multiplied by `[k, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MatmulRmsNormThresholds {
    /// The largest `n` for which that is one kernel.
    pub columns_up_to: usize,
    /// The largest `k` for which it is.
    pub inner_up_to: usize,
}

/// For kernels that do nothing but RMS normalization.
pub type RmsNormThresholds = SoftmaxThresholds;

/// For a single row that goes through a gated feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FfnThresholds {
    /// The largest intermediate size for which one kernel computes both the gate and what it gates.
    pub multi_output_up_to: usize,
}

/// What a rotary embedding takes where its options say nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RopeThresholds {
    /// The base of the wavelengths; positive and finite.
    pub theta: f64,
    /// The position of the first row.
    pub start_position: usize,
}

/// No device accepts a `theta` of NaN.
impl Eq for RopeThresholds {}

/// For how much of the matrix of scores exists at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AttentionThresholds {
    /// The most queries that attend in one piece; more are taken in chunks of this many.
    pub chunk_rows: usize,
    /// The most keys that a chunk takes at once; more are streamed in blocks of this many.
    pub chunked_up_to: usize,
}

/// For devices that limit each axis of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DispatchThresholds {
    /// More workgroups than this, or than the device's limit, are laid out in two dimensions.
    pub two_dimensional_above: u32,
}

/// The GPU that a CPU device assumes when it is asked about variants and their sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TunerThresholds {
    /// The most lanes in a workgroup; at least 32.
    pub workgroup_lanes: u32,
    /// The bytes of memory that a workgroup shares.
    pub shared_memory: u32,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            matmul: MatmulThresholds { multi_column_from: 256, tiled_from_rows: 32 },
            tensor_cores: TensorCoreThresholds { f32_from: 1 << 22 },
            matmul_rms_norm: MatmulRmsNormThresholds { columns_up_to: 4096, inner_up_to: 8192 },
            rms_norm: RmsNormThresholds { small_up_to: 256 },
            softmax: SoftmaxThresholds { small_up_to: 256 },
            ffn: FfnThresholds { multi_output_up_to: 1024 },
            rope: RopeThresholds { theta: 10_000.0, start_position: 0 },
            attention: AttentionThresholds { chunk_rows: 256, chunked_up_to: 2048 },
            dispatch: DispatchThresholds { two_dimensional_above: 65_535 },
            // WebGPU's default limits.
            tuner: TunerThresholds { workgroup_lanes: 256, shared_memory: 16_384 },
        }
    }
}

impl Thresholds {
    /// These, with the values that some JSON gives, such as `{"softmax": {"smallUpTo": 64}}`.
    #[inline] // The JSON reader is large, and so only programs that call this compile it.
    pub fn overridden(&self, json: &str) -> Result<Self, RegistryError> {
        type Groups =
            std::collections::BTreeMap<String, serde_json::Map<String, serde_json::Value>>;
        let current = serde_json::to_value(self).and_then(serde_json::from_value::<Groups>);
        let mut groups = current.expect("thresholds are groups of numbers");
        for (group, values) in json::parse::<Groups>(json, "thresholds")? {
            groups.entry(group).or_default().extend(values);
        }
        let merged = serde_json::to_value(groups).expect("all keys are strings");
        serde_path_to_error::deserialize(merged)
            .or_else(|error| reject!(error.path(), "{}", error.inner()))
    }

    pub(super) fn validate(&self) -> Result<(), RegistryError> {
        for (field, count) in [
            ("dispatch.twoDimensionalAbove", self.dispatch.two_dimensional_above as usize),
            ("attention.chunkRows", self.attention.chunk_rows),
            ("attention.chunkedUpTo", self.attention.chunked_up_to),
        ] {
            if count == 0 {
                reject!(field, "it must be at least 1");
            }
        }
        if !(self.rope.theta > 0.0 && self.rope.theta.is_finite()) {
            reject!("rope.theta", "it must be positive and finite");
        }
        if self.tuner.workgroup_lanes < super::builtin::LEAST_TEAM_LANES {
            reject!(
                "tuner.workgroupLanes",
                "it must be at least {}",
                super::builtin::LEAST_TEAM_LANES
            );
        }
        Ok(())
    }
}
