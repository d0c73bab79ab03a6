//! Evaluation: **choose what to store → look up the plan** (on a miss: **fuse → compile**) **→
//! launch**.

mod compiled;
mod encoding;
mod job;
mod key;
mod replace;
mod replay;
mod run;
mod signature;
mod sketch;

pub use replace::replace;
pub use replay::{Update, end_lesson, replay};
pub use run::Evaluator;
pub use sketch::{Function, Sketch};

use crate::error::bail;
use crate::graph::NodeId;
use crate::{Device, Explanation, FusionLevel, Result, Tensor};
use smallvec::SmallVec;
use std::borrow::Borrow;

/// Computes and stores the tensors' values together, so that they share kernels. Reading a tensor
/// evaluates it too, but alone.
pub fn eval<T: Borrow<Tensor>>(tensors: impl IntoIterator<Item = T>) -> Result<()> {
    let tensors: SmallVec<T, 8> = tensors.into_iter().collect();
    eval_all(&mut tensors.iter().map(T::borrow))
}

fn eval_all(tensors: Tensors<'_, '_>) -> Result<()> {
    for (device, roots) in by_device(tensors)? {
        crate::nan::check(device, &roots, &[])?;
        device.change(|state| {
            state.evaluator.evaluate(&mut state.graph, device.backend(), &roots, &[])
        })?;
    }
    Ok(())
}

/// The kernels that [`eval`] would launch for these tensors. It runs nothing.
pub fn explain<T: Borrow<Tensor>>(tensors: impl IntoIterator<Item = T>) -> Result<Explanation> {
    explain_at(tensors, None)
}

/// The same at a fusion level other than the device's.
pub fn explain_at<T: Borrow<Tensor>>(
    tensors: impl IntoIterator<Item = T>,
    level: Option<FusionLevel>,
) -> Result<Explanation> {
    let tensors: Vec<T> = tensors.into_iter().collect();
    match &by_device(&mut tensors.iter().map(T::borrow))?[..] {
        [] => Ok(Explanation { kernels: Vec::new() }),
        [(device, roots)] => device.change(|state| {
            let level = level.unwrap_or(state.evaluator.level);
            state.evaluator.explain(&mut state.graph, device.backend(), roots, level)
        }),
        _ => bail!(Device, "explain takes the tensors of one device"),
    }
}

/// Accounts for an upload, and evaluates small pending results if such keep many uploads alive.
pub fn bound_hoard(device: &Device, uploaded: usize) {
    device.change(|state| {
        for id in state.graph.hoarders(uploaded) {
            // One at a time, so that they share a plan. Reading one that fails reports why.
            if state.graph[id].count() <= job::SMALL {
                let _ = state.evaluator.evaluate(&mut state.graph, device.backend(), &[id], &[]);
            }
        }
    });
}

type Roots = SmallVec<NodeId, 8>;

/// Not generic, so that what takes it is compiled once.
type Tensors<'i, 't> = &'i mut dyn Iterator<Item = &'t Tensor>;

fn by_device<'t>(tensors: Tensors<'_, 't>) -> Result<SmallVec<(&'t Device, Roots), 1>> {
    let mut groups = SmallVec::<(&Device, Roots), 1>::new();
    for tensor in tensors {
        let handle = tensor.handle()?;
        match groups.iter_mut().find(|group| *group.0 == handle.device) {
            Some((_, roots)) => roots.push(handle.id),
            None => groups.push((&handle.device, Roots::from([handle.id]))),
        }
    }
    Ok(groups)
}
