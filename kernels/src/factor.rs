//! The operands of a matrix product.

use crate::ir::Program;
use crate::{DType, Operand};

/// A batch of matrices, over `[batch.., rows.., columns..]`.
///
/// A factor is *folded* if its rows or its columns are counted by several axes, as a convolution's
/// overlapping windows are. At most one of a product's is, and its type is then f32 or f64.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Factor {
    /// Its elements, or the inputs of its prologue. They have one shape, and lie in memory.
    pub inputs: Vec<Operand>,
    /// How many axes count the rows, and how many the columns; at least one each.
    pub axes: [usize; 2],
    /// What computes each element as it is read, with the launch's scalars.
    pub prologue: Option<Program>,
}

impl Factor {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.prologue.as_ref().map_or(self.inputs[0].dtype, |program| program.outputs[0].1)
    }

    /// The input with the most distinct elements, which decides how the factor is best read.
    pub fn lead(&self) -> &Operand {
        let lead = self.inputs.iter().rev().max_by_key(|input| input.layout.distinct());
        lead.expect("a factor has an input")
    }

    /// The sizes of the batch axes, of those that count the rows, and of those for the columns.
    pub fn groups(&self) -> [&[usize]; 3] {
        let shape = &self.inputs[0].layout.shape;
        let (rest, columns) = shape.split_at(shape.len() - self.axes[1]);
        let (batch, rows) = rest.split_at(rest.len() - self.axes[0]);
        [batch, rows, columns]
    }

    /// The number of rows and of columns.
    pub fn sizes(&self) -> [usize; 2] {
        let [_, rows, columns] = self.groups();
        [rows, columns].map(|group| group.iter().product())
    }

    /// Whether it has more than the two axes of a matrix.
    pub fn is_folded(&self) -> bool {
        self.axes != [1, 1]
    }

    /// The same with rows and columns exchanged.
    pub fn transposed(&self) -> Self {
        let [batch, rows, columns] = self.groups().map(<[usize]>::len);
        let order =
            (0..batch).chain(batch + rows..batch + rows + columns).chain(batch..batch + rows);
        let transposed =
            |input: &Operand| Operand { layout: input.layout.permute(order.clone()), ..*input };
        let inputs = self.inputs.iter().map(transposed).collect();
        Self { inputs, axes: [columns, rows], prologue: self.prologue.clone() }
    }
}
