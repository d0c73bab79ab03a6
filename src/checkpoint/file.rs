//! A state as a safetensors file: slots are its tensors, and values its metadata.

use super::State;
use crate::error::bail;
use crate::io::{self, Metadata, safetensors};
use crate::nn::load;
use crate::{Device, Result, eval};
use rustc_hash::FxHashSet;
use std::path::Path;

/// The key of the metadata that marks a checkpoint, and holds the version of the format.
const VERSION_KEY: &str = "fusegrad.checkpoint";
const VERSION: &str = "1";

pub fn write(path: &Path, state: &State) -> Result<()> {
    expect_distinct_names(state)?;
    let tensors = io::by_name(state.slots.iter().map(|(name, slot)| (name, slot.value())))?;
    eval(tensors.values())?;
    let mut metadata: Metadata =
        state.entries.iter().map(|(name, entry)| (name.clone(), entry.text())).collect();
    metadata.insert(VERSION_KEY.into(), VERSION.into());
    safetensors::write(path, &tensors, &metadata)
}

/// Gives `state` the file's keys that start with `prefix`, which must be exactly its own.
pub fn restore(path: &Path, state: &State, prefix: &str, device: &Device) -> Result<()> {
    expect_distinct_names(state)?;
    let is_wanted = |name: &str| name.starts_with(prefix);
    let (tensors, mut metadata) = safetensors::read(path, &is_wanted, device)?;
    match metadata.remove(VERSION_KEY).as_deref() {
        Some(VERSION) => {}
        Some(other) => {
            bail!(Io, "it is a checkpoint of version {other}, but only {VERSION} is known here")
        }
        None => bail!(Io, "it is not a checkpoint; `io::load` reads a file of plain tensors"),
    }
    metadata.retain(|name, _| is_wanted(name));

    let (mut faults, mut restores) = (Vec::new(), Vec::new());
    for (name, entry) in &state.entries {
        match metadata.remove(name).map(|text| (entry.parse(&text), text)) {
            None => faults.push(format!("{name} is missing")),
            Some((Ok(restore), _)) => restores.push(restore),
            Some((Err(needed), text)) => faults.push(format!("{name} is {text:?}, not {needed}")),
        }
    }
    faults.extend(metadata.keys().map(|name| format!("{name} is extra")));
    load::all_unless(&state.slots, &tensors, faults)?;
    restores.into_iter().for_each(|restore| restore());
    Ok(())
}

fn expect_distinct_names(state: &State) -> Result<()> {
    let slots = state.slots.iter().map(|slot| &*slot.0);
    let mut names = slots.chain(state.entries.iter().map(|entry| &*entry.0));
    let mut seen = FxHashSet::from_iter([VERSION_KEY]);
    match names.find(|name| !seen.insert(name)) {
        Some(name) => bail!(Argument, "two things are named {name:?}"),
        None => Ok(()),
    }
}
