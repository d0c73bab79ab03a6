//! Padding.

use crate::error::bail;
use crate::tensor::op;
use crate::{Result, Tensor};

/// What [`Tensor::pad`] puts around `1 2 3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    /// This number.
    Constant(f64),
    /// `3 2 | 1 2 3 | 2 1`; at most one less than the axis on each side.
    Reflect,
    /// `1 1 | 1 2 3 | 3 3`.
    Replicate,
    /// `2 3 | 1 2 3 | 1 2`; at most the axis on each side.
    Circular,
}

impl Tensor {
    /// Lengthens axes at both ends. As in PyTorch, `widths` has a pair for each padded axis, starting
    /// from the last: `[left, right, top, bottom]` for an image. A negative width crops.
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[isize]>, padding: Padding) -> Self {
        op("pad", || {
            let (shape, widths) = (self.shape()?, widths.as_ref());
            let (pairs, rest) = widths.as_chunks::<2>();
            if !rest.is_empty() || pairs.len() > shape.len() {
                bail!(Shape, "the widths {widths:?} are not pairs for the last axes of {shape:?}");
            }
            let mut padded = self.unchanged()?;
            for (axis, pair) in (0..shape.len()).rev().zip(pairs) {
                padded = padded.pad_axis(axis, pair.map(|width| width.max(0) as usize), padding)?;
                let [start, end] = pair.map(|width| width.min(0).unsigned_abs());
                let size = padded.shape()?[axis];
                if start.saturating_add(end) > size {
                    bail!(Shape, "the widths {pair:?} crop more than axis {axis} of {shape:?}");
                }
                if start + end > 0 {
                    padded = padded.slice(axis as isize, start..size - end);
                }
            }
            Ok(padded)
        })
    }

    pub(super) fn pad_axis(
        &self,
        axis: usize,
        widths: [usize; 2],
        padding: Padding,
    ) -> Result<Self> {
        let (handle, along, [before, after]) = (self.handle()?, axis as isize, widths);
        let (size, widest) = (handle.shape[axis], before.max(after));
        let resized = |size| {
            let mut shape = handle.shape.clone();
            shape[axis] = size;
            shape
        };
        let [head, tail] = match padding {
            _ if widest == 0 => return Ok(self.clone()),
            Padding::Constant(value) if value.to_bits() == 0 => {
                let length = size.saturating_add(before).saturating_add(after);
                return self.unslice(axis, before, 1, length);
            }
            Padding::Constant(value) => {
                let value = Self::full([], value, handle.dtype, &handle.device);
                widths.map(|width| value.broadcast_to(resized(width)))
            }
            Padding::Reflect if widest < size => [1..1 + before, size - 1 - after..size - 1]
                .map(|range| self.slice_step(along, range, -1)),
            Padding::Replicate if size > 0 => [(0, before), (size - 1, after)]
                .map(|(edge, width)| self.slice(along, edge..=edge).broadcast_to(resized(width))),
            Padding::Circular if widest <= size => {
                [size - before..size, 0..after].map(|range| self.slice(along, range))
            }
            _ => bail!(
                Shape,
                "axis {axis} of {:?} is too short for {padding:?} padding of {widest}",
                handle.shape
            ),
        };
        Self::concat([&head, self, &tail], along).check()
    }
}
