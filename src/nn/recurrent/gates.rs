//! What an LSTM and a GRU do at one position, and the slopes of that.

use crate::Activation::{Sigmoid, Tanh};
use crate::activations::gradient;
use crate::{Result, Tensor};

/// The gates of a layer whose state is `N` tensors, the hidden one first. Every tensor has the gates, or
/// the units, on its last axis.
pub trait Gates<const N: usize> {
    /// For each gate, the part of the state that it goes into.
    const TARGETS: &[usize];

    /// The next state, and what [`slopes`](Self::slopes) needs besides. The arguments are the projections of
    /// the input and of the hidden state, and the last state.
    fn step(
        input: &Tensor,
        recurrent: Tensor,
        state: &[Tensor; N],
    ) -> Result<([Tensor; N], Tensor)>;

    fn slopes(input: &Tensor, kept: &Tensor, before_and_after: &[[Tensor; N]; 2])
    -> Result<Slopes>;
}

pub struct Slopes {
    /// For each gate, that of its target by the input's projection.
    pub input: Vec<Tensor>,
    /// The same by the hidden state's projection.
    pub recurrent: Vec<Tensor>,
    /// That of the state's last part by its own earlier value.
    pub carried: Tensor,
    /// That of the hidden state by the last part, if they are two.
    pub shown: Option<Tensor>,
}

pub struct LstmGates;

impl Gates<2> for LstmGates {
    const TARGETS: &[usize] = &[1, 1, 1, 0];

    fn step(
        input: &Tensor,
        recurrent: Tensor,
        [_, cell]: &[Tensor; 2],
    ) -> Result<([Tensor; 2], Tensor)> {
        let sums = input + recurrent;
        let [admit, keep, new, show] = each_gate(&sums)?;
        let cell = keep.sigmoid().mul_add(cell, admit.sigmoid() * new.tanh());
        Ok(([show.sigmoid() * cell.tanh(), cell], sums))
    }

    fn slopes(_: &Tensor, sums: &Tensor, [before, after]: &[[Tensor; 2]; 2]) -> Result<Slopes> {
        let [admit, keep, new, show] = &each_gate(sums)?;
        let [admitted, kept, shown] = [admit, keep, show].map(Tensor::sigmoid);
        let (candidate, squashed) = (new.tanh(), after[1].tanh());
        let input = vec![
            gradient(Sigmoid, admit, &admitted, &candidate),
            gradient(Sigmoid, keep, &kept, &before[1]),
            gradient(Tanh, new, &candidate, &admitted),
            gradient(Sigmoid, show, &shown, &squashed),
        ];
        let shown = Some(gradient(Tanh, &after[1], &squashed, &shown));
        Ok(Slopes { recurrent: input.clone(), input, carried: kept, shown })
    }
}

pub struct GruGates;

impl GruGates {
    /// The arguments of the reset gate, the update gate and the candidate, and what the reset gate scales.
    fn arguments(input: &Tensor, recurrent: &Tensor) -> Result<[Tensor; 4]> {
        let ([reset, keep, new], [reset_r, keep_r, new_r]) =
            (each_gate(input)?, each_gate(recurrent)?);
        let reset = reset + reset_r;
        let new = reset.sigmoid().mul_add(&new_r, new);
        Ok([reset, keep + keep_r, new, new_r])
    }
}

impl Gates<1> for GruGates {
    const TARGETS: &[usize] = &[0, 0, 0];

    fn step(
        input: &Tensor,
        recurrent: Tensor,
        [hidden]: &[Tensor; 1],
    ) -> Result<([Tensor; 1], Tensor)> {
        let [_, keep, new, _] = Self::arguments(input, &recurrent)?;
        let candidate = new.tanh();
        Ok(([keep.sigmoid().mul_add(hidden - &candidate, candidate)], recurrent))
    }

    fn slopes(
        input: &Tensor,
        recurrent: &Tensor,
        [before, _]: &[[Tensor; 1]; 2],
    ) -> Result<Slopes> {
        let [reset, keep, new, scaled] = &Self::arguments(input, recurrent)?;
        let (share, kept, candidate) = (reset.sigmoid(), keep.sigmoid(), new.tanh());
        let by_new = gradient(Tanh, new, &candidate, &(1.0 - &kept));
        let by_reset = gradient(Sigmoid, reset, &share, &by_new.times(scaled));
        let by_keep = gradient(Sigmoid, keep, &kept, &(&before[0] - candidate));
        let recurrent = vec![by_reset.clone(), by_keep.clone(), by_new.times(share)];
        Ok(Slopes { input: vec![by_reset, by_keep, by_new], recurrent, carried: kept, shown: None })
    }
}

/// Equal parts of the last axis.
pub fn each_gate<const N: usize>(all: &Tensor) -> Result<[Tensor; N]> {
    let size = all.shape()?[all.rank()? - 1] / N;
    Ok(std::array::from_fn(|gate| all.slice(-1, gate * size..(gate + 1) * size)))
}
