//! What dispatch chose, told to people.

use super::choose::Chooser;
use super::{Capabilities, Sequence};
use crate::registry::Tuning;
use crate::{Error, Kernel, Launch};
use std::fmt;

/// The entry of the registry that a kernel runs as. It prints as `operation/variant`, and its grids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The operation's name.
    pub operation: String,
    /// The variant's name.
    pub variant: String,
    /// The workgroups along x and y of each pass. A custom kernel's come with its call instead.
    pub grids: Vec<[u32; 2]>,
}

impl Choice {
    /// That of a launch.
    #[doc(hidden)]
    pub fn of(launch: &Launch, capabilities: Capabilities, tuning: &Tuning) -> Result<Self, Error> {
        if let Kernel::Custom(number) = launch.kernel {
            let kernel = tuning.custom_kernel(number).resolved.clone();
            return Ok(Self {
                operation: kernel.operation,
                variant: kernel.variant,
                grids: vec![],
            });
        }
        let mut sequence = Sequence::new(std::slice::from_ref(launch), capabilities, tuning)?;
        Ok(Self {
            operation: Chooser::operation(launch, tuning).expect("it is built in").into(),
            variant: sequence.variants.remove(0),
            grids: sequence.dispatches.iter().map(|dispatch| dispatch.grid()).collect(),
        })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.operation, self.variant)?;
        if !self.grids.is_empty() {
            let grids: Vec<String> = self.grids.iter().map(|[x, y]| format!("{x}x{y}")).collect();
            write!(f, " on {} workgroups", grids.join(", "))?;
        }
        Ok(())
    }
}
