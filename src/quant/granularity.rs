//! Which elements share a scale.

use crate::error::bail;
use crate::tensor::shape;
use crate::{Result, Tensor};

#[derive(Clone, Copy, Debug)]
pub enum Granularity {
    Tensor,
    Channel { axis: isize },
    Group { axis: isize, size: usize },
}

/// A tensor, arranged so that its scales broadcast over it.
pub struct Split<'x> {
    original: &'x Tensor,
    /// In f32 or f64, with groups along an axis of their own.
    pub values: Tensor,
    /// The axes of `values` along which a scale is shared, counted from the end.
    pub shared: Vec<isize>,
    /// The shape in which scales broadcast over `values`, and that in which users see them.
    spread_shape: Vec<usize>,
    scale_shape: Vec<usize>,
}

impl Granularity {
    pub fn split(self, x: &Tensor) -> Result<Split<'_>> {
        x.handle()?.expect_float()?;
        let mut sizes = x.shape()?.to_vec();
        let mut shared: Vec<usize> = (0..sizes.len()).collect();
        let scale_shape = match self {
            Self::Tensor => Vec::new(),
            Self::Channel { axis } => vec![sizes[shared.remove(shape::axis(axis, &sizes)?)]],
            Self::Group { axis, size } => {
                let axis = shape::axis(axis, &sizes)?;
                if size == 0 || !sizes[axis].is_multiple_of(size) {
                    bail!(Shape, "axis {axis} of {sizes:?} does not divide into groups of {size}");
                }
                sizes[axis] /= size;
                let scale_shape = sizes.clone();
                sizes.insert(axis + 1, size);
                shared = vec![axis + 1];
                scale_shape
            }
        };
        let wide = x.dtype()?.ty().dtype();
        let values = x.cast(wide).reshape(&sizes).check()?;
        shared.iter().for_each(|&axis| sizes[axis] = 1);
        let shared = shared.iter().map(|&axis| axis as isize - sizes.len() as isize).collect();
        Ok(Split { original: x, values, shared, spread_shape: sizes, scale_shape })
    }
}

impl Split<'_> {
    /// Numbers that go with the scales, made ready to combine with the values.
    pub fn spread(&self, what: &str, per_scale: &Tensor) -> Result<Tensor> {
        let converted = per_scale.cast(self.values.dtype()?);
        if per_scale.rank()? == 0 {
            return Ok(converted);
        }
        let (given, needed) = (per_scale.shape()?, &self.scale_shape);
        if given != needed {
            let shape = self.original.shape()?;
            bail!(Shape, "the {what} is {given:?}, but for {shape:?} the scheme needs {needed:?}");
        }
        Ok(converted.reshape(&self.spread_shape))
    }

    /// The reverse of [`spread`](Self::spread).
    pub fn collect(&self, spread: &Tensor) -> Tensor {
        spread.reshape(&self.scale_shape)
    }

    /// A result for each value, in the original shape.
    pub fn join(&self, values: &Tensor) -> Result<Tensor> {
        Ok(values.reshape(self.original.shape()?))
    }

    /// As [`join`](Self::join), and in the original type.
    pub fn restore(&self, values: &Tensor) -> Result<Tensor> {
        Ok(self.join(values)?.cast(self.original.dtype()?))
    }
}
