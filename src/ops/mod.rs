//! The ops on tensors. Each checks its operands and records primitives; none computes anything.

mod activation;
mod convolution;
mod elementwise;
mod index;
mod matmul;
mod operators;
mod pooling;
mod reduce;
mod softmax;
mod view;
mod window;

pub(crate) use elementwise::map;
pub(crate) use window::Slide;
pub use window::Window;
