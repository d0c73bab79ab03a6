//! Sliding windows, which convolution and pooling share.
//!
//! Both work on `[batch, positions.., channels]`, where vectors run along the channels. Their results
//! are views of that order, and fusion keeps it through the elementwise ops between them.

use super::pad::Padding;
use crate::error::bail;
use crate::tensor::shape::AxisSet;
use crate::{Result, Tensor};
use fusegrad_fusion::{Kind, Permutation, View};
use fusegrad_kernels::Shape;
use smallvec::SmallVec;

/// How the window of a convolution or pooling moves along each of `N` axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window<const N: usize> {
    /// The distance from one window to the next. The default is 1.
    pub stride: [usize; N],
    /// How many elements are added at both ends. The default is 0.
    pub padding: [usize; N],
    /// The distance between a window's elements. The default is 1.
    pub dilation: [usize; N],
    /// Into how many independent parts a convolution cuts the channels. The default is 1.
    pub groups: usize,
}

impl<const N: usize> Default for Window<N> {
    fn default() -> Self {
        Self { stride: [1; N], padding: [0; N], dilation: [1; N], groups: 1 }
    }
}

/// A window along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slide {
    pub size: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

pub(crate) type Slides = SmallVec<Slide, 2>;

/// Far above any real stride, padding or dilation, and small enough that no position overflows.
const LARGEST_SETTING: usize = 1 << 24;

impl<const N: usize> Window<N> {
    /// Fails unless a window of `sizes` fits the last axes of `shape`.
    pub(super) fn slides(&self, sizes: &[usize], shape: &[usize]) -> Result<Slides> {
        let Self { stride, padding, dilation, .. } = self;
        if shape.len() != N + 1 && shape.len() != N + 2 {
            let positions = if N == 1 { "length" } else { "height, width" };
            bail!(
                Shape,
                "expected [batch, channels, {positions}] or [channels, {positions}], not {shape:?}"
            );
        }
        for (name, least, values) in
            [("stride", 1, stride), ("dilation", 1, dilation), ("padding", 0, padding)]
        {
            if values.iter().any(|value| !(least..=LARGEST_SETTING).contains(value)) {
                bail!(Argument, "the {name} {values:?} is not within {least}..={LARGEST_SETTING}");
            }
        }
        if sizes.contains(&0) {
            bail!(Argument, "the window {sizes:?} is empty");
        }
        let slide = |n: usize| Slide {
            size: sizes[n],
            stride: stride[n],
            padding: padding[n],
            dilation: dilation[n],
        };
        let (slides, lengths): (Slides, _) =
            ((0..N).map(slide).collect(), &shape[shape.len() - N..]);
        if slides
            .iter()
            .zip(lengths)
            .any(|(slide, length)| slide.reach() >= length + 2 * slide.padding)
        {
            bail!(
                Shape,
                "a window of {sizes:?} with the dilation {dilation:?} does not fit {lengths:?} with \
                 the padding {padding:?}"
            );
        }
        Ok(slides)
    }
}

impl Slide {
    /// The distance from the window's first element to its last.
    pub fn reach(self) -> usize {
        (self.size - 1).saturating_mul(self.dilation)
    }

    /// The windows over a convolution's upstream gradient that give its input's, if there are such.
    /// With a stride, they would hold mostly zeros.
    pub fn mirrored(&self) -> Option<Self> {
        let padding = self.reach().checked_sub(self.padding)?;
        (self.stride == 1).then_some(Self { padding, ..*self })
    }

    /// Whether each window starts where the one before ends.
    fn tiles(self) -> bool {
        self.size == self.stride && self.dilation == 1
    }
}

/// The axes of [`Tensor::windows`] along which one window's elements lie.
pub(super) fn sizes(slides: &[Slide]) -> AxisSet {
    AxisSet::of(2 * slides.len() + 1, |axis| axis > 0 && axis % 2 == 0)
}

impl Tensor {
    /// Runs `f` on `[batch, positions.., channels]`, and gives its result this tensor's order.
    pub(super) fn with_channels_last(
        &self,
        axes: usize,
        f: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        if self.rank()? == axes + 1 {
            return Ok(self.unsqueeze(0).with_channels_last(axes, f)?.squeeze(0));
        }
        let order = Permutation::new([0].into_iter().chain(2..axes + 2).chain([1]));
        f(&self.permuted(order)?)?.permuted(order.inverse(axes + 2))
    }

    /// From `[batch, positions.., channels]`, with `filler` as the padding, to
    /// `[batch, (windows, size).., channels]`.
    pub(super) fn windows(&self, slides: &[Slide], filler: f64) -> Result<Self> {
        let mut x = self.clone();
        for (axis, slide) in (1..).zip(slides) {
            x = x.pad_axis(axis, [slide.padding; 2], Padding::Constant(filler))?;
        }
        for (axis, &slide) in (1..).step_by(2).zip(slides) {
            let mut shape = Shape::from(x.shape()?);
            shape[axis] = (shape[axis] - slide.reach()).div_ceil(slide.stride);
            shape.insert(axis + 1, slide.size);
            let (step, dilation) = (slide.stride, slide.dilation);
            x = x.view(View::Unfold { axis: axis as u8, step, dilation }, shape)?;
        }
        Ok(x)
    }

    /// For each place in a window, that element of all these windows.
    pub(super) fn taps(self, slides: &[Slide]) -> Vec<Self> {
        (2..).step_by(2).zip(slides).fold(vec![self], |parts, (axis, slide)| {
            let cut = |part: Self| (0..slide.size).map(move |nth| part.slice(axis, nth..=nth));
            parts.into_iter().flat_map(cut).collect()
        })
    }

    /// The reverse of [`windows`](Self::windows): adds each element to its place in `shape`.
    pub(super) fn overlaid(mut self, slides: &[Slide], shape: &[usize]) -> Result<Self> {
        for (axis, &slide) in (1..).zip(slides) {
            self = self.overlaid_along(axis, slide, shape[axis] + 2 * slide.padding)?;
            if slide.padding > 0 {
                self = self.slice(axis as isize, slide.padding..slide.padding + shape[axis]);
            }
        }
        Ok(self)
    }

    /// Adds up the windows along `axis`, whose elements are on the next, into one axis of `length`.
    pub(crate) fn overlaid_along(&self, axis: usize, slide: Slide, length: usize) -> Result<Self> {
        let mut shape = Shape::from(self.shape()?);
        let counts = [shape[axis], shape.remove(axis + 1)];
        if slide.tiles() {
            shape[axis] *= slide.size;
            return self.reshape(shape).unslice(axis, 0, 1, length);
        }
        // Either each window or each place in a window is a slice. The fewer take fewer kernels.
        let (fewer, steps) = (usize::from(counts[1] < counts[0]), [slide.stride, slide.dilation]);
        let along = (axis + fewer) as isize;
        let term = |nth: usize| {
            let part = self.slice(along, nth..=nth).squeeze(along);
            part.unslice(axis, nth * steps[fewer], steps[1 - fewer], length)
        };
        (1..counts[fewer]).try_fold(term(0)?, |sum, nth| Ok(sum + term(nth)?))
    }

    /// Zeros of `length` along `axis`, with these elements from `start` on, `step` apart.
    pub(super) fn unslice(
        &self,
        axis: usize,
        start: usize,
        step: usize,
        length: usize,
    ) -> Result<Self> {
        let mut shape = Shape::from(self.shape()?);
        if std::mem::replace(&mut shape[axis], length) == length {
            return Ok(self.clone());
        }
        let kind = Kind::Unslice { axis: axis as u8, start, step: step as isize };
        Self::derive(kind, &[self.handle()?], shape, self.dtype()?)
    }
}
