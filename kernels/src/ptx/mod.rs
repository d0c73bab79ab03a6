//! Prints shaders as PTX, the assembly language that NVIDIA's driver compiles.
//!
//! A kernel has one parameter, laid out as [`Arguments`] says.

mod dump;
mod memory;
mod overlap;
mod target;
mod values;

pub use dump::dump;
pub use target::Target;

use crate::gpu::Shader;
use crate::gpu::shader::Statement;
use crate::ir::{Ty, Value};
use overlap::Overlap;
use std::fmt::{self, Write};

/// A shader that shares more than this is a product. Left to itself, the assembler would save registers
/// by putting off its loads.
const PRODUCT_SHARED_BYTES: usize = 8 << 10;

/// Where things are in a kernel's parameter, counted in 32-bit words. The addresses of the buffers
/// come first, low half before high.
#[derive(Clone, Copy)]
pub struct Arguments {
    /// The first of the shader's own parameters.
    pub words: usize,
    /// The size of the whole.
    pub length: usize,
}

impl Arguments {
    /// The layout for a shader.
    pub fn of(shader: &Shader) -> Self {
        let words = 2 * shader.buffers.len();
        Self { words, length: (words + shader.words as usize).next_multiple_of(2) }
    }
}

/// The name of the n-th kernel of a module.
pub fn entry_name(nth: usize) -> String {
    format!("kernel{nth}")
}

/// A module with a kernel for each shader.
pub fn print<'s>(shaders: impl IntoIterator<Item = &'s Shader>, target: Target) -> String {
    let mut text = format!(".version 8.1\n.target {target}\n.address_size 64\n");
    for (nth, shader) in shaders.into_iter().enumerate() {
        let arguments = Arguments::of(shader);
        Printer { shader, target, arguments, text: &mut text, blocks: Vec::new(), labels: 0 }
            .kernel(&entry_name(nth));
    }
    text
}

/// Adds an instruction, in `format!`'s syntax.
macro_rules! emit {
    ($printer:expr, $($instruction:tt)+) => {{
        let instruction = format!($($instruction)+);
        $printer.line(&instruction)
    }};
}
use emit;

/// Values and variables have numbered registers. `%word`, `%half`, `%flag` and `%address` hold what
/// one statement needs on its way.
struct Printer<'p> {
    shader: &'p Shader,
    target: Target,
    arguments: Arguments,
    text: &'p mut String,
    /// The open blocks: the number in their labels, and whether they repeat.
    blocks: Vec<(u32, bool)>,
    labels: u32,
}

impl Printer<'_> {
    fn kernel(&mut self, name: &str) {
        let Shader { workgroup, buffers, shared, variables, values, body, .. } = self.shader;
        let sizes: Vec<usize> =
            shared.iter().map(|(ty, length)| ty.dtype().size() * *length as usize).collect();
        let (bytes, count) = (4 * self.arguments.length, values.len() + variables.len());
        let _ =
            writeln!(self.text, "\n.visible .entry {name}(.param .align 8 .b8 arguments[{bytes}])");
        let _ = writeln!(self.text, ".maxntid {workgroup}, 1, 1");
        if sizes.iter().sum::<usize>() > PRODUCT_SHARED_BYTES {
            let _ =
                writeln!(self.text, ".minnctapersm {}", if self.shader.is_roomy { 1 } else { 2 });
        }
        self.text.push_str("{\n");
        emit!(self, ".reg .pred %p<{count}>, %flag");
        emit!(self, ".reg .b16 %half<4>");
        emit!(self, ".reg .b32 %r<{count}>, %word<2>");
        emit!(self, ".reg .b64 %d<{count}>, %buffer<{}>, %address", buffers.len());
        for (number, bytes) in sizes.iter().enumerate() {
            emit!(self, ".shared .align 16 .b8 shared{number}[{bytes}]");
        }
        for number in 0..buffers.len() {
            emit!(self, "ld.param.b64 %buffer{number}, [arguments+{}]", 8 * number);
        }
        let overlap = Overlap::of(body);
        for (position, statement) in body.iter().enumerate() {
            if self.target.launches_early() && position == overlap.waits_at {
                emit!(self, "griddepcontrol.wait");
            }
            if self.target.launches_early() && position == overlap.releases_at {
                emit!(self, "griddepcontrol.launch_dependents");
            }
            self.statement(statement);
        }
        emit!(self, "ret");
        self.text.push_str("}\n");
    }

    fn line(&mut self, instruction: &str) {
        let _ = writeln!(self.text, "    {instruction};");
    }

    fn register(&self, value: Value) -> Register {
        Register(self.shader.ty(value), value.index())
    }

    fn list(&self, values: &[Value]) -> String {
        let registers = values.iter().map(|&value| self.register(value).to_string());
        format!("{{{}}}", registers.collect::<Vec<_>>().join(", "))
    }

    fn variable(&self, number: u32) -> Register {
        Register(self.shader.variables[number as usize], self.shader.values.len() + number as usize)
    }

    fn copy(&mut self, to: Register, from: Register) {
        emit!(self, "mov.{} {to}, {from}", untyped(to.0));
    }

    fn open(&mut self, repeats: bool) {
        self.labels += 1;
        self.blocks.push((self.labels, repeats));
        if repeats {
            let _ = writeln!(self.text, "$loop{}:", self.labels);
        }
    }

    /// Leaves the innermost block unless `condition` holds.
    fn require(&mut self, condition: Value) {
        let (label, _) = self.blocks.last().expect("a block is open");
        emit!(self, "@!{} bra $end{label}", self.register(condition));
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let(value) => self.define(value),
            Statement::Group(value) => emit!(self, "mov.u32 {}, %ctaid.x", self.register(value)),
            Statement::Lane(value) => emit!(self, "mov.u32 {}, %tid.x", self.register(value)),
            Statement::Load(memory, index, ref values) => self.load(memory, index, values),
            Statement::Store(memory, index, ref values) => self.store(memory, index, values),
            Statement::Get(value, number) => self.copy(self.register(value), self.variable(number)),
            Statement::Set(number, value) => self.copy(self.variable(number), self.register(value)),
            Statement::Shuffle(result, value, mask) => {
                let [result, value] = [result, value].map(|value| self.register(value));
                emit!(self, "shfl.sync.bfly.b32 {result}, {value}, {mask}, 31, 0xffffffff");
            }
            Statement::LoadFragments { memory, index, transposes, fragments } => {
                let (_, address) = self.address(memory, index);
                let (order, fragments) =
                    (if transposes { ".trans" } else { "" }, self.list(&fragments));
                emit!(
                    self,
                    "ldmatrix.sync.aligned.m8n8.x4{order}.shared.b16 {fragments}, [{address}]"
                );
            }
            Statement::MultiplyFragments { dtype, factors, addends, sums } => {
                let operands = [&sums, &factors[..4], &factors[4..], &addends];
                let operands = operands.map(|values| self.list(values)).join(", ");
                emit!(self, "mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32 {operands}");
            }
            Statement::If(condition) => {
                self.open(false);
                self.require(condition);
            }
            Statement::Loop => self.open(true),
            Statement::While(condition) => self.require(condition),
            Statement::End => {
                let (label, repeats) = self.blocks.pop().expect("a block is open");
                if repeats {
                    emit!(self, "bra $loop{label}");
                }
                let _ = writeln!(self.text, "$end{label}:");
            }
            Statement::Barrier | Statement::BufferBarrier => emit!(self, "bar.sync 0"),
        }
    }
}

#[derive(Clone, Copy)]
struct Register(Ty, usize);

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bank = match self.0 {
            Ty::Bool => 'p',
            Ty::I32 | Ty::U32 | Ty::F32 => 'r',
            Ty::I64 | Ty::F64 => 'd',
        };
        write!(f, "%{bank}{}", self.1)
    }
}

/// The suffix of an instruction that takes the type as a number.
fn typed(ty: Ty) -> &'static str {
    match ty {
        Ty::Bool => "pred",
        Ty::I32 => "s32",
        Ty::U32 => "u32",
        Ty::I64 => "s64",
        Ty::F32 => "f32",
        Ty::F64 => "f64",
    }
}

/// The suffix of one that takes it as bits.
fn untyped(ty: Ty) -> &'static str {
    match ty {
        Ty::Bool => "pred",
        Ty::I32 | Ty::U32 | Ty::F32 => "b32",
        Ty::I64 | Ty::F64 => "b64",
    }
}
