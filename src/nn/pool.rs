//! Pooling layers.

use super::per_axis::window_options;
use super::{Module, PerAxis};
use crate::tensor::op;
use crate::{Tensor, Window};

macro_rules! pools {
    ($(
        $(#[$doc:meta])*
        $type:ident { $($alias:ident $axes:literal $shape:literal: $apply:ident),+ }
    )+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Module)]
        pub struct $type<const N: usize> {
            size: [usize; N],
            window: Window<N>,
        }

        impl<const N: usize> $type<N> {
            /// Windows of this size, which is also the stride unless that is set.
            pub fn new(size: impl PerAxis<N>) -> Self {
                let size = size.per_axis();
                Self { size, window: Window { stride: size, ..Window::default() } }
            }

            window_options!();
        }

        $(
            #[doc = concat!("Pools `", $shape, "`.")]
            pub type $alias = $type<$axes>;

            impl $alias {
                #[doc = concat!("Pools `", $shape, "`. The batch axis is optional.")]
                #[track_caller]
                pub fn forward(&self, x: &Tensor) -> Tensor {
                    op(stringify!($alias), || Ok(x.$apply(self.size, self.window)))
                }
            }
        )+
    )+};
}

pools! {
    /// The largest of each window over `N` axes.
    MaxPool {
        MaxPool1d 1 "[batch, channels, length]": max_pool1d,
        MaxPool2d 2 "[batch, channels, height, width]": max_pool2d
    }
    /// The mean of each window over `N` axes. Padding counts as zeros.
    AvgPool {
        AvgPool1d 1 "[batch, channels, length]": avg_pool1d,
        AvgPool2d 2 "[batch, channels, height, width]": avg_pool2d
    }
}
