//! Takes a layer's gates along a sequence, and their gradients back.
//!
//! Only a linear recurrence has to go back position by position. The slopes before it, and the weights'
//! gradients after it, take all positions at once. Positions are the outermost axis, so that each step
//! reads and writes consecutive memory.

use super::gates::{Gates, each_gate};
use crate::autodiff::is_wanted;
use crate::optim::{autocast, product_type};
use crate::{DType, Result, Tensor, no_grad, vjp};

/// Over fewer positions, that records more ops than the steps' own gradients do.
const SHORTEST_SHORTCUT: usize = 4;

/// The hidden state at each position, and the last state. `inputs` are projected already:
/// `[length, batch, gates · hidden]`. The `weight` and `bias` are those for the hidden state.
pub fn scan<G: Gates<N>, const N: usize>(
    [inputs, weight, bias]: [&Tensor; 3],
    state: [Tensor; N],
) -> Result<(Tensor, [Tensor; N])> {
    let [length, _, _] = inputs.dims()?;
    let is_differentiated = is_wanted(&[inputs, weight, bias]) || is_wanted(&state.each_ref());
    if length < SHORTEST_SHORTCUT || !is_differentiated {
        let (states, _) = steps::<G, N>([inputs, weight, bias], state)?;
        let outputs = Tensor::stack(states[1..].iter().map(|state| &state[0]), 0);
        return Ok((outputs, states[length].clone()));
    }
    let operands = [inputs, weight, bias, &Tensor::concat(state, 1)];
    let (values, narrow) = (no_grad(|| course::<G, N>(operands))?, product_type());
    // Only the gradient's own gradient comes to these rules, which take the steps again.
    let [states, kept] = [0, 1].map(|nth| {
        values[nth].with_fixed_backward(
            operands,
            (nth, narrow),
            |&(nth, narrow), operands, upstream| {
                let part = |operands: [&Tensor; 4]| {
                    let values = autocast(narrow, || course::<G, N>(operands));
                    Tensor::carrying(values.map(|values| values[nth].clone()))
                };
                Ok(vjp(part, operands, upstream)?.1)
            },
        )
    });
    let kept = [inputs, weight, bias, operands[3], &states?, &kept?];
    let states = values[0].with_shortcuts(kept, narrow, gradients::<G, N>)?;
    let parts: [Tensor; N] = each_part(&states, length)?;
    Ok((parts[0].slice(0, 1..), parts.map(|part| part.slice(0, length..).squeeze(0))))
}

/// The first state and that after each position, and what each step keeps.
fn steps<G: Gates<N>, const N: usize>(
    [inputs, weight, bias]: [&Tensor; 3],
    first: [Tensor; N],
) -> Result<(Vec<[Tensor; N]>, Vec<Tensor>)> {
    let (mut states, mut kept, weight) = (vec![first], Vec::new(), weight.t());
    for (position, input) in inputs.unbind(0)?.iter().enumerate() {
        let state = &states[position];
        let (next, own) = G::step(input, state[0].matmul(&weight) + bias, state)?;
        states.push(next);
        kept.push(own);
    }
    Ok((states, kept))
}

/// The same in two tensors, from the parts of the first state side by side.
fn course<G: Gates<N>, const N: usize>(
    [inputs, weight, bias, first]: [&Tensor; 4],
) -> Result<[Tensor; 2]> {
    let (states, kept) = steps::<G, N>([inputs, weight, bias], each_gate(first)?)?;
    let states = (0..N).flat_map(|part| states.iter().map(move |state| &state[part]));
    Ok([Tensor::concat(states, 0), Tensor::concat(kept, 0).reshape(inputs.shape()?)])
}

/// The states of a course as `[length + 1, batch, hidden]`.
fn each_part<const N: usize>(states: &Tensor, length: usize) -> Result<[Tensor; N]> {
    let [rows, hidden] = states.dims()?;
    let states = states.reshape([N * (length + 1), rows / N / (length + 1), hidden]);
    Ok(std::array::from_fn(|part| states.slice(0, part * (length + 1)..(part + 1) * (length + 1))))
}

/// Those of a course's operands. Of the state's later parts, only the last position has an upstream.
fn gradients<G: Gates<N>, const N: usize>(
    &narrow: &DType,
    [inputs, weight, _, _, states, kept]: [&Tensor; 6],
    upstream: &Tensor,
) -> Result<Vec<Tensor>> {
    let ([length, batch, width], [_, hidden]) = (inputs.dims()?, weight.dims()?);
    let parts: [Tensor; N] = each_part(states, length)?;
    let states = [0, 1].map(|from| parts.each_ref().map(|p| p.slice(0, from..from + length)));
    let slopes = G::slopes(inputs, kept, &states)?;
    let by_gates = |by_state: &[Tensor; N], slopes: &[Tensor]| {
        let gates = G::TARGETS.iter().zip(slopes);
        Tensor::concat(gates.map(|(&target, slope)| by_state[target].times(slope)), -1)
    };

    let product = |left: &Tensor, right: &Tensor| autocast(narrow, || left.matmul(right));

    let positions = |all: &Tensor| all.reshape([length * batch, hidden]).plain_parts(length, 0);
    let (carried, shown) =
        (positions(&slopes.carried)?, slopes.shown.as_ref().map(positions).transpose()?);
    let recurrent: Vec<_> = slopes.recurrent.iter().map(positions).collect::<Result<_>>()?;
    let upstreams: [Tensor; N] = each_part(upstream, length)?;
    let by_outputs = positions(&upstreams[0].slice(0, ..length))?;
    let mut by_state = upstreams.map(|part| part.slice(0, length..).squeeze(0));
    let mut by_states = Vec::with_capacity(length);
    for position in (0..length).rev() {
        if let Some(shown) = &shown {
            by_state[N - 1] = by_state[0].times(&shown[position]) + &by_state[N - 1];
        }
        by_states.push(by_state.clone());
        let slopes: Vec<Tensor> = recurrent.iter().map(|slope| slope[position].clone()).collect();
        let by_hidden = product(&by_gates(&by_state, &slopes), weight) + &by_outputs[position];
        by_state[N - 1] = by_state[N - 1].times(&carried[position]);
        by_state[0] = if N == 1 { by_hidden + &by_state[0] } else { by_hidden };
    }

    let by_states = std::array::from_fn(|part| {
        let parts = by_states.iter().rev().map(|state| &state[part]);
        Tensor::concat(parts, 0).reshape([length, batch, hidden])
    });
    let by_recurrent = by_gates(&by_states, &slopes.recurrent).reshape([length * batch, width]);
    let by_weight = product(&by_recurrent.t(), &states[0][0].reshape([length * batch, hidden]));
    let by_inputs = by_gates(&by_states, &slopes.input);
    Ok(vec![by_inputs, by_weight, by_recurrent, Tensor::concat(by_state, 1)])
}
