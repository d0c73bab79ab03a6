//! Fusion: pure functions from a tensor [`Graph`] to a [`Plan`] of kernel launches. This crate knows
//! nothing of devices or gradients.
//!
//! The way is **expand → cut into rounds → simplify → form regions → schedule → generate → assign buffers**.

#![forbid(unsafe_code)]

mod buffers;
mod composite;
mod explain;
mod generate;
mod graph;
mod plan;
mod regions;
mod rounds;
mod schedule;
mod simplify;
mod waits;
mod work;

pub use explain::{Explanation, KernelReport};
pub use graph::{Graph, Input, Kind, MAX_RANK, Node, Permutation, View};
pub use plan::{FusionLevel, Plan, Slot};
