//! Typed, strided pointers to matrices.

use super::Matrix;

/// A matrix whose extent its user knows. Strides are in elements.
#[derive(Clone, Copy)]
pub struct View<T> {
    pub start: *mut T,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl<T> View<T> {
    pub fn of(matrix: Matrix) -> Self {
        let Matrix { start, row_stride, column_stride } = matrix;
        Self { start: start.cast_mut().cast(), row_stride, column_stride }
    }

    pub fn row_major(start: *mut T, row_stride: usize) -> Self {
        Self { start, row_stride: row_stride as isize, column_stride: 1 }
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        self.start.wrapping_offset(offset)
    }

    /// The part from this row and column on.
    #[inline(always)]
    pub fn skip(&self, rows: usize, columns: usize) -> Self {
        Self { start: self.at(rows, columns), ..*self }
    }

    pub fn transposed(&self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    pub fn matrix(&self) -> Matrix {
        let Self { start, row_stride, column_stride } = *self;
        Matrix { start: start.cast(), row_stride, column_stride }
    }
}

/// A matrix cut into panels of `width` columns, each with the strides of the first.
#[derive(Clone, Copy)]
pub struct Panels<T> {
    pub first: View<T>,
    pub width: usize,
    /// From the start of one panel to the next.
    pub step: isize,
}

impl<T> Panels<T> {
    /// A matrix with dense rows, cut where it lies.
    pub fn in_place(first: View<T>, width: usize) -> Self {
        Self { first, width, step: width as isize }
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> View<T> {
        View { start: self.first.start.wrapping_offset(index as isize * self.step), ..self.first }
    }
}
