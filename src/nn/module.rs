//! What can be done with a model as a whole.

use super::Summary;
use super::load::{self, Unmatched};
use super::visit::{Part, Visit, walk};
use crate::error::bail;
use crate::graph::Site;
use crate::io::{self, Tensors};
use crate::tensor::op;
use crate::{DType, Device, Param, Result, Tensor};
use rustc_hash::FxHashSet;
use std::path::Path;

/// A model, or a part of one, whose slots have PyTorch's dotted names.
///
/// Derive it. A field may be a [`Param`], another module, a quantizer, a [`Mode`](super::Mode), a
/// plain setting, or any of these in an `Option`, `Box`, `Vec`, array, tuple or map. A
/// `Param::new` is a parameter, and a `Param::untracked` a buffer. Clones of one `Param` are tied.
///
/// ```
/// use fusegrad::prelude::*;
///
/// #[derive(Module)]
/// struct Model {
///     gains: Vec<Param>,
///     activation: Activation,
/// }
///
/// let gain = Param::new(Tensor::ones([3], DType::F32, &Device::cpu()));
/// let model = Model { gains: vec![gain.clone(), gain], activation: Activation::Relu };
/// assert!(model.state_dict().keys().eq(["gains.0", "gains.1"]));
/// assert_eq!(model.parameters().len(), 1);
/// ```
pub trait Module: Visit {
    /// Every parameter and buffer, the state of quantizers included. A tied slot is listed under
    /// each of its names.
    fn named_state(&self) -> Vec<(String, Param)> {
        let mut state = Vec::new();
        walk(self, |name, part| {
            if let Part::Slot(slot) = part {
                state.push((name.to_owned(), slot.clone()));
            }
        });
        state
    }

    /// Each parameter under its first name, frozen or not.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        distinct(self).filter(|(_, slot)| !slot.is_buffer()).collect()
    }

    /// Each slot that is no parameter, under its first name.
    fn named_buffers(&self) -> Vec<(String, Param)> {
        distinct(self).filter(|(_, slot)| slot.is_buffer()).collect()
    }

    /// Each parameter once. Frozen ones are among them, so that an optimizer trains them once they
    /// are unfrozen.
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// The present values of [`named_state`](Self::named_state), detached. Later steps leave them
    /// as they are.
    #[track_caller]
    fn state_dict(&self) -> Tensors {
        let mut tensors = Tensors::new();
        for (name, slot) in self.named_state() {
            let value = op("state_dict", || match tensors.contains_key(&name) {
                true => bail!(Argument, "two slots are named {name:?}"),
                false => Ok(slot.value().detach()),
            });
            tensors.insert(name, value);
        }
        tensors
    }

    /// The [`state_dict`](Self::state_dict) with each weight as its layer's quantizer makes it. Call
    /// it inside the closure of [`save_packed`](crate::export::save_packed) to store their codes.
    #[track_caller]
    fn quantized_state_dict(&self) -> Tensors {
        let (site, mut tensors) = (Site::of("quantized_state_dict"), self.state_dict());
        walk(self, |layer, part| {
            let Part::WeightQuantizer(quantizer) = part else { return };
            let name = if layer.is_empty() { "weight".into() } else { format!("{layer}.weight") };
            if let Some(weight) = tensors.get_mut(&name) {
                *weight = Tensor(site.enter(|| quantizer.quantize(weight).detach().0));
            }
        });
        tensors
    }

    /// Gives each slot the tensor of its name, which may be on any device. One name is enough for
    /// a tied slot.
    ///
    /// If keys are missing or extra, or have another shape or type, the error lists them all, and
    /// nothing is loaded.
    #[track_caller]
    fn load_state_dict(&self, tensors: &Tensors) -> Result<()> {
        Site::of("load_state_dict").enter(|| load::all(&self.named_state(), tensors))
    }

    /// As [`load_state_dict`](Self::load_state_dict), but missing and extra keys are returned
    /// rather than refused.
    #[track_caller]
    fn load_matching(&self, tensors: &Tensors) -> Result<Unmatched> {
        Site::of("load_matching").enter(|| load::matching(&self.named_state(), tensors))
    }

    /// Writes the [`state_dict`](Self::state_dict) with [`io::save`].
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        io::save(path, self.state_dict())
    }

    /// Reads a file with [`io::load`], and loads it as a state dict.
    fn load_weights(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        // The host has every type, such as the i64 of PyTorch's counters.
        let tensors = io::load(&path, &Device::host()?)?;
        io::loading(path.as_ref(), || load::all(&self.named_state(), &tensors))
    }

    /// The modules and slots with their shapes and sizes, which prints as a table.
    fn summary(&self) -> Summary {
        Summary::of(self)
    }

    /// Switches to training, which is how a module starts.
    fn train(&self) {
        self.set_training(true);
    }

    /// Switches to evaluation: dropout is off, and running statistics and observers are used but
    /// not changed.
    fn eval(&self) {
        self.set_training(false);
    }

    /// [`train`](Self::train) or [`eval`](Self::eval).
    fn set_training(&self, is_training: bool) {
        self.set_observing(is_training);
        walk(self, |_, part| {
            if let Part::Mode(mode) = part {
                mode.set_training(is_training);
            }
        });
    }

    /// Stops or resumes the observers alone, until the next [`train`](Self::train) or
    /// [`eval`](Self::eval).
    fn set_observing(&self, is_observing: bool) {
        walk(self, |_, part| {
            if let Part::Quantizer(quantizer) = part {
                quantizer.set_frozen(!is_observing);
            }
        });
    }

    /// Freezes every parameter; see [`Param::freeze`].
    fn freeze(&self) {
        self.parameters().iter().for_each(Param::freeze);
    }

    /// Unfreezes every parameter.
    fn unfreeze(&self) {
        self.parameters().iter().for_each(Param::unfreeze);
    }

    /// Moves every slot to `device`: all of them, or after an error none. Make optimizers afterwards.
    #[track_caller]
    fn to_device(&self, device: &Device) -> Result<()> {
        let slots = distinct(self).map(|(_, slot)| slot);
        Site::of("to_device").enter(|| Param::convert(slots, |value| value.to_device(device)))
    }

    /// Casts every slot of floats to `dtype`, but for the state of quantizers, whose scales need
    /// their precision. Make optimizers afterwards.
    #[track_caller]
    fn to_dtype(&self, dtype: DType) -> Result<()> {
        let mut kept = FxHashSet::default();
        walk(self, |_, part| {
            if let Part::Quantizer(quantizer) = part {
                kept.extend(quantizer.state().iter().map(|(_, slot)| slot.address()));
            }
        });
        let slots = distinct(self).map(|(_, slot)| slot).filter(|slot| {
            !kept.contains(&slot.address()) && slot.value().dtype().map_or(true, DType::is_float)
        });
        Site::of("to_dtype").enter(|| {
            if !dtype.is_float() {
                bail!(DType, "parameters are floats, not {dtype}; `quant` has integer codes");
            }
            Param::convert(slots, |value| value.cast(dtype))
        })
    }
}

/// Each slot under its first name.
fn distinct(module: &(impl Module + ?Sized)) -> impl Iterator<Item = (String, Param)> {
    let mut seen = FxHashSet::default();
    module.named_state().into_iter().filter(move |(_, slot)| seen.insert(slot.address()))
}
