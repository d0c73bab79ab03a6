//! Twenty steps beside PyTorch's, from `scripts/fixtures/optimizers.py`.

use crate::harness::*;
use fusegrad::io::{self, Tensors};
use fusegrad::optim::{Group, LossScale, Schedule};

const STEPS: usize = 20;
/// Each step rounds weights of up to about 4 a few times, and Adam divides by small numbers.
const ALLOWED: f64 = 1e-5;

struct Run {
    fixture: Tensors,
    params: [Param; 2],
    micro_batches: usize,
    without_bias: &'static [usize],
    overflows: &'static [usize],
}

impl Run {
    fn new() -> Self {
        let fixture = io::load(super::fixture("optimizers.safetensors"), &device()).unwrap();
        let params = ["weight", "bias"].map(|name| Param::new(fixture[name].clone()));
        Self { fixture, params, micro_batches: 1, without_bias: &[], overflows: &[] }
    }

    fn loss(&self, call: usize) -> Tensor {
        let (step, batch) = (call / self.micro_batches, call % 4);
        let [inputs, targets] = ["inputs", "targets"].map(|name| {
            let all = &self.fixture[name];
            let index = upload(&[batch as f64], &[], U32, all.device().unwrap());
            all.index_select(0, &index)
        });
        let mut outputs = inputs.matmul(&self.params[0].value());
        if !self.without_bias.contains(&step) {
            outputs += self.params[1].value();
        }
        let blowup = if self.overflows.contains(&step) { INF } else { 1.0 };
        (outputs.tanh() - targets).square().mean(..) * blowup
    }

    fn matches<O: Optimizer>(&self, case: &str, make: impl FnOnce(&[Param; 2]) -> O) -> O {
        let mut optimizer = make(&self.params);
        for call in 0..STEPS * self.micro_batches {
            optimizer.step(optimizer.backward(&self.loss(call)).unwrap()).unwrap();
        }
        self.assert_reached(case);
        optimizer
    }

    fn assert_reached(&self, case: &str) {
        for (param, name) in self.params.iter().zip(["weight", "bias"]) {
            let key = format!("{case}.{name}");
            assert_within(&read(&param.value()), &read(&self.fixture[&key]), &|_| ALLOWED, &key);
        }
    }
}

#[test]
fn sgd() {
    Run::new().matches("sgd", |p| Sgd::new(p, 0.1));
    Run::new().matches("sgd_momentum", |p| {
        Sgd::new(p, 0.1).momentum(0.9).dampening(0.2).weight_decay(0.1)
    });
    Run::new().matches("sgd_nesterov", |p| Sgd::new(p, 0.1).momentum(0.8).nesterov(true));
}

#[test]
fn adam_and_adamw() {
    Run::new().matches("adam", |p| Adam::new(p, 0.05));
    Run::new().matches("adam_amsgrad", |p| {
        Adam::new(p, 0.05).betas(0.8, 0.5).weight_decay(0.1).amsgrad(true)
    });
    Run::new().matches("adamw", |p| AdamW::new(p, 0.05));
}

#[test]
fn rmsprop() {
    Run::new().matches("rmsprop", |p| RmsProp::new(p, 0.01));
    Run::new()
        .matches("rmsprop_momentum", |p| RmsProp::new(p, 0.01).momentum(0.5).weight_decay(0.1));
    Run::new().matches("rmsprop_centered", |p| {
        RmsProp::new(p, 0.01).alpha(0.9).epsilon(1e-3).momentum(0.5).centered(true)
    });
}

#[test]
fn groups_and_schedules() {
    // A group may name a parameter that the optimizer has, or bring a new one.
    for listed in [1, 2] {
        Run::new().matches("groups", |p| {
            let group = Group::new(&p[1..]).rate(0.01).weight_decay(0.0);
            let optimizer = AdamW::new(&p[..listed], 0.05).weight_decay(0.3).group(group);
            optimizer.schedule(Schedule::step_decay(6, 0.5))
        });
    }
    Run::new().matches("warm_cosine", |p| {
        AdamW::new(p, 0.05).schedule(Schedule::warmup(5).then(Schedule::cosine(15, 0.1)))
    });
}

#[test]
fn clipping_in_the_optimizer() {
    Run::new().matches("clip_norm", |p| Sgd::new(p, 0.1).clip_norm(0.3));
    Run::new().matches("clip_value", |p| Sgd::new(p, 0.1).clip_value(0.05));
}

#[test]
fn clipping_by_hand() -> Result<()> {
    for case in ["clip_norm", "clip_value"] {
        let run = Run::new();
        let mut optimizer = Sgd::new(&run.params, 0.1);
        for step in 0..STEPS {
            let mut gradients = run.loss(step).backward()?;
            match case {
                "clip_norm" => drop(gradients.clip_norm(&run.params, 0.3)?),
                _ => gradients.clip_value(&run.params, 0.05)?,
            }
            optimizer.step(gradients)?;
        }
        run.assert_reached(case);
    }
    Ok(())
}

#[test]
fn accumulation() {
    let optimizer = Run { micro_batches: 3, ..Run::new() }
        .matches("accumulate", |p| Sgd::new(p, 0.1).momentum(0.9).clip_norm(0.3).accumulate(3));
    assert_eq!(optimizer.steps(), STEPS);
}

#[test]
fn a_parameter_without_a_gradient_keeps_its_own_count_of_steps() {
    Run { without_bias: &[0, 1, 7], ..Run::new() }
        .matches("missing", |p| AdamW::new(p, 0.05).allow_missing_gradients());
}

#[test]
fn skipped_steps_move_the_scale_and_nothing_else() {
    let scale = |p: &[Param; 2]| LossScale::new(p[0].value().device().unwrap()).growth_interval(4);
    let overflowing = || Run { overflows: &[0, 1, 9], ..Run::new() };
    let run = overflowing();
    let optimizer = run.matches("scaled_adamw", |p| AdamW::new(p, 0.05).loss_scale(scale(p)));
    let scaling = optimizer.scaling().unwrap();
    assert_values(&scaling.value(), &read(&run.fixture["scaled_adamw.scale"]));
    assert_values(&scaling.skipped(), &[3.0]);

    overflowing().matches("scaled_sgd", |p| {
        Sgd::new(p, 0.1).momentum(0.9).dampening(0.2).loss_scale(scale(p))
    });
}
