//! An independent model of tensors: naive loops over f64 numbers, with the method names of `Tensor`.
//!
//! Gradients come from a tape of scalar derivatives, so no tensor op has a backward rule here. Every
//! number carries a bound on how far a correct implementation in the array's type may be from it.

pub mod activations;
mod contraction;
mod elementwise;
mod layers;
mod movement;
mod number;
pub mod optimizers;
mod order;
mod windows;

pub use number::forget_history;

use crate::harness::tolerance::{VALUE_ULPS, computing};
use fusegrad::DType;
use number::Number;

#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// In row-major order.
    elements: Vec<Number>,
}

impl Array {
    /// The values, rounded to `dtype`.
    pub fn new(values: &[f64], shape: &[usize], dtype: DType) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        let elements = values.iter().map(|&x| Number::exact(number::narrow(x, dtype))).collect();
        Self { shape: shape.to_vec(), dtype, elements }
    }

    pub fn full_like(&self, value: f64) -> Self {
        Self::new(&vec![value; self.elements.len()], &self.shape, self.dtype)
    }

    pub fn values(&self) -> Vec<f64> {
        self.elements.iter().map(|x| x.value).collect()
    }

    /// How far an element may be from its value here.
    pub fn error(&self, position: usize) -> f64 {
        self.elements[position].error
    }

    pub fn requires_grad(&self) -> Self {
        self.each(if self.dtype.is_float() { Number::tracked } else { Number::detached })
    }

    pub fn detach(&self) -> Self {
        self.each(Number::detached)
    }

    /// These values, with the gradient of `smooth`, which has their shape.
    pub fn with_gradient_of(&self, smooth: &Self) -> Self {
        Self::build(&self.shape, self.dtype, &mut |index| {
            let mut element = self.at(index).detached();
            element.depend_on(smooth.at(index), Number::exact(1.0), self.dtype);
            element
        })
    }

    /// The gradients of Σ `self`·`upstream` for arrays that `requires_grad` gave.
    pub fn gradients(&self, upstream: &Self, operands: &[Self]) -> Vec<Self> {
        let adjoints = number::adjoints(&self.elements, &upstream.elements, self.dtype);
        operands.iter().map(|operand| operand.each(|x| x.among(&adjoints))).collect()
    }

    /// Half types compute in f32 and round once.
    fn widened(&self) -> Self {
        if self.dtype.is_half() { self.cast(DType::F32) } else { self.clone() }
    }

    /// The operand of a formula whose steps an implementation may arrange, and so round, otherwise.
    fn loosened(&self) -> Self {
        let wide = self.widened();
        wide.each(|mut x| {
            x.error += computing(VALUE_ULPS, x.value, wide.dtype);
            x
        })
    }

    fn each(&self, f: impl Fn(Number) -> Number) -> Self {
        Self { elements: self.elements.iter().copied().map(f).collect(), ..self.clone() }
    }

    /// The array that has `element(index)` at each index.
    fn build(shape: &[usize], dtype: DType, element: &mut dyn FnMut(&[usize]) -> Number) -> Self {
        let mut index = vec![0; shape.len()];
        let mut elements = Vec::new();
        for _ in 0..shape.iter().product() {
            elements.push(element(&index));
            for axis in (0..shape.len()).rev() {
                index[axis] += 1;
                if index[axis] < shape[axis] {
                    break;
                }
                index[axis] = 0;
            }
        }
        Self { shape: shape.to_vec(), dtype, elements }
    }

    /// The element at an index of any shape that this one broadcasts to.
    fn at(&self, index: &[usize]) -> Number {
        let own = &index[index.len() - self.shape.len()..];
        let step = |offset, (&i, &size)| if size == 1 { offset } else { offset * size + i };
        self.elements[own.iter().zip(&self.shape).fold(0, step)]
    }

    fn axis(&self, axis: isize) -> usize {
        axis.rem_euclid(self.shape.len().max(1) as isize) as usize
    }
}

/// The shape that both broadcast to, if there is one.
pub fn common_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let from_end = |shape: &[usize], n| shape.iter().rev().nth(n).copied().unwrap_or(1);
    let size = |n| match (from_end(a, n), from_end(b, n)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    };
    (0..a.len().max(b.len())).rev().map(size).collect()
}
