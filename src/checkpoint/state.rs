//! What a part of a training run has to remember.

use crate::Param;
use std::any::type_name;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A small value on the host that checkpoints save and restore, such as the best loss so far. As
/// with a [`Param`], clones are the same slot.
#[derive(Debug, Default)]
pub struct Value<T>(Arc<Mutex<T>>);

impl<T> Value<T> {
    /// A slot that holds `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// The present value.
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.lock().clone()
    }

    /// Replaces the value.
    pub fn set(&self, value: T) {
        *self.lock() = value;
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The named slots of one part of a run. It shares them with their owner, so it is never out of date.
#[derive(Clone, Default)]
pub struct State {
    pub(super) slots: Vec<(String, Param)>,
    pub(super) entries: Vec<(String, Arc<dyn Entry>)>,
}

impl State {
    /// Nothing to remember.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor's slot.
    #[must_use]
    pub fn slot(mut self, name: impl Into<String>, slot: &Param) -> Self {
        self.slots.push((name.into(), slot.clone()));
        self
    }

    /// Adds a value, which is saved as its text. Rust prints floats so that they parse to the same bits.
    #[must_use]
    pub fn value<T>(self, name: impl Into<String>, value: &Value<T>) -> Self
    where
        T: Display + FromStr + Send + 'static,
    {
        self.entry(name, value.clone())
    }

    /// Adds a setting that the rest only makes sense with. A checkpoint with another is refused.
    #[must_use]
    pub fn setting(self, name: impl Into<String>, setting: impl Display) -> Self {
        self.entry(name, Setting(setting.to_string()))
    }

    pub(super) fn entry(mut self, name: impl Into<String>, entry: impl Entry + 'static) -> Self {
        self.entries.push((name.into(), Arc::new(entry)));
        self
    }

    /// Adds all of `part`, with `prefix` and a dot before each name.
    #[must_use]
    pub fn nested(mut self, prefix: &str, part: Self) -> Self {
        let key = |name: String| format!("{prefix}.{name}");
        self.slots.extend(part.slots.into_iter().map(|(name, slot)| (key(name), slot)));
        self.entries.extend(part.entries.into_iter().map(|(name, entry)| (key(name), entry)));
        self
    }
}

impl<N: Into<String>> FromIterator<(N, Param)> for State {
    fn from_iter<I: IntoIterator<Item = (N, Param)>>(slots: I) -> Self {
        let slots = slots.into_iter().map(|(name, slot)| (name.into(), slot)).collect();
        Self { slots, entries: Vec::new() }
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slots = self.slots.iter().map(|slot| &slot.0);
        f.debug_list().entries(slots).entries(self.entries.iter().map(|entry| &entry.0)).finish()
    }
}

/// What puts a value back. It cannot fail, so all are made before any is run.
pub(super) type Restore<'e> = Box<dyn FnOnce() + 'e>;

/// Something that is saved as text.
pub(super) trait Entry: Send + Sync {
    fn text(&self) -> String;

    /// Changes nothing yet. An error says what the text should have been.
    fn parse(&self, text: &str) -> Result<Restore<'_>, String>;
}

impl<T: Display + FromStr + Send> Entry for Value<T> {
    fn text(&self) -> String {
        self.lock().to_string()
    }

    fn parse(&self, text: &str) -> Result<Restore<'_>, String> {
        let value = text.parse().map_err(|_| format!("a value of {}", type_name::<T>()))?;
        Ok(Box::new(move || self.set(value)))
    }
}

struct Setting(String);

impl Entry for Setting {
    fn text(&self) -> String {
        self.0.clone()
    }

    fn parse(&self, text: &str) -> Result<Restore<'_>, String> {
        if text == self.0 { Ok(Box::new(|| ())) } else { Err(format!("{:?}", self.0)) }
    }
}
