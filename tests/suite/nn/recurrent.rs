//! A sequence's gradients, against those of the same layer called on one position at a time.

use crate::harness::*;
use fusegrad::nn::*;

const BATCH: usize = 5;
const HIDDEN: usize = 16;

/// A layer's outputs and its last state, whose parts follow each other along the first axis.
type Call = fn(&Lstm, &Gru, &Tensor, &Tensor) -> [Tensor; 2];

const CALLS: [(usize, Call); 2] = [
    (2, |lstm, _, x, state| {
        let (y, (hidden, cell)) =
            lstm.forward(x, Some(&(state.slice(0, ..1), state.slice(0, 1..))));
        [y, Tensor::concat([hidden, cell], 0)]
    }),
    (1, |_, gru, x, state| gru.forward(x, Some(state)).into()),
];

/// The gradients of the input, the first state and the parameters, or those of a function of theirs.
fn assert_as_stepwise(length: usize, is_second_order: bool, on: &Device) -> Result<()> {
    let (lstm, gru) = (Lstm::new(3, HIDDEN, on), Gru::new(3, HIDDEN, on));
    for ((parts, call), params) in CALLS.into_iter().zip([lstm.parameters(), gru.parameters()]) {
        let x = noise(&[BATCH, length, 3], 1, on).requires_grad();
        let first = noise(&[parts, BATCH, HIDDEN], 2, on).requires_grad();
        let inputs: Vec<Tensor> =
            [x.clone(), first.clone()].into_iter().chain(params.iter().map(Param::value)).collect();
        let of_inputs = |loss: Tensor| -> Result<Vec<Tensor>> {
            let gradients = loss.backward()?;
            inputs.iter().map(|input| gradients.of(input)).collect()
        };
        let gradients = |at_once: usize| -> Result<Vec<Vec<f64>>> {
            let (mut outputs, mut state) = (Vec::new(), first.clone());
            for piece in x.split(at_once, 1)? {
                let output;
                [output, state] = call(&lstm, &gru, &piece, &state);
                outputs.push(output);
            }
            let mut found =
                of_inputs(Tensor::concat(outputs, 1).sin().sum(..) + state.cos().sum(..))?;
            if is_second_order {
                found =
                    of_inputs(Tensor::stack(found.iter().map(|g| g.square().sum(..)), 0).sum(..))?;
            }
            eval(&found)?;
            Ok(found.iter().map(read).collect())
        };
        for (whole, stepwise) in gradients(length)?.iter().zip(gradients(1)?) {
            let largest = stepwise.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
            assert!(largest > 1e-3);
            assert_within(whole, &stepwise, &|_| 2e-5 * largest, "gradients");
        }
    }
    Ok(())
}

#[test]
fn gradients_and_theirs_are_those_of_single_steps() -> Result<()> {
    assert_as_stepwise(9, false, &device())?;
    assert_as_stepwise(4, true, &Device::cpu())
}

#[test]
fn so_are_those_of_a_sequence_that_takes_several_evaluations() -> Result<()> {
    assert_as_stepwise(600, false, &Device::cpu())
}

#[test]
fn a_position_takes_three_kernels_of_a_replayed_step() -> Result<()> {
    let [short, long] = [10, 30].map(|length| {
        let on = &Device::cpu();
        on.set_fusion(FusionLevel::Full);
        let (layer, x) = (Lstm::new(3, HIDDEN, on), noise(&[BATCH, length, 3], 1, on));
        let mut optimizer = Sgd::new(layer.parameters(), 0.1);
        let mut step = || {
            optimizer.step(layer.forward(&x, None).0.sum(..).backward().unwrap()).unwrap();
            on.stats()
        };
        let [.., before, after] = [(); 4].map(|()| step());
        assert_eq!(after.steps_replayed - before.steps_replayed, 1);
        after.kernels_launched - before.kernels_launched
    });
    assert_eq!(long - short, 3 * 20);
    Ok(())
}

#[test]
fn a_gradient_of_the_gradient_takes_memory_in_proportion() -> Result<()> {
    // Both take several evaluations, which store more than a single one does.
    let [short, long] = [400, 1600].map(|length| {
        let on = &Device::cpu();
        let (layer, x) = (Lstm::new(3, HIDDEN, on), noise(&[BATCH, length, 3], 1, on));
        let slope = fusegrad::jvp(|[x]| layer.forward(x, None).0, [&x], [&x.ones_like()]);
        eval([slope.unwrap().1]).unwrap();
        on.stats().peak_bytes
    });
    assert!(long < 6 * short, "{short} bytes, and {long} for four times the length");
    Ok(())
}

#[test]
fn autocast_reaches_the_products_of_the_gradients() -> Result<()> {
    let on = &device();
    let (layer, x) = (Gru::new(3, HIDDEN, on), noise(&[BATCH, 6, 3], 1, on));
    let loss = fusegrad::optim::autocast(BF16, || layer.forward(&x, None).0.sum(..));
    let gradient = loss.backward()?.of(&layer.parameters()[1])?;
    assert_eq!(gradient.shape()?, [3 * HIDDEN, HIDDEN]);
    tolerance::assert_same_bits(&read(&gradient), &read(&gradient.cast(BF16)), "the gradient");
    Ok(())
}

#[test]
fn a_long_sequence_is_evaluated_in_long_stretches_whose_plans_are_kept() -> Result<()> {
    let on = &Device::cpu();
    let (layer, x) = (Lstm::new(3, HIDDEN, on).layers(2), noise(&[BATCH, 1500, 3], 1, on));
    let mut optimizer = Sgd::new(layer.parameters(), 1e-6);
    let mut step =
        || optimizer.step(layer.forward(&x, None).0.sum(..).backward()?).map(|()| on.stats());
    let [first, second, third] = [step()?, step()?, step()?];
    assert!(first.plans_built + first.plans_reused < 100, "{first:?}");
    assert!(third.plans_built - second.plans_built <= 2, "{second:?}, then {third:?}");
    Ok(())
}
