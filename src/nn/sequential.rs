//! Layers one after another.

use super::{Layer, Module, Visit, Visitor};
use crate::Tensor;
use crate::graph::Site;
use std::fmt;
use std::ops::Index;
use std::panic::Location;

/// Layers, each of which reads the result of the one before. They are named by their positions, in
/// which activations and closures count too, as in PyTorch.
#[derive(Default)]
pub struct Sequential {
    layers: Vec<(Box<dyn Layer>, &'static Location<'static>)>,
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a layer or an [`Activation`](crate::Activation).
    #[must_use]
    #[track_caller]
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        self.push(layer);
        self
    }

    /// Appends a function. What it captures is not part of the model's state, so anything with
    /// parameters must be a [`Layer`].
    #[must_use]
    pub fn then_fn(self, f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        self.then(Function(f))
    }

    /// As [`then`](Self::then), in place.
    #[track_caller]
    pub fn push(&mut self, layer: impl Layer + 'static) {
        self.layers.push((Box::new(layer), Location::caller()));
    }

    /// The layers, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &dyn Layer> + DoubleEndedIterator {
        self.layers.iter().map(|(layer, _)| &**layer)
    }

    /// Passes `x` through the layers. An error names the line that added the layer.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.layers.iter().fold(x.clone(), |x, (layer, location)| match layer.op_name() {
            Some(op) => Tensor(Site { op, location }.enter(|| layer.forward(&x).0)),
            None => layer.forward(&x),
        })
    }
}

impl Index<usize> for Sequential {
    type Output = dyn Layer;

    fn index(&self, position: usize) -> &Self::Output {
        &*self.layers[position].0
    }
}

impl Visit for Sequential {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.module("Sequential");
        self.iter().enumerate().for_each(|(position, layer)| visitor.field(position, layer));
    }
}

impl Module for Sequential {}

impl Layer for Sequential {
    fn forward(&self, x: &Tensor) -> Tensor {
        Self::forward(self, x)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequential of {} layers", self.layers.len())
    }
}

#[derive(Module)]
struct Function<F>(#[module(skip)] F);

impl<F: Fn(&Tensor) -> Tensor + Send + Sync> Layer for Function<F> {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0(x)
    }
}
