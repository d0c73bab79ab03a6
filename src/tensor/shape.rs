//! Shape arithmetic and its errors.

use crate::Result;
use crate::error::bail;
use fusegrad_fusion::MAX_RANK;
use fusegrad_kernels::Shape;

/// Far more than any memory holds, and few enough that no offset in bytes overflows.
const MAX_ELEMENTS: usize = 1 << (if usize::BITS >= 64 { 48 } else { 27 });

/// Each piece is at least one node of the graph, so this many take gigabytes of the host's memory.
const MAX_PIECES: usize = 1 << 24;

/// Fails if an op that records work for each of its `pieces` has too many of them.
pub fn check_pieces(count: usize, pieces: &str) -> Result<()> {
    if count > MAX_PIECES {
        bail!(Shape, "{count} {pieces} are too many; the limit is {MAX_PIECES}");
    }
    Ok(())
}

/// Fails if no tensor can have this shape.
#[inline]
pub fn check(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        bail!(Shape, "a tensor has at most {MAX_RANK} axes, not {}", shape.len());
    }
    if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) > MAX_ELEMENTS {
        bail!(Shape, "the shape {shape:?} is too large; the limit is {MAX_ELEMENTS} elements");
    }
    Ok(())
}

/// The shape that both broadcast to, by NumPy's rule.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            bail!(Shape, "the shapes {a:?} and {b:?} do not broadcast");
        }
    }
    Ok(shape)
}

/// Whether `from` broadcasts to exactly `to`.
pub fn expands(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(a, b)| *a == 1 || a == b)
}

/// The position of an axis among `rank`, where negative ones count from the end.
pub fn position(axis: isize, rank: usize, shape: &[usize]) -> Result<usize> {
    match if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) } {
        Some(position) if position < rank => Ok(position),
        _ => bail!(Shape, "the shape {shape:?} has no axis {axis}"),
    }
}

/// The position of one of the shape's axes.
pub fn axis(axis: isize, shape: &[usize]) -> Result<usize> {
    position(axis, shape.len(), shape)
}

/// A set of a shape's axes.
#[derive(Clone, Copy)]
pub struct AxisSet(pub u16);

impl AxisSet {
    /// The axes of a shape of this rank for which `included` holds.
    pub fn of(rank: usize, included: impl Fn(usize) -> bool) -> Self {
        Self((0..rank).filter(|&axis| included(axis)).map(|axis| 1 << axis).sum())
    }

    /// The listed axes, or without a list all. A 0-d tensor takes 0 and −1, as in PyTorch.
    pub fn listed(axes: Option<&[isize]>, shape: &[usize]) -> Result<Self> {
        let Some(axes) = axes else { return Ok(Self::of(shape.len(), |_| true)) };
        let mut set = Self(0);
        for &axis in axes {
            let position = position(axis, shape.len().max(1), shape)?;
            if set.has(position) {
                bail!(Shape, "the axes {axes:?} name axis {position} of {shape:?} twice");
            }
            set.0 |= 1 << position;
        }
        Ok(set)
    }

    pub fn has(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// `shape` with size 1 on these axes.
    pub fn squashed(self, shape: &[usize]) -> Shape {
        (0..shape.len()).map(|axis| if self.has(axis) { 1 } else { shape[axis] }).collect()
    }

    /// `shape` without these axes.
    pub fn removed(self, shape: &[usize]) -> Shape {
        (0..shape.len()).filter(|&axis| !self.has(axis)).map(|axis| shape[axis]).collect()
    }

    /// The number of elements along these axes.
    pub fn count(self, shape: &[usize]) -> usize {
        (0..shape.len()).filter(|&axis| self.has(axis)).map(|axis| shape[axis]).product()
    }
}
