//! What elementwise ops take: tensors and numbers alike.

use super::Handle;
use crate::error::bail;
use crate::graph::{Edge, Tag};
use crate::{DType, Result, Tensor};

/// A tensor, a reference to one, or a number.
///
/// A number takes the type of the tensor beside it, but stays f32 beside f16 and bf16. It is passed
/// to the kernel at launch, so a new value compiles nothing.
pub trait Operand {
    #[doc(hidden)]
    fn term(&self) -> Term<'_>;
}

#[derive(Clone, Copy)]
pub enum Term<'t> {
    Tensor(&'t Tensor),
    Float(f64),
    Integer(i128),
    /// A float of a backward rule or an optimizer. A replay passes another in its place, so nothing may
    /// depend on its value.
    Tagged(f64, Tag),
}

impl Operand for Tensor {
    #[inline]
    fn term(&self) -> Term<'_> {
        Term::Tensor(self)
    }
}

impl Operand for Term<'_> {
    #[inline]
    fn term(&self) -> Term<'_> {
        *self
    }
}

impl<T: Operand> Operand for &T {
    #[inline]
    fn term(&self) -> Term<'_> {
        (**self).term()
    }
}

macro_rules! numbers {
    ($($variant:ident: $($number:ty)*;)*) => {$($(
        impl Operand for $number {
            #[inline]
            fn term(&self) -> Term<'_> {
                Term::$variant(*self as _)
            }
        }
    )*)*};
}

numbers! {
    Float: f32 f64;
    Integer: i32 u32 i64 u8 i8 usize bool;
}

impl<'t> Term<'t> {
    #[inline]
    pub(crate) fn handle(self) -> Result<Option<&'t Handle>> {
        match self {
            Self::Tensor(tensor) => tensor.handle().map(Some),
            _ => Ok(None),
        }
    }

    pub(crate) fn number(self) -> Option<f64> {
        match self {
            Self::Tensor(_) | Self::Tagged(..) => None,
            Self::Float(float) => Some(float),
            Self::Integer(integer) => Some(integer as f64),
        }
    }

    /// As an operand beside tensors of `dtype`.
    #[inline]
    pub(crate) fn edge(self, dtype: DType) -> Result<Edge> {
        let ty = dtype.ty();
        let (low, high) = dtype.integer_range().unwrap_or((i64::MIN, i64::MAX));
        let integer = match self {
            Self::Tensor(tensor) => return Ok(Edge::Node(tensor.handle()?.id)),
            Self::Float(float) if dtype.is_float() => {
                return Ok(Edge::number(ty, ty.float_bits(float)));
            }
            Self::Tagged(float, tag) => return Ok(Edge::Scalar(ty, ty.float_bits(float), tag)),
            Self::Float(float) => (float.fract() == 0.0).then_some(float as i128),
            Self::Integer(integer) => Some(integer),
        };
        match integer.filter(|integer| (low.into()..=high.into()).contains(integer)) {
            Some(integer) => Ok(Edge::number(ty, ty.integer_bits(integer as i64))),
            None => {
                let number = self.number().unwrap_or_default();
                bail!(DType, "{dtype} cannot hold {number}; `cast` the tensor to a type that can")
            }
        }
    }
}
