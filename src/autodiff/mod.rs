//! Reverse-mode differentiation as a graph transform. The rules record ordinary ops, so gradients
//! fuse with what they came from and can be differentiated again.

mod backward;
mod deferred;
mod fixed;
mod functional;
mod gradients;
mod linearity;
mod rules;
pub(crate) mod slopes;
mod step;
mod tracking;
mod upstreams;

pub(crate) use backward::{Pass, Transfer};
pub(crate) use deferred::{Deferred, Stage};
pub(crate) use functional::{flat, push_forward};
pub use functional::{hvp, jacobian, jvp, vjp};
pub use gradients::{Differentiable, Gradients};
pub(crate) use tracking::is_wanted;
