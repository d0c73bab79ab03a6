//! What any rule gets from its stepper.

use crate::harness::*;
use fusegrad::ErrorKind::{Argument, Gradient};
use fusegrad::optim::{Group, LossScale, Rule, Schedule, Step, Stepper, autocast};

struct Lion;

impl Rule for Lion {
    fn state(&self) -> &'static [&'static str] {
        &["mean"]
    }

    fn update(&self, step: &Step, w: &Tensor, gradient: &Tensor, state: &mut [Tensor]) -> Tensor {
        let direction = (&state[0] * 0.9 + gradient * 0.1).sign();
        state[0] = &state[0] * 0.99 + gradient * 0.01;
        w - (direction + w * step.weight_decay) * step.rate
    }
}

fn scalar_params<const N: usize>(values: [f64; N], device: &Device) -> [Param; N] {
    values.map(|value| Param::new(vector(&[value], device)))
}

#[test]
fn a_rule_of_the_users_gets_groups_and_schedules() -> Result<()> {
    let [a, b] = scalar_params([4.0, 4.0], &device());
    let mut optimizer = Stepper::with_rule(Lion, [&a], 1.0)
        .group(Group::new([&b]).rate(0.5).weight_decay(0.25))
        .schedule(Schedule::step_decay(1, 0.5));
    let mut step = |rate| {
        optimizer.set_learning_rate(rate);
        optimizer.step((a.value() + b.value()).backward()?)
    };
    step(1.0)?;
    assert_values(&Tensor::concat([a.value(), b.value()], 0), &[3.0, 3.0]);
    step(4.0)?;
    assert_values(&Tensor::concat([a.value(), b.value()], 0), &[1.0, 1.25]);
    assert_eq!(optimizer.learning_rate(), 1.0);
    Ok(())
}

#[test]
fn every_rule_fuses_as_sgd_does() -> Result<()> {
    let device = device();
    let model = Mlp::new(8, &[6, 5, 3], &device);
    let kernels = |optimizer: &mut dyn Optimizer| -> Result<u64> {
        let before = device.stats().kernels_launched;
        model.step(optimizer)?;
        Ok(device.stats().kernels_launched - before)
    };
    let plain = kernels(&mut Sgd::new(&model.params, 0.1))?;
    assert_eq!(kernels(&mut Stepper::with_rule(Lion, &model.params, 0.1))?, plain);
    assert_eq!(kernels(&mut Sgd::new(&model.params, 0.1).momentum(0.9).nesterov(true))?, plain);
    assert_eq!(kernels(&mut RmsProp::new(&model.params, 0.1))?, plain);
    if fuses_adamw() {
        assert_eq!(kernels(&mut Adam::new(&model.params, 0.1).amsgrad(true))?, plain);
    }
    Ok(())
}

#[test]
fn all_options_together_reuse_their_plans_and_their_memory() -> Result<()> {
    let device = device();
    let model = Mlp::new(8, &[6, 3], &device);
    let mut optimizer = AdamW::new(&model.params, 0.1)
        .schedule(Schedule::warmup(3).then(Schedule::cosine(9, 0.0)))
        .clip_norm(1.0)
        .accumulate(2)
        .loss_scale(LossScale::new(&device).growth_interval(2));
    let mut steps = |count| {
        for _ in 0..count {
            let loss = autocast(F16, || model.loss());
            optimizer.step(optimizer.backward(&loss)?)?;
        }
        let stats = device.stats();
        Result::<_>::Ok((stats.plans_built, stats.bytes_in_use, stats.graph_nodes))
    };
    assert_eq!(steps(4)?, steps(20)?);
    Ok(())
}

#[test]
fn accumulating_takes_the_same_memory_for_any_number_of_micro_batches() -> Result<()> {
    let peak = |micro_batches| -> Result<usize> {
        let device = device();
        let model = Mlp::new(64, &[16, 64, 4], &device);
        let mut optimizer = Sgd::new(&model.params, 0.1).accumulate(micro_batches);
        let mut total = Tensor::zeros([], F32, &device);
        for _ in 0..micro_batches {
            let loss = model.step(&mut optimizer)?;
            assert_eq!(launches(&[&loss]), 0);
            total += loss;
        }
        assert!(total.item::<f32>()? > 0.0);
        Ok(device.stats().peak_bytes)
    };
    // Each further loss that waits to be added up is a buffer of one number.
    let (few, many) = (peak(3)?, peak(12)?);
    assert!(many <= few + 9 * 256, "{many} bytes against {few}");
    Ok(())
}

#[test]
fn flushing_updates_with_the_mean_of_what_waits() -> Result<()> {
    let [a, b, unused] = scalar_params([0.0; 3], &device());
    let mut optimizer =
        Sgd::new([&a, &b, &unused], 1.0).weight_decay(0.5).accumulate(4).allow_missing_gradients();
    unused.set(unused.value() + 1)?;
    optimizer.step((a.value() * 2 + b.value() * 8).backward()?)?;
    optimizer.step((a.value() * 4).backward()?)?;
    assert_values(&a.value(), &[0.0]);
    for _ in 0..2 {
        optimizer.flush()?;
        let values = Tensor::concat([a.value(), b.value(), unused.value()], 0);
        assert_values(&values, &[-3.0, -4.0, 1.0]);
        assert_eq!(optimizer.steps(), 1);
    }
    Ok(())
}

#[test]
fn the_norm_is_that_of_the_parameters_gradients_before_clipping() -> Result<()> {
    let params = scalar_params([0.0; 2], &device());
    let loss = || params[0].value() * 3 + params[1].value() * 4;
    let held = loss();
    assert_near(&held.backward()?.clip_norm(&params, INF)?, &[5.0]);

    let mut optimizer = Sgd::new(&params, 1.0).clip_norm(2.5);
    optimizer.step(loss().backward()?)?;
    assert_near(&optimizer.gradient_norm().unwrap(), &[5.0]);
    assert_near(&params[1].value(), &[-2.0]);
    Ok(())
}

#[test]
fn all_parameters_without_a_gradient_are_listed() -> Result<()> {
    let device = device();
    let [used, named] = scalar_params([1.0, 2.0], &device);
    let nameless = Param::new(Tensor::ones([2, 3], F32, &device));
    let mut optimizer = Sgd::new([&used, &named, &nameless], 1.0).names([("head.bias", &named)]);
    let parts = ["2 of 3", "head.bias (f32 [1]), 2 (f32 [2, 3])", "allow_missing_gradients"];
    assert_error(optimizer.step(used.value().backward()?), Gradient, &parts);
    Ok(())
}

#[test]
fn schedules_compose() -> Result<()> {
    let assert_factors = |schedule: Schedule, expected: &[f64]| {
        let factors: Vec<f64> = (0..expected.len()).map(|n| schedule.factor(n).unwrap()).collect();
        assert_within(&factors, expected, &|_| 1e-15, "the factors");
    };
    let fall = || Schedule::linear(1.0, 0.0, 2);
    assert_factors(Schedule::warmup(0), &[1.0, 1.0]);
    assert_factors(Schedule::warmup(2).then(fall()), &[0.5, 1.0, 1.0, 0.5, 0.0, 0.0]);
    assert_factors(Schedule::cosine(2, 0.5).repeated(), &[1.0, 0.75, 1.0, 0.75]);
    assert_factors(
        Schedule::warmup(2).times(Schedule::milestones([1, 3], 0.5)),
        &[0.5, 0.5, 0.5, 0.25],
    );
    assert_factors(Schedule::step_decay(1, 0.5).lasting(2).then(fall()), &[1.0, 0.5, 1.0, 0.5]);

    assert_error(Schedule::step_decay(1, 0.5).then(fall()).factor(0), Argument, &["lasting"]);
    assert_error(Schedule::step_decay(0, 0.5).factor(0), Argument, &["period"]);
    assert_error(Schedule::from_fn(|_| NAN).factor(0), Argument, &["NaN"]);
    Ok(())
}

#[test]
fn autocast_rounds_products_and_their_gradients_but_keeps_f32() -> Result<()> {
    let device = device();
    let x = vector(&[1.0 + 1.0 / 512.0], &device);
    let weight = tracked(&[3.0], &device);
    for (dtype, seen) in [(BF16, 1.0), (F16, 1.0 + 1.0 / 512.0)] {
        let y = autocast(dtype, || x.matmul(&weight));
        assert_eq!((y.dtype()?, gradient(&y, &weight).dtype()?), (F32, F32));
        assert_values(&y, &[3.0 * seen]);
        assert_values(&gradient(&y, &weight), &[seen]);
    }
    assert_values(&autocast(BF16, || autocast(F32, || x.matmul(&weight))), &[3.0 + 3.0 / 512.0]);
    assert_error(autocast(I32, || x.matmul(&weight)).check(), ErrorKind::DType, &["autocast"]);
    Ok(())
}

#[test]
fn a_loss_scale_finds_the_range_in_which_f16_keeps_a_gradient() -> Result<()> {
    let device = device();
    let x = vector(&[1.0], &device);
    let moved = |slope: f64, scale: Option<LossScale>, steps| -> Result<Tensor> {
        let [weight] = scalar_params([0.0], &device);
        let mut optimizer = Sgd::new([&weight], 1.0 / slope).clip_value(1e3);
        if let Some(scale) = scale {
            optimizer = optimizer.loss_scale(scale);
        }
        for _ in 0..steps {
            let loss = autocast(F16, || x.matmul(&weight.value())) * slope;
            optimizer.step(optimizer.backward(&loss)?)?;
        }
        Ok(weight.value())
    };
    let tiny = 0.5f64.powi(28);
    assert_values(&moved(tiny, None, 1)?, &[0.0]);
    assert_values(&moved(tiny, Some(LossScale::new(&device)), 1)?, &[-1.0]);
    // 4 · 2¹⁶, 4 · 2¹⁵ and 4 · 2¹⁴ overflow.
    assert_values(&moved(4.0, Some(LossScale::new(&device)), 3)?, &[0.0]);
    assert_values(&moved(4.0, Some(LossScale::new(&device)), 4)?, &[-1.0]);
    Ok(())
}

#[test]
fn skips_while_a_parameter_is_frozen_do_not_count_for_it() -> Result<()> {
    let device = device();
    let [early, late] = scalar_params([0.0; 2], &device);
    let mut optimizer = Adam::new([&early, &late], 1.0).loss_scale(LossScale::new(&device));
    late.freeze();
    for slope in [INF, INF, 1.0, 1.0] {
        if slope == 1.0 {
            late.unfreeze();
        }
        let loss = (early.value() + late.value()).sum(..) * slope;
        optimizer.step(optimizer.backward(&loss)?)?;
    }
    // With its bias corrected, a constant gradient moves Adam by its rate.
    assert_within(
        &[read(&early.value())[0], read(&late.value())[0]],
        &[-2.0; 2],
        &|_| 1e-4,
        "both",
    );
    Ok(())
}

#[test]
fn senseless_options_are_errors_that_change_nothing() -> Result<()> {
    let device = device();
    let [weight] = scalar_params([1.0], &device);
    let (sgd, group) = (|| Sgd::new([&weight], 0.1), || Group::new([&weight]));
    for (mut optimizer, kind, cause) in [
        (sgd().nesterov(true), Argument, "momentum above 0"),
        (sgd().momentum(-1.0), Argument, "momentum"),
        (sgd().accumulate(0), Argument, "micro-batch"),
        (sgd().clip_norm(NAN), Argument, "clipped"),
        (sgd().clip_value(-1.0), Argument, "clipped"),
        (sgd().group(group()).group(group()), Argument, "two groups"),
        (sgd().group(group().rate(-1.0)), Argument, "group's learning rate"),
        (sgd().schedule(Schedule::from_fn(|_| -1.0)), Argument, "schedule"),
        (sgd().loss_scale(LossScale::new(&device)), Gradient, "optimizer.backward"),
    ] {
        assert_error(optimizer.step(weight.value().backward()?), kind, &[cause]);
        assert_eq!(optimizer.steps(), 0);
    }
    let scaled = sgd().loss_scale(LossScale::new(&device));
    assert_error(sgd().step(scaled.backward(&weight.value())?), Gradient, &["its own"]);
    let unusable = sgd().loss_scale(LossScale::starting_at(0.0, &device));
    assert_error(unusable.backward(&weight.value()), Argument, &["starts at 0"]);
    assert_values(&weight.value(), &[1.0]);
    Ok(())
}

#[test]
fn a_parameter_frozen_during_an_accumulation_stays_and_loses_its_sum() -> Result<()> {
    let [a, b] = scalar_params([0.0; 2], &device());
    let mut optimizer = Sgd::new([&a, &b], 1.0).accumulate(2);
    let mut step = |slope: f64| optimizer.step(((a.value() + b.value()) * slope).backward()?);
    step(8.0)?;
    b.freeze();
    step(8.0)?;
    assert_values(&Tensor::concat([a.value(), b.value()], 0), &[-8.0, 0.0]);
    b.unfreeze();
    step(1.0)?;
    step(1.0)?;
    assert_values(&Tensor::concat([a.value(), b.value()], 0), &[-9.0, -1.0]);
    Ok(())
}
