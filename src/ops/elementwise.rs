//! Arithmetic, comparisons, selection and casts. Operands broadcast as in NumPy.

use crate::error::bail;
use crate::graph::{Descriptor, Edge, History, is_tracking};
use crate::tensor::{Handle, Term, op, shape};
use crate::{DType, Operand, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::ir::Compare;
use fusegrad_kernels::{Op, Shape};
use std::sync::Arc;

/// Records an op whose operands have one type, but for a select's condition. At least one of them
/// is a tensor.
pub fn map(op: Op, terms: &[Term<'_>]) -> Result<Tensor> {
    let conditions = usize::from(op == Op::Select);
    let (mut largest, mut typed): (Option<&Handle>, Option<&Handle>) = (None, None);
    let (mut has_result_shape, mut is_tracked) = (true, false);
    for (position, term) in terms.iter().enumerate() {
        let Some(handle) = term.handle()? else { continue };
        is_tracked |= handle.is_tracked;
        if position >= conditions {
            typed.get_or_insert(handle).expect_same_dtype(handle)?;
        }
        let so_far = largest.get_or_insert(handle);
        if !Arc::ptr_eq(&so_far.descriptor, &handle.descriptor) {
            so_far.expect_same_device(handle)?;
            if shape::expands(&so_far.shape, &handle.shape) {
                *so_far = handle;
            } else {
                has_result_shape &= shape::expands(&handle.shape, &so_far.shape);
            }
        }
    }
    let largest = largest.expect("ops are methods of tensors");
    let dtype = match typed {
        Some(typed) => typed.dtype,
        None if terms.iter().any(|term| matches!(term, Term::Float(_) | Term::Tagged(..))) => {
            DType::F32
        }
        None => DType::I64,
    };
    let mut inputs = [Edge::Node(largest.id); 3];
    for (input, term) in inputs.iter_mut().zip(terms) {
        // Taking every edge out of a `Result` stalls on its parts, and costs a twentieth of a small step.
        match term.handle()? {
            Some(handle) => *input = Edge::Node(handle.id),
            None => *input = term.edge(dtype)?,
        }
    }

    let dtype = if matches!(op, Op::Compare(_)) { DType::Bool } else { dtype };
    let descriptor = if has_result_shape && dtype == largest.dtype {
        largest.descriptor.clone()
    } else {
        let mut handles = terms.iter().filter_map(|term| term.handle().ok().flatten());
        let shape =
            handles.try_fold(Shape::new(), |shape, next| shape::broadcast(&shape, &next.shape))?;
        Descriptor::new(&largest.device, shape, dtype)?
    };
    Tensor::record(
        Kind::Map(op),
        &inputs[..terms.len()],
        descriptor,
        History::of(is_tracked, dtype),
    )
}

/// As [`map`], but refusing bools.
pub fn arithmetic(op: Op, terms: &[Term<'_>]) -> Result<Tensor> {
    let result = map(op, terms)?;
    result.handle()?.expect_numbers()?;
    Ok(result)
}

/// As [`map`], but with tensors of integers or bools converted to f32 first, as PyTorch does.
pub fn on_floats<const N: usize>(op: Op, terms: [Term<'_>; N]) -> Result<Tensor> {
    let has_floats =
        |term: &Term| matches!(term.handle(), Ok(Some(handle)) if handle.dtype.is_float());
    if terms.iter().any(has_floats) { map(op, &terms) } else { converted(op, terms, DType::F32) }
}

fn converted<const N: usize>(op: Op, terms: [Term<'_>; N], dtype: DType) -> Result<Tensor> {
    let mut handles = terms.iter().filter_map(|term| term.handle().ok().flatten());
    if let Some(first) = handles.next() {
        handles.try_for_each(|other| first.expect_same_dtype(other))?;
    }
    let tensors = terms.map(|term| match term {
        Term::Tensor(tensor) => Some(tensor.cast(dtype)),
        _ => None,
    });
    let terms: [Term; N] =
        std::array::from_fn(|n| tensors[n].as_ref().map_or(terms[n], Term::Tensor));
    map(op, &terms)
}

macro_rules! comparisons {
    ($($name:ident $symbol:literal: $compare:ident $is_swapped:literal;)*) => {$(
        #[doc = concat!("`self ", $symbol, " other`, as bools.")]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            op(stringify!($name), || self.compare(Compare::$compare, other.term(), $is_swapped))
        }
    )*};
}

impl Tensor {
    comparisons! {
        eq "==": Eq false;
        ne "!=": Ne false;
        lt "<": Lt false;
        le "<=": Le false;
        gt ">": Lt true;
        ge ">=": Le true;
    }

    fn compare(&self, compare: Compare, other: Term<'_>, is_swapped: bool) -> Result<Self> {
        let terms = if is_swapped { [other, self.term()] } else { [self.term(), other] };
        match self.dtype()? {
            DType::Bool => converted(Op::Compare(compare), terms, DType::I32),
            _ => map(Op::Compare(compare), &terms),
        }
    }

    /// Which elements are NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Self {
        op("is_nan", || Ok(self.ne(self)))
    }

    /// `then` where this tensor of bools is true, and `otherwise` elsewhere. The branch not taken
    /// gets a zero gradient, even where its derivative is infinite or NaN.
    #[track_caller]
    pub fn select(&self, then: impl Operand, otherwise: impl Operand) -> Self {
        op("select", || match self.dtype()? {
            DType::Bool => map(Op::Select, &[self.term(), then.term(), otherwise.term()]),
            dtype => bail!(DType, "the condition is {dtype}, not bool; compare it, as in `.ne(0)`"),
        })
    }

    /// The larger of the two, or NaN if either is. Ties share the gradient equally.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Self {
        op("maximum", || arithmetic(Op::Maximum, &[self.term(), other.term()]))
    }

    /// The smaller of the two, or NaN if either is. Ties share the gradient equally.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Self {
        op("minimum", || arithmetic(Op::Minimum, &[self.term(), other.term()]))
    }

    /// Limits the values to `low..=high`; NaN stays NaN.
    ///
    /// The gradient passes at the bounds as well as between them. Outside, it goes to the bound if
    /// that is a tensor. Where a tensor `low` is above `high`, the result is `high`.
    #[track_caller]
    pub fn clamp(&self, low: impl Operand, high: impl Operand) -> Self {
        op("clamp", || {
            let terms = [self.term(), low.term(), high.term()];
            match (terms[1].number(), terms[2].number()) {
                (Some(low), Some(high)) if low <= high => arithmetic(Op::Clamp, &terms),
                (Some(low), Some(high)) => {
                    bail!(
                        Argument,
                        "the lower bound {low} is not at or below the upper bound {high}"
                    )
                }
                _ => arithmetic(Op::ClampBetween, &terms),
            }
        })
    }

    /// Raises to a power. Negative bases work where the exponent is an integer.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        op("pow", || match exponent.term().number() {
            Some(number) if number < 0.0 && !self.dtype()?.is_float() => {
                bail!(DType, "integers have no power {number}; convert with `.cast(DType::F32)`")
            }
            _ => arithmetic(Op::Pow, &[self.term(), exponent.term()]),
        })
    }

    /// `self · self`, which is much cheaper than `pow(2)`.
    #[track_caller]
    pub fn square(&self) -> Self {
        op("square", || Ok(self * self))
    }

    /// `self · factor + addend`, rounded once. No other op is ever contracted.
    #[track_caller]
    pub fn mul_add(&self, factor: impl Operand, addend: impl Operand) -> Self {
        op("mul_add", || arithmetic(Op::MulAdd, &[self.term(), factor.term(), addend.term()]))
    }

    /// Converts the elements as Rust's `as` does: floats round to nearest even, or to integers
    /// towards zero and saturating; integers wrap. Anything but zero is `true`.
    ///
    /// The gradient passes between float types unchanged. Integers and bools have none.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Self {
        op("cast", || {
            let from = self.handle()?;
            if from.dtype == dtype && (is_tracking() || !from.is_tracked) {
                return Ok(self.clone());
            }
            Self::derive(Kind::Map(Op::Cast), &[from], from.shape.clone(), dtype)
        })
    }

    /// Runs `f` on this tensor, in f32 if it has a half type, and rounds the result once.
    pub(crate) fn widened(&self, f: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        match self.dtype()? {
            half if half.is_half() => Ok(f(&self.cast(DType::F32))?.cast(half)),
            _ => f(self),
        }
    }
}
