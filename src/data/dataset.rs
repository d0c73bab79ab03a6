//! Tensors with a row for each example.

use super::{Loader, labels};
use crate::error::bail;
use crate::graph::Site;
use crate::{Device, Result, Tensor, eval};

/// `N` tensors on one device whose first axes count the same examples, such as images and their
/// labels. Clones share them.
#[derive(Clone, Debug)]
pub struct Dataset<const N: usize> {
    tensors: [Tensor; N],
    len: usize,
    device: Device,
}

impl<const N: usize> Dataset<N> {
    /// A data set of these tensors, which are detached and evaluated.
    #[track_caller]
    pub fn new(tensors: [Tensor; N]) -> Result<Self> {
        Site::of("Dataset::new").enter(|| {
            let mut tensors = tensors.map(|tensor| tensor.detach());
            let Some(first) = tensors.first() else { bail!(Argument, "there are no tensors") };
            let shapes = tensors.iter().map(Tensor::shape).collect::<Result<Vec<_>>>()?;
            let len = match shapes[0].first() {
                Some(len) if shapes.iter().all(|shape| shape.first() == Some(len)) => *len,
                _ => bail!(Shape, "the shapes {shapes:?} do not start with one number of examples"),
            };
            if u32::try_from(len).is_err() {
                bail!(Shape, "a data set has at most {} examples, not {len}", u32::MAX);
            }
            tensors
                .iter()
                .try_for_each(|other| first.handle()?.expect_same_device(other.handle()?))?;
            let device = first.device()?.clone();
            eval(&tensors)?;
            tensors.iter_mut().try_for_each(learn_bound)?;
            Ok(Self { tensors, len, device })
        })
    }

    /// The number of examples.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no examples.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All examples at once.
    pub fn tensors(&self) -> &[Tensor; N] {
        &self.tensors
    }

    /// Where the tensors live.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A data set of what `convert` makes of all examples at once.
    #[track_caller]
    pub fn map<const M: usize>(
        self,
        convert: impl FnOnce([Tensor; N]) -> [Tensor; M],
    ) -> Result<Dataset<M>> {
        Dataset::new(convert(self.tensors))
    }

    /// Fails unless the tensor at `position` holds labels in `0..classes`, and says where it does not.
    #[track_caller]
    pub fn check_labels(&self, position: usize, classes: usize) -> Result<()> {
        Site::of("check_labels").enter(|| match self.tensors.get(position) {
            Some(tensor) => labels::of_tensor(tensor, classes).map(drop),
            None => bail!(Argument, "there is no tensor {position} among {N}"),
        })
    }

    /// A copy of the examples at these indices, in their order.
    #[track_caller]
    pub fn subset(&self, indices: impl IntoIterator<Item = usize>) -> Result<Self> {
        Site::of("subset").enter(|| {
            let rows = indices.into_iter().map(|index| {
                if index >= self.len {
                    bail!(Index, "there is no example {index} among {}", self.len);
                }
                Ok(index as u32)
            });
            self.copy(&rows.collect::<Result<Vec<_>>>()?)
        })
    }

    /// A training set and a test set, with the share `test` of the examples drawn at random for the
    /// second. Neither may come out empty.
    #[track_caller]
    pub fn split(&self, test: f64, seed: u64) -> Result<(Self, Self)> {
        Site::of("split").enter(|| {
            let (len, held_out) = (self.len, (test * self.len as f64).round() as usize);
            if !(1..len).contains(&held_out) {
                bail!(Argument, "a share of {test} does not split {len} examples in two");
            }
            let order = permutation(len, seed);
            Ok((self.copy(&order[held_out..])?, self.copy(&order[..held_out])?))
        })
    }

    /// Its batches of `size` examples: in order and with a short last one, unless the loader is told
    /// otherwise.
    #[track_caller]
    pub fn batches(&self, size: usize) -> Result<Loader<N>> {
        Site::of("batches").enter(|| Loader::new(self.clone(), size))
    }

    fn copy(&self, rows: &[u32]) -> Result<Self> {
        Self::new(self.rows(&Tensor::from_slice(rows, [rows.len()], &self.device)?))
    }

    pub(super) fn rows(&self, rows: &Tensor) -> [Tensor; N] {
        self.tensors.each_ref().map(|tensor| tensor.index_select(0, rows))
    }
}

/// Uploads computed integers again, which finds their range. Used as labels or indices, their batches
/// then need no check, and no GPU is waited for.
fn learn_bound(tensor: &mut Tensor) -> Result<()> {
    if tensor.dtype()?.integer_range().is_some() && tensor.known_bound(None)?.is_none() {
        let bytes = tensor.download()?;
        *tensor = Tensor::from_bytes(&bytes, tensor.shape()?, tensor.dtype()?, tensor.device()?)?;
    }
    Ok(())
}

/// The numbers below `len` in a random order. The device's random stream has no part in it.
pub(super) fn permutation(len: usize, seed: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..len as u32).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    order
}
