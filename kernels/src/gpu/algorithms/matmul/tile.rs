//! What the tiled products share: a workgroup's place, its reads of the factors, and the epilogue.

use crate::gpu::Dispatch;
use crate::gpu::shader::{Lanes, ShaderBuilder, is_vectorizable};
use crate::ir::{Program, Val};
use crate::{DType, Factor, Launch, Layout, Operand};

/// The lanes in a workgroup.
pub const LANES: usize = 256;

/// Splits of the inner axis start at multiples of this, which keeps every access aligned.
const SPLIT_ALIGNMENT: usize = 16;

/// A product, whose outputs have a first axis for the splits if there are several.
pub struct Job<'l> {
    pub launch: &'l Launch,
    pub epilogue: &'l Program,
    /// Both as `[batch.., side.., depth..]`, where the side is the product's rows or its columns.
    pub factors: [Factor; 2],
    pub splits: usize,
}

/// An axis of a factor.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Side,
    Depth,
}

/// The axis along which a factor's elements lie side by side.
pub fn dense_axis(factor: &Factor) -> Axis {
    if factor.lead().layout.strides.last().is_some_and(|s| s.abs() == 1) {
        Axis::Depth
    } else {
        Axis::Side
    }
}

fn dense_axis_last(factor: &Factor) -> Factor {
    if dense_axis(factor) == Axis::Depth { factor.clone() } else { factor.transposed() }
}

/// Whether a factor can be read in aligned runs of `width` along its dense axis.
pub fn has_runs(factor: &Factor, width: usize) -> bool {
    let Layout { shape, strides, offset } = dense_axis_last(factor).lead().layout.clone();
    let (last, others) = strides.split_last().expect("a factor has axes");
    let sizes =
        others.iter().map(|stride| stride.unsigned_abs()).chain([offset, shape[others.len()]]);
    *last == 1 && sizes.into_iter().all(|size| size % width == 0)
}

/// Whether a product's outputs can be stored four columns at a time.
pub fn stores_vectors(launch: &Launch) -> bool {
    launch.shape().last().is_some_and(|columns| columns % 4 == 0)
        && launch.outputs.iter().all(is_vectorizable)
}

impl Job<'_> {
    /// The length of the inner axis.
    pub fn depth(&self) -> usize {
        self.factors[0].sizes()[1]
    }

    /// Gives each tile of so many rows and columns a workgroup, which runs `body`.
    pub fn dispatch(&self, sides: [usize; 2], body: impl FnOnce(&Tile<'_>)) -> Dispatch {
        let mut grid = self.launch.shape().to_vec();
        let leading = grid.len() - 2;
        grid[leading..].iter_mut().zip(sides).for_each(|(size, side)| *size = size.div_ceil(side));
        let groups = grid.iter().product();

        let shader = ShaderBuilder::default();
        let s = &shader;
        let (group, lane) = (s.group(), s.lane());
        s.when(group.lt(s.parameter(groups)), || {
            let mut outer = s.unravel(group, &grid);
            let corner = [0, 1].map(|axis| outer[leading + axis] * s.constant(sides[axis]));
            let sizes = [0, 1].map(|axis| s.parameter(self.launch.shape()[leading + axis]));
            outer.truncate(leading);
            let (mut start, mut end) = (s.constant(0), s.parameter(self.depth()));
            if self.splits > 1 {
                let length = self.depth().div_ceil(self.splits).next_multiple_of(SPLIT_ALIGNMENT);
                let length = s.parameter(length);
                start = outer[0] * length;
                end = end.at_most(start + length);
            }
            let zero = s.values.bits(self.factors[0].dtype().ty(), 0);
            body(&Tile { s, job: self, lane, start, end, zero, outer, corner, sizes });
        });
        shader.finish(LANES as u32, groups)
    }
}

/// One lane's view of its workgroup's tile, while a shader is written. Rows and columns count from
/// the tile's corner.
pub struct Tile<'s> {
    pub s: &'s ShaderBuilder,
    pub job: &'s Job<'s>,
    pub lane: Val<'s>,
    /// The workgroup's part of the inner axis.
    pub start: Val<'s>,
    pub end: Val<'s>,
    /// The sum of no terms.
    pub zero: Val<'s>,
    /// The outputs' index on the axes before the matrix's.
    outer: Vec<Val<'s>>,
    corner: [Val<'s>; 2],
    sizes: [Val<'s>; 2],
}

impl<'s> Tile<'s> {
    /// A run of a factor's elements along its dense axis, from `[side, depth]` on: one, four, or
    /// eight halves as four pairs. Past the edge of the product come other elements, whose sums are
    /// not stored. Past the end of the inner axis come zeros, if it `may_overrun`.
    pub fn read(
        &self,
        factor: usize,
        at: [Val<'s>; 2],
        width: usize,
        may_overrun: bool,
    ) -> Lanes<'s> {
        let (s, operand) = (self.s, &self.job.factors[factor]);
        let dense = dense_axis(operand);
        let extent = |axis: Axis| s.constant(if axis == dense { width } else { 1 });
        let side = (self.corner[factor] + at[0]).at_most(self.sizes[factor] - extent(Axis::Side));
        let depth = if may_overrun { at[1].at_most(self.end - extent(Axis::Depth)) } else { at[1] };

        let operand = dense_axis_last(operand);
        let mut index = self.outer[usize::from(self.job.splits > 1)..].to_vec();
        let places = if dense == Axis::Depth { [side, depth] } else { [depth, side] };
        for (place, sizes) in places.into_iter().zip(&operand.groups()[1..]) {
            index.extend(s.unravel(place, sizes));
        }
        let read = |input: &Operand| s.read(input, &index, width);
        let elements = match (&operand.prologue, &operand.inputs[0]) {
            (Some(prologue), _) => {
                let inputs: Vec<Lanes> = operand.inputs.iter().map(read).collect();
                s.apply(prologue, &inputs, &self.job.launch.scalars, width).remove(0)
            }
            (None, halves) if width == 8 => {
                let pairs = s.memory(&Operand { dtype: DType::U32, ..halves.clone() });
                s.load(pairs, s.address(&halves.layout, &index) >> 1.0, 4)
            }
            (None, input) => read(input),
        };
        let masked = |element: Val<'s>| at[1].lt(self.end).select(element, 0.0);
        if may_overrun { elements.into_iter().map(masked).collect() } else { elements }
    }

    /// The epilogue's other inputs, for `width` columns from `[row, column]` on.
    pub fn inputs(&self, at: [Val<'s>; 2], width: usize) -> Vec<Lanes<'s>> {
        let mut index = self.outer.clone();
        index.extend([(0, 1), (1, width)].map(|(axis, extent)| {
            (self.corner[axis] + at[axis]).at_most(self.sizes[axis] - self.s.constant(extent))
        }));
        self.job.launch.inputs[1..].iter().map(|input| self.s.read(input, &index, width)).collect()
    }

    /// Runs the epilogue on the sums of consecutive columns from `at` on, and stores its results,
    /// unless that is past the edge. `operands` gives those sums and the other inputs.
    pub fn finish(&self, at: [Val<'s>; 2], operands: impl FnOnce() -> (Lanes<'s>, Vec<Lanes<'s>>)) {
        let (s, Job { launch, epilogue, .. }) = (self.s, self.job);
        let [row, column] = [0, 1].map(|axis| self.corner[axis] + at[axis]);
        s.when(row.lt(self.sizes[0]) & column.lt(self.sizes[1]), || {
            let (sums, mut inputs) = operands();
            let (index, width) = ([&self.outer[..], &[row, column]].concat(), sums.len());
            inputs.insert(0, sums);
            let outputs = s.apply(epilogue, &inputs, &launch.scalars, width);
            for (output, values) in launch.outputs.iter().zip(outputs) {
                s.write(output, &index, &values);
            }
        });
    }

    /// Finishes all of a lane's sums, which come in runs of `run` columns. `place` gives the row and
    /// column of the n-th.
    pub fn finish_all(
        &self,
        sums: &[Val<'s>],
        run: usize,
        place: impl Fn(Val<'s>) -> [Val<'s>; 2],
    ) {
        let s = self.s;
        let width = if run == 4 && stores_vectors(self.job.launch) { 4 } else { 1 };
        // A loop keeps a long epilogue from being compiled once for each of a lane's sums.
        s.repeat(s.constant(0), s.constant(sums.len()), s.constant(width), |nth| {
            let pick = |offset: usize| {
                let others = (width..sums.len()).step_by(width);
                others.fold(sums[offset], |rest, at| {
                    nth.eq(s.constant(at)).select(sums[at + offset], rest)
                })
            };
            let at = place(nth);
            self.finish(at, || ((0..width).map(pick).collect(), self.inputs(at, width)));
        });
    }
}

/// Adds to the sums, which go row by row, the product of each row's element and each column's.
pub fn accumulate<'s>(sums: &mut [Val<'s>], rows: &[Val<'s>], columns: &[Val<'s>]) {
    for (nth, sum) in sums.iter_mut().enumerate() {
        let (a, b) = (rows[nth / columns.len()], columns[nth % columns.len()]);
        *sum = if a.ty().is_float() { a.mul_add(b, *sum) } else { a * b + *sum };
    }
}
