//! Masks, and one-hot codes.

use crate::error::bail;
use crate::tensor::{op, shape};
use crate::{DType, Device, Operand, Result, Tensor};

impl Tensor {
    /// Zeros above the given diagonal of the last two axes. The main diagonal is 0, and those above
    /// it are positive.
    #[track_caller]
    pub fn tril(&self, diagonal: isize) -> Self {
        op("tril", || Ok(self.own_triangle(diagonal as i128)?.select(self, 0)))
    }

    /// Zeros below the given diagonal, which counts as in [`tril`](Self::tril).
    #[track_caller]
    pub fn triu(&self, diagonal: isize) -> Self {
        op("triu", || Ok(self.own_triangle(diagonal as i128 - 1)?.select(0, self)))
    }

    /// `value` where `mask` is true. The mask broadcasts to this shape.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Self {
        op("masked_fill", || {
            let (shape, filled) = (self.shape()?, mask.select(value, self));
            if filled.shape()? != shape {
                bail!(
                    Shape,
                    "the mask of {:?} and the value must broadcast to {shape:?}, but make it {:?}",
                    mask.shape()?,
                    filled.shape()?
                );
            }
            Ok(filled)
        })
    }

    /// Bools `[queries, keys]` that are true where query `i` may see a key: up to and including
    /// `offset + i`. [`Attention::causal`](crate::Attention::causal) needs no such tensor.
    #[track_caller]
    pub fn causal_mask(queries: usize, keys: usize, offset: usize, device: &Device) -> Self {
        op("causal_mask", || Self::lower_triangle([queries, keys], Some(offset as i128), device))
    }

    /// For these lengths of sequences, bools with a further axis of `padded_length` that are true at
    /// tokens and false at the padding after them.
    #[track_caller]
    pub fn padding_mask(&self, padded_length: usize) -> Self {
        op("padding_mask", || {
            let lengths = self.checked_below(padded_length.saturating_add(1))?.unsqueeze(-1);
            Ok(Self::positions(&[padded_length], self.device()?)?.lt(lengths))
        })
    }

    /// For these labels, a further axis of `classes` that is 1 at the label and 0 elsewhere. A label
    /// out of range fails the evaluation.
    #[track_caller]
    pub fn one_hot(&self, classes: usize, dtype: DType) -> Self {
        op("one_hot", || Ok(self.marks(self.rank()?, classes)?.cast(dtype)))
    }

    /// For these labels, bools with a new axis of classes at this position.
    pub(super) fn marks(&self, axis: usize, classes: usize) -> Result<Self> {
        let labels = self.checked_below(classes)?.unsqueeze(axis as isize).check()?;
        let along = shape::AxisSet(!(1 << axis)).squashed(&vec![classes; labels.rank()?]);
        Ok(labels.eq(Self::positions(&along, self.device()?)?))
    }

    /// True on and below a diagonal; without one, the main diagonal at the cost of fewer ops.
    pub(super) fn lower_triangle(
        [rows, columns]: [usize; 2],
        diagonal: Option<i128>,
        device: &Device,
    ) -> Result<Self> {
        let (row, column) =
            (Self::positions(&[rows, 1], device)?, Self::positions(&[columns], device)?);
        let Some(diagonal) = diagonal else { return Ok(column.le(row)) };
        if rows + columns > u32::MAX as usize {
            bail!(Shape, "a mask has at most {} rows and columns together", u32::MAX);
        }
        // Positions have no sign, and the ops must not depend on the diagonal's.
        let [above, below] = [(diagonal, columns), (-diagonal, rows)]
            .map(|(distance, most)| distance.clamp(0, most as i128) as usize);
        Ok((column + below).le(row + above))
    }

    fn own_triangle(&self, diagonal: i128) -> Result<Self> {
        match *self.shape()? {
            [.., rows, columns] => {
                Self::lower_triangle([rows, columns], Some(diagonal), self.device()?)
            }
            ref shape => bail!(Shape, "expected at least two axes, but the shape is {shape:?}"),
        }
    }
}
