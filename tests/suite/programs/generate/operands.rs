//! What ops work on: earlier results, new tensors of every origin, and numbers.

use super::*;
use crate::reference::common_shape;

/// A parameter or a data set. The same step of a later round finds it again, if it wants the same.
pub struct Lasting {
    pub name: Name,
    key: Key,
}

#[derive(PartialEq)]
struct Key {
    place: usize,
    /// It tells apart the sources of one step.
    ticket: usize,
    shape: Vec<usize>,
    dtype: DType,
    is_param: bool,
}

pub fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// With few digits, for a listing to be read.
fn rounded(x: f64) -> f64 {
    (x * 1000.0).round() / 1000.0
}

impl Generator<'_> {
    pub(super) fn fits(&self, shape: &[usize]) -> bool {
        shape.len() <= 5 && count(shape) < self.scale.counts.end
    }

    pub(super) fn size(&mut self) -> usize {
        self.form.pick(&self.sizes)
    }

    /// An axis as a position and as ops take it, which is from either end.
    pub(super) fn axis(&mut self, x: &Var) -> (usize, isize) {
        let position = self.details.below(x.shape.len());
        (
            position,
            position as isize - if self.details.one_in(2) { x.shape.len() as isize } else { 0 },
        )
    }

    /// One of the choices that the device has.
    pub(super) fn dtype_among(&mut self, choices: &[DType]) -> DType {
        let supported: Vec<_> =
            choices.iter().copied().filter(|&x| self.device.supports(x)).collect();
        self.details.pick(&supported)
    }

    pub(super) fn between(&mut self, low: f64, high: f64) -> f64 {
        rounded(self.numbers.between(low, high))
    }

    /// A number above 0 that the type holds.
    pub(super) fn positive(&mut self, dtype: DType) -> f64 {
        if dtype.is_float() { self.between(0.5, 1.5) } else { 1.0 + self.numbers.below(5) as f64 }
    }

    /// Any number that the type holds; often one that a compiler is tempted to fold.
    pub(super) fn number(&mut self, dtype: DType) -> f64 {
        let is_signed = !matches!(dtype, U8 | U32 | Bool);
        let size = match dtype == Bool || self.numbers.one_in(4) {
            true => self.numbers.below(2) as f64,
            false => self.positive(dtype),
        };
        if is_signed && self.numbers.one_in(3) { -size } else { size }
    }

    pub(super) fn params(&self) -> Vec<Name> {
        self.lasting.iter().filter(|x| x.key.is_param).map(|x| x.name).collect()
    }

    /// Mostly the latest result.
    pub(super) fn operand(&mut self) -> Option<Var> {
        if self.pool.is_empty() || self.form.one_in(12) {
            let shape = self.new_shape();
            let x = self.source(&shape, self.dtype)?;
            self.pool.push(x);
        } else if self.form.one_in(3) {
            return Some(self.pool[self.details.below(self.pool.len())].clone());
        }
        self.pool.last().cloned()
    }

    fn new_shape(&mut self) -> Vec<usize> {
        let rank = self.form.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4]);
        let mut shape: Vec<usize> = (0..rank).map(|_| self.size()).collect();
        while !self.fits(&shape) {
            let longest = shape.iter_mut().max().expect("one number fits");
            *longest /= 2;
        }
        let Range { start: least, end: most } = self.scale.counts;
        if count(&shape) < least {
            let wanted = least + self.form.below((most - least) / 2);
            shape.insert(0, wanted.div_ceil(count(&shape)));
        }
        shape
    }

    /// A member of the pool whose shape suits, in this type, or else a new source of the given shape.
    pub(super) fn partner(
        &mut self,
        suits: &dyn Fn(&[usize]) -> bool,
        otherwise: &[usize],
        dtype: DType,
    ) -> Option<Var> {
        let suited: Vec<&Var> = self.pool.iter().filter(|x| suits(&x.shape)).collect();
        if self.form.one_in(if suited.len() > 1 { 4 } else { 2 }) || suited.is_empty() {
            let x = self.source(otherwise, dtype)?;
            self.pool.splice(..0, self.form.one_in(4).then(|| x.clone()));
            return Some(x);
        }
        let x = self.details.pick(&suited).clone();
        self.converted(&x, dtype)
    }

    pub(super) fn twin(&mut self, shape: &[usize], dtype: DType) -> Option<Var> {
        self.partner(&|other| other == shape, shape, dtype)
    }

    /// A tensor that broadcasts with all of `others`.
    pub(super) fn broadcast_partner(&mut self, others: &[&Var], dtype: DType) -> Option<Var> {
        let shape = others.iter().try_fold(Vec::new(), |all, x| common_shape(&all, &x.shape))?;
        let mut smaller = shape[self.form.below(shape.len() + 1) / 2..].to_vec();
        smaller.iter_mut().filter(|_| self.details.one_in(4)).for_each(|size| *size = 1);
        let most = self.scale.counts.end;
        let suits = |other: &[usize]| common_shape(&shape, other).is_some_and(|x| count(&x) < most);
        self.partner(&suits, &smaller, dtype)
    }

    pub(super) fn converted(&mut self, x: &Var, dtype: DType) -> Option<Var> {
        if x.dtype == dtype {
            Some(x.clone())
        } else {
            self.record(call!(x; dtype => x.cast(dtype)))
        }
    }

    /// The tensor if it has floats, and else its values as f32.
    pub(super) fn as_floats(&mut self, x: &Var) -> Option<Var> {
        self.converted(x, if x.dtype.is_float() { x.dtype } else { F32 })
    }

    /// The same for anything but bools.
    pub(super) fn as_numbers(&mut self, x: &Var) -> Option<Var> {
        self.converted(x, if x.dtype == Bool { I32 } else { x.dtype })
    }

    /// Integers below `bound`: uploaded, which the library knows to be in range, or computed.
    pub(super) fn indices(&mut self, bound: usize, shape: &[usize]) -> Option<Var> {
        let dtype = self.dtype_among(if bound < 128 { INTEGERS } else { &[I32, U32, I64] });
        let values = (0..count(shape)).map(|_| self.numbers.below(bound) as f64).collect();
        let last = bound as f64 - 1.0;
        match self.form.below(3) {
            0 => {
                let x = self.twin(shape, dtype)?;
                self.record(call!(x; last => x.clamp(0, last)))
            }
            _ => self.define(Action::Op(Op::data(values, shape, dtype)), Vec::new()),
        }
    }

    pub(super) fn source(&mut self, shape: &[usize], dtype: DType) -> Option<Var> {
        let ticket = self.form.below(1 << 30);
        let key = Key { place: self.place, ticket, shape: shape.to_vec(), dtype, is_param: false };
        let earlier =
            self.held.iter().rfind(|x| x.shape == shape && x.dtype == dtype).map(|x| x.name);
        let op = match self.form.below(20) {
            0 => self.full(shape, dtype),
            1 if dtype.is_float() => self.draws(shape, dtype),
            2 if dtype != Bool && count(shape) < 100 => self.range(shape, dtype),
            3 if !shape.is_empty() && count(shape) < 1000 => return self.batch(key),
            4 | 5 if earlier.is_some() => return self.define(Action::Detach, vec![earlier?]),
            6 | 7 if dtype.is_float() => {
                let x = self.source(shape, dtype)?;
                let tracked = self.define(Action::Track, vec![x.name])?;
                self.kept.push(tracked.name);
                return Some(tracked);
            }
            8..=17 if dtype.is_float() => {
                let param = self.lasting(Key { is_param: true, ..key })?;
                return self.define(Action::Value, vec![param]);
            }
            _ => self.data(shape, dtype),
        };
        self.define(Action::Op(op), Vec::new())
    }

    fn lasting(&mut self, key: Key) -> Option<Name> {
        if let Some(known) = self.lasting.iter().find(|known| known.key == key) {
            return Some(known.name);
        }
        let data = self.data(&key.shape, key.dtype);
        let mut name = self.emit(Action::Op(data), Vec::new())?;
        if key.is_param {
            name = self.emit(Action::Param, vec![name])?;
        }
        self.lasting.push(Lasting { name, key });
        Some(name)
    }

    /// Some rows of a data set, which are others in each round.
    fn batch(&mut self, mut key: Key) -> Option<Var> {
        let (rows, dtype) = (key.shape[0], key.dtype);
        key.shape[0] *= 9;
        let x = Var { shape: key.shape.clone(), name: self.lasting(key)?, dtype };
        let start = self.numbers.below(8 * rows + 1);
        let end = start + rows;
        self.record(call!(x; start, end => x.slice(0, start..end)))
    }

    /// Some data is coarse, so that it has ties and lands on kinks.
    fn data(&mut self, shape: &[usize], dtype: DType) -> Op {
        let is_coarse = self.numbers.one_in(4);
        let mut values = within(-2.0, 2.0, shape).draw(dtype, &mut self.numbers).values();
        if is_coarse {
            values.iter_mut().for_each(|x| *x = (*x * 2.0).round() / 2.0);
        } else if values.len() < 100 {
            values.iter_mut().for_each(|x| *x = rounded(*x));
        }
        Op::data(values, shape, dtype)
    }

    fn full(&mut self, shape: &[usize], dtype: DType) -> Op {
        let (shape, number) = (shape.to_vec(), self.number(dtype));
        let text = ("Tensor::full(shape, number, dtype)", arguments!(shape, number, dtype));
        let array = Array::new(&vec![number; count(&shape)], &shape, dtype);
        Op::source(text, array, move |device| Tensor::full(&shape, number, dtype, device))
    }

    fn range(&mut self, shape: &[usize], dtype: DType) -> Op {
        let (shape, start) = (shape.to_vec(), self.numbers.below(3) as f64);
        let step = if dtype.is_float() { 0.0625 } else { 1.0 };
        let values: Vec<f64> = (0..count(&shape)).map(|n| start + step * n as f64).collect();
        let end = start + step * values.len() as f64;
        let arguments = arguments!(start, end, step, dtype, shape);
        let text = ("Tensor::arange(start, end, step, dtype).reshape(shape)", arguments);
        Op::source(text, Array::new(&values, &shape, dtype), move |device| {
            Tensor::arange(start, end, step, dtype, device).reshape(&shape)
        })
    }

    /// The reference has no random stream. It is given what the same draw gives when it is read alone.
    fn draws(&mut self, shape: &[usize], dtype: DType) -> Op {
        let (shape, seed) = (shape.to_vec(), self.numbers.below(1000) as u64);
        let is_normal = self.details.one_in(2);
        let text = match is_normal {
            true => "{ device.set_seed(seed); Tensor::randn(shape, dtype) }",
            false => "{ device.set_seed(seed); Tensor::rand(shape, dtype) }",
        };
        let (arguments, sizes) = (arguments!(seed, shape, dtype), shape.clone());
        let draw = move |device: &Device| {
            device.set_seed(seed);
            (if is_normal { Tensor::randn } else { Tensor::rand })(&sizes, dtype, device)
        };
        Op::source((text, arguments), Array::new(&read(&draw(self.device)), &shape, dtype), draw)
    }
}
