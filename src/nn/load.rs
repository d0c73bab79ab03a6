//! Matching named tensors with named slots.

use crate::error::bail;
use crate::io::{Tensors, about};
use crate::{DType, Param, Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;

/// The names that only one of a model and a state dict has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unmatched {
    /// The model's slots that got no value.
    pub missing: Vec<String>,
    /// The tensors that have no slot.
    pub extra: Vec<String>,
}

/// Loads every slot, or none.
pub(crate) fn all(state: &[(String, Param)], tensors: &Tensors) -> Result<()> {
    all_unless(state, tensors, Vec::new())
}

/// As [`all`], but loading nothing if there are `faults`, which are listed too.
pub(crate) fn all_unless(
    state: &[(String, Param)],
    tensors: &Tensors,
    faults: Vec<String>,
) -> Result<()> {
    let Matches { updates, unmatched, misfits } = Matches::new(state, tensors)?;
    let listed = [("missing", unmatched.missing), ("extra", unmatched.extra)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(what, names)| format!("{what}: {}", names.join(", ")));
    expect_none(listed.chain(misfits).chain(faults).collect())?;
    Param::update(updates)
}

/// Loads every slot that has a tensor, or none.
pub(super) fn matching(state: &[(String, Param)], tensors: &Tensors) -> Result<Unmatched> {
    let Matches { updates, unmatched, misfits } = Matches::new(state, tensors)?;
    expect_none(misfits)?;
    Param::update(updates)?;
    Ok(unmatched)
}

fn expect_none(faults: Vec<String>) -> Result<()> {
    if !faults.is_empty() {
        bail!(Argument, "nothing was loaded, as the keys do not fit:\n  {}", faults.join("\n  "));
    }
    Ok(())
}

#[derive(Default)]
struct Matches<'s> {
    updates: Vec<(&'s Param, Tensor)>,
    unmatched: Unmatched,
    /// What is wrong with each tensor that its slot cannot take.
    misfits: Vec<String>,
}

impl<'s> Matches<'s> {
    fn new(state: &'s [(String, Param)], tensors: &Tensors) -> Result<Self> {
        let mut matches = Self::default();
        let mut names = FxHashSet::default();
        // For each slot, the first name that has a tensor.
        let mut sources = FxHashMap::default();
        for (name, slot) in state {
            if !names.insert(name) {
                bail!(Argument, "two slots are named {name:?}");
            }
            let Some(tensor) = tensors.get(name) else { continue };
            let (held, source) = (slot.value(), sources.entry(slot.address()));
            if let Some(misfit) = about(name, misfit(&held, tensor))? {
                source.or_insert(name);
                matches.misfits.push(format!("{name} {misfit}"));
                continue;
            }
            match source {
                Entry::Vacant(source) => {
                    source.insert(name);
                    let value = tensor.detach().cast(held.dtype()?).to_device(held.device()?);
                    matches.updates.push((slot, about(name, value.check())?));
                }
                Entry::Occupied(first) if !tensors[*first.get()].has_same_bits(tensor)? => {
                    let first = first.get();
                    matches.misfits.push(format!("{name} is tied to {first}, but differs from it"));
                }
                Entry::Occupied(_) => {}
            }
        }
        let missing = state.iter().filter(|(_, slot)| !sources.contains_key(&slot.address()));
        matches.unmatched = Unmatched {
            missing: missing.map(|(name, _)| name.clone()).collect(),
            extra: tensors.keys().filter(|name| !names.contains(name)).cloned().collect(),
        };
        Ok(matches)
    }
}

/// Why `given` cannot take the place of `held`. Integers may have any type that loses nothing, since
/// PyTorch counts in i64, which not every device has.
fn misfit(held: &Tensor, given: &Tensor) -> Result<Option<String>> {
    let (shape, dtype) = (held.shape()?, held.dtype()?);
    let (given_shape, given_dtype) = (given.shape()?, given.dtype()?);
    let is_integer = |dtype: DType| !dtype.is_float() && dtype != DType::Bool;
    let has_type = dtype == given_dtype
        || (is_integer(dtype)
            && is_integer(given_dtype)
            && given.has_same_bits(&given.cast(dtype).cast(given_dtype))?);
    Ok((shape != given_shape || !has_type)
        .then(|| format!("is {given_dtype} {given_shape:?}, but must be {dtype} {shape:?}")))
}
