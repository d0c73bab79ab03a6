//! Prints shaders as WGSL.
//!
//! The buffers are bindings 0, 1, … of group 0, and the parameters a uniform after them.

mod memory;
mod values;

use crate::gpu::Shader;
use crate::gpu::shader::Statement;
use crate::ir::Ty;
use std::collections::BTreeMap;
use std::fmt::Write;

/// What the device that will run a shader can be trusted with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    /// It has `f16`. Without that, pairs of them are packed into words.
    pub has_f16: bool,
    /// It has `f64` and `i64`.
    pub has_f64: bool,
    /// Its `fma` rounds once, which WGSL does not promise.
    pub fuses: bool,
    /// It looks for branches that depend on uniforms alone, as lavapipe does, in a time that can be
    /// exponential in their depth.
    pub traces_uniforms: bool,
}

/// The shader's source, with the entry point `main`. With `words`, those are its parameters, and it
/// has no uniform.
pub fn print(shader: &Shader, dialect: Dialect, words: Option<&[u32]>) -> String {
    let mut printer =
        Printer { shader, dialect, words, helpers: BTreeMap::new(), body: String::new(), depth: 1 };
    for (number, &ty) in shader.variables.iter().enumerate() {
        printer.line(format!("var x{number}: {ty};"));
    }
    shader.body.iter().for_each(|statement| printer.statement(statement));

    let mut items = Vec::new();
    items.extend(
        shader.buffers.iter().enumerate().map(|(number, binding)| printer.declare(number, binding)),
    );
    if words.is_none() && shader.words > 0 {
        let (binding, vectors) = (shader.buffers.len(), shader.words.div_ceil(4));
        items.push(format!(
            "@group(0) @binding({binding}) var<uniform> words: array<vec4<u32>, {vectors}>;"
        ));
    }
    for (number, (ty, length)) in shader.shared.iter().enumerate() {
        items.push(format!("var<workgroup> shared{number}: array<{ty}, {length}>;"));
    }
    items.push(ZERO.into());
    items.extend(printer.helpers.into_values());
    let (items, body, workgroup) = (items.join("\n"), printer.body, shader.workgroup);
    let uses = |name: &str| items.contains(name) || body.contains(name);
    let f16 = if uses("<f16>") { "enable f16;\n" } else { "" };
    let f64 = if uses("f64") { "enable wgpu_f64;\n" } else { "" };
    format!("{f16}{f64}{items}\n\n@compute @workgroup_size({workgroup})\n{MAIN}{body}}}\n")
}

const ZERO: &str = "
// Always 0, but no compiler can know. Adding it to the bits hides a value from rewrites.
var<private> zero: u32;";

const MAIN: &str = "\
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    zero = group.z;
";

struct Printer<'s> {
    shader: &'s Shader,
    dialect: Dialect,
    words: Option<&'s [u32]>,
    /// The functions that the body calls, by name.
    helpers: BTreeMap<String, String>,
    body: String,
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: String) {
        let _ = writeln!(self.body, "{:indent$}{line}", "", indent = 4 * self.depth);
    }

    fn open(&mut self, line: String) {
        self.line(line);
        self.depth += 1;
    }

    fn statement(&mut self, statement: &Statement) {
        let line = match statement {
            Statement::Let(value) => format!("let {value} = {};", self.expression(*value)),
            Statement::Group(value) => format!("let {value} = group.y * groups.x + group.x;"),
            Statement::Lane(value) => format!("let {value} = lane;"),
            Statement::Load(memory, index, values) => return self.load(*memory, *index, values),
            Statement::Store(memory, index, values) => return self.store(*memory, *index, values),
            Statement::Get(value, variable) => format!("let {value} = x{variable};"),
            Statement::Set(variable, value) => format!("x{variable} = {value};"),
            Statement::Shuffle(result, value, mask) => {
                format!("let {result} = subgroupShuffleXor({value}, {mask}u);")
            }
            Statement::LoadFragments { .. } | Statement::MultiplyFragments { .. } => {
                unreachable!("WGSL has no matrix cores")
            }
            Statement::If(condition) => return self.open(format!("if {condition} {{")),
            Statement::Loop => return self.open("loop {".into()),
            Statement::While(condition) => format!("if !{condition} {{ break; }}"),
            Statement::End => {
                self.depth -= 1;
                "}".into()
            }
            Statement::Barrier => "workgroupBarrier();".into(),
            Statement::BufferBarrier => "storageBarrier();".into(),
        };
        self.line(line);
    }

    /// Calls a function of `guards.wgsl`, made for `ty`.
    fn call(&mut self, function: &str, ty: Ty, arguments: String) -> String {
        format!("{}({arguments})", self.require(function, ty))
    }

    /// Adds a function and those that it calls, and gives its name.
    fn require(&mut self, function: &str, ty: Ty) -> String {
        let name = format!("{function}_{ty}");
        if !self.helpers.contains_key(&name) {
            let variant = match function {
                "fused" if self.dialect.fuses => "fused_natively",
                "fused" if self.dialect.has_f64 && ty == Ty::F32 => "fused_in_f64",
                _ => function,
            };
            let source =
                guard(variant, ty).replace(&format!("{variant}_{ty}("), &format!("{name}("));
            self.helpers.insert(name.clone(), source.clone());
            for callee in ["hide", "is_nan", "fused"] {
                if source.contains(&format!("{callee}_{ty}(")) {
                    self.require(callee, ty);
                }
            }
        }
        name
    }
}

/// A function of `guards.wgsl` with its comment, made for a float type.
fn guard(function: &str, ty: Ty) -> String {
    let heading = format!("fn {function}_FLOAT(");
    let mut paragraphs = include_str!("guards.wgsl").split("\n\n");
    let template =
        paragraphs.find(|paragraph| paragraph.contains(&heading)).expect("the function exists");
    let [bits, infinity, high_half] = match ty {
        Ty::F64 => ["u64", "0x7ff0000000000000lu", "0xfffffffff8000000lu"],
        _ => ["u32", "0x7f800000u", "0xfffff000u"],
    };
    let source = template.replace("FLOAT", &ty.to_string()).replace("BITS", bits);
    format!("\n{}", source.replace("INFINITY", infinity).replace("HIGH_HALF", high_half).trim_end())
}
