//! Layers, and the [`Module`] trait that names the state of a model made of them.
//!
//! Layers have PyTorch's initial values, layouts and names, so its state dicts load. A mistake in
//! making one travels with its parameters, and the first read of a result returns it.

mod adaptive_pool;
mod attention;
mod batch_norm;
mod cache;
mod conv;
mod embedding;
mod ffn;
mod fields;
mod layer;
mod linear;
pub(crate) mod load;
mod mode;
mod module;
mod norm;
mod per_axis;
mod pool;
mod quantizers;
mod recurrent;
mod running;
mod sequential;
mod simple;
mod summary;
mod visit;
mod weights;

pub use adaptive_pool::{AdaptiveAvgPool, AdaptiveAvgPool1d, AdaptiveAvgPool2d};
pub use attention::MultiheadAttention;
pub use batch_norm::BatchNorm;
pub use cache::KvCache;
pub use conv::{Conv, Conv1d, Conv2d};
pub use embedding::Embedding;
pub use ffn::GatedFfn;
pub use fusegrad_derive::Module;
pub use layer::Layer;
pub use linear::Linear;
pub use load::Unmatched;
pub use mode::Mode;
pub use module::Module;
pub use norm::{LayerNorm, RmsNorm};
pub use per_axis::PerAxis;
pub use pool::{AvgPool, AvgPool1d, AvgPool2d, MaxPool, MaxPool1d, MaxPool2d};
pub use quantizers::Quantizers;
pub use recurrent::{Gru, Lstm};
pub use sequential::Sequential;
pub use simple::{Dropout, Flatten};
pub use summary::Summary;
pub use visit::{Visit, Visitor};
