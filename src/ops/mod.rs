//! The ops on tensors. Each checks its operands and records primitives; none computes anything.

mod activation;
mod arrange;
mod attention;
mod classes;
mod convolution;
mod cumsum;
mod depthwise;
mod dropout;
mod elementwise;
mod index;
mod integers;
mod loss;
mod mask;
mod matmul;
mod norm;
mod operators;
mod order;
mod pad;
mod pooling;
mod projection;
mod reduce;
mod rope;
mod sample;
mod softmax;
mod view;
mod window;

pub use attention::Attention;
pub use classes::CrossEntropy;
pub(crate) use elementwise::map;
pub use loss::Reduction;
pub use pad::Padding;
pub use rope::Rope;
pub use sample::Sampling;
pub(crate) use window::Slide;
pub use window::Window;
