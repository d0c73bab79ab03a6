//! After a mistake, or a panic in the user's code, a run goes on as if neither had happened.

use crate::harness::*;
use fusegrad::optim::{Rule, Schedule, Step, Stepper};
use fusegrad::{Pointwise, jvp};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Asserts that `stumble`, between the steps of a run, changes no bit of it and leaves nothing behind.
fn assert_recovers(stumble: impl Fn(&Mlp, &mut AdamW)) {
    let train = |stumble: &dyn Fn(&Mlp, &mut AdamW)| {
        let device = device();
        let model = Mlp::new(4, &[6, 5, 3], &device);
        let mut optimizer = AdamW::new(&model.params, 0.1);
        // The first step is recorded, and later ones are replayed.
        for _ in 0..3 {
            stumble(&model, &mut optimizer);
            model.step(&mut optimizer).unwrap();
        }
        let (weights, replayed) = (model.weights(), device.stats().steps_replayed);
        drop((model, optimizer));
        assert_eq!((device.stats().graph_nodes, device.stats().bytes_in_use), (0, 0));
        (weights, replayed)
    };
    assert_eq!(train(&stumble), train(&|_, _| ()));
}

#[track_caller]
fn assert_panics<R>(f: impl FnOnce() -> R) {
    let Err(payload) = catch_unwind(AssertUnwindSafe(f)) else { panic!("expected a panic") };
    assert_eq!(payload.downcast_ref(), Some(&"on purpose"));
}

fn with_panicking_rule(x: &Tensor) -> Tensor {
    let captured = x.exp();
    x.with_backward([x], move |_, upstream| {
        eval([upstream * &captured]).unwrap();
        panic!("on purpose")
    })
}

#[test]
fn from_a_panic_in_a_backward_rule() {
    assert_recovers(|model, _| {
        let x = &model.inputs;
        assert_panics(|| with_panicking_rule(&model.loss()).backward());
        assert_panics(|| jvp(|[x]| with_panicking_rule(x), [x], [x]));
        assert_panics(|| gradcheck(|[x]| with_panicking_rule(x), [x]));
    });
}

#[test]
fn from_a_panic_in_an_optimizers_rule_or_schedule() {
    struct StopsAtBiases;
    impl Rule for StopsAtBiases {
        fn update(&self, _: &Step, value: &Tensor, gradient: &Tensor, _: &mut [Tensor]) -> Tensor {
            assert!(value.rank().unwrap() == 2, "on purpose");
            value - gradient
        }
    }
    assert_recovers(|model, _| {
        assert_panics(|| model.step(&mut Stepper::with_rule(StopsAtBiases, &model.params, 0.1)));
        let schedule = Schedule::from_fn(|_| panic!("on purpose"));
        assert_panics(|| model.step(&mut Sgd::new(&model.params, 0.1).schedule(schedule)));
    });
}

#[test]
fn from_a_panic_in_a_pointwise_program() {
    assert_recovers(|model, _| {
        let program = Pointwise::new("stops-halfway", [F32], |slots| {
            slots[0] = &slots[0] + 1;
            panic!("on purpose")
        });
        assert_panics(|| program.launch([&model.params[0]]));
    });
}

#[test]
fn from_tensors_of_another_device() {
    assert_recovers(|model, optimizer| {
        let stranger = Mlp::new(4, &[6, 5, 3], &Device::cpu());
        let (kind, weight) = (ErrorKind::Device, &model.params[0]);
        assert_error((model.loss() + stranger.loss()).backward(), kind, &["two devices"]);
        assert_error(weight.set(stranger.params[0].value()), kind, &["two devices"]);
        let both = [weight, &stranger.params[0]].map(|param| (param, param.value() + 1));
        assert_error(Param::update(both), kind, &["two devices"]);
        assert!(optimizer.step(stranger.loss().backward().unwrap()).is_err());
    });
}

#[test]
fn from_a_batch_that_is_too_large_or_has_a_label_out_of_range() {
    assert_recovers(|model, optimizer| {
        let mut step =
            |inputs, labels| Mlp { params: model.params.clone(), inputs, labels }.step(optimizer);
        for (rows, kind) in [(usize::MAX, ErrorKind::Shape), (1 << 44, ErrorKind::OutOfMemory)] {
            let inputs = model.inputs.slice(0, ..1).broadcast_to([rows, 6]);
            assert_error(step(inputs, model.labels.slice(0, ..1).broadcast_to([rows])), kind, &[]);
        }
        assert_error(step(model.inputs.clone(), &model.labels + 1), ErrorKind::Index, &["index 3"]);
    });
}
