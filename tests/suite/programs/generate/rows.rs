//! Ops over the rows of a tensor that has axes: reductions, softmax, norms, running sums and sorting.

use super::*;

impl Generator<'_> {
    pub(super) fn over_rows(&mut self, x: &Var) -> Option<Call> {
        let (position, axis) = self.axis(x);
        let is_reduced = |&other: &usize| other == position || self.details.one_in(4);
        let reduced: Vec<usize> = (0..x.shape.len()).filter(is_reduced).collect();
        let has_rows = reduced.iter().all(|&axis| x.shape[axis] > 0);
        let axes: Vec<isize> = reduced.iter().map(|&axis| axis as isize).collect();
        Some(match self.form.below(20) {
            0 | 1 => call!(x; axis => x.cumsum(axis)),
            2..=4 => self.ordering(x, axis, x.shape[position]),
            5..=7 if has_rows => match self.details.below(8) {
                0 | 1 => call!(x; axes => x.max(&axes)),
                2 => call!(x; axes => x.max_keepdim(&axes)),
                3 => call!(x; axes => x.min(&axes)),
                4 => call!(x; axes => x.min_keepdim(&axes)),
                5 => call!(x; axes => x.argmin(&axes)),
                _ => call!(x; axes => x.argmax(&axes)),
            },
            8 | 9 => call!(x; axes => x.sum_keepdim(&axes)),
            5..=10 => call!(x; axes => x.sum(&axes)),
            _ => {
                let x = self.as_floats(x)?;
                self.over_float_rows(&x, axes)?
            }
        })
    }

    fn over_float_rows(&mut self, x: &Var, axes: Vec<isize>) -> Option<Call> {
        let eps = self.between(0.1, 1.0);
        Some(match self.form.below(12) {
            0 => call!(x; axes => x.mean(&axes)),
            1 => call!(x; axes => x - x.mean_keepdim(&axes)),
            2 => call!(x; axes => x.var(&axes, 0), like x.variance(&axes)),
            3 => call!(x; axes, eps => x.layer_norm(&axes, eps)),
            4 => call!(x; axes, eps => x.rms_norm(&axes, eps)),
            5 | 6 => call!(x; axes => x.log_softmax(&axes)),
            7 if x.shape.len() > 1 && !x.shape.contains(&0) => {
                let mut shape = x.shape.clone();
                let classes = shape.remove(1);
                let labels = self.indices(classes, &shape)?;
                let mut call = call!(x, labels => x.cross_entropy(labels));
                call.op.bound = Some(classes);
                call
            }
            _ => call!(x; axes => x.softmax(&axes)),
        })
    }

    fn ordering(&mut self, x: &Var, axis: isize, size: usize) -> Call {
        let k = (1 + self.form.below(4)).min(size);
        match (self.form.below(5), self.details.one_in(2)) {
            (0 | 1, descending) => call!(x; axis, descending => x.sort(axis, descending).0),
            (2, descending) => call!(x; axis, descending => x.sort(axis, descending).1),
            (3, true) => call!(x; k, axis => x.topk(k, axis).0),
            (3, false) => call!(x; k, axis => x.bottomk(k, axis).0),
            (_, true) => call!(x; k, axis => x.topk(k, axis).1),
            (_, false) => call!(x; k, axis => x.bottomk(k, axis).1),
        }
    }
}
