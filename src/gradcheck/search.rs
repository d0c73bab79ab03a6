//! Compares each Jacobian by the rules with the one by differences, and finds its worst entry.

use super::blame::{self, Fault};
use super::branches::Side;
use super::difference::Function;
use super::jacobian::{Jacobian, Partition, Probe, both_ways, slope};
use super::paths::Paths;
use super::record::{Forward, Recording};
use super::refine::{self, Estimate};
use super::replay::Replay;
use super::{Derivative, GradCheck, GradCheckReport, Mismatch};
use crate::Result;
use crate::error::bail;
use fusegrad_kernels::unravel;
use std::ops::Range;

/// The most entries of a Jacobian that are in memory at once.
const TILE: usize = 1 << 22;
/// A full check of more entries than this would take hours.
const MOST_ENTRIES: usize = 1 << 31;
/// The fast mode cuts the variable and the output into this many parts, and those again.
const PARTS: usize = 4;
/// How often it does so for one Jacobian: enough to reach an entry several times over.
const MOST_CUTS: usize = 96;

pub fn check(recording: &Recording, options: &GradCheck) -> Result<GradCheckReport> {
    let Recording { trace, first, second, forward, .. } = recording;
    let replay = Replay::new(trace, &recording.device)?;
    let variables: Vec<usize> = recording.variables.iter().map(|variable| variable.1).collect();
    let mut report = GradCheckReport::new(options.is_fast);
    let passes = [
        Some((Derivative::Gradient, first, None)),
        forward.as_ref().map(|forward| (Derivative::ForwardMode, first, Some(forward))),
        second.as_ref().map(|second| (Derivative::SecondOrder, second, None)),
    ];
    for (derivative, reverse, forward) in passes.into_iter().flatten() {
        replay.evaluate(reverse.output)?;
        let primal = (derivative == Derivative::SecondOrder).then_some(first.output);
        let function =
            Function::new(&replay, reverse, Paths::new(trace, &variables, reverse.output, primal));
        let held = function.held()?;
        if derivative == Derivative::Gradient {
            (report.roundings, report.kinks) = (held.roundings, held.kinks);
        }
        for (number, &(variable, node)) in recording.variables.iter().enumerate() {
            let jacobian = Jacobian::new(&function, number, node)?;
            let has_open_kinks = held.open_kinks > 0;
            let report = &mut report;
            let mut search = Search {
                jacobian: &jacobian,
                forward,
                options,
                has_open_kinks,
                report,
                cuts: 0,
                is_zero: true,
            };
            let (fault, is_zero) = (search.worst_fault()?, search.is_zero);
            if let Some(fault) = fault {
                report.mismatches.push(Mismatch {
                    derivative,
                    variable,
                    element: unravel(&trace.nodes[node].shape, fault.column).to_vec(),
                    output_element: unravel(&trace.nodes[reverse.output].shape, fault.row).to_vec(),
                    analytic: fault.analytic,
                    numeric: fault.numeric,
                    allowed: fault.allowed,
                    culprit: blame::culprit(&jacobian, &fault)?,
                });
            } else if is_zero && derivative != Derivative::ForwardMode {
                report.zero_jacobians.push((derivative, variable));
            }
        }
        // The later derivatives are made of the same rules, and would only repeat the fault.
        if !report.passed() {
            break;
        }
    }
    Ok(report)
}

/// How far apart two derivatives are; infinitely, unless both are finite.
fn gap(analytic: f64, numeric: f64) -> f64 {
    let gap = (analytic - numeric).abs();
    if gap.is_nan() { f64::INFINITY } else { gap }
}

/// The search through one Jacobian.
struct Search<'s> {
    jacobian: &'s Jacobian<'s>,
    /// The rules' cells come from here if it is given, and else from the backward pass.
    forward: Option<&'s Forward<usize>>,
    options: &'s GradCheck,
    has_open_kinks: bool,
    report: &'s mut GradCheckReport,
    cuts: usize,
    /// Whether no cell so far stood out from the noise.
    is_zero: bool,
}

/// Some cells by the rules, and what they are measured against.
struct Grid {
    rows: Partition,
    columns: Partition,
    /// One column after another, each cell divided by its units.
    cells: Vec<f64>,
    row_units: Vec<f64>,
    rtol: f64,
    /// The error allowed in any cell.
    atol: f64,
}

impl Grid {
    fn column(&self, column: usize) -> &[f64] {
        &self.cells[column * self.rows.count..][..self.rows.count]
    }

    fn allowed(&self, analytic: f64, numeric: f64) -> f64 {
        let size = analytic.abs().max(numeric.abs());
        self.atol + if size.is_finite() { self.rtol * size } else { 0.0 }
    }
}

impl Search<'_> {
    fn worst_fault(&mut self) -> Result<Option<Fault>> {
        let (height, width) = (self.jacobian.output.weights.len(), self.jacobian.point.len());
        let entries = height.saturating_mul(width);
        self.report.entries = self.report.entries.saturating_add(entries);
        if entries == 0 {
            return Ok(None);
        }
        if self.options.is_fast {
            return self.examine(Partition::new(0..height, PARTS), Partition::new(0..width, PARTS));
        }
        if entries > MOST_ENTRIES {
            bail!(
                Argument,
                "a Jacobian of {height} by {width} is too large to check entry by entry; use \
                 `GradCheck::new().fast()`"
            );
        }
        let mut faults = Vec::new();
        for tile in Partition::new(0..height, entries.div_ceil(TILE)).parts() {
            faults.extend(
                self.examine(Partition::new(tile, height), Partition::new(0..width, width))?,
            );
        }
        let size = |fault: &Fault| gap(fault.analytic, fault.numeric);
        Ok(faults.into_iter().max_by(|a, b| size(a).total_cmp(&size(b))))
    }

    /// The worst wrong entry within these cells.
    fn examine(&mut self, rows: Partition, columns: Partition) -> Result<Option<Fault>> {
        let grid = self.grid(rows, columns)?;
        for column in self.suspects(&grid)? {
            let elements = grid.columns.part(column);
            for (outputs, fault) in self.confirmed(&grid, column)? {
                if outputs.len() == 1 && elements.len() == 1 {
                    return Ok(Some(fault));
                }
                self.cuts += 1;
                if self.cuts > MOST_CUTS {
                    self.report.unsettled += 1;
                    return Ok(None);
                }
                let parts = Partition::new(elements.clone(), PARTS);
                if let Some(fault) = self.examine(Partition::new(outputs, PARTS), parts)? {
                    return Ok(Some(fault));
                }
            }
        }
        Ok(None)
    }

    fn grid(&self, rows: Partition, columns: Partition) -> Result<Grid> {
        let jacobian = self.jacobian;
        let mut cells = match self.forward {
            Some(forward) => jacobian.by_forward(forward, &rows, &columns)?,
            None => jacobian.by_reverse(&rows, &columns)?,
        };
        let row_units: Vec<f64> = rows.parts().map(|part| jacobian.output.unit(&part)).collect();
        for (cells, part) in cells.chunks_mut(rows.count).zip(columns.parts()) {
            let unit = jacobian.input.unit(&part);
            cells.iter_mut().zip(&row_units).for_each(|(cell, row_unit)| *cell /= unit * row_unit);
        }
        let sizes = cells.iter().map(|cell| cell.abs()).filter(|size| size.is_finite());
        let atol = self.options.atol * sizes.fold(0.0, f64::max);
        // A sum of n terms of random signs is √n times one of them, which must not be lost in it.
        let terms = rows.part(0).len().max(columns.part(0).len());
        let rtol = self.options.rtol / (terms as f64).sqrt();
        Ok(Grid { rows, columns, cells, row_units, rtol, atol })
    }

    /// The columns that one central difference does not confirm, the worst first.
    fn suspects(&mut self, grid: &Grid) -> Result<Vec<usize>> {
        let (jacobian, step, height) = (self.jacobian, self.options.step, grid.rows.count);
        let columns: Vec<usize> = (0..grid.columns.count).collect();
        let mut suspects = Vec::new();
        for columns in columns.chunks((jacobian.function.replay.batch_size / 2).max(1)) {
            let probes =
                columns.iter().flat_map(|&column| both_ways(&grid.columns.part(column), step));
            let changes = jacobian.changes(
                &probes.collect::<Vec<Probe>>(),
                &grid.rows,
                Side::Stated,
                None,
            )?;
            for (&column, changes) in columns.iter().zip(changes.chunks(2 * height)) {
                let (cells, unit) =
                    (grid.column(column), jacobian.input.unit(&grid.columns.part(column)));
                let gaps = (0..height).filter_map(|row| {
                    let numeric = slope(
                        changes[row],
                        changes[height + row],
                        step * unit * grid.row_units[row],
                    );
                    Some(gap(cells[row], numeric))
                        .filter(|&gap| gap > grid.allowed(cells[row], numeric))
                });
                match gaps.reduce(f64::max) {
                    Some(worst) => suspects.push((column, worst)),
                    None => self.is_zero &= cells.iter().all(|&cell| cell == 0.0),
                }
            }
        }
        suspects.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(suspects.into_iter().map(|suspect| suspect.0).collect())
    }

    /// The cells of a column that careful differences contradict, the worst first, each with its
    /// part of the output.
    fn confirmed(&mut self, grid: &Grid, column: usize) -> Result<Vec<(Range<usize>, Fault)>> {
        let (cells, elements) = (grid.column(column), grid.columns.part(column));
        let mut faults = Vec::new();
        for (row, estimate) in
            self.estimates(grid, &elements, Side::Stated)?.into_iter().enumerate()
        {
            let (analytic, Estimate { slope: numeric, error, step }) = (cells[row], estimate);
            let (gap, tolerance) = (gap(analytic, numeric), grid.allowed(analytic, numeric));
            self.is_zero &= analytic.abs() <= error;
            if gap > tolerance + error || gap.is_infinite() {
                let (row_start, allowed) = (grid.rows.part(row).start, tolerance + error);
                faults.push((
                    row,
                    Fault {
                        row: row_start,
                        column: elements.start,
                        analytic,
                        numeric,
                        allowed,
                        step,
                    },
                ));
            } else if gap > tolerance {
                self.report.within_noise += 1;
            }
        }
        if self.has_open_kinks && !faults.is_empty() {
            let below = self.estimates(grid, &elements, Side::Below)?;
            let above = self.estimates(grid, &elements, Side::Above)?;
            let before = faults.len();
            faults.retain(|(row, fault)| {
                let leans = [below[*row], above[*row]].map(|side| side.slope - fault.numeric);
                let most: f64 = leans.iter().map(|lean| lean.max(0.0)).sum();
                let least: f64 = leans.iter().map(|lean| lean.min(0.0)).sum();
                !(least - fault.allowed..=most + fault.allowed)
                    .contains(&(fault.analytic - fault.numeric))
            });
            self.report.on_other_side += before - faults.len();
        }
        let size = |(_, fault): &(usize, Fault)| gap(fault.analytic, fault.numeric);
        faults.sort_by(|a, b| size(b).total_cmp(&size(a)));
        Ok(faults.into_iter().map(|(row, fault)| (grid.rows.part(row), fault)).collect())
    }

    /// A column by careful differences, in the grid's units.
    fn estimates(&self, grid: &Grid, elements: &Range<usize>, side: Side) -> Result<Vec<Estimate>> {
        let mut estimates = refine::column(self.jacobian, elements, &grid.rows, side)?;
        for (estimate, row_unit) in estimates.iter_mut().zip(&grid.row_units) {
            let unit = self.jacobian.input.unit(elements) * row_unit;
            (estimate.slope, estimate.error) = (estimate.slope / unit, estimate.error / unit.abs());
        }
        Ok(estimates)
    }
}
