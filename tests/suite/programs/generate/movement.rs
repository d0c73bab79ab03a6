//! Views, joins, padding and indexing, of a tensor that has axes.

use super::*;
use fusegrad::Padding;

impl Generator<'_> {
    pub(super) fn view(&mut self, x: &Var) -> Call {
        let ((position, axis), mut shape) = (self.axis(x), x.shape.clone());
        let size = shape[position];
        match self.form.below(11) {
            0 | 1 => call!(x => x.t()),
            2 => {
                let mut order: Vec<isize> = (0..shape.len() as isize).collect();
                self.details.shuffle(&mut order);
                call!(x; order => x.permute(&order))
            }
            3 => call!(x; axis => x.flip(axis)),
            4 | 5 => {
                let length = size - self.form.below(size / 2 + 1);
                let start = self.details.below(size - length + 1);
                let (end, step) = (start + length, self.details.pick(&[1, 1, 1, 2, -1, -2, -3]));
                call!(x; axis, start, end, step => x.slice_step(axis, start..end, step))
            }
            6 if size > 0 => {
                let count = 2 + self.form.below(3);
                let length = size.div_ceil(count);
                let nth = self.details.below(size.div_ceil(length));
                let part = nth * length..size.min((nth + 1) * length);
                call!(x; count, axis, nth, part => x.chunk(count, axis).unwrap().remove(nth),
                    like x.slice(axis, part.clone()))
            }
            7 => {
                let axis = position as isize;
                shape.insert(position, self.size().min(3));
                call!(x; axis, shape => x.unsqueeze(axis).broadcast_to(&shape))
            }
            choice => {
                if choice == 8 {
                    self.details.shuffle(&mut shape);
                } else if choice == 9 && position > 0 {
                    shape[position - 1] *= shape.remove(position);
                } else {
                    let factor = (2..size).find(|factor| size % factor == 0).unwrap_or(1);
                    shape.splice(position..=position, [factor, size / factor]);
                }
                call!(x; shape => x.reshape(&shape))
            }
        }
    }

    pub(super) fn rearrangement(&mut self, x: &Var) -> Option<Call> {
        let ((position, axis), shape) = (self.axis(x), &x.shape);
        let (size, mut resized) = (shape[position], shape.clone());
        resized[position] = self.size().min(size + 2);
        Some(match self.form.below(12) {
            0 => self.padding(x),
            1 if shape.len() > 1 => {
                let diagonal = self.numbers.below(5) as isize - 2;
                match self.details.one_in(2) {
                    true => call!(x; diagonal => x.tril(diagonal)),
                    false => call!(x; diagonal => x.triu(diagonal)),
                }
            }
            2 if x.dtype != Bool => {
                // The two pieces may overlap, meet or leave a gap.
                let length = (size / 2 + self.details.below(3)).saturating_sub(1).min(size);
                let start = size - length;
                call!(x; axis, length, start => x.slice(axis, ..length) * x.slice(axis, start..))
            }
            choice @ 6.. if size > 0 => {
                let mut call = self.indexing(x, (position, axis), &resized, choice % 3)?;
                call.op.bound = Some(size);
                call
            }
            choice => {
                let agrees = |other: &[usize], n: usize| n == position || other[n] == shape[n];
                let suits = |other: &[usize]| {
                    other.len() == shape.len() && (0..shape.len()).all(|n| agrees(other, n))
                };
                let y = self.partner(&suits, &resized, x.dtype)?;
                match choice {
                    3 => call!(x, y; axis => T::concat([x, y, x], axis)),
                    _ => call!(x, y; axis => T::concat([y, x], axis)),
                }
            }
        })
    }

    fn padding(&mut self, x: &Var) -> Call {
        let size = x.shape[x.shape.len() - 1];
        let constant = Padding::Constant(self.number(x.dtype));
        let padding = match self.details.below(6) {
            0 if size > 2 => Padding::Reflect,
            1 if size > 0 => Padding::Replicate,
            2 if size > 1 => Padding::Circular,
            3 => constant,
            _ => Padding::Constant(0.0),
        };
        let crops = isize::from(size > 1);
        let widths = [(); 2].map(|()| (self.details.below(4) as isize - 1).max(-crops));
        call!(x; widths, padding => x.pad(widths, padding))
    }

    /// An op whose last operand has indices along the axis, which `resized` counts.
    fn indexing(
        &mut self,
        x: &Var,
        (position, axis): (usize, isize),
        resized: &[usize],
        kind: usize,
    ) -> Option<Call> {
        let size = x.shape[position];
        Some(match kind {
            0 if x.dtype != Bool => {
                let (y, index) = (self.twin(resized, x.dtype)?, self.indices(size, resized)?);
                call!(x, y, index; axis => x.scatter_add(axis, index, y))
            }
            1 if size < 100 && self.form.one_in(4) => {
                let (index, dtype) = (self.indices(size, &resized[position..=position])?, x.dtype);
                let classes: Vec<f64> = (0..size).map(|class| class as f64).collect();
                call!(index; size, dtype, classes => index.one_hot(size, dtype),
                    like index.unsqueeze(-1).eq(T::new(&classes, &[size], index.dtype)).cast(dtype))
            }
            1 => {
                let index = self.indices(size, &resized[position..=position])?;
                call!(x, index; axis => x.index_select(axis, index))
            }
            _ => {
                let index = self.indices(size, resized)?;
                call!(x, index; axis => x.gather(axis, index))
            }
        })
    }
}
