//! Losses over classes.

use super::softmax::Exponentials;
use crate::error::bail;
use crate::tensor::op;
use crate::tensor::shape::AxisSet;
use crate::{DType, Reduction, Result, Tensor};

/// The options of [`Tensor::cross_entropy_with`] and [`Tensor::nll_loss_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropy {
    smoothing: f64,
    ignored: Option<i64>,
    weights: Option<Tensor>,
    reduction: Reduction,
}

impl CrossEntropy {
    /// The mean over all items, with no label ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves this share of each target, from 0 to 1, to all classes evenly.
    pub fn label_smoothing(self, share: f64) -> Self {
        Self { smoothing: share, ..self }
    }

    /// Items with this label, which PyTorch users know as −100, have no loss and no gradient, and do
    /// not count in the mean.
    pub fn ignore_index(self, label: i64) -> Self {
        Self { ignored: Some(label), ..self }
    }

    /// A weight for each class. The mean over labels divides by the sum of their weights.
    pub fn class_weights(self, weights: &Tensor) -> Self {
        Self { weights: Some(weights.clone()), ..self }
    }

    /// How the items' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    fn is_plain(&self) -> bool {
        matches!(
            self,
            Self { smoothing: 0.0, ignored: None, weights: None, reduction: Reduction::Mean }
        )
    }

    fn loss(&self, log_probabilities: &Tensor, targets: &Tensor, axis: usize) -> Result<Tensor> {
        let (shape, dtype) = (log_probabilities.shape()?, log_probabilities.dtype()?);
        let (classes, smoothing) = (shape[axis], self.smoothing);
        if !(0.0..=1.0).contains(&smoothing) {
            bail!(Argument, "the label smoothing is {smoothing}, but must be from 0 to 1");
        }
        let weights = match &self.weights {
            Some(weights) if weights.shape()? != [classes] => {
                bail!(Shape, "{classes} classes take as many weights, not {:?}", weights.shape()?)
            }
            Some(weights) => {
                Some(weights.cast(dtype).reshape(AxisSet(!(1 << axis)).squashed(shape)))
            }
            None => None,
        };
        let weighted =
            |shares: &Tensor| weights.as_ref().map_or_else(|| shares.clone(), |w| shares * w);
        let are_labels = !targets.dtype()?.is_float();
        let (labels, is_ignored) = self.without_ignored(targets, classes)?;
        let shares = if are_labels { labels.marks(axis, classes)? } else { labels }.cast(dtype);
        let of_items = |terms: Tensor| {
            let sums = terms.sum(axis as isize);
            is_ignored.as_ref().map_or_else(|| sums.clone(), |ignored| ignored.select(0, &sums))
        };

        let negated = shares.mul_add(smoothing - 1.0, -smoothing / classes as f64);
        // A class that is masked with −∞ and has no probability adds nothing.
        let losses = of_items(weighted(&negated).times(log_probabilities));
        let counts_unevenly = are_labels && (weights.is_some() || is_ignored.is_some());
        if self.reduction == Reduction::Mean && counts_unevenly {
            return Ok(losses.sum(..) / of_items(weighted(&shares)).sum(..));
        }
        self.reduction.apply(losses)
    }

    /// The targets with a valid label in place of the ignored one, and where that is.
    fn without_ignored(
        &self,
        targets: &Tensor,
        classes: usize,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let Some(label) = self.ignored else { return Ok((targets.clone(), None)) };
        let dtype = targets.dtype()?;
        if dtype.is_float() {
            bail!(Argument, "only integer labels can be ignored, but the targets are {dtype}");
        }
        let is_held = |(low, high)| dtype != DType::Bool && (low..=high).contains(&label);
        if !dtype.integer_range().is_some_and(is_held) {
            return Ok((targets.clone(), None));
        }
        let is_ignored = targets.eq(label);
        // Labels that stay as they were uploaded are known to be in range, and need no check.
        let is_class = usize::try_from(label).is_ok_and(|label| label < classes);
        let labels = match targets.known_bound(Some(label))? {
            _ if is_class => targets.clone(),
            Some(end) => is_ignored.select(0, targets).known_below(end)?,
            None => is_ignored.select(0, targets),
        };
        Ok((labels, Some(is_ignored)))
    }
}

impl Tensor {
    /// The mean cross-entropy between these logits and `targets`.
    ///
    /// As in PyTorch, the logits are `[classes]` or `[batch, classes, ..]`. The targets are integer
    /// labels without the axis of classes, or probabilities with it. A label out of range fails the
    /// evaluation, with its value and position.
    #[track_caller]
    pub fn cross_entropy(&self, targets: &Self) -> Self {
        op("cross_entropy", || Ok(self.cross_entropy_with(targets, CrossEntropy::new())))
    }

    /// [`cross_entropy`](Self::cross_entropy) with options.
    #[track_caller]
    pub fn cross_entropy_with(&self, targets: &Self, options: CrossEntropy) -> Self {
        op("cross_entropy_with", || {
            let axis = self.class_axis(targets, "logits")?;
            self.widened(|logits| match options.is_plain() && !targets.dtype()?.is_float() {
                true => logits.mean_label_loss(targets, axis),
                false => options.loss(&logits.log_softmax(axis as isize), targets, axis),
            })
        })
    }

    /// As [`cross_entropy`](Self::cross_entropy), of log-probabilities instead of logits.
    #[track_caller]
    pub fn nll_loss(&self, targets: &Self) -> Self {
        op("nll_loss", || Ok(self.nll_loss_with(targets, CrossEntropy::new())))
    }

    /// [`nll_loss`](Self::nll_loss) with options.
    #[track_caller]
    pub fn nll_loss_with(&self, targets: &Self, options: CrossEntropy) -> Self {
        op("nll_loss_with", || {
            let axis = self.class_axis(targets, "log-probabilities")?;
            self.widened(|log_probabilities| options.loss(log_probabilities, targets, axis))
        })
    }

    /// The usual case, in as few ops as it can have: recording them bounds a small model's step.
    fn mean_label_loss(&self, labels: &Self, axis: usize) -> Result<Self> {
        let (count, is_label) = (labels.numel()?, labels.marks(axis, self.shape()?[axis])?);
        let Exponentials { shifted, powers, total } = Exponentials::of(self, axis as isize)?;
        let losses = is_label.select(total.log() - shifted, 0).sum(axis as isize);
        let (kept, dtype) = ([self, &powers, &total, &is_label], self.dtype()?);
        losses.mean(..).with_shortcut(
            kept,
            (count, dtype),
            |&(count, dtype), [_, powers, total, is_label], g| {
                (g / count).times(powers / total - is_label.cast(dtype))
            },
        )
    }

    /// The axis of the classes, if the targets fit.
    fn class_axis(&self, targets: &Self, what: &str) -> Result<usize> {
        let (scores, given) = (self.handle()?, targets.handle()?);
        let (shape, axis) = (&scores.shape, usize::from(scores.shape.len() > 1));
        let mut expected = shape.clone();
        let are_labels = !given.dtype.is_float();
        if are_labels && !shape.is_empty() {
            expected.remove(axis);
        }
        if shape.is_empty() || given.shape != expected {
            let kind = if are_labels { "integer labels" } else { "float probabilities" };
            bail!(
                Shape,
                "{what} of shape {shape:?}, with the classes on axis {axis}, take {kind} of shape \
                 {expected:?}, not {:?}",
                given.shape
            );
        }
        scores.expect_float()?;
        if !are_labels {
            scores.expect_same_dtype(given)?;
        }
        Ok(axis)
    }
}
