//! A number for each step, kept on the device.

use crate::error::bail;
use crate::graph::Site;
use crate::{DType, Result, Tensor, eval};

/// So many numbers are joined into one buffer.
const CHUNK: usize = 256;

/// The loss of each step, or any other single number. Nothing waits for the device until the values
/// are asked for.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    chunks: Vec<Tensor>,
    recent: Vec<Tensor>,
}

impl Curve {
    /// A curve without numbers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a number, and evaluates it if nothing has. So push a loss after the optimizer's step.
    #[track_caller]
    pub fn push(&mut self, number: &Tensor) -> Result<()> {
        Site::of("push").enter(|| {
            if number.numel()? != 1 {
                bail!(Shape, "expected one number, but the shape is {:?}", number.shape()?);
            }
            if let Some(first) = self.recent.first() {
                first.handle()?.expect_same_device(number.handle()?)?;
            }
            eval([number])?;
            self.recent.push(number.detach().cast(DType::F32).flatten());
            if self.recent.len() == CHUNK {
                let chunk = Tensor::concat(self.recent.drain(..), 0);
                eval([&chunk])?;
                self.chunks.push(chunk);
            }
            Ok(())
        })
    }

    /// All numbers so far.
    #[track_caller]
    pub fn values(&self) -> Result<Vec<f32>> {
        Site::of("values").enter(|| {
            let recent = (!self.recent.is_empty()).then(|| Tensor::concat(&self.recent, 0));
            let parts = self.chunks.iter().chain(&recent).map(Tensor::to_vec);
            Ok(parts.collect::<Result<Vec<_>>>()?.concat())
        })
    }
}
