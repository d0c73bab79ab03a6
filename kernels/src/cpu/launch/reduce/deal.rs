//! Long rows that lie interleaved, and are too few to fill vectors, such as the one row of a total.
//!
//! Each is dealt like cards to several *hands*. Those are then the rows that vectors run across, and a
//! row's hands are folded together at the end.

use crate::{Launch, Layout, Operand, Shape};

/// About so many hands make the rows of a routine long enough.
const HANDS: usize = 256;
/// With more rows, vectors are full enough as it is.
const MOST_ROWS: usize = 32;
/// Fewer elements do not make up for folding the hands.
const FEWEST_ELEMENTS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Deal {
    /// Of the launch.
    pub rows: usize,
    /// For each of those, a power of two.
    pub hands: usize,
    /// So many of the first hands get one element more.
    pub longer: usize,
}

impl Deal {
    /// For a launch with a single fold. If it gains, its inputs get the shape of the hands, which is returned.
    /// Its outputs, and so its own shape, stay those of the rows.
    pub fn apply(launch: &mut Launch) -> Option<(Self, Shape)> {
        let [rows, length] = *launch.shape() else { return None };
        let is_dealable = |input: &Operand| match input.layout.strides[..] {
            [0, 0] => true,
            [across, along] => along == rows as isize && (rows == 1 || across == 1),
            _ => false,
        };
        let gains = rows <= MOST_ROWS && rows * length >= FEWEST_ELEMENTS;
        if !gains || !launch.inputs.iter().all(is_dealable) {
            return None;
        }
        let hands = HANDS.div_ceil(rows).next_power_of_two();
        let shape = [rows * hands, length / hands];
        for Operand { layout, .. } in &mut launch.inputs {
            let step = isize::from(layout.strides[1] != 0);
            *layout = Layout::new(&shape, [step, step * shape[0] as isize], layout.offset);
        }
        Some((Self { rows, hands, longer: length % hands * rows }, shape[..].into()))
    }
}
