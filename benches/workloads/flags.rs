//! The flags that select and size the main workloads. The rivals' crate shares this file.

use clap::ValueEnum;
use clap::error::ErrorKind;
use std::num::NonZeroUsize;

pub const IMAGE: usize = 28;
pub const HEADS: usize = 4;
pub const BLOCKS: usize = 2;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Kind {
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

impl Kind {
    pub fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().into())
    }
}

/// One benchmark. `shape` is that of its input, or of a model's batch.
pub struct Workload {
    pub name: String,
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub widths: Vec<usize>,
}

#[derive(clap::Args)]
pub struct Flags {
    #[arg(long, env = "FUSEGRAD_DEVICE", default_value = "cpu")]
    pub device: String,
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
    /// The time that the five blocks of a measurement share.
    #[arg(long, default_value_t = 1.5, value_parser = positive)]
    pub seconds: f64,
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    let is_positive = |number: &f64| number.is_finite() && *number > 0.0;
    text.parse().ok().filter(is_positive).ok_or("expected a number above 0")
}

fn joined(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

fn or_default<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

impl Flags {
    pub fn kinds(&self) -> &[Kind] {
        or_default(&self.only, Kind::value_variants())
    }

    /// The selected workloads. A name carries every size that the command line overrode.
    pub fn workloads(&self) -> Vec<Workload> {
        self.kinds().iter().flat_map(|&kind| self.workloads_of(kind)).collect()
    }

    fn workloads_of(&self, kind: Kind) -> Vec<Workload> {
        let sizes = if self.device == "cpu" {
            [1 << 12, 1 << 18, 1 << 24]
        } else {
            [1 << 12, 1 << 20, 1 << 26]
        };
        let plain = |name, shape: &[usize]| Workload {
            name,
            kind,
            shape: shape.to_vec(),
            widths: Vec::new(),
        };
        let sized = |shape: &[usize]| plain(format!("{}_{}", kind.name(), joined(shape)), shape);
        let each = |defaults| or_default(&self.n, defaults).chunks(1).map(sized).collect();
        match kind {
            Kind::FakeQuant | Kind::ActChain => each(&sizes),
            Kind::Copy => each(&sizes[2..]),
            Kind::Matmul => each(&[1024]),
            Kind::Softmax => vec![sized(or_default(&self.shape, &[4096, 256]))],
            Kind::MlpTiny => vec![self.model(kind, 32, &[64, 64, 64, 10])],
            Kind::Mlp | Kind::QatMlp => vec![self.model(kind, 128, &[784, 256, 128, 10])],
            Kind::Cnn => vec![self.model(kind, 64, &[1, 16, 32, 10])],
            Kind::GptTiny => vec![self.model(kind, 16, &[256, 128, 512])],
            Kind::Gradcheck => vec![plain(kind.name(), &[])],
        }
    }

    fn model(&self, kind: Kind, batch: usize, widths: &[usize]) -> Workload {
        let mut shape = vec![self.batch.map_or(batch, NonZeroUsize::get)];
        shape.extend((kind == Kind::GptTiny).then(|| self.seq.map_or(64, NonZeroUsize::get)));
        let widths = or_default(&self.widths, widths).to_vec();
        let mut name = kind.name();
        if self.batch.is_some() || self.seq.is_some() || !self.widths.is_empty() {
            name = format!("{name}_{}_{}", joined(&shape), joined(&widths));
        }
        let layers = match kind {
            Kind::Cnn => 4..=4,
            Kind::GptTiny => 3..=3,
            _ => 2..=usize::MAX,
        };
        if !layers.contains(&widths.len()) {
            let message = format!("{name} cannot take these widths\n");
            clap::Error::raw(ErrorKind::WrongNumberOfValues, message).exit();
        }
        Workload { name, kind, shape, widths }
    }
}
