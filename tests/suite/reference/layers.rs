//! Norms and attention, by their definitions.

use super::Array;
use fusegrad::Axes;

impl Array {
    fn centred(&self, axes: &dyn Axes) -> Self {
        let x = self.loosened();
        &x - x.mean_keepdim(axes)
    }

    /// The biased variance.
    pub fn variance(&self, axes: impl Axes) -> Self {
        self.centred(&axes).square().mean(&axes).cast(self.dtype)
    }

    pub fn layer_norm(&self, axes: impl Axes, eps: f64) -> Self {
        self.centred(&axes).rms_norm(&axes as &dyn Axes, eps).cast(self.dtype)
    }

    pub fn rms_norm(&self, axes: impl Axes, eps: f64) -> Self {
        let x = self.loosened();
        (&x / (x.square().mean_keepdim(axes) + eps).sqrt()).cast(self.dtype)
    }

    pub fn attend(&self, keys: &Self, values: &Self, is_causal: bool) -> Self {
        let size = self.shape[self.shape.len() - 1] as f64;
        let mut scores = self.loosened().matmul(&keys.loosened().t()) / size.sqrt();
        if is_causal {
            // So far below any score that its weight is 0.
            scores = scores.full_like(1.0).tril(0).select(&scores, -1e6);
        }
        scores.softmax(-1).matmul(&values.loosened()).cast(self.dtype)
    }
}
