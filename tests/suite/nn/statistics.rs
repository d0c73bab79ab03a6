//! When the running statistics of batch normalization are computed.

use super::modules::Tied;
use crate::harness::*;
use fusegrad::nn::*;

#[test]
fn a_step_is_one_evaluation_and_memory_stays_flat() -> Result<()> {
    let device = device();
    let model = Tied::new(&device);
    let mut optimizer = Sgd::new(model.parameters(), 0.1);
    let mut run = |steps: usize| {
        (0..steps).try_for_each(|_| optimizer.step(model.loss(&device).backward()?))?;
        Result::<_>::Ok(device.stats())
    };
    let (early, late) = (run(4)?, run(50)?);
    assert_eq!(late.plans_built, early.plans_built);
    assert_eq!(late.plans_reused - early.plans_reused, 50);
    assert_eq!((late.bytes_in_use, late.graph_nodes), (early.bytes_in_use, early.graph_nodes));

    let state = model.state_dict();
    assert_eq!(launches(&[&state["norm.running_mean"], &state["norm.running_var"]]), 0);
    assert_values(&state["norm.num_batches_tracked"], &[54.0]);
    Ok(())
}

#[test]
fn batches_without_a_step_are_not_kept() {
    let device = device();
    let norm = BatchNorm::new(2, &device);
    let run = |batches| {
        (0..batches).for_each(|seed| drop(norm.forward(&noise(&[64, 2], seed, &device))));
        (device.stats().bytes_in_use, device.stats().graph_nodes)
    };
    assert_eq!(run(3), run(30));
}

#[test]
fn a_batch_that_fails_is_forgotten() -> Result<()> {
    let device = device();
    let (table, norm) = (Embedding::new(3, 2, &device), BatchNorm::new(2, &device));
    let forward = |last| norm.forward(&table.forward(&upload(&[0.0, last], &[2], U32, &device)));
    eval([forward(1.0)])?;
    let mean = read(&norm.state_dict()["running_mean"]);
    drop(forward(9.0));
    assert_error(forward(1.0).check(), ErrorKind::Index, &["9"]);
    assert_eq!(read(&norm.state_dict()["running_mean"]), mean);
    eval([forward(2.0)])?;
    assert_values(&norm.state_dict()["num_batches_tracked"], &[2.0]);
    Ok(())
}

#[test]
fn without_running_statistics_evaluation_uses_the_batch() {
    let device = device();
    let (norm, x) =
        (BatchNorm::new(2, &device).without_running_statistics(), noise(&[4, 2], 0, &device));
    let trained = read(&norm.forward(&x));
    norm.eval();
    assert_eq!((read(&norm.forward(&x)), norm.named_buffers().len()), (trained, 0));
}
