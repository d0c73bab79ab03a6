//! The index space that the tasks of one region share.
//!
//! Tasks of different shapes fuse if they count the same elements in the same order. A *cut* is a
//! count of elements after which some operand's strides start over; a set of cuts in which each
//! divides the next is a shape, over which every operand is affine.

use super::Boundary;
use crate::Kind;
use crate::work::Task;
use fusegrad_kernels::{Layout, Shape};

#[derive(Clone)]
pub struct Space {
    pub core: Core,
    /// Ascending, from 1 to the number of elements.
    cuts: Vec<usize>,
    /// Whether some output lies in pieces within another tensor, which a reduction cannot store.
    is_scattered: bool,
}

/// What a region's elementwise work is arranged around.
#[derive(Clone, PartialEq)]
pub enum Core {
    None,
    /// The layout, collapsed, takes each element to its row's result.
    Reduce(Layout),
    Matmul {
        m: usize,
        n: usize,
    },
    /// A task that takes no other into its kernel.
    Alone,
}

fn cuts_of(shape: &[usize]) -> impl Iterator<Item = usize> {
    (0..=shape.len()).map(|axis| shape[axis..].iter().product())
}

impl Space {
    pub fn of(task: &Task) -> Self {
        let mut cuts: Vec<usize> = Vec::new();
        let core = match task.kind {
            Kind::Map(_) => Core::None,
            Kind::Reduce(_, axes) => {
                let shape = &task.uses().next().expect("a reduction has an operand").layout.shape;
                let rows = Layout::over_axes(shape, |axis| axes >> axis & 1 == 0).collapsed();
                cuts.extend(cuts_of(&rows.shape));
                Core::Reduce(rows)
            }
            Kind::Matmul => {
                let [.., m, n] = task.shape[..] else { unreachable!("a product has two axes") };
                cuts.extend(cuts_of(&task.shape));
                Core::Matmul { m, n }
            }
            _ => Core::Alone,
        };
        if matches!(core, Core::None | Core::Reduce(_)) {
            for used in task.uses().chain(&task.target) {
                cuts.extend(cuts_of(&used.layout.collapsed().shape));
            }
        }
        if !matches!(core, Core::Reduce(_)) {
            cuts.extend([1, task.count()]);
        }
        cuts.sort_unstable();
        cuts.dedup();
        let is_scattered = task.target.iter().any(|to| to.layout.collapsed().strides[..] != [1]);
        Self { core, cuts, is_scattered }
    }

    pub fn count(&self) -> usize {
        self.cuts[self.cuts.len() - 1]
    }

    /// The shape of the region's launch.
    pub fn shape(&self) -> Shape {
        let (matrix, tail) = match self.core {
            Core::Matmul { m, n } => (m * n, &[m, n][..]),
            _ => (1, &[][..]),
        };
        let sizes = self.cuts.array_windows().rev().filter(|[inner, _]| *inner >= matrix);
        sizes.map(|[inner, outer]| outer / inner).chain(tail.iter().copied()).collect()
    }

    /// The space that holds the tasks of both.
    pub fn join(&self, other: &Self) -> Result<Self, Boundary> {
        let mut cuts = self.cuts.clone();
        match (&self.core, &other.core) {
            (Core::Alone, _) | (_, Core::Alone) => return Err(Boundary::Standalone),
            (Core::None, Core::Reduce(_) | Core::Matmul { .. }) => return other.join(self),
            (Core::Reduce(_), Core::None) if other.is_scattered => return Err(Boundary::Shape),
            (Core::Reduce(rows), Core::None) if other.count() == rows.extent().1 as usize + 1 => {
                for &cut in &other.cuts {
                    cuts.push(element_cut(rows, cut).ok_or(Boundary::Shape)?);
                }
            }
            (Core::Reduce(rows), Core::Reduce(others)) if rows == others => {
                cuts.extend(&other.cuts)
            }
            (_, Core::Reduce(_) | Core::Matmul { .. }) => return Err(Boundary::SecondCore),
            _ if self.count() != other.count() => return Err(Boundary::Shape),
            _ => cuts.extend(&other.cuts),
        }
        cuts.sort_unstable();
        cuts.dedup();
        let splits_matrix = |&cut: &usize| match self.core {
            Core::Matmul { m, n } => cut < m * n && cut != 1 && cut != n,
            _ => false,
        };
        if cuts.iter().any(splits_matrix)
            || cuts.array_windows().any(|[inner, outer]| outer % inner != 0)
        {
            return Err(Boundary::Shape);
        }
        Ok(Self {
            core: self.core.clone(),
            cuts,
            is_scattered: self.is_scattered || other.is_scattered,
        })
    }
}

/// The cut among the elements that matches a cut among the rows' results.
fn element_cut(rows: &Layout, cut: usize) -> Option<usize> {
    let mut elements = 1;
    for (&size, &stride) in rows.shape.iter().zip(&rows.strides).rev() {
        let stride = stride as usize;
        if stride != 0 && cut <= stride * size {
            let divides = cut.is_multiple_of(stride) && size.is_multiple_of(cut / stride);
            return divides.then_some(elements * (cut / stride));
        }
        elements *= size;
    }
    // A single row.
    Some(1)
}
