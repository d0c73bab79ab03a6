//! Random programs whose results are fully specified, and values to run them on.

use fastrand::Rng;
use fusegrad_kernels::DType;
use fusegrad_kernels::cpu::routine::{Read, Spec, Write};
use fusegrad_kernels::ir::{Binary, Builder, Fold, Instr, Ty, Val};

/// What the programs are made of.
#[derive(Clone, Copy)]
pub struct Recipe {
    pub dtypes: &'static [DType],
    pub max_operands: usize,
    pub max_steps: usize,
}

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// The bits of an ordinary value, a special one, or any at all.
pub fn value(rng: &mut Rng, ty: Ty) -> u64 {
    const FLOATS: [f64; 18] = [
        0.0,
        0.5,
        1.0,
        1.5,
        2.0,
        2.5,
        0.49999997,
        6e-8,
        1e-40,
        1e-310,
        65504.0,
        65520.0,
        8388609.0,
        2147483648.0,
        4294967040.0,
        3e38,
        f64::INFINITY,
        f64::NAN,
    ];
    /// Rounds to another f32 by way of f64 than directly.
    const NEARLY_A_TIE: i64 = (1 << 60) + (1 << 36) + 1;
    const INTEGERS: [i64; 9] = [
        0,
        255,
        (1 << 24) + 1,
        (1 << 31) - 1,
        1 << 31,
        (1 << 53) + 1,
        NEARLY_A_TIE,
        i64::MAX,
        i64::MIN,
    ];
    let sign = pick(rng, &[1, -1]);
    match (ty, rng.u8(..8)) {
        (Ty::Bool, _) => rng.bool().into(),
        (Ty::F64 | Ty::I64, 0) => rng.u64(..),
        (_, 0) => rng.u32(..).into(),
        (Ty::F32 | Ty::F64, 1) => ty.float_bits(pick(rng, &FLOATS) * sign as f64),
        (_, 1) => ty.integer_bits(pick(rng, &INTEGERS).wrapping_mul(sign)),
        (Ty::F32 | Ty::F64, 2) => ty.float_bits((rng.i64(..) >> rng.u8(..64)) as f64 + 0.75),
        (_, 2) => ty.integer_bits(rng.i64(..) >> rng.u8(..64)),
        (Ty::F32 | Ty::F64, 3..6) => ty.float_bits(rng.f64() * 8.0 - 4.0),
        _ => ty.integer_bits(rng.i64(-4..=4)),
    }
}

/// A spec and its arguments.
pub fn spec(rng: &mut Rng, recipe: Recipe) -> (Spec, Vec<u64>) {
    let builder = Builder::default();
    let mut generator =
        Generator { rng, recipe, builder: &builder, values: Vec::new(), scalars: Vec::new() };
    let reads =
        (0..generator.rng.usize(..=recipe.max_operands)).map(|_| generator.input()).collect();
    for _ in 0..generator.rng.usize(..=recipe.max_steps) {
        let value = generator.step();
        generator.values.push(value);
    }
    let outputs = 0..generator.rng.usize(1..=recipe.max_operands);
    let writes = outputs.map(|_| generator.output()).collect();
    let scalars = generator.scalars;
    (Spec { program: builder.finish(), reads, writes }, scalars)
}

struct Generator<'a> {
    rng: &'a mut Rng,
    recipe: Recipe,
    builder: &'a Builder,
    values: Vec<Val<'a>>,
    scalars: Vec<u64>,
}

impl<'a> Generator<'a> {
    fn input(&mut self) -> Read {
        self.values.push(self.builder.load(pick(self.rng, self.recipe.dtypes)));
        pick(self.rng, &[Read::Dense, Read::Dense, Read::Dense, Read::Splat])
    }

    fn output(&mut self) -> Write {
        let dtype = pick(self.rng, self.recipe.dtypes);
        let x = self.operand(dtype.ty());
        let fold = pick(self.rng, &[Fold::Sum, Fold::Max, Fold::Min]);
        let writes = [Write::Dense, Write::Stream, Write::Fold(fold), Write::Accumulate(fold)];
        let write = match pick(self.rng, &writes) {
            Write::Fold(_) | Write::Accumulate(_) if dtype.size() < 4 => Write::Dense,
            write => write,
        };
        let exact = match dtype {
            DType::F16 => x.round_to_f16(),
            DType::BF16 => (without_nan(x).bitcast(Ty::U32) & 0xffff_0000).bitcast(Ty::F32),
            DType::U8 => x & 255,
            DType::I8 => (x << 24).binary(Binary::ShiftRightSigned, 24),
            // Small integers have the same sum in any order.
            DType::F32 | DType::F64 if write == Write::Fold(Fold::Sum) => {
                x.at_least(-99.0).at_most(99.0).round()
            }
            _ => x,
        };
        self.builder.store(exact, dtype);
        write
    }

    fn ty(&mut self) -> Ty {
        pick(self.rng, self.recipe.dtypes).ty()
    }

    /// Mostly a recent value, so that chains grow long; else an old one, so that many stay live.
    fn operand(&mut self, ty: Ty) -> Val<'a> {
        let reach = pick(self.rng, &[0, 1, 1, 2, 4, 16, usize::MAX]);
        let recent = self.values.iter().rev().filter(|value| value.ty() == ty).take(reach);
        let candidates: Vec<_> = recent.copied().collect();
        self.rng.choice(candidates).unwrap_or_else(|| self.uniform(ty))
    }

    fn uniform(&mut self, ty: Ty) -> Val<'a> {
        let bits = value(self.rng, ty);
        if self.rng.bool() {
            return self.builder.bits(ty, bits);
        }
        self.scalars.push(bits);
        self.builder.push(Instr::Scalar(self.scalars.len() as u32 - 1), ty)
    }

    fn step(&mut self) -> Val<'a> {
        let ty = self.ty();
        let [a, b, c] = [(); 3].map(|()| self.operand(ty));
        match (ty, self.rng.u8(..12)) {
            (_, 0) => self.operand(Ty::Bool).select(a, b),
            (_, 1) => self.comparison().select(a, b),
            (_, 2) => self.comparison().select(a, 0),
            (Ty::Bool, 3) => !a,
            (Ty::Bool, 4) => (a & self.comparison()).rarely(),
            (Ty::Bool, 5..8) => self.comparison(),
            (Ty::Bool, _) => a.binary(pick(self.rng, &[Binary::And, Binary::Or, Binary::Xor]), b),
            (_, 3) => self.conversion(a),
            (Ty::F32 | Ty::F64, _) => self.float_step(a, b, c),
            _ => self.integer_step(a, b),
        }
    }

    fn comparison(&mut self) -> Val<'a> {
        let ty = self.ty();
        let (a, b) = (self.operand(ty), self.operand(ty));
        match self.rng.u8(..4) {
            _ if ty == Ty::Bool => a,
            0 => a.eq(b),
            1 => a.ne(b),
            2 => a.lt(b),
            _ => a.le(b),
        }
    }

    fn conversion(&mut self, a: Val<'a>) -> Val<'a> {
        let to = self.ty();
        if to == Ty::Bool {
            return a;
        }
        if to.dtype().size() == a.ty().dtype().size() && self.rng.bool() {
            return without_nan(a).bitcast(to);
        }
        convert_in_range(a, to)
    }

    fn float_step(&mut self, a: Val<'a>, b: Val<'a>, c: Val<'a>) -> Val<'a> {
        use Binary::*;
        match self.rng.u8(..20) {
            0 => -a,
            1 => a.abs(),
            2 => a.abs().sqrt(),
            3 => pick(self.rng, &[Val::round, Val::floor, Val::ceil, Val::sqrt][..])(a),
            4 if a.ty() == Ty::F32 => a.round_to_f16(),
            5 => a.abs().gt(3.99).rarely().select(b / c, a),
            6 => (-a).mul_add(b, c),
            7 => a.mul_add(b, -c),
            8 => a.mul_add(-b, -c),
            9 => a.is_nan().select(b, a),
            10..13 => a.mul_add(b, c),
            _ => a.binary(pick(self.rng, &[Add, Sub, Mul, Div, Min, Max]), b),
        }
    }

    fn integer_step(&mut self, a: Val<'a>, b: Val<'a>) -> Val<'a> {
        use Binary::*;
        if self.rng.u8(..4) > 0 {
            return a.binary(pick(self.rng, &[Add, Sub, Mul, Min, Max, And, Or, Xor]), b);
        }
        let last_bit = a.ty().dtype().size() as i64 * 8 - 1;
        let count =
            if self.rng.bool() { b & last_bit } else { a.constant(self.rng.i64(0..=last_bit)) };
        let signed = if a.ty() == Ty::I32 { ShiftRightSigned } else { ShiftRight };
        a.binary(pick(self.rng, &[ShiftLeft, ShiftRight, signed]), count)
    }
}

/// Keeps a NaN's payload, which is unspecified, from showing in an integer.
fn without_nan(x: Val<'_>) -> Val<'_> {
    if x.ty().is_float() { x.eq(x).select(x, 3.0) } else { x }
}

/// Converts `x`, or a stand-in where the result would be unspecified.
pub fn convert_in_range(x: Val<'_>, to: Ty) -> Val<'_> {
    match to.dtype().integer_range() {
        Some((low, high)) if x.ty().is_float() => {
            (x.gt(low as f64 - 1.0) & x.lt(high)).select(x, 1.5).convert(to)
        }
        _ => x.convert(to),
    }
}
