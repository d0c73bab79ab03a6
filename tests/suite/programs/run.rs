//! Runs a program on tensors, and compares what it reads with the model.

use super::model::{Model, Value};
use super::program::{Action, Name, Statement};
use crate::activations::lost_to_flushing;
use crate::harness::*;
use crate::reference::optimizers::{Rule, Settings};
use anyhow::{Context, ensure};
use fusegrad::optim::{self, Stepper};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Gives how many elements were compared. A wrong value, an error, a panic and a leak are failures.
pub fn run(statements: &[Statement], model: &Model, device: &Device) -> anyhow::Result<usize> {
    let run_all = || {
        let mut machine = Machine::default();
        for statement in statements {
            machine
                .execute(statement, model, device)
                .with_context(|| format!("at `{statement}`"))?;
        }
        anyhow::Ok(machine.compared)
    };
    let compared = catch_unwind(AssertUnwindSafe(run_all)).ok().context("it panics")??;
    let fusegrad::Stats { graph_nodes, bytes_in_use, .. } = device.stats();
    ensure!(graph_nodes + bytes_in_use == 0, "{graph_nodes} nodes and {bytes_in_use} bytes leak");
    Ok(compared)
}

#[derive(Default)]
struct Machine {
    tensors: BTreeMap<Name, Tensor>,
    params: BTreeMap<Name, Param>,
    gradients: BTreeMap<Name, Gradients>,
    optimizers: BTreeMap<Name, Box<dyn Optimizer>>,
    compared: usize,
}

impl Machine {
    fn execute(&mut self, line: &Statement, model: &Model, device: &Device) -> anyhow::Result<()> {
        let &Statement { name, ref action, ref operands, .. } = line;
        let tensor = |nth: usize| &self.tensors[&operands[nth]];
        let tensors = || (0..operands.len()).map(tensor);
        let result = match action {
            Action::Op(op) => {
                let apply = || (op.on_tensors)(&tensors().cloned().collect::<Vec<_>>(), device);
                if op.is_in_no_grad { no_grad(apply) } else { apply() }
            }
            Action::Detach => tensor(0).detach(),
            Action::Track => tensor(0).detach().requires_grad(),
            Action::Value => self.params[&operands[0]].value(),
            Action::Gradient => match self.params.get(&operands[1]) {
                Some(param) => self.gradients[&operands[0]].of(param)?,
                None => self.gradients[&operands[0]].of(tensor(1))?,
            },
            Action::Check => {
                eval(tensors())?;
                for operand in operands {
                    self.compared += compare(&self.tensors[operand], &model.values[operand])
                        .with_context(|| format!("v{operand}"))?;
                }
                return Ok(());
            }
            _ => return Ok(self.train(line)?),
        };
        self.tensors.insert(name, result.check()?);
        Ok(())
    }

    /// Executes a statement that neither makes nor reads a tensor.
    fn train(
        &mut self,
        &Statement { name, ref action, ref operands, .. }: &Statement,
    ) -> Result<()> {
        match (action, &operands[..]) {
            (Action::Param, [value]) => {
                self.params.insert(name, Param::new(self.tensors[value].clone()));
            }
            (Action::Backward, [result]) => {
                self.gradients.insert(name, self.tensors[result].backward()?);
            }
            (Action::Backward, [result, upstream]) => {
                let gradients = self.tensors[result].backward_with(&self.tensors[upstream])?;
                self.gradients.insert(name, gradients);
            }
            (Action::Optimizer(settings), params) => {
                let params: Vec<&Param> = params.iter().map(|param| &self.params[param]).collect();
                self.optimizers.insert(name, optimizer(&params, settings));
            }
            (&Action::Step { rate }, [optimizer, gradients]) => {
                let optimizer = self.optimizers.get_mut(optimizer).expect("it was made");
                optimizer.set_learning_rate(rate);
                optimizer.step(self.gradients.remove(gradients).expect("they were made"))?;
            }
            (Action::Update, pairs) => Param::update(pairs.chunks(2).map(|pair| {
                (&self.params[&pair[0]], self.tensors.remove(&pair[1]).expect("it was made"))
            }))?,
            (Action::Drop, [dropped]) => {
                self.tensors.remove(dropped);
                self.params.remove(dropped);
                self.gradients.remove(dropped);
                self.optimizers.remove(dropped);
            }
            _ => unreachable!("no such statement is generated"),
        }
        Ok(())
    }
}

fn compare(tensor: &Tensor, Value { array, leaves }: &Value) -> anyhow::Result<usize> {
    let (kind, expected) = ((tensor.dtype()?, tensor.shape()?), (array.dtype, &array.shape[..]));
    ensure!(kind == expected, "it is {kind:?}, not {expected:?}");
    if let Some(leaves) = leaves {
        let is_tracked = tensor.is_tracked();
        ensure!(is_tracked != leaves.is_empty(), "`is_tracked` is {is_tracked}");
    }
    let (values, flushed) = (read(tensor), lost_to_flushing(array.dtype));
    for (index, (got, wanted)) in values.iter().zip(array.values()).enumerate() {
        let allowed = array.error(index) + flushed;
        let is_close = (got - wanted).abs() <= allowed;
        ensure!(is_close, "element {index} is {got}, not {wanted} ± {allowed:.1e}");
    }
    Ok(values.len())
}

fn optimizer(params: &[&Param], settings: &Settings) -> Box<dyn Optimizer> {
    let params = params.iter().copied();
    match settings.rule {
        Rule::Sgd { momentum, dampening, is_nesterov } => {
            let sgd = Sgd::new(params, 1.0).momentum(momentum).dampening(dampening);
            with_options(sgd.nesterov(is_nesterov), settings)
        }
        Rule::Adam { betas: [first, second], epsilon, is_decoupled: false, is_amsgrad } => {
            let adam = Adam::new(params, 1.0).betas(first, second);
            with_options(adam.epsilon(epsilon).amsgrad(is_amsgrad), settings)
        }
        Rule::Adam { betas: [first, second], epsilon, is_amsgrad, .. } => {
            let adam = AdamW::new(params, 1.0).betas(first, second);
            with_options(adam.epsilon(epsilon).amsgrad(is_amsgrad), settings)
        }
        Rule::RmsProp { alpha, epsilon, momentum, is_centered } => {
            let rms = RmsProp::new(params, 1.0).alpha(alpha).epsilon(epsilon);
            with_options(rms.momentum(momentum).centered(is_centered), settings)
        }
    }
}

fn with_options<R: optim::Rule + 'static>(
    stepper: Stepper<R>,
    settings: &Settings,
) -> Box<dyn Optimizer> {
    let stepper = stepper.weight_decay(settings.weight_decay).allow_missing_gradients();
    let stepper = settings.largest_value.into_iter().fold(stepper, Stepper::clip_value);
    Box::new(settings.largest_norm.into_iter().fold(stepper, Stepper::clip_norm))
}
