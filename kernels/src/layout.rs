//! Index arithmetic: every view is a [`Layout`].

use smallvec::SmallVec;
use std::iter::repeat_n;

/// The sizes of a tensor's axes.
pub type Shape = SmallVec<usize, 4>;

/// How many elements each axis steps over.
pub type Strides = SmallVec<isize, 4>;

/// An affine map from the indices of `shape` to positions in a flat sequence of elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The index space.
    pub shape: Shape,
    /// Zero on axes of size 1, so that equal maps compare equal.
    pub strides: Strides,
    /// The position of the first element.
    pub offset: usize,
}

impl Layout {
    /// A layout from its parts.
    pub fn new(shape: &[usize], strides: impl IntoIterator<Item = isize>, offset: usize) -> Self {
        let strides = shape.iter().zip(strides).map(|(&n, stride)| if n > 1 { stride } else { 0 });
        Self { shape: shape.into(), strides: strides.collect(), offset }
    }

    /// Row-major order.
    pub fn contiguous(shape: &[usize]) -> Self {
        let strides =
            (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize);
        Self::new(shape, strides, 0)
    }

    /// Row-major order over the axes where `included` holds; the others repeat it.
    pub fn over_axes(shape: &[usize], included: impl Fn(usize) -> bool) -> Self {
        let sizes = shape.iter().enumerate().map(|(axis, &n)| if included(axis) { n } else { 1 });
        Self::contiguous(&sizes.collect::<Shape>()).broadcast(shape)
    }

    /// The number of indices.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of indices, but for those that a broadcast repeats.
    pub fn distinct(&self) -> usize {
        let moving = self.shape.iter().zip(&self.strides).filter(|(_, stride)| **stride != 0);
        moving.map(|(size, _)| size).product()
    }

    /// Whether the n-th index maps to position n.
    pub fn is_contiguous(&self) -> bool {
        *self == Self::contiguous(&self.shape)
    }

    /// Repeats the elements over `shape`, as NumPy broadcasts.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = std::iter::repeat_n(0, shape.len() - self.shape.len());
        Self::new(shape, added.chain(self.strides.iter().copied()), self.offset)
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn permute(&self, order: impl Iterator<Item = usize> + Clone) -> Self {
        let shape: Shape = order.clone().map(|axis| self.shape[axis]).collect();
        Self::new(&shape, order.map(|axis| self.strides[axis]), self.offset)
    }

    /// `count` indices along `axis`, from `start` and `step` apart.
    pub fn slice(&self, axis: usize, start: usize, step: isize, count: usize) -> Self {
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        let offset = self.offset.wrapping_add_signed(start as isize * strides[axis]);
        shape[axis] = count;
        strides[axis] = strides[axis].wrapping_mul(step);
        Self::new(&shape, strides, offset)
    }

    /// The lowest and highest position reached. The shape is not empty.
    pub fn extent(&self) -> (isize, isize) {
        let spans = self.shape.iter().zip(&self.strides).map(|(&n, s)| (n as isize - 1) * s);
        let offset = self.offset as isize;
        spans.fold((offset, offset), |(low, high), span| (low + span.min(0), high + span.max(0)))
    }

    /// The position of the n-th index.
    pub fn position(&self, nth: usize) -> usize {
        let index = unravel(&self.shape, nth);
        let steps = index.iter().zip(&self.strides).map(|(&i, stride)| i as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// The same map with as few axes as possible.
    pub fn collapsed(&self) -> Self {
        let mut collapsed = self.clone();
        collapse(&mut [&mut collapsed]);
        collapsed
    }

    /// If it only puts the positions from 0 on in another order, the layout that takes each back to
    /// the number of its index.
    pub fn inverse(&self) -> Option<Self> {
        let mut order: Shape = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        let is_reordering = self.permute(order.iter().copied()).is_contiguous();
        is_reordering.then(|| Self::contiguous(&self.shape).permute(order.iter().copied()))
    }

    /// Applies `view`, whose positions count this layout's indices, and then this layout. It is
    /// `None` where the result is not affine, as for most reshapes of a transpose.
    pub fn compose(&self, view: &Layout) -> Option<Self> {
        let inner = self.collapsed();
        let origin = unravel(&inner.shape, view.offset);
        let mut low: Strides = origin.iter().map(|&i| i as isize).collect();
        let mut high = low.clone();
        let mut strides = Strides::new();
        for (&size, &stride) in view.shape.iter().zip(&view.strides) {
            let next = unravel(&inner.shape, view.offset.wrapping_add_signed(stride));
            let mut composed = 0;
            for axis in 0..origin.len() {
                let step = next[axis] as isize - origin[axis] as isize;
                let span = step.saturating_mul(size as isize - 1);
                low[axis] = low[axis].saturating_add(span.min(0));
                high[axis] = high[axis].saturating_add(span.max(0));
                composed += step * inner.strides[axis];
            }
            strides.push(composed);
        }
        // The map is affine if no index ever carries into the next axis.
        let fits = |axis: usize| low[axis] >= 0 && high[axis] < inner.shape[axis] as isize;
        (0..origin.len())
            .all(fits)
            .then(|| Self::new(&view.shape, strides, inner.position(view.offset)))
    }
}

/// The n-th index of `shape` in row-major order.
pub fn unravel(shape: &[usize], mut nth: usize) -> Shape {
    let mut index: Shape = repeat_n(0, shape.len()).collect();
    for (slot, &size) in index.iter_mut().zip(shape).rev() {
        *slot = nth % size;
        nth /= size;
    }
    index
}

/// Drops the axes of size 1 from layouts of one shape, and joins neighbours that all step through
/// evenly.
pub fn collapse(layouts: &mut [&mut Layout]) {
    for axis in (0..layouts[0].shape.len()).rev() {
        let size = layouts[0].shape[axis];
        let joins_next = |layout: &&mut Layout| {
            let next = layout.shape.get(axis + 1).zip(layout.strides.get(axis + 1));
            next.is_some_and(|(&n, stride)| layout.strides[axis] == n as isize * stride)
        };
        if size == 1 || layouts.iter().all(joins_next) {
            for layout in layouts.iter_mut() {
                layout.shape.remove(axis);
                layout.strides.remove(axis);
                if size != 1 {
                    layout.shape[axis] *= size;
                }
            }
        }
    }
}
