//! The cells of a file, and the tensors that are made of its columns.

use super::cell;
use super::layout::Layout;
use super::rows::rows;
use crate::data::{Dataset, labels};
use crate::error::bail;
use crate::{Device, Result, Tensor, io};
use std::fmt;
use std::path::{Path, PathBuf};

/// The most names that a message lists.
const MOST_LISTED: usize = 20;

/// A column of a [`Table`]. It converts from a `usize` or a `&str`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column<'n> {
    /// By its position, from 0.
    Index(usize),
    /// By its name in the header. Letter case counts only where it tells two columns apart.
    Name(&'n str),
}

impl From<usize> for Column<'_> {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl<'n, N: AsRef<str> + ?Sized> From<&'n N> for Column<'n> {
    fn from(name: &'n N) -> Self {
        Self::Name(name.as_ref())
    }
}

/// A CSV file, on the host. A cell without a number is an error only once its column is asked for, so
/// columns of text can be left out. Errors count lines and columns from 1, as editors do.
pub struct Table {
    path: PathBuf,
    names: Option<Vec<String>>,
    width: usize,
    /// In row-major order.
    numbers: Vec<f64>,
    /// The line of each row.
    lines: Vec<usize>,
    /// For each column, the row of its first bad cell and what is wrong with that.
    faults: Vec<Option<(usize, String)>>,
}

impl Table {
    pub(super) fn new(path: &Path, text: &str, layout: Layout) -> Result<Self> {
        let Layout { separator, has_decimal_comma, names, width, first_line } = layout;
        let (mut numbers, mut lines, mut faults) = (Vec::new(), Vec::new(), vec![None; width]);
        for row in rows(text, separator, first_line) {
            let row = row?;
            let (line, start) = (row.line, numbers.len());
            io::reserve(&mut numbers, width)?;
            io::reserve(&mut lines, 1)?;
            let mut cells = row.cells();
            for (fault, cell) in faults.iter_mut().zip(&mut cells) {
                let number = cell::number(cell, has_decimal_comma);
                if number.is_nan() && fault.is_none() {
                    *fault = Some((lines.len(), cell::fault(cell)));
                }
                numbers.push(number);
            }
            if numbers.len() - start < width || cells.any(|cell| !cell.is_empty()) {
                bail!(Io, "line {line} ends at column {}, but the table at {width}", row.width());
            }
            lines.push(line);
        }
        Ok(Self { path: path.into(), names, width, numbers, lines, faults })
    }

    /// The number of rows of numbers.
    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.width
    }

    /// The columns' names, if the file has a header.
    pub fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    /// All columns as an f32 matrix.
    pub fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        self.floats_except::<Column>([], device)
    }

    /// These columns as an f32 matrix, such as `0..4` or `["width", "height"]`.
    pub fn floats<'n, C: Into<Column<'n>>>(
        &self,
        columns: impl IntoIterator<Item = C>,
        device: &Device,
    ) -> Result<Tensor> {
        io::loading(&self.path, || self.matrix(&self.indices(columns)?, device))
    }

    /// All other columns as an f32 matrix. One that the header leaves without a name is an error,
    /// since it usually numbers the rows.
    pub fn floats_except<'n, C: Into<Column<'n>>>(
        &self,
        columns: impl IntoIterator<Item = C>,
        device: &Device,
    ) -> Result<Tensor> {
        io::loading(&self.path, || {
            let mut is_kept = vec![true; self.width];
            self.indices(columns)?.into_iter().for_each(|index| is_kept[index] = false);
            let kept: Vec<usize> = (0..self.width).filter(|&index| is_kept[index]).collect();
            if let Some(index) = kept.iter().find(|&&index| self.name(index) == Some("")) {
                bail!(
                    Io,
                    "column {} has no name, and may only number the rows; leave out or ask for the \
                     index {index}",
                    index + 1
                );
            }
            self.matrix(&kept, device)
        })
    }

    /// A column of labels in `0..classes`, as u32.
    pub fn labels<'n>(
        &self,
        column: impl Into<Column<'n>>,
        classes: usize,
        device: &Device,
    ) -> Result<Tensor> {
        io::loading(&self.path, || {
            let index = self.index(column.into())?;
            self.expect_numbers(&[index])?;
            let values = self.numbers.chunks(self.width).map(|row| row[index]);
            let labels = labels::checked(values, classes, |row| self.place(row, index))?;
            Tensor::from_slice(&labels, [self.rows()], device)
        })
    }

    /// The [`labels`](Self::labels) of one column, after all other columns as features.
    pub fn classification<'n>(
        &self,
        label: impl Into<Column<'n>>,
        classes: usize,
        device: &Device,
    ) -> Result<Dataset<2>> {
        let label = label.into();
        Dataset::new([self.floats_except([label], device)?, self.labels(label, classes, device)?])
    }

    fn matrix(&self, indices: &[usize], device: &Device) -> Result<Tensor> {
        self.expect_numbers(indices)?;
        let rows = self.numbers.chunks(self.width);
        let values = rows.flat_map(|row| indices.iter().map(|&index| row[index] as f32));
        let values = io::collect(values, self.rows().saturating_mul(indices.len()))?;
        Tensor::from_slice(&values, [self.rows(), indices.len()], device)
    }

    /// Fails at the first bad cell in these columns.
    fn expect_numbers(&self, indices: &[usize]) -> Result<()> {
        let faults =
            indices.iter().filter_map(|&index| Some((self.faults[index].as_ref()?, index)));
        match faults.min_by_key(|((row, _), index)| (*row, *index)) {
            Some(((row, fault), index)) => bail!(Io, "{}: {fault}", self.place(*row, index)),
            None => Ok(()),
        }
    }

    fn name(&self, index: usize) -> Option<&str> {
        Some(&self.names()?[index])
    }

    fn place(&self, row: usize, index: usize) -> String {
        let name = self.name(index).map(|name| format!(" ({})", cell::quote(name)));
        format!("line {}, column {}{}", self.lines[row], index + 1, name.unwrap_or_default())
    }

    fn indices<'n>(
        &self,
        columns: impl IntoIterator<Item = impl Into<Column<'n>>>,
    ) -> Result<Vec<usize>> {
        columns.into_iter().map(|column| self.index(column.into())).collect()
    }

    fn index(&self, column: Column) -> Result<usize> {
        let (wanted, names) = match (column, self.names()) {
            (Column::Index(index), _) if index < self.width => return Ok(index),
            (Column::Index(index), _) => {
                bail!(Argument, "the index {index} is past its {} columns", self.width)
            }
            (Column::Name(name), None) => bail!(Argument, "it has no header to find {name:?} in"),
            (Column::Name(name), Some(names)) => (name, names),
        };
        let find = |fits: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..names.len()).filter(|&index| fits(&names[index])).collect()
        };
        let mut found = find(&|name| name == wanted);
        if found.is_empty() {
            found = find(&|name| name.to_lowercase() == wanted.to_lowercase());
        }
        match found[..] {
            [index] => Ok(index),
            [] => {
                let listed: Vec<_> =
                    names.iter().take(MOST_LISTED).map(|n| cell::quote(n)).collect();
                let more = if names.len() > MOST_LISTED { ", …" } else { "" };
                bail!(Argument, "it has no column {wanted:?}, only {}{more}", listed.join(", "))
            }
            [one, other, ..] => {
                bail!(Argument, "columns {} and {} are both {wanted:?}", one + 1, other + 1)
            }
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows of {} columns from {}", self.rows(), self.width, self.path.display())
    }
}
