//! Scalars with error bounds, and reverse-mode differentiation over them.

use crate::harness::tolerance::{DERIVATIVE_ULPS, computing, rounding};
use crate::harness::*;
use std::cell::RefCell;

#[derive(Clone, Copy)]
pub struct Number {
    pub value: f64,
    pub error: f64,
    /// Its place on the tape, if it is tracked.
    id: Option<u32>,
}

#[derive(Default)]
struct Tape {
    numbers: u32,
    /// A result, one of its operands, and the partial derivative's value, error and type.
    edges: Vec<(u32, u32, f64, f64, DType)>,
}

thread_local! {
    static TAPE: RefCell<Tape> = RefCell::default();
}

/// Frees this thread's tape. Arrays from before must be detached or tracked anew.
pub fn forget_history() {
    TAPE.take();
}

impl Number {
    pub fn new(value: f64, error: f64) -> Self {
        Self { value, error, id: None }
    }

    pub fn exact(value: f64) -> Self {
        Self::new(value, 0.0)
    }

    pub fn detached(self) -> Self {
        Self { id: None, ..self }
    }

    pub fn tracked(self) -> Self {
        TAPE.with_borrow_mut(|tape| {
            tape.numbers += 1;
            Self { id: Some(tape.numbers - 1), ..self }
        })
    }

    /// Records this number's derivative by `operand`, which a backward pass applies in `dtype`.
    pub fn depend_on(&mut self, operand: Self, slope: Self, dtype: DType) {
        let Some(operand) = operand.id.filter(|_| dtype.is_float()) else { return };
        if self.id.is_none() {
            *self = self.tracked();
        }
        let error = slope.error + applying(slope.value, dtype);
        let edge = (self.id.unwrap(), operand, slope.value, error, dtype);
        TAPE.with_borrow_mut(|tape| tape.edges.push(edge));
    }

    /// This number's entry among those of [`adjoints`].
    pub fn among(self, adjoints: &[Self]) -> Self {
        self.id.map_or(Self::exact(0.0), |id| adjoints[id as usize])
    }

    /// Wrapped into an integer type. It is unknown if terms of this `size` lost digits in f64.
    pub fn wrapped(self, size: f64, dtype: DType) -> Self {
        let is_whole = size < 2f64.powi(f64::MANTISSA_DIGITS as i32);
        Self::new(narrow(self.value, dtype), if is_whole { self.error } else { INF })
    }

    pub fn times(self, other: Self) -> Self {
        let error = self.error * (other.value.abs() + other.error) + other.error * self.value.abs();
        Self::new(self.value * other.value, error)
    }
}

/// The error of making one term of a gradient and adding it to the others.
fn applying(term: f64, dtype: DType) -> f64 {
    if term == 0.0 {
        return 0.0;
    }
    computing(DERIVATIVE_ULPS, term, dtype) + 2.0 * rounding(term, dtype)
}

/// The derivative of Σ `results`·`upstream` by each tracked number.
pub fn adjoints(results: &[Number], upstream: &[Number], dtype: DType) -> Vec<Number> {
    TAPE.with_borrow(|tape| {
        let mut adjoints = vec![Number::exact(0.0); tape.numbers as usize];
        let add = |total: &mut Number, term: Number, dtype| {
            // However small the term is, it may be rounded to a subnormal.
            total.error += term.error + rounding(0.0, dtype);
            total.value += term.value;
        };
        for (result, seed) in results.iter().zip(upstream) {
            if let Some(id) = result.id {
                let error = seed.error + applying(seed.value, dtype);
                add(&mut adjoints[id as usize], Number::new(seed.value, error), dtype);
            }
        }
        for &(result, operand, slope, error, dtype) in tape.edges.iter().rev() {
            let adjoint = adjoints[result as usize];
            // A zero upstream gives zero, whatever the slope.
            if (adjoint.value, adjoint.error) != (0.0, 0.0) && (slope, error) != (0.0, 0.0) {
                let term = adjoint.times(Number::new(slope, error));
                add(&mut adjoints[operand as usize], term, dtype);
            }
        }
        adjoints
    })
}

/// Rounds to a float type, or wraps a whole number into an integer type.
pub fn narrow(x: f64, dtype: DType) -> f64 {
    match dtype {
        F64 => x,
        F32 => (x as f32).into(),
        F16 => f16::from_f32(x as f32).into(),
        BF16 => bf16::from_f32(x as f32).into(),
        I64 => x as i64 as f64,
        I32 => (x as i64 as i32).into(),
        U32 => (x as i64 as u32).into(),
        I8 => (x as i64 as i8).into(),
        U8 => (x as i64 as u8).into(),
        Bool => (x != 0.0).into(),
    }
}
