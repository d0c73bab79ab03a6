//! A table of vectors.

use super::Module;
use crate::error::bail;
use crate::tensor::op;
use crate::{DType, Device, Param, Tensor};

/// Looks up a row of its weight for each integer.
#[derive(Debug, Module)]
pub struct Embedding {
    /// `[count, size]`.
    pub weight: Param,
    padding_index: Option<usize>,
}

impl Embedding {
    /// `count` vectors of standard normal draws.
    #[track_caller]
    pub fn new(count: usize, size: usize, device: &Device) -> Self {
        let weight = Param::new(Tensor::randn([count, size], DType::F32, device));
        Self { weight, padding_index: None }
    }

    /// Makes one row zeros, and gives it no gradient.
    #[must_use]
    #[track_caller]
    pub fn padding_index(self, index: usize) -> Self {
        let weight = op("padding_index", || {
            let weight = self.weight.value();
            let [count, _] = weight.dims()?;
            if index >= count {
                bail!(Index, "the padding index {index} is not among the {count} rows");
            }
            Ok(Tensor::positions(&[count, 1], weight.device()?)?.eq(index).select(0, weight))
        });
        Self { weight: Param::new(weight), padding_index: Some(index) }
    }

    /// From integers `[..]` to `[.., size]`. One that is out of range fails the evaluation.
    #[track_caller]
    pub fn forward(&self, indices: &Tensor) -> Tensor {
        op("Embedding", || {
            let rows = self.weight.value().index_select(0, indices).check()?;
            let Some(padding) = self.padding_index else { return Ok(rows) };
            Ok(indices.cast(DType::U32).eq(padding).unsqueeze(-1).select(rows.detach(), rows))
        })
    }
}
