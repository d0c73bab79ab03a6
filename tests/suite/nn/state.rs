//! State dicts.

use super::modules::Tied;
use crate::harness::*;
use fusegrad::ErrorKind::Argument;
use fusegrad::nn::*;

fn values(model: &impl Module) -> Vec<Vec<f64>> {
    model.state_dict().values().map(read).collect()
}

#[test]
fn a_state_dict_keeps_its_values_and_restores_them() -> Result<()> {
    let device = device();
    let model = Tied::new(&device);
    let (saved, before) = (model.state_dict(), values(&model));
    let mut optimizer = Sgd::new(model.parameters(), 0.1);
    for _ in 0..2 {
        optimizer.step(model.loss(&device).backward()?)?;
        assert_ne!(values(&model), before);
        model.load_state_dict(&saved)?;
        assert_eq!(values(&model), before);
    }
    Ok(())
}

#[test]
fn weights_pass_through_a_file() -> Result<()> {
    let (folder, device) = (tempfile::tempdir().unwrap(), device());
    let path = folder.path().join("model.safetensors");
    let [first, second] = [(); 2].map(|()| Tied::new(&device));
    first.loss(&device).check()?;
    first.save_weights(&path)?;
    second.load_weights(&path)?;
    assert_eq!(values(&second), values(&first));
    assert_error(
        first.head.load_weights(&path),
        Argument,
        &["model.safetensors", "missing: weight"],
    );
    Ok(())
}

#[test]
fn every_fault_is_listed_and_nothing_is_loaded() {
    let device = device();
    let (model, mut state) = (Tied::new(&device), Tied::new(&device).state_dict());
    let before = values(&model);
    state.remove("norm.bias");
    state.remove("norm.running_var");
    state.extend(
        [
            ("stray", noise(&[1], 0, &device)),
            ("head.bias", noise(&[4], 0, &device)),
            ("head.weight", noise(&[5, 3], 0, &device)),
            ("norm.weight", upload(&[1.0; 3], &[3], I32, &device)),
            ("norm.num_batches_tracked", upload(&[1e12], &[], I64, &Device::cpu())),
        ]
        .map(|(name, tensor)| (name.into(), tensor)),
    );
    let parts = [
        "missing: norm.bias, norm.running_var",
        "extra: stray",
        "head.bias is f32 [4], but must be f32 [5]",
        "head.weight is tied to embedding.weight, but differs",
        "norm.weight is i32 [3], but must be f32 [3]",
        "norm.num_batches_tracked is i64 []",
    ];
    assert_error(model.load_state_dict(&state), Argument, &parts);
    assert_error(model.load_matching(&state), Argument, &parts[2..]);
    assert_eq!(values(&model), before);
}

#[test]
fn one_name_loads_a_tied_weight_and_a_part_can_be_loaded() -> Result<()> {
    let device = device();
    let (model, mut state) = (Tied::new(&device), Tied::new(&device).state_dict());
    let weight = state.remove("embedding.weight").unwrap();
    model.load_state_dict(&state)?;
    assert_eq!(read(&model.embedding.weight.value()), read(&weight));

    let bias = state.remove("head.bias").unwrap();
    state.extend([("stray".into(), bias), ("norm.bias".into(), vector(&[1.0, 2.0, 3.0], &device))]);
    let unmatched = model.load_matching(&state)?;
    assert_eq!(
        (unmatched.missing, unmatched.extra),
        (vec!["head.bias".into()], vec!["stray".into()])
    );
    assert_values(&model.state_dict()["norm.bias"], &[1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn two_slots_cannot_share_a_name() {
    #[derive(Module)]
    struct Clash(#[module(flatten)] RmsNorm, #[module(flatten)] RmsNorm);

    let device = device();
    let model = Clash(RmsNorm::new(2, &device), RmsNorm::new(2, &device));
    assert_error(model.state_dict()["weight"].shape(), Argument, &["two slots"]);
    assert_error(model.load_state_dict(&model.0.state_dict()), Argument, &["two slots"]);
}
