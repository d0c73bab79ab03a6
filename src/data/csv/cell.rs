//! What a cell holds.

/// The most characters of a cell that a message repeats.
const LONGEST_QUOTE: usize = 40;

/// What programs write where they have no number.
const MISSING: [&str; 9] = ["nan", "inf", "-inf", "na", "n/a", "#n/a", "null", "?", "-"];

/// The cell's number, or NaN unless it has one that is finite in f32.
pub fn number(cell: &str, has_decimal_comma: bool) -> f64 {
    // Some locales write the minus of print.
    let cell = if cell.contains('−') { &cell.replace('−', "-") } else { cell };
    let parsed = match has_decimal_comma {
        false => cell.parse(),
        // Beside decimal commas, a point would be between thousands.
        true if cell.contains('.') => return f64::NAN,
        true => cell.replace(',', ".").parse(),
    };
    parsed.ok().filter(|&number: &f64| (number as f32).is_finite()).unwrap_or(f64::NAN)
}

/// Whether it is a number in either notation.
pub fn is_number(cell: &str) -> bool {
    [false, true].into_iter().any(|has_decimal_comma| !number(cell, has_decimal_comma).is_nan())
}

/// Whether it holds anything but a number.
pub fn is_word(cell: &str) -> bool {
    !cell.is_empty() && !is_number(cell)
}

/// Whether it is a word that could name a column.
pub fn is_name(cell: &str) -> bool {
    is_word(cell) && !MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether it is a number whose comma cannot be one between thousands.
pub fn proves_decimal_comma(cell: &str) -> bool {
    let Some((whole, fraction)) = cell.trim_start_matches(['+', '-']).split_once(',') else {
        return false;
    };
    let may_be_thousands =
        fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    is_number(cell) && !may_be_thousands
}

/// Why [`number`] found none.
pub fn fault(cell: &str) -> String {
    let quoted = quote(cell);
    if cell.is_empty() {
        "the cell is empty".into()
    } else if is_number(cell) {
        format!(
            "{quoted} may have a decimal mark or a mark between thousands; set `decimal_comma` if the first, and remove it if the second"
        )
    } else if cell.parse::<f64>().is_ok() {
        format!("{quoted} is not a finite f32")
    } else {
        format!("{quoted} is not a number")
    }
}

pub fn quote(cell: &str) -> String {
    match cell.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{:?}…", &cell[..end]),
        None => format!("{cell:?}"),
    }
}
