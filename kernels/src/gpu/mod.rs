//! What all GPUs share: each algorithm is written once as a [`Shader`], which a back end prints in
//! its own language.
//!
//! A launch's way is **choose a variant → build its shaders → print → dispatch**.

mod algorithms;
mod choose;
mod dispatch;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) mod launcher;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) mod pool;
mod rebind;
mod report;
pub mod shader;

pub use dispatch::{Capabilities, Check, Dispatch, Sequence, Word};
pub use report::Choice;
pub use shader::Shader;

#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
