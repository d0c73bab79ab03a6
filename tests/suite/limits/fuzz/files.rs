//! The binary formats. Most damage is done inside a file's framing, whose lengths and checksums are then
//! made to fit, so that it reaches the code behind them.

use super::mutate::mutated;
use super::{alone_on_the_cpu, fuzz};
use crate::files::safetensors;
use crate::harness::*;
use crate::training::gzip;
use fusegrad::checkpoint::{Checkpoint, Value};
use fusegrad::data::{self, Dataset};
use fusegrad::export::{load_packed, save_packed};
use fusegrad::io;
use fusegrad::optim::{LossScale, Schedule};
use fusegrad::quant::Scheme;
use std::fs;
use std::path::Path;

/// As [`fuzz`], by way of a file of this name, which any error must give.
fn fuzz_file(
    name: &str,
    device: &Device,
    damage: impl Fn(&mut Rng) -> Vec<u8>,
    mut read: impl FnMut(&Path) -> Result<()>,
) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fuzz(device, damage, |bytes| {
        fs::write(&path, bytes).unwrap();
        let result = read(&path);
        fs::remove_file(&path).unwrap();
        result.inspect_err(|error| assert!(error.to_string().contains(name), "{error}"))
    });
}

/// The bytes of the file that `save` writes.
fn saved(name: &str, save: impl FnOnce(&Path) -> Result<()>) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    save(&folder.path().join(name))?;
    Ok(fs::read(folder.path().join(name)).unwrap())
}

fn use_all(tensors: io::Tensors) {
    for tensor in tensors.values() {
        assert_eq!(read(&tensor.cast(F32)).len(), tensor.numel().unwrap());
    }
}

fn damaged_safetensors(file: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    // The writer gives metadata in any order, and a seed must not depend on that.
    let mut header: serde_json::Value = serde_json::from_slice(header).unwrap();
    header.sort_all_objects();
    let header = header.to_string().into_bytes();
    match rng.one_in(4) {
        true => mutated(&safetensors(&header, data), rng),
        false => safetensors(&mutated(&header, rng), data),
    }
}

/// Damages a file before or after `wrap` compresses it.
fn damaged_within(wrap: impl Fn(&[u8]) -> Vec<u8>, file: &[u8], rng: &mut Rng) -> Vec<u8> {
    if rng.one_in(2) { wrap(&mutated(file, rng)) } else { mutated(&wrap(file), rng) }
}

#[test]
fn safetensors_files() {
    alone_on_the_cpu(&[], |device| {
        let x = noise(&[2, 3], 0, device);
        let tensors =
            [("a", x.cast(F16)), ("b", x.gt(0)), ("c", x.slice(0, ..0)), ("d", x.sum(..))];
        let metadata = [("step".into(), "1".into())].into();
        let file = saved("a.safetensors", |path| io::save_with_metadata(path, tensors, &metadata))?;
        let damage = |rng: &mut Rng| damaged_safetensors(&file, rng);
        fuzz_file("a.safetensors", device, damage, |path| io::load(path, device).map(use_all));
        Ok(())
    });
}

#[test]
fn packed_exports() {
    alone_on_the_cpu(&[], |device| {
        let (weight, empty) = (noise(&[2, 6], 0, device), noise(&[0, 6], 0, device));
        let quantized = || {
            let grouped = Scheme::uint(3).affine().per_group(1, 3).quantize(&weight);
            [("w", grouped), ("e", Scheme::int(4).with_scale(0.5).quantize(&empty))]
        };
        let file = saved("a.safetensors", |path| save_packed(path, quantized).map(drop))?;
        let damage = |rng: &mut Rng| damaged_safetensors(&file, rng);
        fuzz_file("a.safetensors", device, damage, |path| load_packed(path, device).map(use_all));
        Ok(())
    });
}

#[test]
fn checkpoints() {
    alone_on_the_cpu(&[], |device| {
        let model = Mlp::new(5, &[2, 2], device);
        let loader = Dataset::new([model.inputs.clone()])?.batches(2)?.shuffled(0);
        let mut optimizer = AdamW::new(&model.params, 0.1)
            .schedule(Schedule::warmup(2).then(Schedule::step_decay(2, 0.5)))
            .accumulate(2)
            .loss_scale(LossScale::starting_at(2.0, device));
        let checkpoint = Checkpoint::new(device)
            .slot("weight", &model.params[0])
            .optimizer("optimizer", &optimizer)
            .loader("loader", &loader)
            .value("best", &Value::new(0.5));
        let file = saved("run", |path| checkpoint.save(path))?;
        let mut go_on = || {
            let [batch] = loader.epoch().next().unwrap_or([model.inputs.clone()]);
            let loss = model.loss() + batch.dropout(0.5).sum(..);
            // A setting that makes no sense is this step's error.
            let _ = optimizer.backward(&loss).and_then(|gradients| optimizer.step(gradients));
        };
        // The loader makes its order at the first batch.
        go_on();
        let damage = |rng: &mut Rng| damaged_safetensors(&file, rng);
        fuzz_file("run", device, damage, |path| {
            let before = model.weights();
            let unchanged =
                |_: &_| tolerance::assert_same_bits(&model.weights(), &before, "weights");
            checkpoint.load(path).inspect_err(unchanged)?;
            go_on();
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn idx_files() {
    alone_on_the_cpu(&[], |device| {
        let files: [&[u8]; 3] = [
            &[0, 0, 0x08, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 4],
            &[0, 0, 0x0b, 1, 0, 0, 0, 2, 0, 1, 0, 2],
            &[0, 0, 0x0d, 2, 0, 0, 0, 0, 0, 0, 0, 3],
        ];
        let damage = |rng: &mut Rng| match (rng.pick(&files), rng.one_in(2)) {
            (file, true) => mutated(file, rng),
            (file, false) => damaged_within(gzip, file, rng),
        };
        fuzz_file("labels", device, damage, |path| {
            use_all([(String::new(), io::load_idx(path, device)?)].into());
            data::read_labels(path, 10, device).map(drop)
        });
        Ok(())
    });
}

#[test]
#[cfg(feature = "npy")]
fn npy_and_npz_files() {
    use crate::numpy_files::{npy, npz};
    use zip::CompressionMethod::{Deflated, Stored};
    alone_on_the_cpu(&[], |device| {
        let arrays = [
            npy("'<f4'", "False", "(2, 3)", &[1; 24]),
            npy("'>i2'", "True", "(2, 1, 2)", &[1; 8]),
            npy("'|b1'", "True", "(0, 3)", &[]),
        ];
        let load = |path: &Path| io::load(path, device).map(use_all);
        let damage = |rng: &mut Rng| {
            let array = &arrays[rng.below(arrays.len())];
            let (header, data) = array[10..].split_at(array[8].into());
            let header = mutated(header, rng);
            let framed =
                [&array[..8], &(header.len() as u16).to_le_bytes(), &header, data].concat();
            if rng.one_in(4) { mutated(array, rng) } else { framed }
        };
        fuzz_file("a.npy", device, damage, load);
        let damage = |rng: &mut Rng| {
            let (method, array) = (rng.pick(&[Stored, Deflated]), &arrays[rng.below(arrays.len())]);
            damaged_within(|array| npz(method, array), array, rng)
        };
        fuzz_file("a.npz", device, damage, load);
        Ok(())
    });
}
