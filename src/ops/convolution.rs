//! Convolution: a product of sliding windows and weights. Kernels read the windows where they lie.

use super::depthwise::{self, Depthwise};
use super::window::{Slide, Slides, Window};
use crate::error::bail;
use crate::tensor::op;
use crate::trace::{self, WindowOp};
use crate::{Result, Tensor};
use fusegrad_fusion::Permutation;
use fusegrad_kernels::Shape;

impl Tensor {
    /// The convolution of `[batch, channels, length]` with a `weight` of
    /// `[outputs, channels / groups, size]`, as in PyTorch. The batch axis is optional.
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, window: Window<1>) -> Self {
        op("conv1d", || self.convolve(weight, window))
    }

    /// The convolution of `[batch, channels, height, width]` with a `weight` of
    /// `[outputs, channels / groups, height, width]`, as in PyTorch. The batch axis is optional.
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, window: Window<2>) -> Self {
        op("conv2d", || self.convolve(weight, window))
    }

    fn convolve<const N: usize>(&self, weight: &Self, window: Window<N>) -> Result<Self> {
        let (x, w, groups) = (self.handle()?, weight.handle()?, window.groups);
        x.expect_float()?;
        x.expect_same_dtype(w)?;
        if w.shape.len() != N + 2 {
            bail!(Shape, "the weight needs {} axes, but its shape is {:?}", N + 2, w.shape);
        }
        let slides = window.slides(&w.shape[2..], &x.shape)?;
        if groups == 0 || w.shape[0] % groups != 0 {
            bail!(Argument, "{} outputs do not make {groups} groups", w.shape[0]);
        }
        let channels = x.shape[x.shape.len() - N - 1];
        if Some(channels) != w.shape[1].checked_mul(groups) {
            bail!(
                Shape,
                "the input {:?} has {channels} channels, but the weight {:?} takes {} for each of \
                 {groups} group(s)",
                x.shape,
                w.shape,
                w.shape[1]
            );
        }
        let is_depthwise = groups > 1
            && w.shape[..2] == [groups, 1]
            && w.shape[2..].iter().product::<usize>() <= depthwise::LARGEST_WINDOW;
        let y = self.with_channels_last(N, |x| {
            if is_depthwise {
                return Depthwise { slides }.convolve(x, weight);
            }
            let convolution = Convolution { slides, groups };
            let y = convolution.apply(x, weight)?;
            match x.is_tracked() && convolution.has_mirror() {
                true => y.with_fixed_backward([x, weight], convolution, Convolution::gradients),
                false => Ok(y),
            }
        })?;
        let op = WindowOp::Convolution { groups };
        trace::windowed(op, (&w.shape[2..], window), &[self, weight], y)
    }
}

/// It works on `[batch, positions.., channels]`.
#[derive(Hash)]
struct Convolution {
    slides: Slides,
    groups: usize,
}

impl Convolution {
    fn apply(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let (rows, mut shape) = self.rows(x)?;
        let columns = self.grouped(weight)?.permuted(self.weight_order())?;
        let ([groups, _, depth], outputs) = (rows.dims()?, weight.shape()?[0]);
        let y = rows.matmul(&columns.reshape([groups, depth, outputs / groups]));
        shape.push(outputs);
        Ok(y.transpose(0, 1).reshape(shape))
    }

    /// Each group's windows as the rows of a matrix, and the shape that those rows stand for.
    fn rows(&self, x: &Tensor) -> Result<(Tensor, Shape)> {
        let (windows, axes) = (x.windows(&self.slides, 0.0)?, self.slides.len());
        let mut shape = Shape::from(windows.shape()?);
        shape[2 * axes + 1] /= self.groups;
        shape.insert(2 * axes + 1, self.groups);
        let outer = [0].into_iter().chain((1..2 * axes).step_by(2));
        let inner = (2..=2 * axes + 2).step_by(2);
        let positions: Shape = outer.clone().map(|axis| shape[axis]).collect();
        let matrix = [
            self.groups,
            positions.iter().product(),
            inner.clone().map(|axis| shape[axis]).product(),
        ];
        let order = Permutation::new([2 * axes + 1].into_iter().chain(outer).chain(inner));
        Ok((windows.reshape(shape).permuted(order)?.reshape(matrix), positions))
    }

    /// The weight as `[groups, outputs, channels, sizes..]`.
    fn grouped(&self, weight: &Tensor) -> Result<Tensor> {
        let shape = weight.shape()?;
        Ok(weight.reshape([&[self.groups, shape[0] / self.groups], &shape[1..]].concat()))
    }

    /// From there to `[groups, sizes.., channels, outputs]`.
    fn weight_order(&self) -> Permutation {
        Permutation::new([0].into_iter().chain(3..self.slides.len() + 3).chain([2, 1]))
    }

    /// Whether the input's gradient is best found by another convolution. If not, the gradients of the
    /// windows are added up.
    fn has_mirror(&self) -> bool {
        self.slides.iter().all(|slide| slide.mirrored().is_some())
            && self.slides.iter().any(|slide| slide.size > 1)
    }

    fn gradients(&self, [x, weight]: [&Tensor; 2], upstream: &Tensor) -> Result<[Tensor; 2]> {
        let (grouped, shape) = (self.grouped(weight)?, weight.shape()?);
        let outputs = shape[0] / self.groups;

        let flipped = (3..self.slides.len() + 3)
            .fold(grouped.transpose(1, 2), |w, axis| w.flip(axis as isize));
        let flipped = flipped.reshape([&[self.groups * shape[1], outputs], &shape[2..]].concat());
        let mirror =
            Self { slides: self.slides.iter().filter_map(Slide::mirrored).collect(), ..*self };
        let for_input = mirror.apply(upstream, &flipped)?;

        let (rows, order) = (self.rows(x)?.0, self.weight_order());
        let terms = upstream.reshape([rows.shape()?[1], self.groups, outputs]).transpose(0, 1);
        let sums = rows.t().matmul(&terms).reshape(grouped.permuted(order)?.shape()?);
        Ok([for_input, sums.permuted(order.inverse(grouped.rank()?))?.reshape(shape)])
    }
}
