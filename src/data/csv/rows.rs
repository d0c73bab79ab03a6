//! The rows of a text, with the lines that they are on.

use crate::{Result, io};
use csv::{ReaderBuilder, StringRecord};

pub struct Row {
    /// Counted from 1, as editors do.
    pub line: usize,
    record: StringRecord,
    /// Whether empty cells are only runs of the separator.
    is_spaced: bool,
}

impl Row {
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.record.iter().filter(|cell| !self.is_spaced || !cell.is_empty()).map(str::trim)
    }

    /// The number of cells up to the last that holds anything. Spreadsheets pad rows with empty ones.
    pub fn width(&self) -> usize {
        self.cells().zip(1..).filter(|(cell, _)| !cell.is_empty()).last().map_or(0, |last| last.1)
    }
}

/// The rows from `first_line` on that hold anything.
pub fn rows(text: &str, separator: u8, first_line: usize) -> impl Iterator<Item = Result<Row>> {
    let (start, mut line) = (line_ends(text).take(first_line - 1).last().unwrap_or(0), first_line);
    let (text, mut counted) = (&text[start..], 0);
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator);
    let rows = builder.from_reader(text.as_bytes()).into_records().map(move |record| {
        let record = record.map_err(io::failure)?;
        // The library counts no lone carriage returns, and starts a record at the blank lines before it.
        let start = record.position().map_or(counted, |position| position.byte() as usize);
        let start = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
        line += line_ends(&text[counted..start]).count();
        counted = start;
        Ok(Row { line, record, is_spaced: separator == b' ' })
    });
    rows.filter(|row| !matches!(row, Ok(row) if row.cells().all(str::is_empty)))
}

/// Where each line ends, be it in LF, CRLF or CR, or with the text.
fn line_ends(text: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    (1..=bytes.len()).filter(|&end| match (bytes[end - 1], bytes.get(end)) {
        (b'\n', _) | (_, None) => true,
        (b'\r', Some(&next)) => next != b'\n',
        _ => false,
    })
}
