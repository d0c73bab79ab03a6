//! An operand of any type that widens to the vectors' own. Only packing depends on which it is, so all else
//! is compiled once.

use super::Matrix;
use super::pack::pack;
use super::vector::{Element, Vector};
use super::view::{Panels, View};

pub struct Source<V: Vector> {
    pub matrix: Matrix,
    /// The bytes of an element.
    pub size: usize,
    pack: unsafe fn(Matrix, usize, usize, Panels<V::Scalar>),
}

impl<V: Vector> Source<V> {
    pub fn of<E: Element<V>>(matrix: Matrix) -> Self {
        Self { matrix, size: size_of::<E>(), pack: pack::<V, E> }
    }

    /// The part from this row and column on.
    pub fn skip(&self, rows: usize, columns: usize) -> Self {
        let Matrix { start, row_stride, column_stride } = self.matrix;
        let offset = rows as isize * row_stride + columns as isize * column_stride;
        let start = start.wrapping_offset(offset * self.size as isize);
        Self { matrix: Matrix { start, ..self.matrix }, ..*self }
    }

    pub fn transposed(&self) -> Self {
        let Matrix { start, row_stride, column_stride } = self.matrix;
        let matrix = Matrix { start, row_stride: column_stride, column_stride: row_stride };
        Self { matrix, ..*self }
    }

    /// As kernels read it, unless it has to be widened.
    pub fn wide(&self) -> Option<View<V::Scalar>> {
        (self.size == size_of::<V::Scalar>()).then(|| View::of(self.matrix))
    }

    /// # Safety
    /// As for [`pack`].
    pub unsafe fn pack(&self, rows: usize, columns: usize, target: Panels<V::Scalar>) {
        // SAFETY: the caller's.
        unsafe { (self.pack)(self.matrix, rows, columns, target) }
    }
}

impl<V: Vector> Clone for Source<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V: Vector> Copy for Source<V> {}
