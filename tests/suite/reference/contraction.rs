//! Ops that combine many elements into one.

use super::number::Number;
use super::{Array, common_shape};
use crate::harness::tolerance::{computing, rounding, sum_ulps};
use crate::harness::*;
use fusegrad::Axes;

/// The sum of the pairs' products.
fn dot(pairs: &mut dyn Iterator<Item = (Number, Number)>, dtype: DType) -> Number {
    let (mut total, mut size) = (Number::exact(0.0), 0.0);
    let (mut first, mut last, mut repeats) = (None, None, 0);
    for (a, b) in pairs {
        let term = a.times(b);
        repeats += usize::from(term.value != 0.0 && [first, last].contains(&Some(term.value)));
        (first, last) = (first.or(Some(term.value)), Some(term.value));
        total.value += term.value;
        total.error += term.error;
        size += term.value.abs() + term.error;
        total.depend_on(a, b, dtype);
        total.depend_on(b, a, dtype);
    }
    match dtype.is_float() {
        true => {
            total.error += computing(sum_ulps(repeats), size, dtype) + rounding(total.value, dtype)
        }
        false => total = total.wrapped(size, dtype),
    }
    total
}

fn sum(row: &[Number], weight: f64, dtype: DType) -> Number {
    dot(&mut row.iter().map(|&x| (x, Number::exact(weight))), dtype)
}

fn mean(row: &[Number], dtype: DType) -> Number {
    if row.is_empty() { Number::exact(NAN) } else { sum(row, 1.0 / row.len() as f64, dtype) }
}

/// Where the first largest element is; with a `sign` of −1, the first smallest.
fn first_best(row: &[Number], sign: f64) -> usize {
    (0..row.len())
        .fold(0, |best, n| if sign * row[n].value > sign * row[best].value { n } else { best })
}

/// The elements that may be the best, given their errors.
fn rivals(row: &[Number], sign: f64) -> Vec<Number> {
    let best = row[first_best(row, sign)];
    let may_win = |x: &Number| sign * x.value + x.error >= sign * best.value - best.error;
    row.iter().copied().filter(may_win).collect()
}

fn is_in_doubt(rivals: &[Number]) -> bool {
    rivals.len() > 1 && rivals.iter().any(|x| x.error > 0.0)
}

/// The gradient is shared among the first `most_ties` of the best.
fn extreme(row: &[Number], sign: f64, most_ties: usize, dtype: DType) -> Number {
    let (best, rivals) = (row[first_best(row, sign)].value, rivals(row, sign));
    let ties = (0..rivals.len()).filter(|&n| rivals[n].value == best).take(most_ties);
    let (count, last) = (ties.clone().count(), ties.max());
    let mut result = Number::new(best, rivals.iter().map(|x| x.error).fold(0.0, f64::max));
    let doubt = f64::from(is_in_doubt(&rivals));
    for (n, &rival) in rivals.iter().enumerate() {
        let share = if rival.value == best && Some(n) <= last { 1.0 / count as f64 } else { 0.0 };
        result.depend_on(rival, Number::new(share, doubt), dtype);
    }
    result
}

fn place_of_extreme(row: &[Number], sign: f64) -> Number {
    let error = if is_in_doubt(&rivals(row, sign)) { row.len() as f64 } else { 0.0 };
    Number::new(first_best(row, sign) as f64, error)
}

macro_rules! reductions {
    ($($name:ident $keepdim:ident $dtype:ident: $fold:expr;)*) => {$(
        pub fn $name(&self, axes: impl Axes) -> Self {
            self.reduce(axes.list(), false, $dtype(self.dtype), $fold)
        }

        pub fn $keepdim(&self, axes: impl Axes) -> Self {
            self.reduce(axes.list(), true, $dtype(self.dtype), $fold)
        }
    )*};
}

fn same(dtype: DType) -> DType {
    dtype
}

fn widest(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { I64 }
}

fn position(_: DType) -> DType {
    I64
}

impl Array {
    reductions! {
        sum sum_keepdim widest: |row, dtype| sum(row, 1.0, dtype);
        mean mean_keepdim same: mean;
        max max_keepdim same: |row, dtype| extreme(row, 1.0, usize::MAX, dtype);
        min min_keepdim same: |row, dtype| extreme(row, -1.0, usize::MAX, dtype);
        argmax argmax_keepdim position: |row, _| place_of_extreme(row, 1.0);
        argmin argmin_keepdim position: |row, _| place_of_extreme(row, -1.0);
    }

    fn reduce(
        &self,
        axes: Option<&[isize]>,
        keeps_axes: bool,
        dtype: DType,
        fold: fn(&[Number], DType) -> Number,
    ) -> Self {
        let (kept, reduced) = self.split_axes(axes);
        let rows = self.permuted(&[&kept[..], &reduced].concat()).elements;
        let length: usize = self.sizes(&reduced).iter().product();
        let mut shape = self.shape.clone();
        reduced.iter().for_each(|&axis| shape[axis] = 1);
        let count = shape.iter().product();
        let elements = (0..count).map(|n| fold(&rows[n * length..][..length], dtype)).collect();
        Self { shape: if keeps_axes { shape } else { self.sizes(&kept) }, dtype, elements }
    }

    pub fn matmul(&self, other: &Self) -> Self {
        if other.shape.len() == 1 {
            return self.matmul(&other.unsqueeze(-1)).squeeze(-1);
        }
        if self.shape.len() == 1 {
            return self.unsqueeze(0).matmul(other).squeeze(-2);
        }
        let (left_batch, &[m, k]) = self.shape.split_last_chunk().unwrap();
        let (right_batch, &[_, n]) = other.shape.split_last_chunk().unwrap();
        let batch = common_shape(left_batch, right_batch).unwrap();
        let rank = batch.len() + 2;
        Self::build(&[&batch[..], &[m, n]].concat(), self.dtype, &mut |index| {
            let (mut left, mut right) = (index.to_vec(), index.to_vec());
            let pair = |inner| {
                (left[rank - 1], right[rank - 2]) = (inner, inner);
                (self.at(&left), other.at(&right))
            };
            dot(&mut (0..k).map(pair), self.dtype)
        })
    }

    pub fn scatter_add(&self, axis: isize, targets: &Self, addend: &Self) -> Self {
        let axis = self.axis(axis);
        Self::build(&self.shape, self.dtype, &mut |index| {
            let (mut terms, mut source) = (vec![self.at(index)], index.to_vec());
            for along in 0..targets.shape[axis] {
                source[axis] = along;
                if targets.at(&source).value as usize == index[axis] {
                    terms.push(addend.at(&source));
                }
            }
            sum(&terms, 1.0, self.dtype)
        })
    }

    pub fn cumsum(&self, axis: isize) -> Self {
        let wide = self.widened();
        let dtype = widest(wide.dtype);
        let sums = wide.along(axis, dtype, &|line| {
            let add = |total: &mut Number, &x| {
                *total = sum(&[*total, x], 1.0, dtype);
                Some(*total)
            };
            line.iter().scan(Number::exact(0.0), add).collect()
        });
        sums.cast(widest(self.dtype))
    }

    /// As `max`, but the first of equal elements gets all of the gradient.
    pub(super) fn first_max(&self, axis: isize) -> Self {
        self.reduce(Some(&[axis]), false, self.dtype, |row, dtype| extreme(row, 1.0, 1, dtype))
    }

    fn log_probabilities(&self, axes: &dyn Axes) -> Self {
        let x = self.widened();
        if x.elements.is_empty() {
            return x;
        }
        let shifted = &x - x.max_keepdim(axes).detach();
        &shifted - shifted.exp().sum_keepdim(axes).log()
    }

    pub fn log_softmax(&self, axes: impl Axes) -> Self {
        self.log_probabilities(&axes).cast(self.dtype)
    }

    pub fn softmax(&self, axes: impl Axes) -> Self {
        self.log_probabilities(&axes).exp().cast(self.dtype)
    }

    pub fn cross_entropy(&self, targets: &Self) -> Self {
        let axis = isize::from(self.shape.len() > 1);
        let logs = self.log_probabilities(&axis);
        let picked = match targets.dtype.is_float() {
            true => (logs * targets.widened()).sum(axis),
            false => logs.gather(axis, &targets.unsqueeze(axis)),
        };
        (picked.mean(..) * -1).cast(self.dtype)
    }
}
