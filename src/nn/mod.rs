//! Layers, and the [`Module`] trait that names the state of a model made of them.

mod fields;
pub(crate) mod load;
mod mode;
mod module;
mod summary;
mod visit;

pub use fusegrad_derive::Module;
pub use load::Unmatched;
pub use mode::Mode;
pub use module::Module;
pub use summary::Summary;
pub use visit::{Visit, Visitor};
