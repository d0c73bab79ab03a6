//! Settings of a sliding window.

/// A setting for each of `N` axes: an array, or one number for all.
pub trait PerAxis<const N: usize> {
    /// The number for each axis.
    fn per_axis(self) -> [usize; N];
}

impl<const N: usize> PerAxis<N> for usize {
    fn per_axis(self) -> [usize; N] {
        [self; N]
    }
}

impl<const N: usize> PerAxis<N> for [usize; N] {
    fn per_axis(self) -> [usize; N] {
        self
    }
}

/// The options of a layer that has the field `window`.
macro_rules! window_options {
    () => {
        /// Sets the distance from one window to the next.
        #[must_use]
        pub fn stride(mut self, stride: impl PerAxis<N>) -> Self {
            self.window.stride = stride.per_axis();
            self
        }

        /// Sets how many elements are added at both ends. The default is 0.
        #[must_use]
        pub fn padding(mut self, padding: impl PerAxis<N>) -> Self {
            self.window.padding = padding.per_axis();
            self
        }

        /// Sets the distance between a window's elements. The default is 1.
        #[must_use]
        pub fn dilation(mut self, dilation: impl PerAxis<N>) -> Self {
            self.window.dilation = dilation.per_axis();
            self
        }
    };
}
pub(super) use window_options;
