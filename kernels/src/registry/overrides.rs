//! What a user may change in a built-in variant.

use super::builtin::names::{DEPTH, PER_LANE, SIDE, TEAM_SIZE, TEAMS, WIDTH};
use super::builtin::{LEAST_TEAM_LANES, REGISTRY};
use super::{RegistryError, Resolved, reject};

/// No GPU has larger workgroups.
const MOST_LANES: u32 = 1024;

/// Fails unless a built-in variant's generator can follow `kernel`, which is to replace it.
pub fn check(kernel: &Resolved) -> Result<(), RegistryError> {
    let original = REGISTRY.resolve(&kernel.operation, &kernel.variant)?;
    for (key, is_kept) in [
        ("wgsl", kernel.wgsl == original.wgsl),
        ("entryPoint", kernel.entry_point == original.entry_point),
        ("wgslOverrides", kernel.wgsl_overrides.is_empty()),
        ("outputDtype", kernel.output_dtype.is_none()),
    ] {
        if !is_kept {
            let advice = "register your own kernel under another operation's name";
            reject!(kernel.path(key), "this is fixed for a generated kernel; {advice}");
        }
    }
    let known: Vec<&String> = original.variant_metadata.keys().collect();
    let field = |key: &str| kernel.path(&format!("variantMetadata.{key}"));
    if let Some(key) = kernel.variant_metadata.keys().find(|key| !known.contains(key)) {
        reject!(field(key), "this variant's generator takes only {known:?}");
    }
    let powers_of_two = |least: usize, most: usize| -> Vec<usize> {
        (least.ilog2()..=most.ilog2()).map(|exponent| 1 << exponent).collect()
    };
    // The depth comes last, since its range depends on the tile.
    for key in [WIDTH, TEAM_SIZE, TEAMS, SIDE, PER_LANE, DEPTH] {
        let allowed = match key {
            _ if original.parameter(key).is_none() => continue,
            WIDTH => vec![1, 4],
            TEAM_SIZE => powers_of_two(1, MOST_LANES as usize),
            TEAMS => powers_of_two(1, LEAST_TEAM_LANES as usize),
            SIDE => vec![16, 32],
            PER_LANE => powers_of_two(1, 8),
            // Each lane loads at least one element of a panel.
            _ => powers_of_two(16 / kernel.parameter(PER_LANE).expect("it was checked"), 64),
        };
        if !kernel.parameter(key).is_some_and(|number| allowed.contains(&number)) {
            reject!(field(key), "expected one of {allowed:?}");
        }
    }

    let [lanes, y, z] = kernel.workgroup;
    let (fits, expected) = if kernel.is_tile() {
        (lanes == 256, "256".into())
    } else if kernel.parameter(TEAMS).is_some() {
        let fits = lanes.is_power_of_two() && lanes >= LEAST_TEAM_LANES;
        (fits, format!("a power of two from {LEAST_TEAM_LANES} to {MOST_LANES}"))
    } else {
        (true, format!("1 to {MOST_LANES}"))
    };
    if !fits || lanes > MOST_LANES || [y, z] != [1, 1] {
        reject!(
            kernel.path("workgroup"),
            "expected [{expected}, 1, 1], not {:?}",
            kernel.workgroup
        );
    }
    Ok(())
}
