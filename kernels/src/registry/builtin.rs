//! The built-in operations. A variant is a set of parameters for one of the shared generators.

use super::{Feature, Operation, Registry, Resolved, Value, Variant};
use crate::{Activation, Op};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The names that dispatch looks up.
pub mod names {
    pub const ELEMENTWISE: &str = "elementwise";
    pub const REDUCE: &str = "reduce";
    pub const MATMUL: &str = "matmul";
    pub const RMS_NORM: &str = "rms_norm";
    pub const CHECK_INDEX: &str = "check_index";
    pub const GATHER: &str = "gather";
    pub const SCATTER_ADD: &str = "scatter_add";
    pub const MERGE_SORT: &str = "merge_sort";
    pub const RUNNING_SUM: &str = "running_sum";

    pub const SCALAR: &str = "scalar";
    pub const VEC4: &str = "vec4";
    pub const SMALL: &str = "small";
    pub const LARGE: &str = "large";
    pub const MULTI_PASS: &str = "multi_pass";
    pub const GEMV: &str = "gemv";
    pub const MULTI_COLUMN: &str = "multi_column";

    pub const WIDTH: &str = "width";
    pub const TEAM_SIZE: &str = "teamSize";
    pub const TEAMS: &str = "teams";
    pub const PER_LANE: &str = "perLane";
    pub const DEPTH: &str = "depth";
    pub const SIDE: &str = "side";

    /// The sums that the lanes of a sliced tile add up through shared memory.
    pub const SLICED_SUMS: usize = 4096;

    pub fn sliced(side: usize) -> String {
        format!("sliced_{side}")
    }

    /// The rows, and the columns, of a lane in each size of tile.
    pub const TILES: [usize; 4] = [8, 4, 2, 1];

    pub fn tiled(per_lane: usize, is_f16: bool) -> String {
        format!("tiled_{}{}", 16 * per_lane, if is_f16 { "_f16" } else { "" })
    }
}
use names::*;

/// With fewer, a lane's share of the longest rows would take too many rounds.
pub const LEAST_TEAM_LANES: u32 = 32;

/// Operations of one family have the same variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// A lane for each element, or each four.
    Elementwise,
    /// A team of lanes for each row.
    Rows,
    /// Matrix products.
    Matmul,
    /// Gathers, scatters, sorts and running sums.
    Indexed,
}

/// People give these names to kernels of their own, which then take the entry.
const YIELDING: [(&str, Family, &str); 9] = [
    (MERGE_SORT, Family::Indexed, "Finds the order of each row's keys, or its first few"),
    (RUNNING_SUM, Family::Indexed, "Adds up the elements of a line so far"),
    (RMS_NORM, Family::Rows, "Divides each row by its root mean square"),
    ("layer_norm", Family::Rows, "Gives each row a mean of 0 and a variance of 1"),
    ("rms_norm_matmul", Family::Rows, "Normalizes one row and multiplies it by a matrix"),
    ("gated_ffn", Family::Rows, "The gate and what it gates, for one row"),
    ("attention", Family::Rows, "Turns the scores of attention into weights"),
    ("sample", Family::Rows, "Filters a row of logits, and draws a token"),
    ("rope", Family::Elementwise, "Turns pairs of elements by their position's angles"),
];

/// Each operation's family and description.
static OPERATIONS: LazyLock<FxHashMap<String, (Family, String)>> = LazyLock::new(|| {
    let named = [
        (ELEMENTWISE, Family::Elementwise, "Any elementwise region without an entry of its own"),
        ("cast", Family::Elementwise, "Converts each element to another type"),
        (REDUCE, Family::Rows, "Any other kernel with reductions"),
        ("softmax", Family::Rows, "Softmax: the maximum of a row, then its sum"),
        (CHECK_INDEX, Family::Rows, "Finds the first index that is out of range"),
        (MATMUL, Family::Matmul, "A batched matrix product, and the elementwise work after it"),
        (GATHER, Family::Indexed, "Reads elements at indices"),
        (SCATTER_ADD, Family::Indexed, "Adds elements at indices, in a fixed order"),
    ];
    let mut operations: FxHashMap<_, _> = named
        .into_iter()
        .chain(YIELDING)
        .map(|(name, family, text)| (name.into(), (family, text.into())))
        .collect();
    let activations = Activation::ALL.map(|activation| Op::Activation(activation).to_string());
    for name in activations.into_iter().chain(["leaky_relu".into(), "elu_with".into()]) {
        let backward = (Family::Elementwise, format!("The gradient of {name}"));
        operations.insert(format!("{name}_backward"), backward);
        operations.insert(name.clone(), (Family::Elementwise, format!("{name} of each element")));
    }
    operations
});

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    Registry::new(OPERATIONS.iter().map(|(name, (family, description))| {
        let variants = variants(*family).into_iter().map(|(variant, mut own)| {
            own.wgsl = source_name(name, &variant);
            own.shared_memory = shared_memory(&own);
            (variant, own)
        });
        let description = Some(description.clone());
        (name, Operation { description, variants: variants.collect(), ..Operation::default() })
    }))
});

/// The family of a built-in operation; `None` for any other name.
pub fn family(operation: &str) -> Option<Family> {
    OPERATIONS.get(operation).map(|entry| entry.0)
}

/// Whether an entry of a registry describes generated kernels, rather than a user's own.
pub fn is_built_in(name: &str, operation: &Operation) -> bool {
    let mut variants = operation.variants.iter();
    variants.any(|(variant, own)| is_generated(name, variant, &own.wgsl, &own.variant_metadata))
}

fn is_generated(
    operation: &str,
    variant: &str,
    wgsl: &str,
    metadata: &BTreeMap<String, Value>,
) -> bool {
    match YIELDING.iter().any(|layer| layer.0 == operation) {
        true => {
            wgsl == source_name(operation, variant)
                && (metadata.contains_key(WIDTH) || family(operation) == Some(Family::Indexed))
        }
        false => family(operation).is_some(),
    }
}

fn source_name(operation: &str, variant: &str) -> String {
    format!("{operation}.{variant}.wgsl")
}

fn variants(family: Family) -> Vec<(String, Variant)> {
    let variant = |name: &str, parameters: &[(&str, usize)]| {
        let metadata = parameters.iter().map(|&(key, value)| (key.into(), (value as u32).into()));
        let plain = Variant::new("", "main", [256, 1, 1]);
        (name.to_owned(), Variant { variant_metadata: metadata.collect(), ..plain })
    };
    let teams = |name, size, teams| variant(name, &[(WIDTH, 4), (TEAM_SIZE, size), (TEAMS, teams)]);
    match family {
        Family::Elementwise => {
            // A workgroup holds its registers until its last lane is done, so small ones keep more
            // loads in flight.
            let mut vector = variant(VEC4, &[(WIDTH, 4)]);
            vector.1.workgroup[0] = 128;
            vec![variant(SCALAR, &[(WIDTH, 1)]), vector]
        }
        Family::Rows => vec![teams(SMALL, 256, 1), teams(LARGE, 64, 1), teams(MULTI_PASS, 64, 1)],
        Family::Indexed => vec![variant("default", &[])],
        Family::Matmul => {
            let mut all = vec![teams(GEMV, 64, 1), teams(MULTI_COLUMN, 16, 16)];
            all.extend([16, 32].map(|side| variant(&sliced(side), &[(SIDE, side)])));
            for per_lane in TILES {
                let parameters = [(PER_LANE, per_lane), (DEPTH, 64 / per_lane)];
                let mut half = variant(&tiled(per_lane, true), &parameters);
                half.1.requires.push(Feature::ShaderF16);
                all.extend([variant(&tiled(per_lane, false), &parameters), half]);
            }
            all
        }
    }
}

fn parameter(metadata: &BTreeMap<String, Value>, key: &str) -> Option<usize> {
    match metadata.get(key)? {
        Value::Integer(number) => usize::try_from(*number).ok(),
        _ => None,
    }
}

/// What a valid variant's generator takes for f32, or what the variant asks for if that is more.
pub fn shared_memory(variant: &Variant) -> Option<u32> {
    let parameter = |key| parameter(&variant.variant_metadata, key).map(|number| number as u32);
    let elements = match parameter(PER_LANE).zip(parameter(DEPTH)) {
        // Two panels, with padded rows.
        Some((per_lane, depth)) => Some(2 * depth * (16 * per_lane + per_lane.min(4))),
        None if parameter(SIDE).is_some() => Some(SLICED_SUMS as u32),
        None => parameter(TEAMS).map(|_| variant.workgroup[0]),
    };
    variant.shared_memory.max(elements.map(|elements| 4 * elements))
}

impl Resolved {
    /// A parameter of a built-in variant's generator, if it has that one.
    pub(crate) fn parameter(&self, key: &str) -> Option<usize> {
        parameter(&self.variant_metadata, key)
    }

    /// Whether its generator makes do with fewer lanes where the device has no more.
    pub(super) fn has_flexible_workgroup(&self) -> bool {
        is_generated(&self.operation, &self.variant, &self.wgsl, &self.variant_metadata)
            && !self.is_tile()
    }

    pub(super) fn is_tile(&self) -> bool {
        self.parameter(PER_LANE).or(self.parameter(SIDE)).is_some()
    }
}
