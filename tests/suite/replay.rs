//! Steps that are replayed do what recorded ones do.

use crate::harness::*;
use fusegrad::optim::{Adam, RmsProp, Schedule};
use fusegrad::quant::Scheme;

type Optimizers = [fn(&[Param]) -> Box<dyn Optimizer>; 4];

const OPTIMIZERS: Optimizers = [
    |params| Box::new(AdamW::new(params, 0.01)),
    |params| Box::new(Sgd::new(params, 0.1).momentum(0.9).schedule(Schedule::warmup(30))),
    |params| Box::new(Adam::new(params, 0.01).weight_decay(0.1).clip_norm(0.5)),
    |params| Box::new(RmsProp::new(params, 0.01).clip_value(0.05)),
];

/// Trains with numbers that change at every step, and with habits that change now and then. It gives
/// all that was looked at on the way, and how many steps were replayed.
fn train(
    seed: u64,
    optimizer: fn(&[Param]) -> Box<dyn Optimizer>,
    records: bool,
) -> (Vec<f64>, u64) {
    let (device, mut rng) = (device(), Rng::new(seed));
    let model = Mlp::new(6, &[5, 7, 3], &device);
    let (mut optimizer, [w, bias, v, _]) = (optimizer(&model.params), &model.params[..]) else {
        unreachable!("there are two layers")
    };
    let (mut held, mut seen, mut habits) = (Vec::new(), Vec::new(), [false; 6]);
    for step in 0..60 {
        if rng.one_in(5) {
            habits[rng.below(habits.len())] ^= true;
        }
        let [holds_weight, holds_hidden, reads_first, drops_loss, counts_hits, freezes] = habits;
        if freezes {
            bias.freeze()
        } else {
            bias.unfreeze()
        }
        optimizer.set_learning_rate(rng.between(0.001, 0.02));

        let x = noise(&[6, 5], step, &device) * rng.between(0.5, 2.0);
        let hidden = (x.matmul(&Scheme::int(6).quantize(&w.value())) + bias.value())
            .leaky_relu(rng.between(0.0, 0.5))
            .maximum(rng.between(-0.5, 0.0));
        let logits = hidden.dropout(0.2).matmul(&v.value()) / rng.between(1.0, 2.0)
            + model.params[3].value();
        let loss = logits.cross_entropy(&model.labels) * rng.between(0.5, 1.5);
        held.extend(holds_weight.then(|| v.value()));
        held.extend(holds_hidden.then_some(hidden));
        held.extend(counts_hits.then(|| logits.gt(0).cast(F32).sum(..)));
        drop(logits);
        if reads_first {
            seen.extend(read(&loss));
        }
        let gradients = loss.backward().unwrap();
        held.extend((!drops_loss).then_some(loss));
        assert!(!records || gradients.contains(w));
        optimizer.step(gradients).unwrap();
    }
    seen.extend(held.iter().flat_map(read).chain(model.weights()));
    (seen, device.stats().steps_replayed)
}

#[test]
fn a_replayed_step_gives_the_bits_of_a_recorded_one() {
    let seeds = if device_name() == "cpu" { 0..24 } else { 0..2 };
    for seed in seeds {
        let optimizer = OPTIMIZERS[seed as usize % OPTIMIZERS.len()];
        let [(replayed, replays), (recorded, none)] =
            [false, true].map(|records| train(seed, optimizer, records));
        assert_eq!(replayed, recorded, "seed {seed}");
        assert!(replays >= 30 && none == 0, "seed {seed}: {replays} and {none} replays");
    }
}

#[test]
fn all_steps_but_the_first_are_replayed_in_flat_memory() {
    let device = device();
    let model = Mlp::new(8, &[16, 8, 4], &device);
    let mut optimizer = AdamW::new(&model.params, 0.01);
    let mut totals = Vec::new();
    for _ in 0..20 {
        model.step(&mut optimizer).unwrap();
        totals.push((device.stats().graph_nodes, device.stats().bytes_in_use));
    }
    assert_eq!(device.stats().steps_replayed, 19);
    assert_eq!(totals[0], totals[19]);
}

#[test]
fn batches_that_are_sliced_from_a_data_set_are_replayed() {
    let device = device();
    let (data, weight) = (noise(&[400, 3], 1, &device), Param::new(noise(&[3], 2, &device)));
    let (mut optimizer, mut expected) = (Sgd::new([&weight], 0.5), read(&weight.value()));
    for (step, rows) in read(&data).chunks(12).enumerate() {
        let loss = (data.slice(0, 4 * step..4 * step + 4) * weight.value()).sum(..);
        optimizer.step(loss.backward().unwrap()).unwrap();
        (0..12).for_each(|nth| expected[nth % 3] -= 0.5 * rows[nth]);
    }
    assert_within(&read(&weight.value()), &expected, &|_| 1e-4, "the weight");
    assert!(device.stats().steps_replayed >= 98);
}

#[test]
fn gradients_that_wait_outlast_an_update() {
    let device = device();
    let [a, b] = [2.0, 3.0].map(|value| Param::new(vector(&[value], &device)));
    let (mut for_a, mut for_b) = (Sgd::new([&a], 1.0), Sgd::new([&b], 1.0));
    let (mut x, mut y) = (2.0, 3.0);
    for _ in 0..4 {
        let product = || (a.value() * b.value()).sum(..).backward().unwrap();
        let (first, second, old) = (product(), product(), a.value());
        let third = product();
        for_a.step(first).unwrap();
        for_b.step(second).unwrap();
        assert_values(&third.of(&old).unwrap(), &[y]);
        (x, y) = (x - y, y - x);
        assert_eq!([read(&a.value()), read(&b.value())], [[x], [y]]);
    }
}

#[test]
fn a_bad_label_in_a_replayed_step_changes_nothing() {
    let device = device();
    let mut model = Mlp::new(2, &[3, 4], &device);
    let mut optimizer = AdamW::new(&model.params, 0.1);
    let mut step = |last: f64| {
        // Labels that were computed have to be checked.
        model.labels = vector(&[0.0, last], &device).cast(I32);
        (model.weights(), model.step(&mut optimizer), model.weights())
    };
    (0..3).for_each(|_| drop(step(3.0).1.unwrap()));
    let (before, failed, after) = step(4.0);
    assert_error(failed, ErrorKind::Index, &["4", "cross_entropy"]);
    assert_eq!(before, after);
    step(1.0).1.unwrap();
    assert_eq!(device.stats().steps_replayed, 3);
}

#[test]
fn a_users_rule_runs_at_every_step() {
    let device = device();
    let weight = Param::new(vector(&[0.0], &device));
    let mut optimizer = Sgd::new([&weight], 1.0);
    for slope in [1.0, 2.0, 4.0, 8.0] {
        let x = weight.value();
        let loss = x.sign().with_backward([&x], move |_, upstream| [upstream * slope]).sum(..);
        optimizer.step(loss.backward().unwrap()).unwrap();
    }
    assert_values(&weight.value(), &[-15.0]);
}

#[test]
fn a_second_optimizer_of_the_same_kind_reports_its_gradient_norm() {
    let device = device();
    for _ in 0..2 {
        let weight = Param::new(vector(&[3.0, 4.0], &device));
        let mut optimizer = Sgd::new([&weight], 0.0).clip_norm(1.0);
        for factor in [1.0, 2.0, 3.0] {
            let loss = (weight.value().square() * factor).sum(..);
            optimizer.step(loss.backward().unwrap()).unwrap();
            assert_near(&optimizer.gradient_norm().expect("it clips"), &[10.0 * factor]);
        }
    }
}

#[test]
fn threads_that_share_a_device_train_as_they_do_alone() {
    let train = |device: &Device| {
        let model = Mlp::new(4, &[5, 6, 3], device);
        let mut optimizer = AdamW::new(&model.params, 0.01);
        (0..100).for_each(|_| drop(model.step(&mut optimizer).unwrap()));
        model.weights()
    };
    let (alone, shared) = (train(&device()), device());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(train(&shared), alone));
        }
    });
}

#[test]
fn very_many_gradients_can_wait_for_one_update() {
    let device = device();
    let weight = Param::new(vector(&[1.0], &device));
    let old = weight.value();
    let backward = |factor: i32| (&old * factor).sum(..).backward().unwrap();
    let waiting: Vec<_> = (0..50_000).map(backward).collect();
    weight.set(&old + 1).unwrap();
    for factor in [0, 777, 49_999] {
        assert_values(&waiting[factor].of(&old).unwrap(), &[factor as f64]);
    }
}
