//! Rotary position embeddings.

use crate::error::bail;
use crate::graph::Site;
use crate::tensor::op;
use crate::{DType, Device, Result, Tensor};
use fusegrad_kernels::Shape;
use std::f64::consts::TAU;

/// The options of a rotary position embedding: pair `i` of a row of `size` at position `p` turns by
/// p·θ^(−2i/size).
///
/// What is not set comes from the device's [`rope`](crate::registry::Thresholds::rope) thresholds.
/// A new `theta` or `start` reuses the plan.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Rope {
    theta: Option<f64>,
    start: Option<usize>,
    is_interleaved: bool,
}

impl Rope {
    /// Pairs element `i` with element `i + size/2`, as GPT-NeoX does.
    pub fn new() -> Self {
        Self::default()
    }

    /// The base θ of the wavelengths.
    pub fn theta(self, theta: f64) -> Self {
        Self { theta: Some(theta), ..self }
    }

    /// The position of the first row: with a KV cache, the number of tokens in it.
    pub fn start(self, start: usize) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Pairs neighbours instead, as GPT-J does.
    pub fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// [`Tensor::rope`] of several tensors with the same last two axes, such as queries and keys,
    /// from one table of angles.
    #[track_caller]
    pub fn apply<const N: usize>(self, tensors: [&Tensor; N]) -> [Tensor; N] {
        let (site, mut shared) = (Site::of("rope"), None);
        tensors.map(|x| {
            Tensor(site.enter(|| {
                let table = shared.get_or_insert_with(|| self.table(x)).as_ref();
                self.rotate(x, table.map_err(Clone::clone)?)?.0
            }))
        })
    }

    /// The cosines and sines for rows like those of `x`. The first of a pair has the angle negated.
    fn table(self, x: &Tensor) -> Result<[Tensor; 2]> {
        let (pairs, device) = (self.pairs(x)?, x.device()?);
        let defaults = device.thresholds().rope;
        let theta = self.theta.unwrap_or(defaults.theta);
        let start = self.start.unwrap_or(defaults.start_position);
        if !(theta > 0.0 && theta.is_finite()) {
            bail!(Argument, "theta is {theta}, but must be positive and finite");
        }
        let (length, count) = (pairs[0], x.shape()?[x.rank()? - 1] / 2);
        let decay = -theta.ln() / count.max(1) as f64;
        let (along_pairs, within_pair) =
            if self.is_interleaved { ([count, 1], [1, 2]) } else { ([1, count], [2, 1]) };
        let counting =
            |shape: &[usize], dtype| Tensor::positions(shape, device).map(|n| n.cast(dtype));

        // In f32, an angle at position 100,000 would be off by up to 0.004.
        let angles = if device.supports(DType::F64) {
            let frequencies = (counting(&along_pairs, DType::F64)? * decay).exp();
            (counting(&[length, 1, 1], DType::F64)? + start) * frequencies
        } else {
            let angles = reduced_angles(start, length, count, decay, device)?;
            angles.reshape([length, along_pairs[0], along_pairs[1]])
        };
        let signs = counting(&within_pair, angles.dtype()?)?.mul_add(2, -1);
        let (angles, dtype) = (angles * signs, x.dtype()?.ty().dtype());
        Ok([angles.cos().cast(dtype), angles.sin().cast(dtype)])
    }

    /// The last two axes of `x` as three, of which one runs within a pair.
    fn pairs(self, x: &Tensor) -> Result<[usize; 3]> {
        x.handle()?.expect_float()?;
        match *x.shape()? {
            [.., length, size] if size % 2 == 0 && self.is_interleaved => Ok([length, size / 2, 2]),
            [.., length, size] if size % 2 == 0 => Ok([length, 2, size / 2]),
            ref shape => bail!(Shape, "expected [.., length, size] of even size, not {shape:?}"),
        }
    }

    fn rotate(self, x: &Tensor, [cos, sin]: &[Tensor; 2]) -> Result<Tensor> {
        let (shape, pairs) = (x.shape()?, self.pairs(x)?);
        if pairs != cos.shape()? {
            bail!(Shape, "{shape:?} differs from the first tensor in its last two axes");
        }
        let mut paired = Shape::from(&shape[..shape.len() - 2]);
        paired.extend(pairs);
        let within_pair = if self.is_interleaved { -1 } else { -2 };
        x.widened(|x| {
            let x = x.reshape(paired);
            let y = x.mul_add(cos, x.flip(within_pair) * sin);
            // Turning back reads through a view, where the gradient of a flip would be a copy.
            let y =
                y.with_shortcut([&x, cos, sin], within_pair, |&within_pair, [_, cos, sin], g| {
                    g.mul_add(cos, -(g.flip(within_pair) * sin))
                })?;
            Ok(y.reshape(shape))
        })
    }
}

/// The angles less their whole turns, from the host, for a device without f64.
fn reduced_angles(
    start: usize,
    length: usize,
    count: usize,
    decay: f64,
    device: &Device,
) -> Result<Tensor> {
    let turns: Vec<f64> = (0..count).map(|pair| (pair as f64 * decay).exp() / TAU).collect();
    let angles = (0..length).flat_map(|row| {
        let position = start as f64 + row as f64;
        turns.iter().map(move |turn| ((position * turn).fract() * TAU) as f32)
    });
    Tensor::from_slice(&angles.collect::<Vec<_>>(), [length, count], device)
}

impl Tensor {
    /// The rotary position embedding of `[.., length, size]`, whose size is even.
    #[track_caller]
    pub fn rope(&self, options: Rope) -> Self {
        op("rope", || options.rotate(self, &options.table(self)?))
    }
}
