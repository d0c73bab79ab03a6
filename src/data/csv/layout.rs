//! What the first rows say about a file: its separator, its header and where its numbers start.

use super::rows::{Row, rows};
use super::{Csv, cell};
use crate::Result;
use crate::error::bail;

/// How many rows are looked at.
const SAMPLE: usize = 100;

/// The comma comes late, since it may be a decimal mark, and so does the space, which may be padding.
const SEPARATORS: [u8; 5] = *b"\t;|, ";

/// Far more than the pixels of any image that is kept as text.
const MOST_COLUMNS: usize = 1 << 20;

pub struct Layout {
    pub separator: u8,
    pub has_decimal_comma: bool,
    pub names: Option<Vec<String>>,
    pub width: usize,
    /// The line of the first row of numbers.
    pub first_line: usize,
}

impl Layout {
    pub fn of(text: &str, options: Csv) -> Result<Self> {
        if text.contains('\0') {
            bail!(
                Io,
                "it is not text, or is UTF-16 without a byte order mark; save it as UTF-8 CSV"
            );
        }
        let sample = |separator| -> Result<Vec<Row>> {
            rows(text, separator, options.skipped_lines.saturating_add(1)).take(SAMPLE).collect()
        };
        let splits = |&separator: &u8| sample(separator).is_ok_and(|rows| usual_width(&rows) > 1);
        let separator = options.separator.or_else(|| SEPARATORS.into_iter().find(splits));
        let separator = separator.unwrap_or(b',');

        let sample = sample(separator)?;
        let header = match options.has_header {
            Some(has_header) => has_header.then_some(0),
            None => find_header(&sample)?,
        };
        let body = sample.get(header.map_or(0, |header| header + 1)..).unwrap_or_default();
        let Some(first) = body.first() else { bail!(Io, "it has no rows of numbers") };
        let header = header.map(|header| &sample[header]);
        let width = header.map_or_else(|| body_width(body), Row::width);
        if width > MOST_COLUMNS {
            bail!(Io, "it has {width} columns, but the limit is {MOST_COLUMNS}");
        }
        let shows_comma = || body.iter().flat_map(Row::cells).any(cell::proves_decimal_comma);
        Ok(Self {
            separator,
            has_decimal_comma: options.has_decimal_comma.unwrap_or_else(shows_comma),
            names: header.map(names),
            width,
            first_line: first.line,
        })
    }
}

fn names(header: &Row) -> Vec<String> {
    // NumPy writes a header as a comment.
    let names = header.cells().take(header.width()).map(|name| name.trim_start_matches("# "));
    names.map(String::from).collect()
}

/// The width that most rows have.
fn usual_width(rows: &[Row]) -> usize {
    most_common(rows.iter().map(Row::width).collect())
}

/// Empty cells at the end count as far as some row has a value there.
fn body_width(rows: &[Row]) -> usize {
    let widest = rows.iter().map(Row::width).max().unwrap_or(0);
    most_common(rows.iter().map(|row| row.cells().count()).collect()).min(widest)
}

/// Among equally common ones it is the later, as titles come first.
fn most_common(widths: Vec<usize>) -> usize {
    let count = |&width: &usize| widths.iter().filter(|&&other| other == width).count();
    widths.iter().copied().max_by_key(count).unwrap_or(0)
}

/// The row that names the columns, if there is one. It has no numbers, and only titles are above it.
fn find_header(sample: &[Row]) -> Result<Option<usize>> {
    let width = usual_width(sample);
    let is_title = |row: &&Row| row.width() < width && row.cells().any(cell::is_word);
    let titles = sample.iter().take_while(is_title).count();
    let Some(row) = sample.get(titles) else { return Ok(None) };
    if !row.cells().any(cell::is_number) && row.cells().any(cell::is_name) {
        return Ok(Some(titles));
    }

    let line = row.line;
    if let Some(title) = sample[..titles].last() {
        bail!(
            Io,
            "line {} ends at column {}, but line {line} at {}; if it is a title, pass over it with \
             `skip_lines({})`",
            title.line,
            title.width(),
            row.width(),
            line - 1
        );
    }
    let below = sample.get(1).into_iter().flat_map(Row::cells);
    let mut pairs = row.cells().zip(below).zip(1..);
    if let Some(((word, _), column)) =
        pairs.find(|((above, below), _)| cell::is_word(above) && cell::is_number(below))
    {
        let fault = cell::fault(word);
        bail!(
            Io,
            "line {line}, column {column}: {fault}; if that row is a header, set `header(true)`"
        );
    }
    // That is how pandas names columns that have no names.
    let mut numbered = row.cells().filter(|cell| !cell.is_empty()).zip(0usize..);
    if width > 2 && numbered.all(|(cell, column)| cell == column.to_string()) {
        bail!(
            Io,
            "line {line} counts 0, 1, 2 …, so it may be a header or data; say which with `header`"
        );
    }
    Ok(None)
}
