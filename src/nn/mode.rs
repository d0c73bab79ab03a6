//! Training or evaluation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A field that [`train`](super::Module::train) and [`eval`](super::Module::eval) switch, for a
/// module that behaves differently in the two. It starts in training. Clones are the same switch.
#[derive(Clone, Debug, Default)]
pub struct Mode {
    is_evaluating: Arc<AtomicBool>,
}

impl Mode {
    /// Whether the module is being trained.
    pub fn is_training(&self) -> bool {
        !self.is_evaluating.load(Ordering::Relaxed)
    }

    pub(super) fn set_training(&self, is_training: bool) {
        self.is_evaluating.store(!is_training, Ordering::Relaxed);
    }
}
