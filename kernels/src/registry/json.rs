//! Reading and writing JSON, with errors that name the field.
//!
//! Serde's code is large. `#[inline]` leaves it to the programs that call these to compile it.

use super::{Registry, RegistryError, check};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

impl Registry {
    /// Reads a registry, and [validates](Self::validate) it.
    #[inline]
    pub fn from_json(text: &str) -> Result<Self, RegistryError> {
        /// Another version may have other keys, and its number is the error to report.
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        check::version(parse::<Header>(text, "registry")?.version)?;
        let registry: Self = parse(text, "registry")?;
        registry.validate()?;
        Ok(registry)
    }

    /// The text that [`from_json`](Self::from_json) reads.
    #[inline]
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("all keys are strings")
    }
}

/// `whole` is what an error names if it is in no field.
pub fn parse<T: DeserializeOwned>(text: &str, whole: &str) -> Result<T, RegistryError> {
    // Editors on Windows start a file with a byte order mark.
    let mut reader = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let is_in_field = error.path().iter().any(|segment| !matches!(segment, Segment::Unknown));
        let field = if is_in_field { error.path().to_string() } else { whole.into() };
        RegistryError { field, problem: error.inner().to_string() }
    })?;
    reader
        .end()
        .map_err(|error| RegistryError { field: whole.into(), problem: error.to_string() })?;
    Ok(value)
}
