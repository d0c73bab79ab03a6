//! The walk over a model, which everything in `Module` is built on.

use super::Mode;
use crate::Param;
use crate::quant::Quantizer;
use std::fmt::{Display, Write};

/// A type that can be a module's field: it shows what state it holds, if any.
///
/// `#[derive(Module)]` implements it. There is no default for unknown types, so a field that holds
/// parameters cannot be overlooked.
///
/// ```compile_fail,E0277
/// use fusegrad::prelude::*;
///
/// struct Block(Param);
///
/// #[derive(Module)]
/// struct Model(Vec<Block>);
/// ```
#[diagnostic::on_unimplemented(
    message = "it is not known whether `{Self}` holds parameters",
    label = "this cannot be a module's field",
    note = "add `#[derive(Module)]` to the type, or `#[module(skip)]` to a field that has no state"
)]
pub trait Visit {
    /// Shows each field to `visitor`.
    fn visit(&self, visitor: &mut Visitor<'_>);
}

/// What a walk comes upon.
pub(super) enum Part<'a> {
    /// The start of a module, with the name of its type.
    Module(&'static str),
    Slot(&'a Param),
    Mode(&'a Mode),
    Quantizer(&'a dyn Quantizer),
    /// The quantizer that this module's `weight` passes through.
    WeightQuantizer(&'a dyn Quantizer),
}

/// A walk over a model, which knows the dotted name of where it is.
pub struct Visitor<'a> {
    path: String,
    see: &'a mut dyn FnMut(&str, Part<'_>),
}

impl Visitor<'_> {
    /// Visits a field, whose state is named below `name`.
    pub fn field(&mut self, name: impl Display, field: &(impl Visit + ?Sized)) {
        let length = self.path.len();
        self.descend(&name);
        field.visit(self);
        self.path.truncate(length);
    }

    fn descend(&mut self, name: &dyn Display) {
        let dot = if self.path.is_empty() { "" } else { "." };
        // Writing to a string fails only if the name's own `Display` does.
        write!(self.path, "{dot}{name}").ok();
    }

    /// Gives the module that is being visited a row in the summary, with this name for its type.
    pub fn module(&mut self, kind: &'static str) {
        self.show(Part::Module(kind));
    }

    pub(super) fn show(&mut self, part: Part<'_>) {
        (self.see)(&self.path, part);
    }

    /// Visits the slots of a quantizer.
    pub(super) fn state_of(&mut self, quantizer: &dyn Quantizer) {
        quantizer.state().iter().for_each(|(name, slot)| self.field(name, slot));
    }
}

/// Shows `see` each part of `root` with its name, in the order of the fields.
pub(super) fn walk(root: &(impl Visit + ?Sized), mut see: impl FnMut(&str, Part<'_>)) {
    root.visit(&mut Visitor { path: String::new(), see: &mut see });
}
