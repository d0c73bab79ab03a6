//! A table of what a model holds.

use super::Visit;
use super::visit::{Part, walk};
use crate::Param;
use rustc_hash::FxHashMap;
use std::fmt;

/// A model's modules and slots, which prints as a table. A tied slot counts once, under its first
/// name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The elements of the parameters that are trained.
    pub trainable: usize,
    /// The elements of the frozen parameters.
    pub frozen: usize,
    /// The elements of the buffers.
    pub buffers: usize,
    /// What all of them take.
    pub bytes: usize,
    rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
struct Row {
    name: String,
    /// A module's type, or a slot's type and shape.
    kind: String,
    parameters: usize,
    bytes: usize,
    note: String,
}

impl Summary {
    pub(super) fn of(module: &(impl Visit + ?Sized)) -> Self {
        let mut summary = Self::default();
        let mut first_names = FxHashMap::default();
        // The rows of the modules that the walk is inside.
        let mut open: Vec<usize> = Vec::new();
        walk(module, |name, part| {
            open.retain(|&row| is_within(name, &summary.rows[row].name));
            let row = match part {
                Part::Module(kind) => {
                    open.push(summary.rows.len());
                    Row { kind: kind.into(), ..Row::default() }
                }
                Part::Slot(slot) => {
                    let tied_to = first_names.get(&slot.address()).cloned();
                    first_names.entry(slot.address()).or_insert_with(|| name.to_owned());
                    let row = summary.count(slot, tied_to);
                    for &module in &open {
                        summary.rows[module].parameters += row.parameters;
                        summary.rows[module].bytes += row.bytes;
                    }
                    row
                }
                Part::Mode(_) | Part::Quantizer(_) | Part::WeightQuantizer(_) => return,
            };
            summary.rows.push(Row { name: name.into(), ..row });
        });
        summary
    }

    /// Adds a slot to the totals, and gives its row.
    fn count(&mut self, slot: &Param, tied_to: Option<String>) -> Row {
        let value = slot.value();
        let handle = match value.handle() {
            Ok(handle) => handle,
            Err(error) => return Row { note: error.to_string(), ..Row::default() },
        };
        let kind = format!("{} {:?}", handle.dtype, handle.shape);
        if let Some(first) = tied_to {
            return Row { kind, note: format!("tied to {first}"), ..Row::default() };
        }
        let (count, bytes) = (handle.count(), handle.bytes());
        let (total, parameters, note) = if slot.is_buffer() {
            (&mut self.buffers, 0, "buffer")
        } else if slot.is_frozen() {
            (&mut self.frozen, count, "frozen")
        } else {
            (&mut self.trainable, count, "")
        };
        *total += count;
        self.bytes += bytes;
        Row { kind, parameters, bytes, note: note.into(), ..Row::default() }
    }
}

fn is_within(name: &str, module: &str) -> bool {
    let rest = name.strip_prefix(module);
    module.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["name", "type", "parameters", "bytes", ""].map(String::from);
        let rows = self.rows.iter().map(|row| {
            let [parameters, bytes] = [row.parameters, row.bytes].map(|count| match count {
                0 => String::new(),
                _ => count.to_string(),
            });
            [row.name.clone(), row.kind.clone(), parameters, bytes, row.note.clone()]
        });
        let table: Vec<[String; 5]> = [heading].into_iter().chain(rows).collect();
        let [names, kinds, counts, sizes] = [0, 1, 2, 3].map(|column| {
            table.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0)
        });
        for [name, kind, count, size, note] in &table {
            let line =
                format!("{name:names$}  {kind:kinds$}  {count:>counts$}  {size:>sizes$}  {note}");
            writeln!(f, "{}", line.trim_end())?;
        }
        let Self { trainable, frozen, buffers, bytes, .. } = self;
        write!(f, "{trainable} trainable, {frozen} frozen, {buffers} in buffers; {bytes} bytes")
    }
}
