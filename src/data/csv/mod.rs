//! Numeric CSV files.

mod cell;
mod layout;
mod rows;
mod table;

pub use table::{Column, Table};

use crate::Result;
use crate::io::{self, Source};
use layout::Layout;
use std::path::Path;

/// The most bytes of text in a file, once it is inflated.
const LONGEST_TEXT: u64 = 1 << 31;

/// How to read a CSV file. What is not set is worked out from the first rows, and where those could
/// mean two things the error says which option settles it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Csv {
    separator: Option<u8>,
    has_header: Option<bool>,
    has_decimal_comma: Option<bool>,
    skipped_lines: usize,
}

impl Csv {
    /// A reader with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what is between cells, such as `b';'`. A run of spaces counts as one.
    #[must_use]
    pub fn separator(self, separator: u8) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// Sets whether the first row names the columns.
    #[must_use]
    pub fn header(self, has_header: bool) -> Self {
        Self { has_header: Some(has_header), ..self }
    }

    /// Sets whether one and a half is written `1,5` rather than `1.5`.
    #[must_use]
    pub fn decimal_comma(self, has_decimal_comma: bool) -> Self {
        Self { has_decimal_comma: Some(has_decimal_comma), ..self }
    }

    /// Passes over this many lines at the top.
    #[must_use]
    pub fn skip_lines(self, skipped_lines: usize) -> Self {
        Self { skipped_lines, ..self }
    }

    /// Reads a file, which may be gzipped. It is UTF-8, or UTF-16 with a byte order mark.
    pub fn read(self, path: impl AsRef<Path>) -> Result<Table> {
        let path = path.as_ref();
        io::loading(path, || self.table(path, Source::open(path)?))
    }

    /// As [`read`](Self::read), for a file's contents. Errors call it `name`.
    pub fn parse(self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<Table> {
        let (name, contents) = (name.as_ref(), contents.as_ref());
        io::loading(name, || self.table(name, Source::new(contents, Some(contents.len() as u64))?))
    }

    fn table(self, path: &Path, source: Source) -> Result<Table> {
        let bytes = source.rest(LONGEST_TEXT)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Table::new(path, &text, Layout::of(&text, self)?)
    }
}
