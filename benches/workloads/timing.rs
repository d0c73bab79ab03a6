//! The peers' method of timing, and their JSON line.

use std::time::Instant;

/// Seconds for one iteration.
pub struct Times {
    first_call: f64,
    median: f64,
}

/// Times the first call, warms up, and takes the median of 5 blocks that share `budget` seconds.
pub fn measure<E>(
    mut step: impl FnMut() -> Result<(), E>,
    synchronize: impl Fn() -> Result<(), E>,
    budget: f64,
) -> Result<Times, E> {
    synchronize()?;
    let mut block = |iterations: u32| -> Result<f64, E> {
        let start = Instant::now();
        (0..iterations).try_for_each(|_| step())?;
        synchronize()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(iterations))
    };
    let first_call = block(1)?;
    let mut iterations = 2;
    let mut seconds = block(iterations)?;
    while seconds * f64::from(iterations) < budget / 15.0 {
        iterations *= 2;
        seconds = block(iterations)?;
    }
    let iterations = (budget / 5.0 / seconds).ceil() as u32;
    let mut blocks = (0..5).map(|_| block(iterations)).collect::<Result<Vec<_>, E>>()?;
    blocks.sort_by(f64::total_cmp);
    Ok(Times { first_call, median: blocks[2] })
}

impl Times {
    pub fn print(&self, workload: &str, peer: &str, device: &str, peak_bytes: Option<usize>) {
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        let row = serde_json::json!({
            "workload": workload,
            "peer": peer,
            "device": device,
            "median_us": rounded(self.median * 1e6),
            "first_call_ms": rounded(self.first_call * 1e3),
            "peak_bytes": peak_bytes,
        });
        println!("{row}");
    }
}
