//! Times the workloads of `benches/peers/README.md`, and prints the same JSON lines as the peers.

mod kernels;
mod models;
mod timing;

use clap::error::ErrorKind::WrongNumberOfValues;
use clap::{CommandFactory, Parser, ValueEnum};
use fusegrad::prelude::*;
use std::num::NonZeroUsize;

/// One iteration of a workload.
type Step = Box<dyn FnMut() -> Result<()>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Kind {
    FakeQuant,
    ActChain,
    Softmax,
    Copy,
    Matmul,
    MlpTiny,
    Mlp,
    QatMlp,
    Cnn,
    GptTiny,
    Gradcheck,
}

/// Prints one JSON line for each workload.
#[derive(Parser)]
struct Args {
    #[arg(long, env = "FUSEGRAD_DEVICE", default_value = "cpu")]
    device: String,
    /// The workloads to run; all by default.
    #[arg(long, num_args = 1..)]
    only: Vec<Kind>,
    /// Element counts, or matmul sides.
    #[arg(long, num_args = 1..)]
    n: Vec<usize>,
    /// Softmax ROWS,COLUMNS.
    #[arg(long, value_delimiter = ',')]
    shape: Vec<usize>,
    #[arg(long)]
    batch: Option<NonZeroUsize>,
    /// gpt_tiny's sequence length.
    #[arg(long)]
    seq: Option<NonZeroUsize>,
    /// An MLP's layers, its input included; cnn IN,C1,C2,CLASSES; gpt_tiny VOCAB,D,HIDDEN.
    #[arg(long, value_delimiter = ',')]
    widths: Vec<usize>,
    /// Prints the names of the workloads, and runs none.
    #[arg(long)]
    list: bool,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Kind {
    fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().into())
    }
}

fn joined(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

fn or_default<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

impl Args {
    /// Times one workload on a device of its own, so that its first call finds nothing compiled.
    fn report(&self, name: &str, build: impl FnOnce(&Device) -> Result<Step>) -> Result<()> {
        let device: Device = self.device.parse()?;
        let (first_call, median) = timing::measure(build(&device)?, &device)?;
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        let row = serde_json::json!({
            "workload": name,
            "peer": "fusegrad",
            "device": self.device,
            "median_us": rounded(median * 1e6),
            "first_call_ms": rounded(first_call * 1e3),
        });
        println!("{row}");
        Ok(())
    }

    fn run(&self, kind: Kind) -> Result<()> {
        let name = kind.name();
        let sizes = if self.device == "cpu" {
            [1 << 12, 1 << 18, 1 << 24]
        } else {
            [1 << 12, 1 << 20, 1 << 26]
        };
        let each = |defaults: &[usize], build: fn(usize, &Device) -> Result<Step>| {
            let report =
                |&n: &usize| self.report(&format!("{name}_{n}"), |device| build(n, device));
            or_default(&self.n, defaults).iter().try_for_each(report)
        };
        let model = |batch: usize, widths: &[usize], build: models::Build| {
            let mut shape = vec![self.batch.map_or(batch, NonZeroUsize::get)];
            shape.extend((kind == Kind::GptTiny).then(|| self.seq.map_or(64, NonZeroUsize::get)));
            let widths = or_default(&self.widths, widths);
            let name = match self.batch.is_some() || self.seq.is_some() || !self.widths.is_empty() {
                true => format!("{name}_{}_{}", joined(&shape), joined(widths)),
                false => name.clone(),
            };
            let (least, most) = match kind {
                Kind::Cnn => (4, 4),
                Kind::GptTiny => (3, 3),
                _ => (2, usize::MAX),
            };
            if !(least..=most).contains(&widths.len()) {
                Self::command()
                    .error(WrongNumberOfValues, format!("{name} cannot take these widths"))
                    .exit();
            }
            self.report(&name, |device| build(&shape, widths, device))
        };
        match kind {
            Kind::FakeQuant => each(&sizes, kernels::fake_quant),
            Kind::ActChain => each(&sizes, kernels::act_chain),
            Kind::Copy => each(&sizes[2..], kernels::copy),
            Kind::Matmul => each(&[1024], kernels::matmul),
            Kind::Softmax => {
                let shape = or_default(&self.shape, &[4096, 256]);
                self.report(&format!("{name}_{}", joined(shape)), |device| {
                    kernels::softmax(shape, device)
                })
            }
            Kind::MlpTiny => model(32, &[64, 64, 64, 10], models::mlp),
            Kind::Mlp => model(128, &[784, 256, 128, 10], models::mlp),
            Kind::QatMlp => model(128, &[784, 256, 128, 10], models::qat_mlp),
            Kind::Cnn => model(64, &[1, 16, 32, 10], models::cnn),
            Kind::GptTiny => model(16, &[256, 128, 512], models::gpt),
            Kind::Gradcheck => self.report(&name, kernels::gradient_check),
        }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    for &kind in or_default(&args.only, Kind::value_variants()) {
        if args.list {
            println!("{}", kind.name());
        } else {
            args.run(kind)?;
        }
    }
    Ok(())
}
