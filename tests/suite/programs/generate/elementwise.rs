//! Elementwise ops. Those with a pole or a limited domain are kept away from it.

use super::*;

impl Generator<'_> {
    pub(super) fn unary(&mut self, x: &Var) -> Call {
        let (number, positive) = (self.number(x.dtype), self.positive(x.dtype));
        let (is_float, low) = (x.dtype.is_float(), number.min(0.0));
        match self.form.below(26) {
            0..=3 => {
                let dtype = self.dtype_among(&[&DType::ALL[..], &[F32, F32, F64, F16]].concat());
                call!(x; dtype => x.cast(dtype))
            }
            4..=14 if x.dtype == Bool => call!(x => !x, like x ^ 1),
            _ if x.dtype == Bool => call!(x => x.select(2.5, -1.0), like x.cast(F32) * 3.5 - 1.0),
            4 => call!(x; number => x * number),
            5 => call!(x; number => number - x),
            6 => call!(x; positive => x / positive),
            7 => call!(x; low, positive => x.clamp(low, positive)),
            8 => call!(x; number => x.maximum(number)),
            9 => call!(x; number => x.ge(number)),
            10 => {
                let exponent = self.numbers.below(4) as f64;
                call!(x; exponent => x.pow(exponent))
            }
            11 if is_float => call!(x; number => x.leaky_relu(number)),
            12 if is_float => call!(x; number => x.elu_with(number)),
            13 if is_float => {
                let scale = self.between(0.1, 0.5);
                call!(x; scale => (x / scale).apply(Activation::Round).clamp(-4, 3) * scale)
            }
            14 if is_float => call!(x => x.sign().with_surrogate([x], |[x]| x.tanh()),
                like x.apply(Activation::Sign).with_gradient_of(&x.tanh())),
            15 if is_float => {
                call!(x; number => x.relu().with_backward([x], move |_, g| [g * number]),
                like x.relu().with_gradient_of(&(x * number)))
            }
            _ => self.activation(x, positive),
        }
    }

    fn activation(&mut self, x: &Var, positive: f64) -> Call {
        use Activation::{Log, Recip, Rsqrt, Sqrt, Tan};
        match self.details.pick(&Activation::ALL) {
            f @ (Log | Recip | Rsqrt | Sqrt) => {
                call!(x; f, positive => (x.abs() + positive).apply(f))
            }
            f @ Tan => call!(x; f => x.tanh().apply(f)),
            f => call!(x; f => x.apply(f)),
        }
    }

    pub(super) fn binary(&mut self, x: &Var) -> Option<Call> {
        let y = self.broadcast_partner(&[x], x.dtype)?;
        let (x, y) = if self.details.one_in(3) { (&y, x) } else { (x, &y) };
        let (number, positive) = (self.number(x.dtype), self.positive(x.dtype));
        let is_float = x.dtype.is_float();
        Some(match self.form.below(20) {
            0 | 1 => self.comparison(x, y),
            2 | 3 => {
                let mask = match self.form.one_in(2) {
                    true => self.broadcast_partner(&[x, y], Bool)?,
                    false => {
                        let comparison = self.comparison(x, y);
                        self.record(comparison)?
                    }
                };
                call!(mask, x, y => mask.select(x, y))
            }
            choice if x.dtype == Bool || (!is_float && choice < 8) => match self.details.below(3) {
                0 => call!(x, y => x & y),
                1 => call!(x, y => x | y),
                _ => call!(x, y => x ^ y),
            },
            4 => call!(x, y; positive => (x.abs() + positive).pow(y.tanh())),
            5 | 6 => call!(x, y; positive => x / (y.abs() + positive)),
            8 if !is_float => call!(x, y => x / y.clamp(1, 9)),
            9 => call!(x, y; number => x.mul_add(number, y)),
            10 => {
                let z = self.broadcast_partner(&[x, y], x.dtype)?;
                match self.details.one_in(2) {
                    true => call!(x, y, z => x.mul_add(y, z)),
                    false => call!(x, y, z => x.clamp(y, z)),
                }
            }
            _ => match self.details.below(9) {
                0..=2 => call!(x, y => x + y),
                3 => call!(x, y => x - y),
                4..=6 => call!(x, y => x * y),
                7 => call!(x, y => x.maximum(y)),
                _ => call!(x, y => x.minimum(y)),
            },
        })
    }

    fn comparison(&mut self, x: &Var, y: &Var) -> Call {
        match self.details.below(6) {
            0 => call!(x, y => x.eq(y)),
            1 => call!(x, y => x.ne(y)),
            2 => call!(x, y => x.lt(y)),
            3 => call!(x, y => x.le(y)),
            4 => call!(x, y => x.gt(y)),
            _ => call!(x, y => x.ge(y)),
        }
    }
}
