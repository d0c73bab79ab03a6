//! The gradients that a backward pass has found so far, for nodes that it has yet to reach.

use super::step::Step;
use crate::graph::NodeId;
use crate::{Result, Tensor};
use fusegrad_fusion::Kind;
use rustc_hash::FxHashMap;

/// Waiting terms keep their factors in memory, and gain little beyond so many rows.
const MOST_WAITING_ROWS: usize = 512;
const MOST_WAITING_TERMS: usize = 64;

#[derive(Default)]
pub struct Upstreams {
    sums: FxHashMap<NodeId, Tensor>,
    /// For a weight that multiplies a few rows again and again, as in a recurrent layer: those rows and
    /// their results' gradients. One product of them all goes through the weight's gradient only once.
    waiting: FxHashMap<NodeId, Vec<[Tensor; 2]>>,
    /// The weights that have had terms waiting, in an order that is the same in every step.
    weights: Vec<NodeId>,
}

impl Upstreams {
    pub fn add(&mut self, id: NodeId, mut gradient: Tensor) -> Result<()> {
        if let Some(earlier) = self.sums.remove(&id) {
            gradient = earlier + gradient;
        }
        self.sums.insert(id, gradient.check()?);
        Ok(())
    }

    /// If the step is such a product, with `weight` as its right factor, keeps it for later.
    pub fn put_off(&mut self, step: &Step, weight: NodeId, upstream: &Tensor) -> Result<bool> {
        if step.kind != Kind::Matmul || !self.sums.contains_key(&weight) {
            return Ok(false);
        }
        let (&[rows, inner], &[_, columns]) = (step.input(0).shape()?, upstream.shape()?) else {
            return Ok(false);
        };
        if rows > inner.min(columns) / 2 {
            return Ok(false);
        }
        let terms = self.waiting.entry(weight).or_default();
        self.weights.extend(terms.is_empty().then_some(weight));
        terms.push([step.tensor(0), upstream.clone()]);
        if terms.len() >= MOST_WAITING_TERMS || terms.len() * rows >= MOST_WAITING_ROWS {
            self.multiply(weight)?;
        }
        Ok(true)
    }

    /// The node's whole gradient, if it has one.
    pub fn take(&mut self, id: NodeId) -> Result<Option<Tensor>> {
        self.multiply(id)?;
        Ok(self.sums.remove(&id))
    }

    /// Leaves no term waiting.
    pub fn settle(&mut self) -> Result<()> {
        std::mem::take(&mut self.weights).into_iter().try_for_each(|weight| self.multiply(weight))
    }

    fn multiply(&mut self, weight: NodeId) -> Result<()> {
        let Some(terms) = self.waiting.remove(&weight) else { return Ok(()) };
        let [rows, upstreams] = [0, 1].map(|side| match &terms[..] {
            [only] => only[side].clone(),
            _ => Tensor::concat(terms.iter().map(|term| &term[side]), 0),
        });
        self.add(weight, rows.t().matmul(&upstreams))
    }
}
