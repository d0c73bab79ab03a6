//! How far each node moves from its base value when a variable does.
//!
//! The replay carries these finite changes rather than the moved values. That holds a rounding's
//! offset by passing the change on as it is, and it keeps a small change from being lost in a large
//! sum: only the curved ops subtract two values, and only where their operand moved.

use super::batch::{self, Argument, aligned, stacked};
use super::branches::{self, Side};
use super::paths::{Link, Paths};
use super::record::Reverse;
use super::replay::Replay;
use crate::ops::map;
use crate::tensor::Term;
use crate::tensor::shape::AxisSet;
use crate::trace::Node;
use crate::{Activation, DType, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Op;
use fusegrad_kernels::ir::Fold;
use std::cell::Cell;

/// The relative error that a noisy replay gives the operands and results of curved ops.
const VALUE_NOISE: f64 = 8.0 * f64::EPSILON;

/// A function to take differences of.
pub struct Function<'r> {
    pub replay: &'r Replay<'r>,
    pub reverse: &'r Reverse<usize>,
    pub paths: Paths<'r>,
    /// For each link, whether the output's change comes from it.
    is_needed: Vec<bool>,
    /// For each node, whether the backward pass used its own rule, and not a custom one around it.
    is_ruled: Vec<bool>,
    /// The relative error of a slope: the rules' constants are rounded to the types that they serve.
    slope_noise: f64,
}

/// What varies between replays of the same changes.
#[derive(Clone, Copy)]
pub struct Manner<'m> {
    /// For the kinks inside custom rules, whose gradient there may be that of either side.
    pub side: Side,
    /// For each member of the batch, 1 to add random errors as large as rounding could make, or 0.
    pub noise: Option<&'m Tensor>,
}

impl Manner<'_> {
    pub const PLAIN: Self = Self { side: Side::Stated, noise: None };
}

/// What a function holds still.
#[derive(Default)]
pub struct Held {
    pub roundings: usize,
    pub kinks: usize,
    /// Those of the kinks that are inside custom rules.
    pub open_kinks: usize,
}

impl<'r> Function<'r> {
    pub fn new(replay: &'r Replay<'r>, reverse: &'r Reverse<usize>, paths: Paths<'r>) -> Self {
        let nodes = &replay.trace.nodes;
        let mut is_ruled = vec![false; nodes.len()];
        reverse.transfers.iter().for_each(|transfer| is_ruled[transfer.result] = true);
        let is_narrow = nodes.iter().any(|node| node.dtype.is_float() && node.dtype != DType::F64);
        let slope_noise = if is_narrow { f32::EPSILON.into() } else { VALUE_NOISE };
        Self {
            replay,
            reverse,
            is_needed: paths.leading_to(reverse.output),
            paths,
            is_ruled,
            slope_noise,
        }
    }

    /// The links that the output's change comes from, but for the variables'.
    fn links(&self) -> impl Iterator<Item = (usize, &Link)> {
        let links = self.paths.links.iter().enumerate();
        links.filter(|&(number, link)| self.is_needed[number] && !link.operands.is_empty())
    }

    pub fn held(&self) -> Result<Held> {
        let (mut held, mut counts, mut is_open) = (Held::default(), Vec::new(), Vec::new());
        for (_, link) in self.links() {
            let node = &self.replay.trace.nodes[link.node];
            if branches::is_rounding(self.replay, node) {
                held.roundings += node.shape.iter().product::<usize>();
            }
            if let Some(on_kinks) = branches::on_kinks(self.replay, link.node)? {
                counts.push(on_kinks.sum(..).reshape([1]));
                is_open.push(!self.is_ruled[link.node]);
            }
        }
        if !counts.is_empty() {
            for (count, is_open) in
                Tensor::concat(counts, 0).to_vec::<i64>()?.into_iter().zip(is_open)
            {
                held.kinks += count as usize;
                held.open_kinks += if is_open { count as usize } else { 0 };
            }
        }
        Ok(held)
    }

    /// For a batch of changes of the node `variable`, those of each target that changes.
    pub fn changes(
        &self,
        variable: usize,
        batch: Tensor,
        manner: Manner,
        targets: &[usize],
    ) -> Result<Vec<Option<Tensor>>> {
        let (size, nodes) = (batch.shape()?[0], &self.replay.trace.nodes);
        let mut changes = vec![None; self.paths.links.len()];
        changes[self.paths.link_of[variable].expect("paths start at the variables")] = Some(batch);
        let draws = Cell::new(0);
        for (number, link) in self.links() {
            let operands: Vec<Option<&Tensor>> =
                link.operands.iter().map(|&operand| changes[operand?].as_ref()).collect();
            if operands.iter().all(Option::is_none) {
                continue;
            }
            let (replay, node, noise) = (self.replay, &nodes[link.node], manner.noise);
            let of = Operands { replay, node, changes: operands, size, noise, draws: &draws };
            let side = if self.is_ruled[link.node] { Side::Stated } else { manner.side };
            let change = of.result_change(&replay.values[link.node], side)?;
            let change = change.broadcast_to(stacked(size, &node.shape));
            changes[number] = Some(of.shaken(change, self.slope_noise)?.check()?);
        }
        Ok(targets.iter().map(|&target| changes[self.paths.link_of[target]?].clone()).collect())
    }
}

/// An op's operands: their base values, and a batch of changes for some.
pub struct Operands<'o> {
    pub replay: &'o Replay<'o>,
    pub node: &'o Node,
    changes: Vec<Option<&'o Tensor>>,
    size: usize,
    noise: Option<&'o Tensor>,
    /// Counts the random tensors of this replay, which leaves the device's own stream alone.
    draws: &'o Cell<u32>,
}

impl Operands<'_> {
    pub fn value(&self, position: usize) -> Result<Tensor> {
        self.replay.operand(self.node.inputs[position])
    }

    /// An operand's changes, which broadcast against the result's.
    pub fn change(&self, position: usize) -> Tensor {
        match self.changes[position] {
            Some(change) => Tensor::carrying(aligned(change, self.node.shape.len())),
            None => Tensor::zeros([], DType::F64, &self.replay.device),
        }
    }

    fn result_change(&self, result: &Tensor, side: Side) -> Result<Tensor> {
        match self.node.kind {
            Kind::Map(op) => match branches::change(op, self, side)? {
                Some(change) => Ok(change),
                None => self.elementwise(op, result),
            },
            Kind::Matmul => self.product(Tensor::matmul, |a, db| a.matmul(db)),
            Kind::Reduce(Fold::Max | Fold::Min, axes) => {
                let shares = branches::shares(&self.value(0)?, result, AxisSet(axes), side)?;
                let terms =
                    [Argument::Batch(shares.times(self.changes[0].expect("it is the only one")))];
                let shape = stacked(self.size, &self.node.shape);
                let sum = Kind::Reduce(Fold::Sum, axes << 1);
                batch::record(sum, &terms, shape, DType::F64, &self.replay.device)
            }
            Kind::Reduce(Fold::Sum, _)
            | Kind::View(_)
            | Kind::Unslice { .. }
            | Kind::Concat(_)
            | Kind::Scan(_)
            | Kind::Gather(_)
            | Kind::ScatterAdd(_) => self.linear(),
            Kind::Stored { .. } | Kind::Position | Kind::CheckIndex(_) | Kind::Order { .. } => {
                unreachable!("it does not take floats to floats")
            }
            Kind::Softmax(_) | Kind::SoftmaxGradient(_) => unreachable!("a trace has its parts"),
            Kind::Custom(_) | Kind::CustomOutput(_) => unreachable!("it is never replayed"),
        }
    }

    /// The op itself, applied to the changes.
    fn linear(&self) -> Result<Tensor> {
        let argument = |(position, change): (usize, &Option<&Tensor>)| {
            Ok(match change {
                Some(change) => Argument::Batch(Tensor::clone(change)),
                None => match self.value(position)? {
                    value if value.dtype()?.is_float() => Argument::Shared(value.zeros_like()),
                    indices => Argument::Shared(indices),
                },
            })
        };
        let arguments: Vec<Argument> =
            self.changes.iter().enumerate().map(argument).collect::<Result<_>>()?;
        batch::apply(self.node, &arguments, self.size, &self.replay.device)
    }

    fn elementwise(&self, op: Op, result: &Tensor) -> Result<Tensor> {
        use Activation::{Cos, Neg, Round, Sin, Tan};
        // A zero on either side outweighs what is not finite on the other.
        let product = || self.product(|da, b| da.times(b), |a, db| a.ne(0).select(db.times(a), 0));
        Ok(match op {
            Op::Cast | Op::Activation(Round) => self.change(0),
            Op::Add | Op::Sub | Op::Activation(Neg) => self.linear()?,
            Op::Mul | Op::ChainMul => product()?,
            Op::MulAdd => product()? + self.change(2),
            Op::Div | Op::ChainDiv => {
                let (da, db) = (self.change(0), self.change(1));
                (da - db.times(result)).over(self.value(1)? + db)
            }
            Op::Activation(periodic @ (Sin | Cos | Tan)) => {
                // Whole turns come off first, or a small step would not move a huge angle.
                let angle = (self.value(0)? * 0.5).tan().atan() * 2;
                let moved = self.shaken_if_moved(&angle + self.change(0))?;
                self.shaken_if_moved(moved.apply(periodic))? - angle.apply(periodic)
            }
            _ => self.difference(result, |moved| {
                map(op, &moved.iter().map(Term::Tensor).collect::<Vec<_>>())
            })?,
        })
    }

    /// (a + da)(b + db) − ab = da·(b + db) + a·db.
    fn product(
        &self,
        by_first: impl Fn(&Tensor, &Tensor) -> Tensor,
        by_second: impl Fn(&Tensor, &Tensor) -> Tensor,
    ) -> Result<Tensor> {
        let (a, b, da, db) = (self.value(0)?, self.value(1)?, self.change(0), self.change(1));
        Ok(match self.changes[..] {
            [Some(_), Some(_), ..] => by_first(&da, &(b + &db)) + by_second(&a, &db),
            [None, Some(_), ..] => by_second(&a, &db),
            _ => by_first(&da, &b),
        })
    }

    /// `f` of the moved operands, less `base`, which is `f` of their base values.
    pub fn difference(
        &self,
        base: &Tensor,
        f: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let moved = |position: usize| match self.changes[position] {
            Some(_) => self.shaken_if_moved(self.value(position)? + self.change(position)),
            None => self.value(position),
        };
        let moved: Vec<Tensor> = (0..self.changes.len()).map(moved).collect::<Result<_>>()?;
        let value = self.shaken_if_moved(f(&moved)?)?;
        // An infinity that stays has not changed.
        Ok(value.eq(base).select(0, &value - base))
    }

    /// Elements whose operands did not move are computed as at the base point, and have no noise.
    fn shaken_if_moved(&self, batch: Tensor) -> Result<Tensor> {
        if self.noise.is_none() {
            return Ok(batch);
        }
        let moves = (0..self.changes.len()).map(|position| self.change(position).ne(0));
        let has_moved = moves.reduce(|a, b| a | b).expect("ops have operands");
        Ok(has_moved.select(self.shaken(batch.clone(), VALUE_NOISE)?, batch))
    }

    /// The batch with random relative errors of up to `error`, in the members that are to be noisy.
    fn shaken(&self, batch: Tensor, error: f64) -> Result<Tensor> {
        let Some(noise) = self.noise else { return Ok(batch) };
        let (shape, device) = (stacked(self.size, &self.node.shape), &self.replay.device);
        let key = [self.draws.replace(self.draws.get() + 1); 2];
        let uniform = Tensor::positions(&shape, device)?.drawn(Op::Uniform, key, DType::F64)?;
        let errors = uniform.mul_add(2.0 * error, -error) * aligned(noise, self.node.shape.len())?;
        Ok(batch * (errors + 1))
    }
}
