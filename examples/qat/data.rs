//! Labelled images as tensors: the built-in digits, or a folder of IDX files.

use fusegrad::data::{Csv, Dataset, Mnist};
use fusegrad::prelude::*;
use std::fmt;
use std::path::Path;

/// A row for each image: 64 pixels, then the digit. README.md has the credit and licence.
const DIGITS: &[u8] = include_bytes!("digits.csv.gz");

/// Images to learn from, and others to be judged on: one to a row with pixels from about 0 to 1, and
/// their labels.
pub struct Images {
    pub train: Dataset<2>,
    pub held_out: Dataset<2>,
    pub pixels: usize,
    pub classes: usize,
}

impl Images {
    /// UCI's 8×8 handwritten digits, with every third one held out.
    pub fn digits(device: &Device) -> Result<Self> {
        let (label_column, classes) = (64, 10);
        let all =
            Csv::new().parse("digits", DIGITS)?.classification(label_column, classes, device)?;
        let (held_out, train): (Vec<_>, Vec<_>) = (0..all.len()).partition(|row| row % 3 == 2);
        Self::new(all.subset(train)?, all.subset(held_out)?, classes)
    }

    /// The MNIST-format set in `folder`, with its test images held out.
    pub fn from_idx(folder: &Path, device: &Device) -> Result<Self> {
        let Mnist { train, test, classes } = Mnist::read(folder, device)?;
        Self::new(train, test, classes)
    }

    fn new(train: Dataset<2>, held_out: Dataset<2>, classes: usize) -> Result<Self> {
        let images = &train.tensors()[0];
        let pixels = images.numel()? / train.len();
        let brightest: f32 = images.cast(DType::F32).max(..).maximum(1).item()?;
        let prepare = |[images, labels]: [Tensor; 2]| {
            [images.cast(DType::F32).reshape([-1, pixels as isize]) / brightest, labels]
        };
        Ok(Self { train: train.map(prepare)?, held_out: held_out.map(prepare)?, pixels, classes })
    }
}

impl fmt::Display for Images {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} training and {} held-out images of {} pixels, in {} classes",
            self.train.len(),
            self.held_out.len(),
            self.pixels,
            self.classes
        )
    }
}
