//! Matrix products.

use super::reduce::Reduction;
use crate::error::bail;
use crate::tensor::shape::AxisSet;
use crate::tensor::{op, shape};
use crate::{Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Shape;
use fusegrad_kernels::ir::Fold;

impl Tensor {
    /// The matrix product over the last two axes; the others broadcast. A vector counts as a row on
    /// the left and as a column on the right, as in NumPy. Half types accumulate in f32.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        op("matmul", || {
            if let Some(product) = crate::optim::narrowed_product(self, other)? {
                return Ok(product);
            }
            let (left, right) = (self.handle()?, other.handle()?);
            left.expect_same_dtype(right)?;
            left.expect_numbers()?;
            let (a, b) = (&left.shape[..], &right.shape[..]);
            let (Some(&columns), Some(&rows)) = (a.last(), b.get(b.len().saturating_sub(2))) else {
                bail!(Shape, "cannot multiply {a:?} by {b:?}: both need at least one axis");
            };
            if columns != rows {
                bail!(
                    Shape,
                    "cannot multiply {a:?} by {b:?}: the inner sizes {columns} and {rows} differ"
                );
            }
            let batch = |shape: &[usize]| Shape::from(&shape[..shape.len().saturating_sub(2)]);
            let Ok(mut shape) = shape::broadcast(&batch(a), &batch(b)) else {
                bail!(Shape, "cannot multiply {a:?} by {b:?}: the batch axes do not broadcast");
            };
            shape.extend(a.len().checked_sub(2).map(|axis| a[axis]));
            shape.extend((b.len() > 1).then(|| b[b.len() - 1]));

            let stacked_rows = a[..a.len() - 1].iter().product();
            match (a.len(), b.len()) {
                (2, 2) | (2.., 3..) => self.product(other, shape),
                (1, 3..) => {
                    let mut with_row = shape.clone();
                    with_row.insert(shape.len() - 1, 1);
                    Ok(self.unsqueeze(0).product(other, with_row)?.reshape(shape))
                }
                // One tall product is faster than a batch of them, and so is its weight gradient.
                _ => {
                    let width = if b.len() == 1 { 1 } else { b[1] };
                    let (left, right) =
                        (self.reshape([stacked_rows, rows]), other.reshape([rows, width]));
                    Ok(left.product(&right, Shape::from([stacked_rows, width]))?.reshape(shape))
                }
            }
        })
    }

    /// The product of two tensors of at least two axes each.
    fn product(&self, other: &Self, shape: Shape) -> Result<Self> {
        match self.dtype()? {
            dtype if dtype.is_float() => {
                Self::derive(Kind::Matmul, &[self.handle()?, other.handle()?], shape, dtype)
            }
            dtype => {
                // Wrapping sums need no wider type, which a device may lack.
                let terms = (self.unsqueeze(-1) * other.unsqueeze(-3)).cast(dtype.ty().dtype());
                let (shape, inner) = (terms.shape()?, terms.rank()? - 2);
                let over = Reduction::new(AxisSet(1 << inner), shape, false);
                Ok(terms.fold(Fold::Sum, over)?.cast(dtype))
            }
        }
    }
}
