//! Convolution of each channel by itself. As products those would be one column wide, so it is
//! elementwise work along the channels instead.

use super::window::{Slide, Slides, sizes};
use crate::{Result, Tensor};
use fusegrad_fusion::Permutation;
use fusegrad_kernels::Shape;

/// Each element of a window is an op of its own, up to a window of 7 by 7.
pub const LARGEST_WINDOW: usize = 49;

/// It works on `[batch, positions.., channels]`.
#[derive(Hash)]
pub struct Depthwise {
    pub slides: Slides,
}

impl Depthwise {
    pub fn convolve(self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        x.widened(|x| {
            let weight = weight.cast(x.dtype()?);
            self.apply(x, &weight)?.with_fixed_backward([x, &weight], self, Self::gradients)
        })
    }

    fn apply(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let elements = x.windows(&self.slides, 0.0)?.taps(&self.slides);
        let mut terms = elements.into_iter().zip(self.like_windows(weight)?.taps(&self.slides));
        let first = terms.next().map(|(x, weight)| x * weight).expect("a window is not empty");
        let sums = terms.fold(first, |sum, (x, weight)| x.mul_add(weight, sum));
        Ok(sums.reshape(sizes(&self.slides).removed(sums.shape()?)))
    }

    /// The weight as `[1, (1, size).., channels]`.
    fn like_windows(&self, weight: &Tensor) -> Result<Tensor> {
        let mut shape: Shape =
            [1].into_iter().chain(self.slides.iter().flat_map(|slide| [1, slide.size])).collect();
        shape.push(weight.shape()?[0]);
        Ok(weight.permuted(self.channels_last())?.reshape(shape))
    }

    fn channels_last(&self) -> Permutation {
        Permutation::new((1..self.slides.len() + 2).chain([0]))
    }

    fn gradients(&self, [x, weight]: [&Tensor; 2], upstream: &Tensor) -> Result<[Tensor; 2]> {
        let windows = x.windows(&self.slides, 0.0)?;
        let spread = upstream.reshape(sizes(&self.slides).squashed(windows.shape()?));
        let for_input = match self.slides.iter().map(Slide::mirrored).collect() {
            Some(slides) => {
                let flipped =
                    (2..weight.rank()?).fold(weight.clone(), |w, axis| w.flip(axis as isize));
                Self { slides }.apply(upstream, &flipped)?
            }
            None => (&spread * self.like_windows(weight)?).overlaid(&self.slides, x.shape()?)?,
        };
        // A sum for each place in the window. They share the upstream, and so a kernel.
        let (order, channels) = (self.channels_last(), weight.shape()?[0]);
        let taps = windows.taps(&self.slides);
        // Selecting takes one kernel, where a join would take one for each sum.
        let places = Tensor::positions(&[taps.len(), 1], x.device()?)?;
        let mut sums = Tensor::zeros([taps.len(), channels], x.dtype()?, x.device()?);
        for (place, tap) in taps.into_iter().enumerate() {
            sums = places.eq(place).select((tap * &spread).sum_to(&[channels])?, sums);
        }
        let sums = sums.reshape(weight.permuted(order)?.shape()?);
        Ok([for_input, sums.permuted(order.inverse(weight.rank()?))?])
    }
}
