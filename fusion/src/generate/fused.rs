//! The one launch of an elementwise region, around a reduction, a product or neither.

use super::operand;
use crate::Kind;
use crate::regions::{Core, Regions};
use crate::work::{Arg, Task, Use, factors};
use fusegrad_kernels::ir::{Builder, Instr, Val};
use fusegrad_kernels::{Factor, Kernel, Launch, Layout, Operand, Place, narrow};
use rustc_hash::FxHashMap;

const AFFINE: &str = "the region's cuts make every operand affine";

pub fn launch(regions: &Regions<'_>, id: usize) -> Launch {
    let (work, region) = (regions.work, regions.region(id));
    let elements = Layout::contiguous(&region.space.shape());
    let rows = match &region.space.core {
        Core::Reduce(rows) => rows.compose(&elements).expect(AFFINE),
        _ => elements.clone(),
    };
    let builder = Builder::default();
    let (inputs, scalars, values, loads) = Default::default();
    let mut kernel =
        Generator { regions, builder: &builder, elements, rows, inputs, scalars, values, loads };

    // The product is the first input, whatever was recorded before it.
    let product = region.tasks.iter().find(|&&task| work.tasks[task].kind == Kind::Matmul);
    let factors = product.map(|&task| kernel.product(task));
    let mut outputs = Vec::new();
    for &number in &region.tasks {
        let task = &work.tasks[number];
        let value = match task.kind {
            Kind::Map(op) => {
                let operands: Vec<Val> = task.args.iter().map(|arg| kernel.arg(arg)).collect();
                op.lower(&operands, task.dtype)
            }
            Kind::Reduce(fold, _) => kernel.arg(&task.args[0]).reduce(fold),
            _ => kernel.values[&number],
        };
        kernel.values.insert(number, value);
        if regions.escapes(number, &[id]) {
            builder.store(value, task.dtype);
            let indices = kernel.indices(task.count());
            outputs.push(match &task.target {
                Some(to) => operand(work, to.task, to.layout.compose(indices).expect(AFFINE)),
                None => operand(work, number, indices.clone()),
            });
        }
    }

    let Generator { inputs, scalars, rows, .. } = kernel;
    let program = builder.finish();
    let kernel = match (factors, &region.space.core) {
        (Some(factors), _) => Kernel::Matmul { factors: Box::new(factors), epilogue: program },
        (None, Core::Reduce(_)) => {
            Kernel::Reduce { program, reduced: rows.strides.iter().map(|&s| s == 0).collect() }
        }
        (None, _) => Kernel::Map(program),
    };
    Launch { kernel, inputs, outputs, scalars, labels: Vec::new(), strand: None }
}

struct Generator<'a> {
    regions: &'a Regions<'a>,
    builder: &'a Builder,
    /// Takes an index of the launch to its element of a task that has all of them.
    elements: Layout,
    /// The same for a task that has one element for each row.
    rows: Layout,
    inputs: Vec<Operand>,
    scalars: Vec<usize>,
    /// The region's tasks so far.
    values: FxHashMap<usize, Val<'a>>,
    loads: FxHashMap<Operand, Val<'a>>,
}

impl<'a> Generator<'a> {
    fn indices(&self, count: usize) -> &Layout {
        if count == self.elements.count() { &self.elements } else { &self.rows }
    }

    fn arg(&mut self, arg: &Arg) -> Val<'a> {
        match *arg {
            Arg::Tensor(Use { task, ref layout }) => match self.values.get(&task) {
                Some(&value) => value,
                None => {
                    let layout = layout.compose(self.indices(layout.count())).expect(AFFINE);
                    self.load(operand(self.regions.work, task, layout))
                }
            },
            _ => self.number(arg, self.builder),
        }
    }

    fn number<'b>(&mut self, arg: &Arg, builder: &'b Builder) -> Val<'b> {
        match *arg {
            Arg::Const(ty, bits) => builder.bits(ty, bits),
            Arg::Scalar(ty, number) => {
                builder.push(Instr::Scalar(place_of(&mut self.scalars, number) as u32), ty)
            }
            _ => unreachable!("it is a number"),
        }
    }

    fn load(&mut self, operand: Operand) -> Val<'a> {
        *self.loads.entry(operand).or_insert_with_key(|operand| {
            self.inputs.push(operand.clone());
            self.builder.load(operand.dtype)
        })
    }

    /// Loads the product, and gives its factors over the launch's batch axes.
    fn product(&mut self, number: usize) -> [Factor; 2] {
        let work = self.regions.work;
        let task @ &Task { dtype, .. } = &work.tasks[number];
        let layout = self.elements.clone();
        let sums = self.load(Operand { place: Place::Product, dtype: dtype.ty().dtype(), layout });
        self.values.insert(number, narrow(sums, dtype));

        let ([left, right], rank) = (factors(&task.args), task.shape.len());
        let (m, count) =
            (task.shape[rank - 2], task.uses().next().map_or(0, |used| used.layout.count()));
        let depth = count / task.shape[..rank - 1].iter().product::<usize>();
        [self.factor(left, rank - 2, m), self.factor(right, rank - 2, depth)]
    }

    /// A factor of so many `rows`, whose steps' layouts start with `batch` axes.
    fn factor(&mut self, steps: &[Arg], batch: usize, rows: usize) -> Factor {
        let (builder, mut inputs, mut loads, mut stack) =
            (Builder::default(), vec![], vec![], vec![]);
        let mut axes = [1, 1];
        for step in steps {
            let value = match step {
                Arg::Tensor(Use { task, layout }) => {
                    let matrix = &layout.shape[batch..];
                    let has_rows =
                        |&count: &usize| matrix[..count].iter().product::<usize>() == rows;
                    let for_rows =
                        (1..matrix.len()).find(has_rows).expect("the axes refine a matrix");
                    axes = [for_rows, matrix.len() - for_rows];
                    let shape =
                        [&self.elements.shape[..self.elements.shape.len() - 2], matrix].concat();
                    let layout = layout.compose(&Layout::contiguous(&shape)).expect(AFFINE);
                    let input = place_of(&mut inputs, operand(self.regions.work, *task, layout));
                    if input == loads.len() {
                        loads.push(builder.load(inputs[input].dtype));
                    }
                    loads[input]
                }
                &Arg::Apply { op, operands, dtype, .. } => {
                    op.lower(&stack.split_off(stack.len() - operands), dtype)
                }
                number => self.number(number, &builder),
            };
            stack.push(value);
        }
        let Some(&Arg::Apply { dtype, .. }) = steps.last() else {
            return Factor { inputs, axes, prologue: None };
        };
        builder.store(stack[0], dtype);
        Factor { inputs, axes, prologue: Some(builder.finish()) }
    }
}

/// The item's position in the list, to which it is added if it is new.
fn place_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
