//! A plan, told to people.

use crate::Plan;
use fusegrad_kernels::gpu::Choice;
use fusegrad_kernels::{Kernel, Launch, Operand, Place};
use std::fmt::{self, Write};

/// The kernels that an evaluation would launch. It prints as a list of them.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// In the order of launch.
    pub kernels: Vec<KernelReport>,
}

/// One kernel of an [`Explanation`].
#[derive(Clone, Debug)]
pub struct KernelReport {
    /// Its kind and shape, such as `map [128, 10]`.
    pub title: String,
    /// A name for what it computes, such as `map-3f9c0b6d2a41e587`. It depends on the instructions and
    /// element types alone: not on sizes, strides, scalars' values, the device or the process.
    pub identity: String,
    /// The ops that were fused into it, in the order of recording.
    pub ops: Vec<String>,
    /// The lines that recorded them, as `file:line`.
    pub lines: Vec<String>,
    /// The bytes that it reads, counting each element once.
    pub bytes_read: usize,
    /// The bytes that it writes.
    pub bytes_written: usize,
    /// How many of its outputs overwrite an input.
    pub outputs_in_place: usize,
    /// Why it does not take in the ops that read its results.
    pub ends: Vec<String>,
    /// The earlier kernels whose results it reads.
    pub sources: Vec<usize>,
    /// On a GPU, its operation and variant in the registry.
    pub choice: Option<Choice>,
    /// The code generated for it.
    pub source: String,
}

impl Explanation {
    /// `line` gives a graph node's place in the user's program, and `generate` a launch's code and
    /// variant.
    #[doc(hidden)]
    pub fn new<E>(
        plan: &Plan,
        line: impl Fn(usize) -> String,
        generate: impl Fn(&Launch) -> Result<(String, Option<Choice>), E>,
    ) -> Result<Self, E> {
        let mut kernels = Vec::new();
        for (launch, origin) in plan.launches.iter().zip(&plan.origins) {
            let mut lines = Vec::new();
            for line in origin.ops.iter().map(|op| line(op.1)) {
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
            let mut readers: Vec<_> =
                origin.boundaries.iter().map(|(why, op)| (why, op.to_string())).collect();
            readers.sort_unstable();
            readers.dedup();
            let end = |alike: &[(_, String)]| {
                let ops: Vec<&str> = alike.iter().map(|reader| &*reader.1).collect();
                format!("before {}: {}", ops.join(", "), alike[0].0)
            };
            let mut ends: Vec<String> = readers.chunk_by(|a, b| a.0 == b.0).map(end).collect();
            if ends.is_empty() {
                ends.push("nothing reads its results".into());
            }
            let mut sources = origin.sources.clone();
            sources.sort_unstable();
            sources.dedup();
            let is_read = |output: &&Operand| launch.reads().any(|read| read.place == output.place);
            let (source, choice) = generate(launch)?;
            kernels.push(KernelReport {
                title: title(launch),
                identity: identity(launch),
                ops: origin.ops.iter().map(|op| op.0.to_string()).collect(),
                lines,
                bytes_read: launch.reads().map(bytes).sum(),
                bytes_written: launch.outputs.iter().map(bytes).sum(),
                outputs_in_place: launch.outputs.iter().filter(is_read).count(),
                ends,
                sources,
                choice,
                source,
            });
        }
        Ok(Self { kernels })
    }

    /// The kernels and what flows between them, in Graphviz's DOT language.
    pub fn graphviz(&self) -> String {
        let mut dot = String::from("digraph plan {\n    node [shape=box];\n");
        for (number, kernel) in self.kernels.iter().enumerate() {
            let ops = kernel.ops.chunks(6).map(|ops| ops.join(", "));
            let label = [format!("{number}: {}", kernel.title)].into_iter().chain(ops);
            let label = label.chain(kernel.lines.iter().cloned());
            let escape = |line: String| line.replace('\\', r"\\").replace('"', "\\\"") + r"\l";
            let _ = writeln!(
                dot,
                "    k{number} [label=\"{}\"];",
                label.map(escape).collect::<String>()
            );
            for source in &kernel.sources {
                let _ = writeln!(dot, "    k{source} -> k{number};");
            }
        }
        dot + "}\n"
    }

    /// The generated code of all kernels.
    pub fn source(&self) -> String {
        let kernels = self.kernels.iter().enumerate();
        let sections = kernels
            .map(|(n, kernel)| format!("// kernel {n}: {}\n{}", kernel.title, kernel.source));
        sections.collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.kernels.len();
        let bytes: usize = self.kernels.iter().map(|k| k.bytes_read + k.bytes_written).sum();
        write!(f, "{count} kernel{}, {bytes} bytes moved", if count == 1 { "" } else { "s" })?;
        for (number, kernel) in self.kernels.iter().enumerate() {
            write!(f, "\nkernel {number}: {}", kernel.title)?;
            write!(f, "\n  id     {}", kernel.identity)?;
            write!(f, "\n  ops    {}", kernel.ops.join(", "))?;
            if let Some(choice) = &kernel.choice {
                write!(f, "\n  runs   {choice}")?;
            }
            write!(f, "\n  lines  {}", kernel.lines.join(", "))?;
            write!(f, "\n  bytes  {} read, {} written", kernel.bytes_read, kernel.bytes_written)?;
            if kernel.outputs_in_place > 0 {
                write!(f, " ({} in place)", kernel.outputs_in_place)?;
            }
            write!(f, "\n  ends   {}", kernel.ends.join("\n         "))?;
        }
        Ok(())
    }
}

fn title(launch: &Launch) -> String {
    let shape = launch.shape();
    match &launch.kernel {
        Kernel::Map(_) => format!("map {shape:?}"),
        Kernel::Reduce { reduced, .. } => {
            let axes: Vec<usize> = (0..shape.len()).filter(|&axis| reduced[axis]).collect();
            format!("reduce {shape:?} over {axes:?}")
        }
        Kernel::Matmul { factors, .. } => {
            let [left, right] = factors.each_ref().map(|f| [f.groups()[0], &f.sizes()].concat());
            format!("matmul {left:?} x {right:?}")
        }
        Kernel::CheckIndex { bound } => format!("check {shape:?} below {bound}"),
        Kernel::Scan => format!("scan {shape:?}"),
        Kernel::Sort => format!("sort {:?}", launch.inputs[0].layout.shape),
        Kernel::Gather(_) => format!("gather {shape:?}"),
        Kernel::ScatterAdd(_) => format!("scatter-add {shape:?}"),
        Kernel::Custom(_) => format!("custom {shape:?}"),
    }
}

fn identity(launch: &Launch) -> String {
    let kind = match launch.kernel {
        Kernel::Map(_) => "map",
        Kernel::Reduce { .. } => "reduce",
        Kernel::Matmul { .. } => "matmul",
        Kernel::CheckIndex { .. } => "check",
        Kernel::Scan => "scan",
        Kernel::Sort => "sort",
        Kernel::Gather(_) => "gather",
        Kernel::ScatterAdd(_) => "scatter-add",
        Kernel::Custom(number) => return format!("custom-{number}"),
    };
    let mut text: String =
        launch.program().into_iter().chain(launch.prologues()).map(ToString::to_string).collect();
    text.extend(launch.reads().map(|operand| format!("{}\n", operand.dtype)));
    // FNV-1a, which unlike the standard library's hashers is the same everywhere and for good.
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{kind}-{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}

fn bytes(operand: &Operand) -> usize {
    match operand.place {
        Place::Slot(_) => {
            let (low, high) = operand.layout.extent();
            operand.layout.distinct().min((high - low) as usize + 1) * operand.dtype.size()
        }
        _ => 0,
    }
}
