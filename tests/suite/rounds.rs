//! On the CPU, a large batch goes through its graph in rounds, a strand of them on each thread.

use crate::harness::*;
use fusegrad::CpuOptions;
use fusegrad::nn::{self, Module};

const ITEMS: usize = 23;

fn cpu(threads: usize, level: FusionLevel) -> Device {
    let options = CpuOptions { threads: Some(threads), ..CpuOptions::default() };
    let device = Device::cpu_with(options).unwrap();
    device.set_fusion(level);
    device
}

fn stored(shape: &[usize], seed: u64, device: &Device) -> Tensor {
    upload(&Rng::new(seed).values(shape.iter().product(), -1.0, 1.0), shape, F64, device)
}

fn labels(shape: &[usize], bound: usize, device: &Device) -> Tensor {
    let values = Rng::new(9).values(shape.iter().product(), 0.0, bound as f64);
    upload(&values, shape, I32, device)
}

/// With their history, they would have the forward pass stored for another backward one.
fn untracked<const N: usize>(results: [Tensor; N]) -> Vec<Tensor> {
    results.iter().map(Tensor::detach).collect()
}

fn has_rounds(results: &[Tensor]) -> bool {
    explain(results).unwrap().to_string().contains("a later round of the batch")
}

/// Asserts whether the results of `f` take rounds, and that they are those of a level without any.
#[track_caller]
fn assert_rounds(expected: bool, f: impl Fn(&Device) -> Result<Vec<Tensor>>) {
    let wanted: Vec<_> = f(&cpu(2, FusionLevel::Regions)).unwrap().iter().map(read).collect();
    for threads in [1, 2, 3] {
        let results = f(&cpu(threads, FusionLevel::Full)).unwrap();
        assert_eq!(has_rounds(&results), expected, "on {threads} threads");
        eval(&results).unwrap();
        for (result, wanted) in results.iter().zip(&wanted) {
            let largest = wanted.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
            assert_within(&read(result), wanted, &|_| 1e-11 * largest, "values");
        }
    }
}

/// Has `middle` between two layers on `[ITEMS, 96, 64]`. Gives the loss and the weights' gradients.
fn between_layers(device: &Device, middle: fn(Tensor) -> Tensor) -> Result<Vec<Tensor>> {
    let [first, second] =
        [[4, 64], [8, 64]].map(|shape| stored(&shape, shape[0] as u64, device).requires_grad());
    let hidden = middle(stored(&[ITEMS, 96, 4], 1, device).matmul(&first).tanh());
    let loss = hidden.matmul(&second.t()).sin().sum(..);
    let gradients = loss.backward()?;
    Ok(untracked([loss, gradients.of(&first)?, gradients.of(&second)?]))
}

#[test]
fn every_op_that_keeps_items_apart_is_cut() {
    let middles: &[fn(Tensor) -> Tensor] = &[
        |h| h,
        |h| h.softmax(1) * h.layer_norm(-1, 1e-5),
        |h| &h * h.max(1).unsqueeze(1) - h.min_keepdim(2),
        |h| h.cumsum(1).flip(2) * 0.1,
        |h| (h.unsqueeze(0).broadcast_to([2, ITEMS, 96, 64]) * h.sum_keepdim(2)).mean(0),
        |h| h.sort(2, true).0,
        |h| Tensor::concat([h.slice(1, 40..).exp(), h.slice(1, ..50)], 1),
        |h| h.permute([1, 2, 0]).exp().permute([2, 0, 1]),
        |h| h.reshape([ITEMS * 96, 64]).dropout(0.25),
        |h| h.matmul(&h.slice(1, ..64)) * 0.1,
        |h| h.gather(1, &labels(&[ITEMS, 50, 64], 96, h.device().unwrap())),
        |h| &h * stored(&[ITEMS, 1, 64], 5, h.device().unwrap()),
        |h| h.attention(&h, &h.sin(), fusegrad::Attention::new().causal()),
    ];
    for (number, &middle) in middles.iter().enumerate() {
        println!("case {number}");
        assert_rounds(true, |device| between_layers(device, middle));
    }
}

#[test]
fn ops_that_mix_items_early_keep_the_batch_whole() {
    let middles: &[fn(Tensor) -> Tensor] =
        &[|h| &h - h.mean(0), |h| h.flip(0), |h| h.cumsum(0), |h| h.softmax(0)];
    for &middle in middles {
        assert_rounds(false, |device| between_layers(device, middle));
    }
}

#[test]
fn results_over_the_batch_and_for_each_item_are_put_together() {
    assert_rounds(true, |device| {
        let hidden = stored(&[ITEMS, 200, 4], 1, device).matmul(&stored(&[4, 64], 2, device));
        let y = hidden.tanh().matmul(&stored(&[64, 3], 3, device));
        let base = stored(&[5, 200, 3], 4, device);
        let added = base.scatter_add(0, &labels(&[ITEMS, 200, 3], 5, device), &y);
        Ok(vec![y.max(0), y.min([0, 1]), y.mean(..), y.sum(2), added, &y - y.mean(0)])
    });
}

#[test]
fn each_round_stores_its_part_of_a_large_result() -> Result<()> {
    let endings: &[fn(Tensor) -> Tensor] = &[
        |h| h.tanh(),
        |h| h.softmax(-1),
        |h| h.permute([0, 2, 1]),
        |h| h.cumsum(1),
        |h| Tensor::concat([h.exp(), h.slice(2, ..20)], 2),
        |h| Tensor::concat([h.sin(), h.max_keepdim(1)], 1),
        |h| h.exp().cast(F32),
        |h| &h - h.mean(0),
    ];
    let results = |device: &Device, ending: fn(Tensor) -> Tensor| {
        let [x, other] = [1, 2].map(|seed| stored(&[ITEMS, 200, 4], seed, device));
        let [first, second] = [[4, 128], [128, 64]].map(|shape| stored(&shape, 3, device));
        let tower = |x: &Tensor| ending(x.matmul(&first).tanh().matmul(&second) * 0.1);
        vec![tower(&x), tower(&other)]
    };
    for (number, &ending) in endings.iter().enumerate() {
        let wanted = results(&cpu(2, FusionLevel::Regions), ending);
        for threads in [1, 2, 3] {
            let device = &cpu(threads, FusionLevel::Full);
            let found = results(device, ending);
            let kernels = explain(&found)?.kernels;
            let products = kernels.iter().filter(|kernel| kernel.ops.contains(&"matmul".into()));
            assert_eq!(products.count() > 4, number + 1 < endings.len(), "case {number}");
            eval(&found)?;
            // Without rounds, a tower's hidden layer would add as much as both results take.
            let (peak, result) = (device.stats().peak_bytes, ITEMS * 200 * 64 * 8);
            assert!(number >= 4 || threads > 1 || peak < result * 7 / 2, "case {number}: {peak}");
            for (found, wanted) in found.iter().zip(&wanted) {
                let allowed = if found.dtype()? == F32 { 1e-5 } else { 1e-11 };
                assert_within(&read(found), &read(wanted), &|_| allowed, "values");
            }
        }
    }
    Ok(())
}

#[test]
fn an_embedding_is_cut_after_its_indices_are_checked() {
    let run = |device: &Device, shift: i32| {
        let table = stored(&[50, 64], 1, device).requires_grad();
        let tokens = labels(&[ITEMS, 200], 50, device) + shift;
        let logits = table.index_select(0, &tokens).matmul(&table.t());
        let targets = labels(&[ITEMS * 200], 50, device);
        let loss = logits.reshape([ITEMS * 200, 50]).cross_entropy(&targets);
        Ok(untracked([loss.backward()?.of(&table)?, loss]))
    };
    assert_rounds(true, |device| run(device, 0));
    let failed = eval(run(&cpu(2, FusionLevel::Full), 1).unwrap());
    assert_error(failed, ErrorKind::Index, &["50"]);
}

/// The parameters after a few steps on a batch of so many images, and the peak of memory.
fn train_cnn(device: &Device, images: usize) -> Result<(Vec<f64>, usize)> {
    let model = nn::Sequential::new()
        .then(nn::Conv2d::new(1, 12, 3, device).padding(1))
        .then_fn(Tensor::relu)
        .then(nn::MaxPool2d::new(2))
        .then(nn::Conv2d::new(12, 8, 3, device))
        .then(nn::Flatten)
        .then(nn::Linear::new(8 * 10 * 10, 5, device));
    let (x, targets) = (noise(&[images, 1, 24, 24], 1, device), labels(&[images], 5, device));
    let mut optimizer = Sgd::new(model.parameters(), 0.05);
    device.reset_peak();
    for _ in 0..4 {
        optimizer.step(model.forward(&x).cross_entropy(&targets).backward()?)?;
    }
    let values = model.parameters().iter().flat_map(|param| read(&param.value())).collect();
    Ok((values, device.stats().peak_bytes))
}

#[test]
fn training_in_rounds_repeats_is_replayed_and_matches_the_whole_batch() -> Result<()> {
    let device = cpu(2, FusionLevel::Full);
    let (parameters, _) = train_cnn(&device, 75)?;
    assert!(device.stats().steps_replayed >= 2, "{:?}", device.stats());
    tolerance::assert_same_bits(
        &train_cnn(&cpu(2, FusionLevel::Full), 75)?.0,
        &parameters,
        "a rerun",
    );
    let (wanted, _) = train_cnn(&cpu(2, FusionLevel::Regions), 75)?;
    assert_within(&parameters, &wanted, &|_| 1e-5, "parameters");
    Ok(())
}

#[test]
fn activations_take_no_more_memory_in_a_larger_batch() -> Result<()> {
    let [small, large] = [64, 256].map(|images| {
        let (_, peak) = train_cnn(&cpu(2, FusionLevel::Full), images).unwrap();
        peak - images * 24 * 24 * 4
    });
    assert!(large < small * 3 / 2, "{small} bytes, and {large} for four times the images");
    Ok(())
}

#[test]
fn a_handle_on_a_weight_changes_no_bit_of_a_step() -> Result<()> {
    let step = |batch: usize, holds: bool| -> Result<Vec<f64>> {
        let device = &cpu(1, FusionLevel::Full);
        let weights = [128, 128, 10].map(|n| Param::new(noise(&[128, n], n as u64, device)));
        let _held = holds.then(|| weights.each_ref().map(Param::value));
        let layer = |h: Tensor, weight: &Param| (h.matmul(&weight.value()) * 0.1).gelu();
        let logits = weights.iter().fold(noise(&[batch, 128], 1, device), layer);
        let gradients = logits.cross_entropy(&labels(&[batch], 10, device)).backward()?;
        drop(logits);
        Sgd::new(&weights, 0.5).step(gradients)?;
        Ok(weights.iter().flat_map(|weight| read(&weight.value())).collect())
    };
    // Somewhere among these sizes, each further round begins to pay.
    for batch in (256..1280).step_by(16) {
        tolerance::assert_same_bits(&step(batch, true)?, &step(batch, false)?, "weights");
    }
    Ok(())
}
