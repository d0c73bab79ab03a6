//! Line charts as SVG.

use super::series::{Line, Series, coordinate};
use crate::{Result, io};
use plotters::coord::Shift;
use plotters::prelude::*;
use std::ops::Range;
use std::path::Path;

/// The palette of Okabe and Ito, whose colours stay apart with any colour vision.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const GREY: RGBColor = RGBColor(110, 110, 110);
const FONT: (&str, u32) = ("sans-serif", 16);
/// A line with no more points than this shows each as a dot.
const MOST_DOTS: usize = 40;
const MOST_TICKS: usize = 10;

/// A line chart, by default of the loss against the step.
///
/// A value that has no place on its axis, such as NaN, leaves a gap, and the legend counts those.
#[derive(Clone, Debug)]
pub struct Chart {
    title: String,
    labels: [String; 2],
    is_logarithmic: bool,
    series: Vec<Series>,
    levels: Vec<(String, f64)>,
}

impl Chart {
    /// A chart without lines.
    pub fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            labels: ["step", "loss"].map(String::from),
            is_logarithmic: false,
            series: Vec::new(),
            levels: Vec::new(),
        }
    }

    /// Sets what the axes are called.
    #[must_use]
    pub fn axes(self, x: impl Into<String>, y: impl Into<String>) -> Self {
        Self { labels: [x.into(), y.into()], ..self }
    }

    /// Makes the vertical axis logarithmic.
    #[must_use]
    pub fn log_scale(self) -> Self {
        Self { is_logarithmic: true, ..self }
    }

    /// Adds a line through these values, at 0, 1, 2 …
    #[must_use]
    pub fn series<Y: Into<f64>>(
        self,
        name: impl Into<String>,
        values: impl IntoIterator<Item = Y>,
    ) -> Self {
        self.points(name, values.into_iter().enumerate().map(|(x, y)| (x as f64, y)))
    }

    /// Adds a line through these points.
    #[must_use]
    pub fn points<X: Into<f64>, Y: Into<f64>>(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (X, Y)>,
    ) -> Self {
        let points = points.into_iter().map(|(x, y)| (x.into(), y.into())).collect();
        self.series.push(Series { name: name.into(), points });
        self
    }

    /// Adds a grey line across the chart, to compare with.
    #[must_use]
    pub fn level(mut self, name: impl Into<String>, value: impl Into<f64>) -> Self {
        self.levels.push((name.into(), value.into()));
        self
    }

    /// The SVG document. Its size does not grow past a few thousand points for each line.
    pub fn to_svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, (720, 440)).into_drawing_area())
            .map_err(io::failure)?;
        // XML has no way to write these.
        let is_forbidden =
            |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
        Ok(svg.replace(is_forbidden, " "))
    }

    /// Writes the SVG document to a file, which is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        io::saving(path, || io::replace(path, self.to_svg()?.as_bytes()))
    }

    fn draw<B: DrawingBackend>(&self, area: DrawingArea<B, Shift>) -> DrawResult<(), B> {
        let is_logarithmic = self.is_logarithmic;
        let lines: Vec<Line> = self.series.iter().map(|s| s.line(is_logarithmic)).collect();
        let points = || lines.iter().flat_map(|line| line.runs.iter().flatten());
        let heights = self.levels.iter().filter_map(|level| coordinate(level.1, is_logarithmic));
        let across = span(points().map(|point| point.0));
        let up = span(points().map(|point| point.1).chain(heights));
        let is_whole = points().all(|point| point.0.fract() == 0.0);
        // The legend goes into the right corner that the first line does not end in.
        let ends_high = lines.iter().find_map(|line| line.runs.last()?.last());
        let ends_high = ends_high.is_some_and(|end| end.1 > up.start.midpoint(up.end));

        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(&self.title, (FONT.0, 22))
            .margin(16)
            .x_label_area_size(48)
            .y_label_area_size(80)
            .build_cartesian_2d(across.clone(), up.clone())?;
        chart
            .configure_mesh()
            .x_desc(&self.labels[0])
            .y_desc(&self.labels[1])
            .x_labels(ticks(&across, is_whole))
            .y_labels(ticks(&up, is_logarithmic && up.end - up.start >= 3.0))
            .x_label_formatter(&|&x| label(x, 8))
            .y_label_formatter(&|&y| match is_logarithmic {
                true => label(10f64.powf(y), if up.end - up.start > 0.1 { 3 } else { 8 }),
                false => label(y, 8),
            })
            .label_style(FONT)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .draw()?;

        let levels = self.levels.iter().map(|(name, y)| {
            let points = vec![(across.start, *y), (across.end, *y)];
            (Series { name: name.clone(), points }.line(is_logarithmic), GREY, false)
        });
        let coloured = lines.into_iter().zip(COLOURS.into_iter().cycle());
        for (line, colour, may_have_dots) in levels.chain(coloured.map(|(l, c)| (l, c, true))) {
            let stroke = colour.stroke_width(2);
            let is_sparse = line.runs.iter().map(Vec::len).sum::<usize>() <= MOST_DOTS;
            let dotted =
                line.runs.iter().filter(|run| may_have_dots && (is_sparse || run.len() == 1));
            chart.draw_series(dotted.flatten().map(|&at| Circle::new(at, 4, colour.filled())))?;
            chart
                .draw_series(line.runs.into_iter().map(|run| PathElement::new(run, stroke)))?
                .label(line.legend)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        }
        if self.series.len() + self.levels.len() > 0 {
            let corner = match ends_high {
                true => SeriesLabelPosition::LowerRight,
                false => SeriesLabelPosition::UpperRight,
            };
            let mut legend = chart.configure_series_labels();
            legend.position(corner).label_font(FONT).border_style(GREY);
            legend.background_style(WHITE.mix(0.85)).draw()?;
        }
        area.present()
    }
}

/// A range around the values, wide enough for its ticks to differ.
fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let ends = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (low, high) = ends.unwrap_or((0.0, 1.0));
    let size = low.abs().max(high.abs());
    let margin = match high - low {
        _ if size < 1e-150 => 1.0,
        width if width > size * 1e-6 => width * 0.03,
        _ => size * 0.1,
    };
    low - margin..high + margin
}

/// The most ticks for an axis. With no more than it has whole numbers, they fall on those.
fn ticks(range: &Range<f64>, are_whole: bool) -> usize {
    let whole_numbers = (range.end.floor() - range.start.ceil() + 1.0) as usize;
    if are_whole { whole_numbers.clamp(2, MOST_TICKS) } else { MOST_TICKS }
}

/// The value to so many significant digits, without trailing zeros.
fn label(value: f64, digits: usize) -> String {
    let rounded = format!("{value:.*e}", digits - 1).parse().unwrap_or(value) + 0.0;
    let is_plain = rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs());
    if is_plain { rounded.to_string() } else { format!("{rounded:e}") }
}
