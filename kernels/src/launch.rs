//! What a back end is asked to run: a kernel, and where its operands lie.

use crate::ir::Program;
use crate::{DType, Factor, Layout};

/// Where an operand's elements come from or go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The buffer with this number among those given to the run.
    Slot(usize),
    /// No memory: each element is its own position, as a u32.
    Position,
    /// The matrix product that the program is the epilogue of.
    Product,
}

/// One input or output of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// Which memory.
    pub place: Place,
    /// The element type.
    pub dtype: DType,
    /// Which element of it each index of the launch refers to.
    pub layout: Layout,
}

impl Operand {
    /// The slot of one that is known to be in memory.
    #[inline]
    pub(crate) fn slot(&self) -> usize {
        let Place::Slot(slot) = self.place else { unreachable!("checked to be in memory") };
        slot
    }

    /// Whether it differs along any axis after the first `kept`: between the elements of a row.
    pub(crate) fn varies(&self, kept: usize) -> bool {
        self.layout.strides[kept..].iter().any(|&stride| stride != 0)
    }
}

/// An axis that a u32 index tensor moves along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexedAxis {
    /// Which axis of the launch it is.
    pub axis: usize,
    /// One past the largest index.
    pub size: usize,
    /// How many elements an index steps over.
    pub stride: isize,
}

/// What is computed at each index of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// The program, elementwise.
    Map(Program),
    /// A program with `Reduce` instructions, which fold over the marked axes. Their results can be
    /// used on every element again, so softmax is one kernel. An output with no stride along those
    /// axes is stored once for each row, after everything of that row has been read.
    Reduce {
        /// The program.
        program: Program,
        /// For each axis, whether it is folded.
        reduced: Vec<bool>,
    },
    /// A batched matrix product over `[batch.., m, n]`, and a program on its elements.
    Matmul {
        /// Of `m` by `k` and `k` by `n`, with the launch's batch axes. Half types accumulate in f32.
        factors: Box<[Factor; 2]>,
        /// Its first input is the product.
        epilogue: Program,
    },
    /// Copies integers to u32, and fails the run if one is outside `0..bound`.
    CheckIndex {
        /// One past the largest index.
        bound: usize,
    },
    /// From inputs (source, index): reads the source, moved along the axis by the index.
    Gather(IndexedAxis),
    /// From inputs (addend, index): adds to the output, moved along the axis by the index.
    ScatterAdd(IndexedAxis),
    /// The running sums of f32, f64 or i64 along the middle one of three axes, all in row-major order.
    Scan,
    /// From i32 or i64 keys in row-major order: where the first of each line along the last axis lie,
    /// once it is sorted stably. The output is row-major too, and may be shorter along that axis.
    Sort,
    /// A user's kernel, by its number in the [`Tuning`](crate::registry::Tuning). Its operands are
    /// whole tensors of any shapes, and its scalars are [`Arguments`](crate::registry::Arguments).
    Custom(u32),
}

/// A kernel with its operands. All their layouts have one shape, which is never empty. An output
/// shares a slot with an input only where both have the same layout and element size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// What is computed.
    pub kernel: Kernel,
    /// In the order of the program's inputs.
    pub inputs: Vec<Operand>,
    /// In the order of the program's outputs; at least one.
    pub outputs: Vec<Operand>,
    /// For each argument of the program, its number among the scalars given to the run.
    pub scalars: Vec<usize>,
    /// The names that its operation may have in the registry, the most specific first.
    pub labels: Vec<String>,
    /// The strands of a [stage](Self::stages) may run side by side. They share a slot that is written
    /// only in stretches that follow each other.
    pub strand: Option<usize>,
}

impl Launch {
    /// The runs of launches without a strand, and those whose strands follow each other in order.
    pub fn stages(launches: &[Self]) -> impl Iterator<Item = &[Self]> {
        launches.chunk_by(|a, b| a.strand.is_some() && a.strand <= b.strand || a.strand == b.strand)
    }

    /// The strands of a stage.
    pub fn strands(stage: &[Self]) -> impl Iterator<Item = &[Self]> + Clone {
        stage.chunk_by(|a, b| a.strand == b.strand)
    }

    /// The index space.
    pub fn shape(&self) -> &[usize] {
        &self.outputs[0].layout.shape
    }

    /// The kernel's program, if it has one.
    pub fn program(&self) -> Option<&Program> {
        match &self.kernel {
            Kernel::Map(program)
            | Kernel::Reduce { program, .. }
            | Kernel::Matmul { epilogue: program, .. } => Some(program),
            _ => None,
        }
    }

    /// A product's factors; none for another kernel.
    pub fn factors(&self) -> &[Factor] {
        match &self.kernel {
            Kernel::Matmul { factors, .. } => &factors[..],
            _ => &[],
        }
    }

    /// The programs that compute those.
    pub fn prologues(&self) -> impl Iterator<Item = &Program> {
        self.factors().iter().flat_map(|factor| &factor.prologue)
    }

    /// Everything that is read: the inputs, then those of a product's factors.
    pub fn reads(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain(self.factors().iter().flat_map(|factor| &factor.inputs))
    }

    /// A reduction with its kept axes first, and how many those are; at least one.
    pub(crate) fn with_reduced_last(&self) -> (Self, usize) {
        let mut launch = self.clone();
        let Kernel::Reduce { reduced, .. } = &mut launch.kernel else {
            unreachable!("it is a reduction")
        };
        let is_total = reduced.iter().all(|&reduced| reduced);
        if is_total {
            reduced.insert(0, false);
        }
        let (mut order, last): (Vec<usize>, Vec<usize>) =
            (0..reduced.len()).partition(|&axis| !reduced[axis]);
        let kept = order.len();
        order.extend(last);
        *reduced = (0..order.len()).map(|axis| axis >= kept).collect();
        for Operand { layout, .. } in launch.operands_mut() {
            let shape = [&[1][..usize::from(is_total)], &layout.shape[..]].concat();
            *layout = layout.broadcast(&shape).permute(order.iter().copied());
        }
        (launch, kept)
    }

    /// Every operand, to be changed.
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let factors = match &mut self.kernel {
            Kernel::Matmul { factors, .. } => &mut factors[..],
            _ => &mut [],
        };
        self.inputs
            .iter_mut()
            .chain(factors.iter_mut().flat_map(|factor| &mut factor.inputs))
            .chain(&mut self.outputs)
    }
}
