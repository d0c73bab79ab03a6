//! Elementwise ops, each as its value and partial derivatives.

use super::activations::{conditioning, value_and_slope};
use super::number::{Number, narrow};
use super::{Array, common_shape};
use crate::harness::tolerance::*;
use crate::harness::*;
use std::ops;

/// An array, or a number that takes the type of the array beside it.
pub trait Operand {
    fn beside(&self, dtype: DType) -> Array;
}

impl Operand for Array {
    fn beside(&self, _: DType) -> Array {
        self.clone()
    }
}

impl Operand for &Array {
    fn beside(&self, _: DType) -> Array {
        (*self).clone()
    }
}

impl Operand for f64 {
    fn beside(&self, dtype: DType) -> Array {
        Array { dtype, ..Array::new(&[*self], &[], if dtype.is_half() { F32 } else { dtype }) }
    }
}

impl Operand for i32 {
    fn beside(&self, dtype: DType) -> Array {
        f64::from(*self).beside(dtype)
    }
}

/// From up to three arguments to the value and its partial derivatives.
type Formula<'f> = &'f dyn Fn([f64; 3]) -> (f64, [f64; 3]);

/// `value_ulps` gives the bound at a first argument, and is 0 for correctly rounded ops.
fn map(operands: &[&Array], dtype: DType, value_ulps: &dyn Fn(f64) -> f64, f: Formula) -> Array {
    let shape = operands.iter().fold(Vec::new(), |all, x| common_shape(&all, &x.shape).unwrap());
    Array::build(&shape, dtype, &mut |index| {
        let arguments =
            [0, 1, 2].map(|n| operands.get(n).map_or(Number::exact(0.0), |x| x.at(index)));
        let (value, slopes) = f(arguments.map(|x| x.value));
        let (mut result, mut slopes) = (Number::exact(value), slopes.map(Number::exact));

        // The corners of the arguments' ranges show what their errors can do, across kinks too.
        let is_exact = arguments.iter().all(|x| x.error == 0.0);
        for corner in 0..if is_exact { 0 } else { 1 << operands.len() } {
            let side = |n: usize| if corner >> n & 1 == 0 { -1.0 } else { 1.0 };
            let moved = f([0, 1, 2].map(|n| arguments[n].value + side(n) * arguments[n].error));
            result.error = result.error.max((moved.0 - value).abs());
            for (slope, moved) in slopes.iter_mut().zip(moved.1) {
                slope.error = slope.error.max((moved - slope.value).abs());
            }
        }

        let ulps = value_ulps(arguments[0].value);
        if !dtype.is_float() {
            result = result.wrapped(value.abs(), dtype);
        } else if result.error == 0.0 && ulps == 0.0 {
            result.value = narrow(value, dtype);
        } else {
            let size = value.abs() + result.error;
            result.error += computing(ulps, size, dtype) + rounding(size, dtype);
        }
        for (argument, mut slope) in arguments.into_iter().zip(slopes) {
            if ulps > 0.0 {
                slope.error += computing(DERIVATIVE_ULPS, 1.0, dtype);
            }
            result.depend_on(argument, slope, dtype);
        }
        result
    })
}

fn arithmetic(operands: &[&Array], dtype: DType, f: Formula) -> Array {
    map(operands, dtype, &|_| ARITHMETIC_ULPS, f)
}

/// The share of the gradient that `a` gets as the larger of two.
fn share(a: f64, b: f64) -> f64 {
    if a == b { 0.5 } else { f64::from(a > b) }
}

macro_rules! comparisons {
    ($($name:ident $symbol:tt),*) => {$(
        pub fn $name(&self, other: impl Operand) -> Self {
            let operands = [self, &other.beside(self.dtype)];
            arithmetic(&operands, Bool, &|[a, b, _]| (f64::from(a $symbol b), [0.0; 3]))
        }
    )*};
}

macro_rules! activations {
    ($($name:ident $activation:ident),*) => {$(
        pub fn $name(&self) -> Self {
            self.apply(Activation::$activation)
        }
    )*};
}

impl Array {
    comparisons!(lt <, le <=, gt >, ge >=);
    activations!(exp Exp, log Log, sin Sin, tanh Tanh, relu Relu, sqrt Sqrt, gelu Gelu, abs Abs);

    /// From two comparisons, since the corners of a range miss a point inside it.
    pub fn eq(&self, other: impl Operand) -> Self {
        let other = other.beside(self.dtype);
        self.le(&other).minimum(self.ge(&other))
    }

    pub fn ne(&self, other: impl Operand) -> Self {
        self.eq(other) ^ 1
    }

    fn with(&self, other: &Self, f: Formula) -> Self {
        arithmetic(&[self, other], self.dtype, f)
    }

    fn float_type(&self) -> DType {
        if self.dtype.is_float() { self.dtype } else { F32 }
    }

    pub fn apply(&self, activation: Activation) -> Self {
        use Activation::{Abs, Ceil, Floor, Neg, Relu, Round, Sign};
        let f = |[x, _, _]: [f64; 3]| {
            let (value, slope) = value_and_slope(activation, x);
            (value, [slope, 0.0, 0.0])
        };
        match activation {
            Abs | Ceil | Floor | Neg | Relu | Round | Sign => arithmetic(&[self], self.dtype, &f),
            _ => {
                let x = self.cast(self.float_type());
                map(&[&x], x.dtype, &|x| VALUE_ULPS * conditioning(activation, x), &f)
            }
        }
    }

    pub fn leaky_relu(&self, alpha: impl Operand) -> Self {
        self.with(&alpha.beside(self.dtype), &|[x, alpha, _]| match x > 0.0 {
            true => (x, [1.0, 0.0, 0.0]),
            false => (alpha * x, [alpha, x, 0.0]),
        })
    }

    pub fn elu_with(&self, alpha: impl Operand) -> Self {
        let f = |[x, alpha, _]: [f64; 3]| match x > 0.0 {
            true => (x, [1.0, 0.0, 0.0]),
            false => (alpha * x.exp_m1(), [alpha * x.exp(), x.exp_m1(), 0.0]),
        };
        map(&[self, &alpha.beside(self.dtype)], self.dtype, &|_| VALUE_ULPS, &f)
    }

    pub fn pow(&self, exponent: impl Operand) -> Self {
        let f = |[x, n, _]: [f64; 3]| {
            let by_base = if n == 0.0 { 0.0 } else { n * x.powf(n - 1.0) };
            (x.powf(n), [by_base, if x == 0.0 { 0.0 } else { x.powf(n) * x.ln() }, 0.0])
        };
        map(&[self, &exponent.beside(self.dtype)], self.dtype, &|_| VALUE_ULPS, &f)
    }

    pub fn square(&self) -> Self {
        self * self
    }

    pub fn mul_add(&self, factor: impl Operand, addend: impl Operand) -> Self {
        let operands = [self, &factor.beside(self.dtype), &addend.beside(self.dtype)];
        arithmetic(&operands, self.dtype, &|[a, b, c]| (a.mul_add(b, c), [b, a, 1.0]))
    }

    pub fn maximum(&self, other: impl Operand) -> Self {
        let other = other.beside(self.dtype);
        self.with(&other, &|[a, b, _]| (a.max(b), [share(a, b), share(b, a), 0.0]))
    }

    pub fn minimum(&self, other: impl Operand) -> Self {
        let other = other.beside(self.dtype);
        self.with(&other, &|[a, b, _]| (a.min(b), [share(b, a), share(a, b), 0.0]))
    }

    pub fn clamp(&self, low: impl Operand, high: impl Operand) -> Self {
        let operands = [self, &low.beside(self.dtype), &high.beside(self.dtype)];
        // What was clamped to a bound is at that bound, even if a half type had to round it.
        let held = |bound| narrow(bound, self.dtype);
        arithmetic(&operands, self.dtype, &|[x, low, high]| match (held(low), held(high)) {
            (low, high) if x > high || low > high => (high, [0.0, 0.0, 1.0]),
            (low, _) if x < low => (low, [0.0, 1.0, 0.0]),
            _ => (x, [1.0, 0.0, 0.0]),
        })
    }

    /// `then` is an array.
    pub fn select(&self, then: impl Operand, otherwise: impl Operand) -> Self {
        let then = then.beside(F32);
        let operands = [self, &then, &otherwise.beside(then.dtype)];
        arithmetic(&operands, then.dtype, &|[condition, a, b]| match condition > 0.5 {
            true => (a, [0.0, 1.0, 0.0]),
            false => (b, [0.0, 0.0, 1.0]),
        })
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        if dtype == Bool {
            return self.ne(0);
        }
        let range = dtype.integer_range().filter(|_| self.dtype.is_float());
        let convert =
            |x: f64| range.map_or(x, |(low, high)| x.trunc().clamp(low as f64, high as f64));
        // The gradient is rounded to this array's type on its way back.
        let source = arithmetic(&[self], self.dtype, &|[x, _, _]| (x, [1.0, 0.0, 0.0]));
        arithmetic(&[&source], dtype, &|[x, _, _]| (convert(x), [1.0, 0.0, 0.0]))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $dtype:ident: |$a:ident, $b:ident| $value:expr, $slopes:expr;)*) => {$(
        impl<T: Operand> ops::$trait<T> for &Array {
            type Output = Array;

            fn $method(self, other: T) -> Array {
                let operands = [self, &other.beside(self.dtype)];
                arithmetic(&operands, $dtype(self), &|[$a, $b, _]| ($value, $slopes))
            }
        }

        impl<T: Operand> ops::$trait<T> for Array {
            type Output = Array;

            fn $method(self, other: T) -> Array {
                ops::$trait::$method(&self, other)
            }
        }

        impl ops::$trait<&Array> for f64 {
            type Output = Array;

            fn $method(self, array: &Array) -> Array {
                ops::$trait::$method(self.beside(array.dtype), array)
            }
        }
    )*};
}

fn same(array: &Array) -> DType {
    array.dtype
}

fn float(array: &Array) -> DType {
    array.float_type()
}

operators! {
    Add add same: |a, b| a + b, [1.0, 1.0, 0.0];
    Sub sub same: |a, b| a - b, [1.0, -1.0, 0.0];
    Mul mul same: |a, b| a * b, [b, a, 0.0];
    Div div float: |a, b| a / b, [1.0 / b, -a / (b * b), 0.0];
    BitAnd bitand same: |a, b| (a as i64 & b as i64) as f64, [0.0; 3];
    BitOr bitor same: |a, b| (a as i64 | b as i64) as f64, [0.0; 3];
    BitXor bitxor same: |a, b| (a as i64 ^ b as i64) as f64, [0.0; 3];
}
