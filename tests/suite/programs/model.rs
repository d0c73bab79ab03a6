//! What a program should compute, according to the reference.
//!
//! It refuses a statement whose result it does not know closely, such as the rounding of a sum that is
//! next to a tie. So every value of a program is finite, and every comparison can fail.

use super::program::{Action, Name, Op, Statement};
use crate::harness::*;
use crate::reference::optimizers::{Member, Settings};
use crate::reference::{self, Array};
use std::collections::{BTreeMap, BTreeSet};

/// Floats stay so small that their products fit f16, mostly.
const LARGEST: f64 = 200.0;
/// The reference bounds an op by its values at the ends of each operand's range, which must be short.
const LARGEST_ERROR: f64 = 0.25;

pub struct Value {
    pub array: Array,
    /// The parameters and tracked tensors that its gradient reaches. `None` if it cannot be
    /// differentiated: it is from before an update, or a gradient itself.
    pub leaves: Option<BTreeSet<Name>>,
}

pub struct Model {
    /// The types that the device has.
    dtypes: Vec<DType>,
    /// The names that can still be used.
    pub live: BTreeSet<Name>,
    /// Every tensor that there has been.
    pub values: BTreeMap<Name, Value>,
    /// The present values of parameters, and the tensors that were tracked.
    leaves: BTreeMap<Name, Array>,
    gradients: BTreeMap<Name, BTreeMap<Name, Array>>,
    optimizers: BTreeMap<Name, (Settings, BTreeMap<Name, Member>)>,
}

impl Model {
    /// It ends the use of this thread's earlier models for anything but their values.
    pub fn new(device: &Device) -> Self {
        reference::forget_history();
        let dtypes = DType::ALL.into_iter().filter(|&dtype| device.supports(dtype)).collect();
        let (live, values, leaves, gradients, optimizers) = Default::default();
        Self { dtypes, live, values, leaves, gradients, optimizers }
    }

    /// `None` if a statement is refused.
    pub fn of(statements: &[Statement], device: &Device) -> Option<Self> {
        let mut model = Self::new(device);
        statements.iter().try_for_each(|statement| model.apply(statement))?;
        Some(model)
    }

    /// `None` if the statement is refused, which changes nothing.
    pub fn apply(&mut self, statement: &Statement) -> Option<()> {
        let &Statement { name, ref action, ref operands, .. } = statement;
        require(operands.iter().all(|operand| self.live.contains(operand)))?;
        let first = || Some(self.values.get(&operands[0])?.array.detach());
        match action {
            Action::Op(op) => self.op(name, op, operands)?,
            Action::Detach => self.define(name, first()?, Some([].into()))?,
            Action::Track | Action::Param => {
                let leaf = first()?.requires_grad();
                if matches!(action, Action::Track) {
                    self.define(name, leaf.clone(), Some([name].into()))?;
                }
                self.leaves.insert(name, leaf);
            }
            Action::Value => {
                self.define(name, self.leaves[&operands[0]].clone(), Some([operands[0]].into()))?;
            }
            Action::Backward => self.backward(name, operands)?,
            Action::Gradient => {
                let gradient = self.gradients.get(&operands[0])?.get(&operands[1])?;
                self.define(name, gradient.clone(), None)?;
            }
            Action::Optimizer(settings) => {
                let member = |param: &Name| (*param, Member::new(self.leaves[param].clone()));
                self.optimizers.insert(name, (*settings, operands.iter().map(member).collect()));
            }
            &Action::Step { rate } => self.step(operands[0], operands[1], rate)?,
            Action::Update => {
                let next = |pair: &[Name]| (pair[0], self.values[&pair[1]].array.clone());
                self.update(operands.chunks(2).map(next).collect());
                self.live.retain(|name| operands.chunks(2).all(|pair| pair[1] != *name));
            }
            Action::Check => {}
            Action::Drop => self.live.retain(|name| !operands.contains(name)),
        }
        self.live.extend(action.makes_something().then_some(name));
        Some(())
    }

    fn define(&mut self, name: Name, array: Array, leaves: Option<BTreeSet<Name>>) -> Option<()> {
        require(self.dtypes.contains(&array.dtype) && is_known(&array))?;
        self.values.insert(name, Value { array, leaves });
        Some(())
    }

    fn op(&mut self, name: Name, op: &Op, operands: &[Name]) -> Option<()> {
        let values = || operands.iter().map(|operand| &self.values[operand]);
        let arrays: Vec<Array> = values().map(|value| value.array.clone()).collect();
        if let Some((bound, indices)) = op.bound.zip(arrays.last()) {
            require(indices.values().iter().all(|index| (0.0..bound as f64).contains(index)))?;
        }
        let result = (op.on_arrays)(&arrays);
        if op.is_in_no_grad || !result.dtype.is_float() {
            return self.define(name, result.detach(), Some([].into()));
        }
        let leaves = values().try_fold([].into(), |all, value| Some(&all | value.leaves.as_ref()?));
        self.define(name, result, leaves)
    }

    fn backward(&mut self, name: Name, operands: &[Name]) -> Option<()> {
        let Value { array: result, leaves } = &self.values[&operands[0]];
        let leaves = leaves.as_ref().filter(|leaves| !leaves.is_empty())?;
        let upstream = match operands.get(1) {
            Some(upstream) => self.values[upstream].array.clone(),
            None => Array::new(&[1.0], &[], result.dtype),
        };
        require((&upstream.shape, upstream.dtype) == (&result.shape, result.dtype))?;
        let arrays: Vec<Array> = leaves.iter().map(|leaf| self.leaves[leaf].clone()).collect();
        let gradients = leaves.iter().copied().zip(result.gradients(&upstream, &arrays));
        self.gradients.insert(name, gradients.collect());
        Some(())
    }

    fn step(&mut self, optimizer: Name, pass: Name, rate: f64) -> Option<()> {
        let (settings, members) = self.optimizers.get_mut(&optimizer)?;
        let (mut params, mut moved, mut gradients) = (Vec::new(), Vec::new(), Vec::new());
        for (param, gradient) in self.gradients.get(&pass)? {
            let Some(mut member) = members.get(param).cloned() else { continue };
            member.value = self.leaves[param].clone();
            params.push(*param);
            moved.push(member);
            gradients.push(gradient);
        }
        require(!moved.is_empty() && gradients.iter().all(|gradient| is_known(gradient)))?;
        settings.step(rate, &mut moved, &gradients);
        require(moved.iter().all(|member| is_known(&member.value)))?;

        let next = params.iter().copied().zip(moved.iter().map(|member| member.value.clone()));
        let next = next.collect();
        members.extend(params.into_iter().zip(moved));
        self.live.remove(&pass);
        self.update(next);
        Some(())
    }

    fn update(&mut self, next: Vec<(Name, Array)>) {
        self.leaves.extend(next.iter().map(|(param, array)| (*param, array.requires_grad())));
        self.gradients.clear();
        for value in self.values.values_mut() {
            value.leaves.take_if(|leaves| !leaves.is_empty());
        }
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn is_known(array: &Array) -> bool {
    let (largest, error) =
        if array.dtype.is_float() { (LARGEST, LARGEST_ERROR) } else { (INF, 0.0) };
    let is_close = |(n, value): (usize, &f64)| value.abs() < largest && array.error(n) <= error;
    array.values().iter().enumerate().all(is_close)
}
