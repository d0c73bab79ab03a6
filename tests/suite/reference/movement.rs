//! Ops that only move elements. Each is a copy, and says where an element comes from.

use super::Array;
use super::number::Number;
use fusegrad::{Axes, DType, Padding, Span};
use std::borrow::Borrow;
use std::ops::Bound;

impl Array {
    /// `to_source` turns an index of the result into one of this array.
    fn moved(&self, shape: &[usize], to_source: &dyn Fn(&[usize], &mut [usize])) -> Self {
        let mut source = vec![0; shape.len()];
        Self::build(shape, self.dtype, &mut |index| {
            source.copy_from_slice(index);
            to_source(index, &mut source);
            self.at(&source)
        })
    }

    fn resized(&self, axis: usize, size: usize) -> Vec<usize> {
        [&self.shape[..axis], &[size], &self.shape[axis + 1..]].concat()
    }

    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Self {
        assert_eq!(shape.as_ref().iter().product::<usize>(), self.elements.len());
        Self { shape: shape.as_ref().to_vec(), ..self.clone() }
    }

    pub fn flatten(&self) -> Self {
        self.reshape([self.elements.len()])
    }

    pub fn squeeze(&self, axes: impl Axes) -> Self {
        let (_, listed) = self.split_axes(axes.list());
        let stays = |axis: &usize| !listed.contains(axis) || self.shape[*axis] != 1;
        self.reshape(self.sizes(&(0..self.shape.len()).filter(stays).collect::<Vec<_>>()))
    }

    pub fn unsqueeze(&self, axis: isize) -> Self {
        let mut shape = self.shape.clone();
        shape.insert(axis.rem_euclid(shape.len() as isize + 1) as usize, 1);
        self.reshape(shape)
    }

    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Self {
        self.moved(shape.as_ref(), &|_, _| {})
    }

    pub fn permute(&self, axes: impl AsRef<[isize]>) -> Self {
        self.permuted(&axes.as_ref().iter().map(|&axis| self.axis(axis)).collect::<Vec<_>>())
    }

    pub(super) fn permuted(&self, axes: &[usize]) -> Self {
        self.moved(&self.sizes(axes), &|index, source| {
            axes.iter().zip(index).for_each(|(&axis, &i)| source[axis] = i);
        })
    }

    pub fn transpose(&self, a: isize, b: isize) -> Self {
        let mut axes: Vec<usize> = (0..self.shape.len()).collect();
        axes.swap(self.axis(a), self.axis(b));
        self.permuted(&axes)
    }

    pub fn t(&self) -> Self {
        if self.shape.len() < 2 { self.clone() } else { self.transpose(-2, -1) }
    }

    pub fn slice(&self, axis: isize, range: impl Span) -> Self {
        self.slice_step(axis, range, 1)
    }

    pub fn slice_step(&self, axis: isize, range: impl Span, step: isize) -> Self {
        self.sliced(self.axis(axis), range.bounds(), step)
    }

    fn sliced(&self, axis: usize, bounds: [Bound<i128>; 2], step: isize) -> Self {
        let size = self.shape[axis];
        let [start, end] =
            bounds.map(|bound| bound.map(|i| if i < 0 { i + size as i128 } else { i }));
        let is_inside = |&i: &usize| std::ops::RangeBounds::contains(&(start, end), &(i as i128));
        let mut kept: Vec<usize> = (0..size).filter(is_inside).collect();
        if step < 0 {
            kept.reverse();
        }
        let kept: Vec<usize> = kept.into_iter().step_by(step.unsigned_abs()).collect();
        self.moved(&self.resized(axis, kept.len()), &|index, source| {
            source[axis] = kept[index[axis]]
        })
    }

    pub fn flip(&self, axis: isize) -> Self {
        self.slice_step(axis, .., -1)
    }

    pub fn concat<T: Borrow<Self>>(parts: impl IntoIterator<Item = T>, axis: isize) -> Self {
        Self::joined(&parts.into_iter().map(|part| part.borrow().clone()).collect::<Vec<_>>(), axis)
    }

    fn joined(parts: &[Self], axis: isize) -> Self {
        let axis = parts[0].axis(axis);
        let shape = parts[0].resized(axis, parts.iter().map(|part| part.shape[axis]).sum());
        Self::build(&shape, parts[0].dtype, &mut |index| {
            let (mut index, mut part) = (index.to_vec(), 0);
            while index[axis] >= parts[part].shape[axis] {
                index[axis] -= parts[part].shape[axis];
                part += 1;
            }
            parts[part].at(&index)
        })
    }

    /// Pads the last axis.
    pub fn pad(&self, [before, after]: [isize; 2], padding: Padding) -> Self {
        self.along(-1, self.dtype, &|line| {
            let size = line.len() as isize;
            let element = |i: isize| match padding {
                _ if (0..size).contains(&i) => line[i as usize],
                Padding::Constant(value) => Self::new(&[value], &[], self.dtype).elements[0],
                Padding::Reflect => line[if i < 0 { -i } else { 2 * (size - 1) - i } as usize],
                Padding::Replicate => line[i.clamp(0, size - 1) as usize],
                Padding::Circular => line[i.rem_euclid(size) as usize],
            };
            (-before..size + after).map(element).collect()
        })
    }

    pub fn tril(&self, diagonal: isize) -> Self {
        self.banded(&|distance| distance <= diagonal)
    }

    pub fn triu(&self, diagonal: isize) -> Self {
        self.banded(&|distance| distance >= diagonal)
    }

    /// Zeros but at the distances above the main diagonal that are kept.
    fn banded(&self, is_kept: &dyn Fn(isize) -> bool) -> Self {
        Self::build(&self.shape, self.dtype, &mut |index| match *index {
            [.., row, column] if is_kept(column as isize - row as isize) => self.at(index),
            _ => Number::exact(0.0),
        })
    }

    /// Replaces each line along an axis by what `f` makes of it, which is always as long.
    pub(super) fn along(
        &self,
        axis: isize,
        dtype: DType,
        f: &dyn Fn(&[Number]) -> Vec<Number>,
    ) -> Self {
        let Self { mut shape, elements, .. } = self.transpose(axis, -1);
        let length = shape.pop().expect("it has the axis");
        let lines = (0..shape.iter().product()).map(|n: usize| &elements[n * length..][..length]);
        let elements = lines.flat_map(f).collect();
        shape.push(f(&vec![Number::exact(0.0); length]).len());
        Self { shape, dtype, elements }.transpose(axis, -1)
    }

    pub fn gather(&self, axis: isize, picks: &Self) -> Self {
        let axis = self.axis(axis);
        self.moved(&picks.shape, &|index, source| source[axis] = picks.at(index).value as usize)
    }

    pub fn index_select(&self, axis: isize, picks: &Self) -> Self {
        let (axis, rows) = (self.axis(axis), picks.values());
        let flat = self.moved(&self.resized(axis, rows.len()), &|index, source| {
            source[axis] = rows[index[axis]] as usize;
        });
        flat.reshape([&self.shape[..axis], &picks.shape, &self.shape[axis + 1..]].concat())
    }

    /// The axes that are not listed, and those that are. No list means all.
    pub(super) fn split_axes(&self, axes: Option<&[isize]>) -> (Vec<usize>, Vec<usize>) {
        let is_listed = |axis| axes.is_none_or(|list| list.iter().any(|&a| self.axis(a) == axis));
        (0..self.shape.len()).partition(|&axis| !is_listed(axis))
    }

    pub(super) fn sizes(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.shape[axis]).collect()
    }
}
