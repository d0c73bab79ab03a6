//! Convolution and pooling, as sums and maxima of shifted slices.

use super::Array;
use fusegrad::Window;

impl Array {
    /// For each place in a window, that element of every window.
    fn shifted<const N: usize>(&self, size: &[usize], window: Window<N>, filler: f64) -> Vec<Self> {
        let mut parts = vec![self.clone()];
        for (n, size) in size.iter().enumerate() {
            let axis = n + 2;
            let reach = (size - 1) * window.dilation[n];
            let shift = |x: &Self| {
                let mut shape = x.shape.clone();
                shape[axis] = window.padding[n];
                let border = Self::new(&vec![filler; shape.iter().product()], &shape, x.dtype);
                let padded = Self::concat([&border, x, &border], axis as isize);
                (0..=reach).step_by(window.dilation[n]).map(move |start| {
                    let end = start + padded.shape[axis] - reach;
                    padded.slice_step(axis as isize, start..end, window.stride[n] as isize)
                })
            };
            parts = parts.iter().flat_map(shift).collect();
        }
        parts
    }

    /// The same as `[batch, channels, places, positions]`, and the shape of the positions.
    fn stacked<const N: usize>(
        &self,
        size: &[usize],
        window: Window<N>,
        filler: f64,
    ) -> (Self, Vec<usize>) {
        let parts = self.shifted(size, window, filler);
        let positions = parts[0].shape[2..].to_vec();
        let shape = [self.shape[0], self.shape[1], 1, positions.iter().product()];
        (Self::concat(parts.iter().map(|part| part.reshape(shape)), 2), positions)
    }

    fn convolve<const N: usize>(&self, weight: &Self, window: Window<N>) -> Self {
        let (patches, positions) = self.stacked(&weight.shape[2..], window, 0.0);
        let (batch, outputs, groups) = (self.shape[0], weight.shape[0], window.groups);
        let depth = weight.shape[1..].iter().product();
        let patches = patches.reshape([batch, groups, depth, patches.shape[3]]);
        let y = weight.reshape([groups, outputs / groups, depth]).matmul(&patches);
        y.reshape([&[batch, outputs], &positions[..]].concat())
    }

    pub fn conv1d(&self, weight: &Self, window: Window<1>) -> Self {
        self.convolve(weight, window)
    }

    pub fn conv2d(&self, weight: &Self, window: Window<2>) -> Self {
        self.convolve(weight, window)
    }

    pub fn max_pool2d(&self, size: [usize; 2], window: Window<2>) -> Self {
        let (patches, positions) = self.stacked(&size, window, f64::NEG_INFINITY);
        patches.first_max(2).reshape([&self.shape[..2], &positions[..]].concat())
    }

    pub fn avg_pool2d(&self, size: [usize; 2], window: Window<2>) -> Self {
        let (patches, positions) = self.stacked(&size, window, 0.0);
        patches.mean(2).reshape([&self.shape[..2], &positions[..]].concat())
    }
}
