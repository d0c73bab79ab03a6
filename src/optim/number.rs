//! The numbers of a step.

use crate::tensor::Term;
use crate::{Operand, Tensor};
use std::ops;

/// A number that is known on the host, or under loss scaling perhaps only on the device. Tensor ops
/// take it as an operand.
#[derive(Clone, Debug)]
pub struct Number(Place);

#[derive(Clone, Debug)]
enum Place {
    Host(f64),
    Device(Tensor),
}

impl Number {
    /// The square root.
    #[must_use]
    pub fn sqrt(&self) -> Self {
        self.map(f64::sqrt, Tensor::sqrt)
    }

    pub(super) fn on_device(number: Tensor) -> Self {
        Self(Place::Device(number))
    }

    /// One function, as each of the two places computes it.
    pub(super) fn map(
        &self,
        on_host: impl FnOnce(f64) -> f64,
        on_device: impl FnOnce(&Tensor) -> Tensor,
    ) -> Self {
        match &self.0 {
            Place::Host(number) => on_host(*number).into(),
            Place::Device(number) => Self::on_device(on_device(number)),
        }
    }
}

impl From<f64> for Number {
    fn from(number: f64) -> Self {
        Self(Place::Host(number))
    }
}

impl Operand for Number {
    fn term(&self) -> Term<'_> {
        match &self.0 {
            Place::Host(number) => number.term(),
            Place::Device(number) => number.term(),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Number>> ops::$trait<T> for Number {
            type Output = Number;

            fn $method(self, other: T) -> Number {
                let other = other.into();
                match self.0 {
                    Place::Host(left) => {
                        other.map(|right| left.$method(right), |right| left.$method(right))
                    }
                    Place::Device(left) => Number::on_device(left.$method(other)),
                }
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
