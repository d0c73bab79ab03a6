//! Saving a run, and going on from it.

use crate::harness::*;
use fusegrad::ErrorKind::{Argument, Io};
use fusegrad::checkpoint::{self, Checkpoint, Value};
use fusegrad::data::{Dataset, Loader};
use fusegrad::io;
use fusegrad::optim::{LossScale, Schedule, autocast};
use fusegrad::quant::{Observer, Scheme};
use std::path::Path;
use tempfile::tempdir;

#[derive(Module)]
struct Model {
    weight: Param,
    observer: Observer,
}

impl Model {
    fn new(classes: usize, device: &Device) -> Self {
        let weight = Param::new(Tensor::randn([3, classes], F32, device));
        Self { weight, observer: Observer::new(Scheme::int(8), [], device).moving_average(0.3) }
    }
}

/// All that can have state, in a run of three epochs of three batches.
struct Run {
    model: Model,
    optimizer: AdamW,
    loader: Loader<2>,
    total: Value<f64>,
    checkpoint: Checkpoint,
}

impl Run {
    fn new(seed: u64, classes: usize, batch: usize) -> Result<Self> {
        let device = device();
        device.set_seed(seed);
        let labels = upload(&[0.0, 1.0, 1.0, 0.0, 1.0], &[5], U32, &device);
        let loader =
            Dataset::new([noise(&[5, 3], 0, &device), labels])?.batches(batch)?.shuffled(7);
        let (model, total) = (Model::new(classes, &device), Value::new(0.0));
        let optimizer = AdamW::new(model.parameters(), 0.1)
            .schedule(Schedule::cosine(5, 0.1))
            .accumulate(2)
            .loss_scale(LossScale::starting_at(2e5, &device).growth_interval(2));
        let checkpoint = Checkpoint::new(&device)
            .model("model", &model)
            .optimizer("optimizer", &optimizer)
            .loader("loader", &loader)
            .value("total", &total);
        Ok(Self { model, optimizer, loader, total, checkpoint })
    }

    /// Trains to the end, and saves after each batch if there is a folder.
    fn finish(&mut self, folder: Option<&Path>) -> Result<Vec<f64>> {
        let Self { model, optimizer, loader, total, checkpoint } = self;
        while loader.epochs_done() < 3 {
            for [x, labels] in loader.epoch() {
                let dropped = Tensor::rand(x.shape()?, F32, x.device()?).lt(0.3).select(0, &x);
                let x = model.observer.quantize(&dropped);
                let loss = autocast(F16, || x.matmul(&model.weight.value())).cross_entropy(&labels);
                optimizer.step(optimizer.backward(&loss)?)?;
                total.set(total.get() + f64::from(loss.item::<f32>()?) / 3.0);
                if let Some(folder) = folder {
                    checkpoint.save(folder.join(loader.batches_done().to_string()))?;
                }
            }
            optimizer.set_learning_rate(optimizer.learning_rate());
        }
        Ok(self.numbers())
    }

    fn numbers(&self) -> Vec<f64> {
        let scale = self.optimizer.scaling().unwrap();
        let tensors = self.model.state_dict().into_values().chain([scale.value(), scale.skipped()]);
        let numbers = tensors.flat_map(|tensor| read(&tensor));
        numbers.chain([self.total.get(), self.optimizer.learning_rate()]).collect()
    }
}

#[test]
fn a_run_that_resumes_after_any_batch_ends_in_the_same_bits() -> Result<()> {
    let folder = tempdir().unwrap();
    let mut whole = Run::new(1, 2, 2)?;
    let expected = whole.finish(Some(folder.path()))?;
    let skipped = read(&whole.optimizer.scaling().unwrap().skipped())[0];
    assert!(skipped > 0.0 && skipped < whole.optimizer.steps() as f64, "{skipped}");
    tolerance::assert_same_bits(&Run::new(1, 2, 2)?.finish(None)?, &expected, "without saves");
    for batches in 1..=9 {
        let mut run = Run::new(2, 2, 2)?;
        assert!(!run.checkpoint.resume(folder.path().join("absent"))?);
        assert!(run.checkpoint.resume(folder.path().join(batches.to_string()))?);
        tolerance::assert_same_bits(&run.finish(None)?, &expected, &format!("from {batches}"));
    }
    Ok(())
}

#[test]
fn every_misfit_is_listed_and_nothing_is_loaded() -> Result<()> {
    let folder = tempdir().unwrap();
    let (path, mut saved) = (folder.path().join("run"), Run::new(1, 2, 2)?);
    saved.finish(None)?;
    let (word, slot) = (Value::new("seven".to_owned()), &saved.model.weight);
    saved.checkpoint.slot("spare", slot).value("note", &word).value("count", &word).save(&path)?;

    let run = Run::new(2, 4, 3)?;
    let (before, count) = (run.numbers(), Value::new(0u32));
    let lacking = Param::untracked(run.model.weight.value());
    let wanted = run.checkpoint.clone().slot("lacking", &lacking);
    let parts = [
        "model.weight is f32 [3, 2]",
        "optimizer.0.exp_avg_sq is f32 [3, 2]",
        "missing: lacking",
        "extra: spare",
        "best is missing",
        "note is extra",
        "count is \"seven\"",
        "loader.batch_size is \"2\", not \"3\"",
    ];
    assert_error(wanted.value("best", &count).value("count", &count).load(&path), Argument, &parts);
    assert_eq!(run.numbers(), before);

    // Where only a value is at fault, the tensors stay as they were too.
    run.checkpoint.save(&path)?;
    let other = Run::new(3, 4, 2)?;
    let before = other.numbers();
    assert_error(other.checkpoint.load(&path), Argument, &["batch_size"]);
    assert_eq!(other.numbers(), before);
    Ok(())
}

#[test]
fn what_is_no_checkpoint_or_cannot_be_one_is_refused() -> Result<()> {
    struct Silent;
    impl Optimizer for Silent {
        fn step(&mut self, _: Gradients) -> Result<()> {
            Ok(())
        }
        fn learning_rate(&self) -> f64 {
            0.0
        }
        fn set_learning_rate(&mut self, _: f64) {}
    }
    let (folder, device) = (tempdir().unwrap(), device());
    let (path, empty) = (folder.path().join("run.safetensors"), || Checkpoint::new(&device));
    assert_error(empty().optimizer("o", &Silent).save(&path), Argument, &["Silent", "state"]);
    assert_error(empty().value("random", &Value::new(0)).save(&path), Argument, &["\"random\""]);

    let tensors = [("x", vector(&[1.0], &device))];
    io::save(&path, tensors.clone())?;
    assert_error(empty().load(&path), Io, &["run.safetensors", "not a checkpoint"]);
    io::save_with_metadata(&path, tensors, &[("fusegrad.checkpoint".into(), "2".into())].into())?;
    assert_error(empty().resume(&path), Io, &["version 2"]);
    Ok(())
}

#[test]
fn a_file_of_version_1_opens_whole_or_as_its_model() -> Result<()> {
    let path = super::fixture("checkpoint-v1.safetensors");
    let run = Run::new(2, 2, 2)?;
    run.checkpoint.load(&path)?;
    assert_eq!((run.loader.batches_done(), run.optimizer.steps()), (5, 2));
    assert_eq!(run.total.get(), 1.604111055533091);

    let device = device();
    let (model, tensors) = (Model::new(2, &device), io::load(&path, &device)?);
    checkpoint::load_model(&path, "model", &model)?;
    for weight in [&model.weight, &run.model.weight] {
        assert_values(&weight.value(), &read(&tensors["model.weight"]));
    }
    assert_error(checkpoint::load_model(&path, "net", &model), Argument, &["net.weight"]);
    Ok(())
}

#[test]
fn a_kill_during_a_save_leaves_the_last_file_whole() -> Result<()> {
    const FOLDER: &str = "FUSEGRAD_TEST_FOLDER";
    let device = Device::cpu();
    let (slot, step) = (Param::untracked(Tensor::zeros([1 << 21], F32, &device)), Value::new(0u32));
    let checkpoint = Checkpoint::new(&device).slot("slot", &slot).value("step", &step);
    if let Some(folder) = std::env::var_os(FOLDER) {
        for next in 1..=1000 {
            slot.set(slot.value() + 1)?;
            step.set(next);
            checkpoint.save(Path::new(&folder).join("run"))?;
        }
        return Ok(());
    }
    // A second file shows a save under way. If it is still there after the kill, that was in time.
    for _ in 0..20 {
        let folder = tempdir().unwrap();
        let is_saving = || folder.path().read_dir().unwrap().count() > 1;
        let path = folder.path().join("run");
        let mut child = super::child().env(FOLDER, folder.path()).spawn().unwrap();
        while !(path.exists() && is_saving()) && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        child.kill().unwrap();
        child.wait().unwrap();

        checkpoint.load(&path)?;
        assert!(step.get() > 0 && slot.value().eq(step.get()).min(..).item()?);
        if is_saving() {
            return Ok(());
        }
    }
    panic!("no kill came during a save")
}
