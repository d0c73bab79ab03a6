//! Elementwise launches.

use super::pass::{Axes, Block, Pass, Port};
use super::{Context, move_axis, row_axis, share, task_count};
use crate::cpu::compiler::Compiler;
use crate::cpu::streams::Streams;
use crate::ir::Program;
use crate::{Launch, Operand, Shape, unravel};

/// The elements in a block with staged operands: they stay in L1, and so do a transpose's lines.
const STAGED_BLOCK: [usize; 2] = [32, 64];

pub struct Map {
    pass: Pass,
    shape: Shape,
    /// The rows and columns of a block.
    block: [usize; 2],
    /// How many blocks each axis has.
    grid: Shape,
    tasks: usize,
}

impl Map {
    pub fn new(
        launch: &Launch,
        program: &Program,
        compiler: &Compiler,
        threads: usize,
        streams: &Streams,
    ) -> Self {
        let operands = with_rows_and_columns(launch);
        let shape = operands[0].layout.shape.clone();
        let axes = Axes { row: shape.len() - 2, column: shape.len() - 1 };
        let ports: Vec<Port> = operands.iter().map(|operand| Port::of(operand, axes)).collect();

        let (rows, columns) = (shape[axes.row], shape[axes.column]);
        let tasks = task_count(launch, threads);
        let per_task = operands[0].layout.count().div_ceil(tasks);
        let block = if ports.iter().any(Port::is_staged) {
            let elements = STAGED_BLOCK[0] * STAGED_BLOCK[1];
            let block_columns = columns.min(elements / rows.min(STAGED_BLOCK[0]));
            [elements / block_columns, block_columns]
        } else if per_task >= columns {
            [per_task.div_ceil(columns), columns]
        } else {
            // Whole cache lines of every type, so that no two threads write to one.
            [1, columns.div_ceil(columns.div_ceil(per_task)).next_multiple_of(64)]
        };
        let mut grid = shape.clone();
        grid[axes.row] = rows.div_ceil(block[0]);
        grid[axes.column] = columns.div_ceil(block[1]);

        let writes = launch.outputs.iter().map(|output| streams.write(output, block[1])).collect();
        Self {
            pass: Pass::new(program.clone(), ports, writes, compiler),
            shape,
            block,
            grid,
            tasks,
        }
    }

    /// # Safety
    /// As for [`super::Prepared::run`].
    pub unsafe fn run(&self, context: Context<'_>) {
        let row_axis = self.shape.len() - 2;
        context.threads.run(self.tasks, &|task| {
            for number in share(self.grid.iter().product(), task, self.tasks) {
                let mut origin = unravel(&self.grid, number);
                let [rows, columns] = [0, 1].map(|side| {
                    origin[row_axis + side] *= self.block[side];
                    self.block[side].min(self.shape[row_axis + side] - origin[row_axis + side])
                });
                // SAFETY: the blocks of the grid are disjoint and lie inside the launch.
                unsafe { self.pass.run(context, Block { origin: &origin, rows, columns }, &[]) }
            }
            self.pass.fence();
        });
    }
}

/// The inputs and outputs, over at least two axes, with every output consecutive along the last.
fn with_rows_and_columns(launch: &Launch) -> Vec<Operand> {
    let mut operands: Vec<Operand> = launch.inputs.iter().chain(&launch.outputs).cloned().collect();
    let is_dense = launch.outputs.iter().all(|output| output.layout.strides.last() == Some(&1));
    for Operand { layout, .. } in &mut operands {
        if !is_dense {
            layout.shape.push(1);
            layout.strides.push(0);
        }
        if layout.shape.len() == 1 {
            *layout = layout.broadcast(&[1, layout.shape[0]]);
        }
    }
    let shape = &operands[0].layout.shape;
    let last = shape.len() - 1;
    // A transposed operand is copied fastest where the rows run along its own memory.
    let is_transposed =
        |o: &&Operand| o.layout.strides[last].abs() > 1 && o.layout.distinct() == o.layout.count();
    let dense = operands
        .iter()
        .filter(is_transposed)
        .find_map(|o| o.layout.strides.iter().position(|&s| s == 1));
    let rows = dense
        .filter(|&axis| shape[axis] >= 8)
        .unwrap_or_else(|| row_axis(shape, 0..last, shape[last]));
    move_axis(operands.iter_mut(), rows, last - 1);
    operands
}
