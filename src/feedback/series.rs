//! The points of one line of a chart, as far as they can be drawn.

/// Several points for each column of pixels.
const MOST_BUCKETS: usize = 1000;

/// Past this, the arithmetic of an axis could overflow.
const LARGEST: f64 = 1e150;

pub type Point = (f64, f64);

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

/// A series in the chart's coordinates.
pub struct Line {
    pub legend: String,
    /// The stretches between points that cannot be drawn.
    pub runs: Vec<Vec<Point>>,
}

impl Series {
    pub fn line(&self, is_logarithmic: bool) -> Line {
        let placed = self
            .points
            .iter()
            .map(|&(x, y)| Some((coordinate(x, false)?, coordinate(y, is_logarithmic)?)));
        let placed: Vec<Option<Point>> = placed.collect();
        let legend = match placed.iter().filter(|point| point.is_none()).count() {
            _ if placed.is_empty() => format!("{} (empty)", self.name),
            0 => self.name.clone(),
            lost => format!("{} ({lost} not drawn)", self.name),
        };
        let buckets = placed.chunks(placed.len().div_ceil(MOST_BUCKETS).max(1));
        let thinned: Vec<Option<Point>> = buckets.flat_map(outline).collect();
        let runs = thinned.split(Option::is_none).filter(|run| !run.is_empty());
        Line { legend, runs: runs.map(|run| run.iter().flatten().copied().collect()).collect() }
    }
}

/// Where a value is on its axis, if anywhere.
pub fn coordinate(value: f64, is_logarithmic: bool) -> Option<f64> {
    Some(if is_logarithmic { value.log10() } else { value }).filter(|value| value.abs() <= LARGEST)
}

/// A bucket's lowest point, its highest and its first gap, so that thinning hides no spike.
fn outline(bucket: &[Option<Point>]) -> Vec<Option<Point>> {
    let heights = || bucket.iter().enumerate().filter_map(|(at, point)| Some((at, (*point)?.1)));
    let by_height = |a: &(usize, f64), b: &(usize, f64)| a.1.total_cmp(&b.1);
    let ends = [heights().min_by(by_height), heights().max_by(by_height)];
    let mut kept: Vec<usize> = ends.into_iter().flatten().map(|end| end.0).collect();
    kept.extend(bucket.iter().position(Option::is_none));
    kept.sort_unstable();
    kept.dedup();
    kept.into_iter().map(|at| bucket[at]).collect()
}
