//! Which variant of an operation suits a launch: the thresholds give a name, and the registry gives
//! that variant's parameters.

mod teams;
mod tiling;

pub use teams::{Rows, Teams};
pub use tiling::{Product, SQUARE, SUBGROUPS, Tiling};

use super::Capabilities;
use crate::registry::{Family, Resolved, Tuning, family, names};
use crate::{Error, Kernel, Launch};
use std::cell::OnceCell;

/// About as many lanes as keep a large GPU busy.
pub const BUSY_LANES: usize = 1 << 17;

/// Makes the choices for one launch.
///
/// Every variant is right for every launch of its operation, so one that the device cannot run gives
/// way to the next.
pub struct Chooser<'a> {
    pub capabilities: Capabilities,
    tuning: &'a Tuning,
    operation: &'a str,
    chosen: OnceCell<Resolved>,
}

impl<'a> Chooser<'a> {
    /// Fails if the device can run no variant of the launch's operation.
    pub fn new(
        launch: &'a Launch,
        capabilities: Capabilities,
        tuning: &'a Tuning,
    ) -> Result<Self, Error> {
        let operation = Self::operation(launch, tuning).ok_or_else(Error::needs_wgpu)?;
        let chooser = Self { capabilities, tuning, operation, chosen: OnceCell::new() };
        // The parts of a split product are added up by a reduction.
        let helper = (family(operation) == Some(Family::Matmul)).then_some(names::REDUCE);
        for operation in [operation].into_iter().chain(helper) {
            if chooser.first_that_runs(operation, &[]).is_none() {
                return Err(Error::Unsupported(format!(
                    "every variant of {operation} needs features or shared memory that this device lacks"
                )));
            }
        }
        Ok(chooser)
    }

    /// The built-in operation that a launch belongs to; none if it is a custom kernel.
    pub fn operation(launch: &'a Launch, tuning: &Tuning) -> Option<&'a str> {
        let unless_taken =
            |name| if tuning.custom_variants(name).is_some() { names::GATHER } else { name };
        let generic = match launch.kernel {
            Kernel::Map(_) => names::ELEMENTWISE,
            Kernel::Reduce { .. } => names::REDUCE,
            Kernel::Matmul { .. } => return Some(names::MATMUL),
            Kernel::CheckIndex { .. } => return Some(names::CHECK_INDEX),
            Kernel::Scan => return Some(unless_taken(names::RUNNING_SUM)),
            Kernel::Sort => return Some(unless_taken(names::MERGE_SORT)),
            Kernel::Gather(_) => return Some(names::GATHER),
            Kernel::ScatterAdd(_) => return Some(names::SCATTER_ADD),
            Kernel::Custom(_) => return None,
        };
        let own = launch.labels.iter().find(|label| {
            family(label) == family(generic) && tuning.custom_variants(label).is_none()
        });
        Some(own.map_or(generic, String::as_str))
    }

    /// The variant that the launch got.
    pub fn finish(self) -> Resolved {
        self.chosen.into_inner().expect("every algorithm makes a choice")
    }

    fn first_that_runs(&self, operation: &str, preferred: &[&str]) -> Option<Resolved> {
        let registry = self.tuning.registry();
        let others = registry.operations.get(operation)?.variants.keys().map(String::as_str);
        let candidates = preferred.iter().copied().chain(others);
        candidates
            .filter_map(|variant| registry.resolve(operation, variant).ok())
            .find(|variant| variant.unmet_need(self.capabilities).is_none())
    }

    fn resolve(&self, operation: &str, preferred: &[&str]) -> Resolved {
        self.first_that_runs(operation, preferred).expect("checked when the chooser was made")
    }

    fn choose(&self, preferred: &[&str]) -> &Resolved {
        self.chosen.get_or_init(|| self.resolve(self.operation, preferred))
    }

    fn lanes(&self, variant: &Resolved) -> usize {
        variant.workgroup[0].min(self.capabilities.workgroup) as usize
    }

    /// The lanes in a workgroup of a gather, scatter, sort or running sum.
    pub fn workgroup(&self) -> usize {
        self.lanes(self.choose(&[]))
    }

    /// The elements of a lane, and the lanes in a workgroup, for an elementwise kernel.
    pub fn elementwise(&self, count: usize, is_vectorizable: bool) -> (usize, usize) {
        /// Below this, a launch is bound by its latency, which four elements to a lane would lengthen.
        const VECTORS_FROM: usize = 1 << 15;

        let is_vector = is_vectorizable && count >= VECTORS_FROM;
        let variant = self.choose(&[if is_vector { names::VEC4 } else { names::SCALAR }]);
        (width(variant, is_vectorizable), self.lanes(variant))
    }
}

fn parameter(variant: &Resolved, key: &str) -> usize {
    variant.parameter(key).expect("overrides keep their generator's parameters")
}

fn width(variant: &Resolved, is_vectorizable: bool) -> usize {
    if is_vectorizable { parameter(variant, names::WIDTH) } else { 1 }
}
