//! Matrix products, attention, convolution and pooling, of a tensor that has axes.

use super::operands::count;
use super::*;
use fusegrad::{Attention, Window};

impl Generator<'_> {
    /// The most terms in one op's sums. The reference puts each on its tape.
    fn most_terms(&self) -> usize {
        10 * self.scale.counts.end
    }

    pub(super) fn product(&mut self, x: &Var) -> Option<Call> {
        let x = &self.as_numbers(x)?;
        let (&inner, outer) = x.shape.split_last()?;
        let (rows, batch) =
            (outer.last().copied().unwrap_or(1), &outer[..outer.len().saturating_sub(1)]);
        let widest = self.most_terms() / count(&x.shape).max(1);
        let columns = self.size().min(widest);
        let suits = |other: &[usize]| match other {
            [others @ .., k, n] => {
                *k == inner && (others.is_empty() || others == batch) && *n <= widest
            }
            _ => other == [inner],
        };
        Some(match self.form.below(10) {
            0 if rows <= widest => call!(x => x.matmul(&x.t())),
            1 | 2
                if x.shape.len() > 2
                    && x.dtype.is_float()
                    && count(&x.shape) > 0
                    && rows <= widest =>
            {
                let (keys, values) = (self.twin(&x.shape, x.dtype)?, self.twin(&x.shape, x.dtype)?);
                match self.details.one_in(2) {
                    true => call!(x, keys, values => x.attention(keys, values, Attention::new()),
                        like x.attend(keys, values, false)),
                    false => {
                        call!(x, keys, values => x.attention(keys, values, Attention::new().causal()),
                        like x.attend(keys, values, true))
                    }
                }
            }
            3 | 4 => {
                let y = self.twin(&[columns, inner], x.dtype)?;
                call!(x, y => x.matmul(&y.t()))
            }
            5 if !outer.is_empty() => {
                let y = self.twin(&[columns, rows], x.dtype)?;
                call!(x, y => y.matmul(x))
            }
            choice => {
                let mut own_batch = if choice == 6 { batch.to_vec() } else { Vec::new() };
                own_batch.iter_mut().filter(|_| self.details.one_in(3)).for_each(|size| *size = 1);
                let y =
                    self.partner(&suits, &[&own_batch[..], &[inner, columns]].concat(), x.dtype)?;
                call!(x, y => x.matmul(y))
            }
        })
    }

    pub(super) fn windowed(&mut self, x: &Var) -> Option<Call> {
        let mut x = self.as_floats(x)?;
        let rank = if x.shape.len() > 3 || self.form.one_in(2) { 4 } else { 3 };
        if x.shape.len() != rank {
            let mut shape = [&[1, 1, 1], &x.shape[..]].concat();
            let last = shape.split_off(shape.len() + 1 - rank);
            let shape = [vec![count(&shape)], last].concat();
            x = self.record(call!(x; shape => x.reshape(&shape)))?;
        }
        let is_pooling = self.form.one_in(2);
        match x.shape[1..] {
            _ if x.shape[1..].contains(&0) => None,
            [channels, length] => {
                let (size, window) = self.window([length], is_pooling);
                if !is_pooling {
                    let (weight, window) = self.weight(&x, channels, size, window)?;
                    return Some(call!(x, weight; window => x.conv1d(weight, window)));
                }
                let plane = Window {
                    stride: [1, window.stride[0]],
                    padding: [0, window.padding[0]],
                    dilation: [1, window.dilation[0]],
                    groups: 1,
                };
                Some(match self.details.one_in(2) {
                    true => call!(x; size, window, plane => x.max_pool1d(size, window),
                        like x.unsqueeze(2).max_pool2d([1, size[0]], plane).squeeze(2)),
                    false => call!(x; size, window, plane => x.avg_pool1d(size, window),
                        like x.unsqueeze(2).avg_pool2d([1, size[0]], plane).squeeze(2)),
                })
            }
            [channels, height, width] => {
                let (size, window) = self.window([height, width], is_pooling);
                if !is_pooling {
                    let (weight, window) = self.weight(&x, channels, size, window)?;
                    return Some(call!(x, weight; window => x.conv2d(weight, window)));
                }
                Some(match self.details.one_in(2) {
                    true => call!(x; size, window => x.max_pool2d(size, window)),
                    false => call!(x; size, window => x.avg_pool2d(size, window)),
                })
            }
            _ => unreachable!("it has three or four axes"),
        }
    }

    /// The size of a window that fits `lengths`, and how it moves.
    fn window<const N: usize>(
        &mut self,
        lengths: [usize; N],
        is_pooling: bool,
    ) -> ([usize; N], Window<N>) {
        let (mut size, mut window) = ([1; N], Window::default());
        for (n, length) in lengths.into_iter().enumerate() {
            size[n] =
                self.form.pick(&[1, 2, 2, 3, 3, if length > 100 { 2 } else { 5 }]).min(length + 1);
            window.stride[n] = self.details.pick(&[1, 1, 2, size[n]]);
            let widest = if is_pooling { size[n] / 2 } else { 2 };
            window.padding[n] = self.details.below(widest + 1).max(usize::from(size[n] > length));
            let has_room = 2 * (size[n] - 1) < length + 2 * window.padding[n];
            window.dilation[n] = if self.details.one_in(3) && has_room { 2 } else { 1 };
        }
        (size, window)
    }

    /// A convolution's weight, and the window with its groups.
    fn weight<const N: usize>(
        &mut self,
        x: &Var,
        channels: usize,
        size: [usize; N],
        window: Window<N>,
    ) -> Option<(Var, Window<N>)> {
        let groups = self.form.pick(&[1, 1, channels, 2 - channels % 2]);
        let most = self.most_terms() / (count(&x.shape) * count(&size)).max(1);
        let outputs = groups * self.form.pick(&[1, 1, 2, 3, 9]).min(most.max(1));
        let shape = [&[outputs, channels / groups], &size[..]].concat();
        Some((self.twin(&shape, x.dtype)?, Window { groups, ..window }))
    }
}
