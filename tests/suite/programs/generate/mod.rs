//! Makes a program from a seed.
//!
//! A program repeats a body of random steps for some rounds. Each round has new numbers, and some also
//! have another size, other habits with their handles, or one step with other details. So the caches
//! meet graphs that are the same, and graphs that are nearly so.

#[macro_use]
mod call;
mod elementwise;
mod handles;
mod movement;
mod operands;
mod products;
mod rows;
mod training;

use super::model::Model;
use super::program::{Action, Name, Op, Statement};
use crate::harness::*;
use crate::reference::Array;
use call::Call;
use std::ops::Range;

pub struct Scale {
    /// What the sizes of axes are picked from.
    pub sizes: &'static [usize],
    /// The elements of a tensor: the fewest that a new one should have, and what all stay below.
    pub counts: Range<usize>,
    /// The length of the body.
    pub steps: Range<usize>,
    /// The most rounds.
    pub rounds: usize,
}

/// A tensor of the program.
#[derive(Clone)]
struct Var {
    name: Name,
    shape: Vec<usize>,
    dtype: DType,
}

/// What a round ends with, before its results are read.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Nothing,
    Gradients,
    Update,
    OptimizerStep,
}

struct Generator<'g> {
    scale: &'g Scale,
    /// It tells which types there are, and what random draws give.
    device: &'g Device,
    statements: Vec<Statement>,
    model: Model,

    /// The type of most sources.
    dtype: DType,
    /// The sizes of axes. With so few, many shapes agree.
    sizes: [usize; 3],
    place: usize,
    /// Chooses ops and operands, the same in every round.
    form: Rng,
    /// Chooses axes, activations and the like.
    details: Rng,
    /// Chooses what is held and what is read.
    habits: Rng,
    /// Chooses data and scalars, anew in every round.
    numbers: Rng,

    /// The operands that ops pick from.
    pool: Vec<Var>,
    /// Tensors that are only held, to be read later.
    held: Vec<Var>,
    /// The parameters and data sets, which last from round to round.
    lasting: Vec<operands::Lasting>,
    /// The tensors of this round that were tracked, and gradients that are yet to be used.
    kept: Vec<Name>,
    /// The optimizer and its parameters.
    optimizer: Option<(Name, Vec<Name>)>,
}

/// The program of a seed, and what it should compute. No size of its sources is above `longest`.
pub fn generate(
    seed: u64,
    scale: &Scale,
    longest: usize,
    device: &Device,
) -> (Vec<Statement>, Model) {
    use Ending::*;
    let mut plan = Rng::new(seed);
    let ending =
        plan.pick(&[Nothing, Nothing, Gradients, Gradients, Gradients, Update, OptimizerStep]);
    let ending = if plan.one_in(8) { OptimizerStep } else { ending };
    let rounds = match ending {
        OptimizerStep => scale.rounds,
        _ => 1 + plan.below(scale.rounds.div_ceil(2)),
    };
    let dtype = match ending {
        Nothing => plan.pick(&DType::ALL),
        _ => plan.pick(&[F32, F32, F32, F32, F64, F64, F16, BF16]),
    };
    let steps = scale.steps.start + plan.below(scale.steps.len());
    let size = |plan: &mut Rng| plan.pick(scale.sizes).min(longest);
    let [form, details, habits, numbers] = [(); 4].map(|()| plan.fork());
    let mut generator = Generator {
        scale,
        device,
        statements: Vec::new(),
        model: Model::new(device),
        dtype: if device.supports(dtype) { dtype } else { F32 },
        sizes: [(); 3].map(|()| size(&mut plan)),
        place: 0,
        form,
        details,
        habits,
        numbers,
        pool: Vec::new(),
        held: Vec::new(),
        lasting: Vec::new(),
        kept: Vec::new(),
        optimizer: None,
    };

    // Each step has streams of its own, so that a change to one leaves the others as they were.
    let mut body: Vec<[Rng; 3]> = (0..=steps).map(|_| [(); 3].map(|()| plan.fork())).collect();
    for _ in 0..rounds {
        for (place, streams) in body.iter().enumerate() {
            [generator.form, generator.details, generator.habits] = streams.clone();
            generator.place = place;
            if place < steps {
                generator.step()
            } else {
                generator.end_round(ending)
            }
            generator.drop_temporaries();
        }
        // A step is replayed only after one that was the same.
        match plan.below(if ending == OptimizerStep { 14 } else { 8 }) {
            0 => generator.sizes[plan.below(3)] = size(&mut plan),
            1 | 2 => body.iter_mut().for_each(|[_, _, habits]| *habits = plan.fork()),
            3..=5 => {
                let place = plan.below(body.len());
                body[place][1] = plan.fork();
            }
            _ => {}
        }
    }
    generator.place += 1;
    generator.end_program();
    (generator.statements, generator.model)
}

impl Generator<'_> {
    /// Adds a statement, unless the model refuses it.
    fn emit(&mut self, action: Action, operands: Vec<Name>) -> Option<Name> {
        let name = self.statements.len();
        let statement = Statement { name, action, operands, place: self.place };
        self.model.apply(&statement)?;
        self.statements.push(statement);
        Some(name)
    }

    /// The same for a statement that makes a tensor.
    fn define(&mut self, action: Action, operands: Vec<Name>) -> Option<Var> {
        let name = self.emit(action, operands)?;
        let Array { shape, dtype, .. } = &self.model.values[&name].array;
        Some(Var { name, shape: shape.clone(), dtype: *dtype })
    }

    fn record(&mut self, Call { op, operands }: Call) -> Option<Var> {
        self.define(Action::Op(op), operands)
    }

    fn step(&mut self) {
        match self.form.below(24) {
            0 if self.pool.len() > 1 => {
                let nth = self.form.below(self.pool.len());
                self.retire(nth);
            }
            1 if !self.pool.is_empty() => {
                for gradient in self.differentiate() {
                    let detached = self.define(Action::Detach, vec![gradient.1.name]);
                    self.pool.extend(detached);
                }
            }
            _ => drop(self.apply_op()),
        }
        if self.habits.one_in(12) {
            self.drop_temporaries();
            let some = self.pool.iter().chain(&self.held).filter(|_| self.habits.one_in(2));
            let names = some.map(|x| x.name).collect();
            self.check(names);
        }
    }

    fn apply_op(&mut self) -> Option<()> {
        let x = self.operand()?;
        let (is_given_up, has_sibling) = (!self.form.one_in(3), self.form.one_in(6));
        let form = self.form.clone();
        let result = self.op(&x)?;
        if has_sibling {
            // The same op with other details. Read apart, the two must not share a plan; read
            // together, they must not be merged.
            self.form = form;
            let sibling = self.op(&x);
            if !self.habits.one_in(3) {
                for y in [&x, &result].into_iter().chain(&sibling) {
                    self.check(vec![y.name]);
                }
            }
            self.pool.extend(sibling);
        }
        if let Some(nth) = self.pool.iter().position(|y| is_given_up && y.name == x.name) {
            self.retire(nth);
        }
        self.pool.push(result);
        Some(())
    }

    fn op(&mut self, x: &Var) -> Option<Var> {
        let mut call = match self.form.below(20) {
            0..=3 => self.unary(x),
            4..=8 => self.binary(x)?,
            _ if x.shape.is_empty() => call!(x => x.unsqueeze(0)),
            9..=11 => self.view(x),
            12 | 13 => self.rearrangement(x)?,
            14..=16 => self.over_rows(x)?,
            17 | 18 => self.product(x)?,
            _ => self.windowed(x)?,
        };
        call.op.is_in_no_grad = self.form.one_in(40);
        self.record(call).filter(|result| self.fits(&result.shape))
    }

    fn end_round(&mut self, ending: Ending) {
        match ending {
            Ending::Nothing => {}
            Ending::Gradients => {
                let gradients = self.differentiate();
                self.pool.extend(gradients.into_iter().map(|gradient| gradient.1));
            }
            Ending::Update => self.update(),
            Ending::OptimizerStep => drop(self.optimize()),
        }
        self.kept.clear();
        let results = std::mem::take(&mut self.pool).into_iter();
        let (now, later): (Vec<_>, Vec<_>) = results.partition(|_| !self.habits.one_in(6));
        self.held.extend(later);
        self.check_and_drop(now);
    }

    fn end_program(&mut self) {
        let mut rest = std::mem::take(&mut self.held);
        for param in self.params() {
            rest.extend(self.define(Action::Value, vec![param]));
        }
        self.check_and_drop(rest);
    }
}
