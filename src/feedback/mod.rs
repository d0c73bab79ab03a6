//! Seeing how a run goes: a progress bar, a record of the loss, and charts.

#[cfg(feature = "chart")]
mod chart;
mod curve;
mod progress;
#[cfg(feature = "chart")]
mod series;

#[cfg(feature = "chart")]
pub use chart::Chart;
pub use curve::Curve;
pub use progress::Progress;
