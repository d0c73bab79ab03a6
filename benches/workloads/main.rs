//! Times the workloads of `benches/peers/README.md`, and prints the same JSON lines as the peers.

mod flags;
mod kernels;
mod models;
mod timing;
mod wide;

use clap::Parser;
use flags::{Flags, Kind, Workload};
use fusegrad::prelude::*;
use fusegrad::{CpuOptions, CpuPath};
use wide::{Bench, Case};

/// One iteration of a workload.
type Step = Box<dyn FnMut() -> Result<()>>;

/// Prints one JSON line for each workload.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Runs the wide set instead, or its cases whose names contain one of these words.
    #[arg(long, num_args = 0.., value_name = "WORD", conflicts_with = "only")]
    wide: Option<Vec<String>>,
    /// The same for the cases on both sides of the registry's thresholds.
    #[arg(long, num_args = 0.., value_name = "WORD", conflicts_with_all = ["only", "wide", "scale"])]
    thresholds: Option<Vec<String>>,
    /// Factors of the wide cases' work.
    #[arg(long, num_args = 1.., default_value = "1", value_parser = flags::positive, requires = "wide")]
    scale: Vec<f64>,
    /// Prints the names of the workloads, and runs none.
    #[arg(long)]
    list: bool,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn build(Workload { kind, shape, widths, .. }: &Workload, device: &Device) -> Result<Step> {
    match kind {
        Kind::FakeQuant => kernels::fake_quant(shape[0], device),
        Kind::ActChain => kernels::act_chain(shape[0], device),
        Kind::Softmax => kernels::softmax(shape, device),
        Kind::Copy => kernels::copy(shape[0], device),
        Kind::Matmul => kernels::matmul(shape[0], device),
        Kind::MlpTiny | Kind::Mlp => models::mlp(shape, widths, device),
        Kind::QatMlp => models::qat_mlp(shape, widths, device),
        Kind::Cnn => models::cnn(shape, widths, device),
        Kind::GptTiny => models::gpt(shape, widths, device),
        Kind::Gradcheck => kernels::gradient_check(device),
    }
}

/// The path that aarch64 takes. On x86 the portable one lacks FMA, so AVX2's stands in for it.
fn interpreter() -> Result<Device> {
    let is_x86 = cfg!(target_arch = "x86_64");
    let path = if is_x86 { CpuPath::Avx2Interpreter } else { CpuPath::Portable };
    Device::cpu_with(CpuOptions { path: Some(path), ..CpuOptions::default() })
}

impl Args {
    /// Each workload gets a device of its own, so that its first call finds nothing compiled.
    fn report(&self, name: &str, mut step: Step, device: &Device) -> Result<()> {
        let times = timing::measure(&mut step, || device.synchronize(), self.flags.seconds)?;
        device.reset_peak();
        step()?;
        times.print(name, "fusegrad", &self.flags.device, Some(device.stats().peak_bytes));
        device.synchronize()
    }

    fn run_workloads(&self) -> Result<()> {
        if self.list {
            self.flags.kinds().iter().for_each(|kind| println!("{}", kind.name()));
            return Ok(());
        }
        self.flags.workloads().iter().try_for_each(|workload| {
            let device = self.flags.device.parse()?;
            self.report(&workload.name, build(workload, &device)?, &device)
        })
    }

    /// Goes on after a case that fails, as one of a type that the device lacks does.
    fn run_cases(&self, mut cases: Vec<Case>, words: &[String]) -> anyhow::Result<()> {
        let is_interpreted = |case: &Case| case.name.starts_with(wide::INTERPRETER);
        cases.retain(|case| words.is_empty() || words.iter().any(|word| case.name.contains(word)));
        cases.retain(|case| self.flags.device == "cpu" || !is_interpreted(case));
        anyhow::ensure!(!cases.is_empty(), "no case's name contains {}", words.join(" or "));
        if self.list {
            cases.iter().for_each(|case| println!("{}", case.name));
            return Ok(());
        }
        let hardware: Device = self.flags.device.parse()?;
        let run = |case: &Case, name: &str, scale| {
            let device = if is_interpreted(case) { interpreter()? } else { hardware.sibling()? };
            let bench = Bench { device, scale };
            self.report(name, (case.build)(&bench)?, &bench.device)
        };
        let mut failures = 0;
        for case in &cases {
            for &scale in &self.scale {
                let suffix = if scale == 1.0 { String::new() } else { format!("@{scale}") };
                let name = format!("{}{suffix}", case.name);
                if let Err(error) = run(case, &name, scale) {
                    eprintln!("{name}: {error}");
                    failures += 1;
                }
            }
        }
        anyhow::ensure!(failures == 0, "{failures} of the cases failed");
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    match (&args.wide, &args.thresholds) {
        (Some(words), _) => args.run_cases(wide::cases(), words),
        (_, Some(words)) => args.run_cases(wide::thresholds(), words),
        _ => Ok(args.run_workloads()?),
    }
}
