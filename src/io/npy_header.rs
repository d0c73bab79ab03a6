//! The header of an npy file: a signature, a version, a length, and a Python dictionary.
//!
//! The crates that read it depend on `pest`, whose build needs a C compiler.

use super::{Source, failure};
use crate::Result;
use crate::error::bail;
use serde::Deserialize;

const SIGNATURE: &[u8] = b"\x93NUMPY";
/// The signature, the version and the length, in version 1.
const PREFIX_LENGTH: usize = 10;
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// NumPy's own limit.
const LONGEST: usize = 10_000;

/// What turns the dictionary into JSON, once its spaces are gone.
const TO_JSON: [(&str, &str); 7] = [
    ("'", "\""),
    ("True", "true"),
    ("False", "false"),
    ("(", "["),
    (")", "]"),
    (",]", "]"),
    (",}", "}"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    /// A string such as `<f4`, or a list for records.
    pub descr: serde_json::Value,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

/// The header of row-major data.
pub fn write(descr: &str, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes})}}");
    let end = (PREFIX_LENGTH + text.len() + 1).next_multiple_of(ALIGNMENT);
    let length = end - PREFIX_LENGTH;
    let padded = format!("{text:<width$}\n", width = length - 1);
    [SIGNATURE, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// The header, after which `source` has the data.
pub fn read(source: &mut Source) -> Result<Header> {
    let length_bytes = match source.header(SIGNATURE.len() + 2)?.strip_prefix(SIGNATURE) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => bail!(Io, "it is not an npy file of version 1, 2 or 3"),
    };
    let mut length = [0; 4];
    length[..length_bytes].copy_from_slice(&source.header(length_bytes)?);
    let length = u32::from_le_bytes(length) as usize;
    if length > LONGEST {
        bail!(Io, "the header's length of {length} bytes is too large");
    }
    let text = source.header(length)?;
    let text = String::from_utf8_lossy(&text);
    let compact: String = text.split_whitespace().collect();
    let json = TO_JSON.iter().fold(compact, |json, (from, to)| json.replace(from, to));
    serde_json::from_str(&json)
        .map_err(|error| failure(format!("the header {} is damaged: {error}", text.trim())))
}
