//! The cases that are more than one function: optimizers, loops and files.

use super::Bench;
use crate::Step;
use crate::models::{Block, training_with};
use fusegrad::checkpoint::Checkpoint;
use fusegrad::data::Dataset;
use fusegrad::optim::{self, Rule};
use fusegrad::prelude::*;
use fusegrad::{Sampling, io};
use std::path::Path;
use tempfile::TempDir;

/// The training steps in an iteration of `changing_shapes`.
pub const STEPS: usize = 8;
const FILE: &str = "saved.safetensors";

/// An optimizer that is not built in.
pub struct Lion;

impl Rule for Lion {
    fn state(&self) -> &'static [&'static str] {
        &["mean"]
    }

    fn update(
        &self,
        step: &optim::Step,
        value: &Tensor,
        gradient: &Tensor,
        state: &mut [Tensor],
    ) -> Tensor {
        let direction = (&state[0] * 0.9 + gradient * 0.1).sign();
        state[0] = &state[0] * 0.99 + gradient * 0.01;
        value - direction * step.rate
    }
}

fn folder() -> TempDir {
    tempfile::tempdir().expect("a temporary folder")
}

impl Bench {
    /// A training step whose batch is small, so that the update is much of it.
    pub fn optimize<O: Optimizer + 'static>(&self, optimizer: fn(Vec<Param>) -> O) -> Result<Step> {
        let model = self.mlp(&[784, self.scaled(256), 128, 10]);
        training_with(optimizer, model, self.fixed([32, 784]), nn::Sequential::forward)
    }

    pub fn infer(&self, model: impl nn::Layer + 'static, input: Tensor) -> Result<Step> {
        model.eval();
        eval(model.parameters().iter().map(Param::value))?;
        self.value([input], move |[x]| model.forward(x))
    }

    /// Generates 32 tokens from an empty cache, and reads them at the end.
    pub fn decode(&self, sampling: Sampling) -> Result<Step> {
        let (length, device) = (self.scaled(32), &self.device);
        let embedding = nn::Embedding::new(1000, 128, device);
        let blocks = [(); 2].map(|()| Block::new(128, 512, device));
        let head = nn::Linear::new(128, 1000, device);
        let params = [embedding.parameters(), blocks[0].parameters(), blocks[1].parameters()];
        eval(params.iter().flatten().chain(&head.parameters()).map(Param::value))?;
        let first = Tensor::from_slice(&[0u32], [1, 1], device)?;
        let generate = move || {
            let mut caches = [(); 2].map(|()| nn::KvCache::with_capacity(length));
            let mut tokens = vec![first.clone()];
            for position in 0..length {
                let mut x = embedding.forward(&tokens[position]);
                for (block, cache) in blocks.iter().zip(&mut caches) {
                    x = block.around(&x, |attention, x| attention.decode(x, cache));
                }
                tokens.push(head.forward(&x).sample(sampling));
                eval(tokens.last())?;
            }
            Tensor::concat(&tokens, 1).to_vec::<u32>().map(drop)
        };
        Ok(Box::new(move || no_grad(&generate)))
    }

    /// Training steps on `[batch, length, 64]`, whose sizes come round after `period` steps, or
    /// after all 31 · 101 pairs.
    pub fn changing_shapes(&self, period: usize) -> Result<Step> {
        let (model, unit) = (self.mlp(&[64, 64, 10]), self.scaled(1));
        let mut optimizer = AdamW::new(model.parameters(), 1e-3);
        let inputs = self.fixed([31 * unit, 116, 64]);
        eval([&inputs])?;
        let mut counts = (0..period).cycle();
        Ok(Box::new(move || {
            counts.by_ref().take(STEPS).try_for_each(|count| {
                let (batch, length) = ((1 + 7 * count % 31) * unit, 16 + 37 * count % 101);
                let x = inputs.slice(0, ..batch).slice(1, ..length);
                let loss = model.forward(&x).square().mean(..);
                optimizer.step(loss.backward()?)
            })
        }))
    }

    /// One pass over shuffled examples, with a short last batch and each loss read.
    pub fn epoch(&self) -> Result<Step> {
        let examples = Dataset::new([self.rows([2000, 784]), self.indices([2000], 10)?])?;
        let loader = examples.batches(64)?.shuffled(0);
        let model = self.mlp(&[784, 128, 10]);
        let mut optimizer = AdamW::new(model.parameters(), 1e-3);
        Ok(Box::new(move || {
            loader.epoch().try_for_each(|[x, labels]| {
                let loss = model.forward(&x).cross_entropy(&labels);
                optimizer.step(loss.backward()?)?;
                loss.item::<f32>().map(drop)
            })
        }))
    }

    fn named_tensors(&self) -> Result<Vec<(String, Tensor)>> {
        let tensors = [(); 16].map(|()| self.rows([256, 512]));
        eval(&tensors)?;
        Ok((0..).map(|nth: u8| nth.to_string()).zip(tensors).collect())
    }

    pub fn save(&self) -> Result<Step> {
        let (folder, tensors) = (folder(), self.named_tensors()?);
        Ok(Box::new(move || io::save(folder.path().join(FILE), tensors.iter().cloned())))
    }

    pub fn load(&self) -> Result<Step> {
        let (folder, device) = (folder(), self.device.clone());
        io::save(folder.path().join(FILE), self.named_tensors()?)?;
        Ok(Box::new(move || eval(io::load(folder.path().join(FILE), &device)?.values())))
    }

    /// Repeats `action` on a model and its optimizer, which have been saved after one step.
    pub fn checkpoint(&self, action: fn(&Checkpoint, &Path) -> Result<()>) -> Result<Step> {
        let model = self.mlp(&[784, self.scaled(256), 128, 10]);
        let mut optimizer = AdamW::new(model.parameters(), 1e-3);
        optimizer.step(model.forward(&self.fixed([32, 784])).sum(..).backward()?)?;
        let run =
            Checkpoint::new(&self.device).model("model", &model).optimizer("optimizer", &optimizer);
        let folder = folder();
        run.save(folder.path().join(FILE))?;
        Ok(Box::new(move || action(&run, &folder.path().join(FILE))))
    }
}
