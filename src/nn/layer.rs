//! Modules from one tensor to another.

use super::{
    AdaptiveAvgPool, AvgPool, BatchNorm, Conv, Dropout, Embedding, Flatten, GatedFfn, LayerNorm,
    Linear, MaxPool, Module, MultiheadAttention, RmsNorm,
};
use super::{Visit, Visitor};
use crate::{Activation, Tensor};
use std::sync::Arc;

/// A module from one tensor to another, which is what a [`Sequential`](super::Sequential) holds.
pub trait Layer: Module + Send + Sync {
    /// Records the layer's ops on `x`.
    fn forward(&self, x: &Tensor) -> Tensor;

    /// The name of a built-in layer, whose ops answer to the line that added it to a sequence.
    #[doc(hidden)]
    fn op_name(&self) -> Option<&'static str> {
        None
    }
}

macro_rules! built_in {
    ($($type:ty => $name:literal),+ $(,)?) => {$(
        impl Layer for $type {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                <$type>::forward(self, x)
            }

            fn op_name(&self) -> Option<&'static str> {
                Some($name)
            }
        }
    )+};
}

built_in! {
    AdaptiveAvgPool<1> => "AdaptiveAvgPool",
    AdaptiveAvgPool<2> => "AdaptiveAvgPool",
    AvgPool<1> => "AvgPool1d",
    AvgPool<2> => "AvgPool2d",
    BatchNorm => "BatchNorm",
    Conv<1> => "Conv1d",
    Conv<2> => "Conv2d",
    Dropout => "Dropout",
    Embedding => "Embedding",
    Flatten => "Flatten",
    GatedFfn => "GatedFfn",
    LayerNorm => "LayerNorm",
    Linear => "Linear",
    MaxPool<1> => "MaxPool1d",
    MaxPool<2> => "MaxPool2d",
    MultiheadAttention => "MultiheadAttention",
    RmsNorm => "RmsNorm",
}

impl Visit for Activation {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.module("Activation");
    }
}

impl Module for Activation {}

impl Layer for Activation {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(*self)
    }

    fn op_name(&self) -> Option<&'static str> {
        Some("activation")
    }
}

macro_rules! pointers {
    ($($type:ty),+) => {$(
        impl<T: Layer + ?Sized> Layer for $type {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                T::forward(self, x)
            }

            fn op_name(&self) -> Option<&'static str> {
                T::op_name(self)
            }
        }
    )+};
}
pointers!(Box<T>, Arc<T>);
