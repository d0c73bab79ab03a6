//! The progress bar.

use crate::{DType, Result, Tensor, bf16, f16};
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use std::fmt::{self, Display};
use std::time::{Duration, Instant};

/// A read waits for all that the device has queued, so reads are this far apart.
const BETWEEN_READS: Duration = Duration::from_millis(250);

const TEMPLATE: &str = "{prefix}{wide_bar} {pos}/{len}{msg}, {rate} steps/s, {eta} left";

/// A bar on standard error with the loss, the steps per second and the time left. It is cleared when
/// it is dropped.
///
/// Where standard error is no terminal, it prints nothing and never touches the device.
#[derive(Debug)]
pub struct Progress {
    bar: ProgressBar,
    /// The loss of the step before.
    loss: Option<Tensor>,
    next_read: Instant,
}

impl Progress {
    /// A bar that is full after so many steps.
    pub fn new(steps: usize) -> Self {
        let rate = |state: &ProgressState, out: &mut dyn fmt::Write| {
            let rate = state.per_sec();
            let _ = write!(out, "{rate:.decimals$}", decimals = if rate < 10.0 { 2 } else { 0 });
        };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is well formed");
        let bar = ProgressBar::new(steps as u64).with_style(style.with_key("rate", rate));
        let bar = bar.with_finish(ProgressFinish::AndClear);
        Self { bar, loss: None, next_read: Instant::now() }
    }

    /// Starts with so many steps done, as a resumed run does.
    #[must_use]
    pub fn starting_at(self, steps: usize) -> Self {
        self.bar.set_position(steps as u64);
        self.bar.reset_eta();
        self
    }

    /// Sets the text before the bar.
    pub fn set_label(&self, label: impl Display) {
        self.bar.set_prefix(format!("{label} "));
    }

    /// Counts a step that had this loss.
    ///
    /// Four times a second it reads the loss of the step before, which the optimizer has evaluated
    /// by then. So it launches no kernel, and changes no plan.
    pub fn step(&mut self, loss: &Tensor) {
        if !self.bar.is_hidden()
            && let Some(earlier) = self.loss.replace(loss.clone())
            && Instant::now() >= self.next_read
        {
            self.bar.set_message(match number(&earlier) {
                Ok(loss) if loss.abs() >= 1e-3 && loss.abs() < 1e5 => format!(", loss {loss:.4}"),
                Ok(loss) => format!(", loss {loss:.3e}"),
                Err(error) => format!(", no loss: {error}"),
            });
            self.next_read = Instant::now() + BETWEEN_READS;
        }
        self.advance();
    }

    /// Counts a step that has no loss to show.
    pub fn advance(&self) {
        self.bar.inc(1);
    }

    /// Prints a line on standard output, above the bar.
    pub fn println(&self, line: impl Display) {
        self.bar.suspend(|| println!("{line}"));
    }
}

/// Converted on the host, since a cast would be a kernel.
fn number(loss: &Tensor) -> Result<f64> {
    Ok(match loss.dtype()? {
        DType::F64 => loss.item()?,
        DType::F16 => loss.item::<f16>()?.into(),
        DType::BF16 => loss.item::<bf16>()?.into(),
        _ => loss.item::<f32>()?.into(),
    })
}
