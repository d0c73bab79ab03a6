//! Recurrent layers.

mod gates;
mod scan;

use super::weights::{Init, like, project, usual_bound};
use super::{Dropout, Module, Visit, Visitor};
use crate::error::bail;
use crate::graph::Site;
use crate::tensor::shape;
use crate::{Device, Param, Result, Tensor};
use gates::{Gates, GruGates, LstmGates};

/// A long short-term memory, with PyTorch's gates and `batch_first`. Its state is the hidden one and
/// the cell's.
#[derive(Debug, Module)]
pub struct Lstm(#[module(flatten)] Stack);

/// A gated recurrent unit, with PyTorch's gates and `batch_first`.
#[derive(Debug, Module)]
pub struct Gru(#[module(flatten)] Stack);

macro_rules! options {
    ($gates:literal) => {
        /// One layer, in one direction. All parameters are uniform within ±1/√`hidden`.
        #[track_caller]
        pub fn new(inputs: usize, hidden: usize, device: &Device) -> Self {
            let layout =
                Layout { inputs, hidden, gates: $gates, layers: 1, directions: 1, has_bias: true };
            let cells = layout.draw(Init::on(device));
            Self(Stack { layout, cells, dropout: Dropout::new(0.0) })
        }

        /// Stacks so many layers, and draws all parameters anew.
        #[must_use]
        #[track_caller]
        pub fn layers(mut self, layers: usize) -> Self {
            self.0.layout.layers = layers;
            Self(self.0.redrawn())
        }

        /// Also runs each layer backwards, which doubles its outputs. Draws all parameters anew.
        #[must_use]
        #[track_caller]
        pub fn bidirectional(mut self) -> Self {
            self.0.layout.directions = 2;
            Self(self.0.redrawn())
        }

        /// Leaves out the biases.
        #[must_use]
        pub fn without_bias(mut self) -> Self {
            self.0.layout.has_bias = false;
            self.0.cells.iter_mut().for_each(|cell| cell.biases = [None, None]);
            self
        }

        /// Applies dropout between the layers in training.
        #[must_use]
        pub fn dropout(self, probability: f64) -> Self {
            Self(Stack { dropout: Dropout::new(probability), ..self.0 })
        }
    };
}

impl Lstm {
    options!(4);

    /// From `[batch, length, inputs]` to the last layer's `[batch, length, directions · hidden]`,
    /// and the last state. A state is two tensors `[layers · directions, batch, hidden]`; without
    /// one, it starts from zeros. An input without the batch axis has states without it.
    #[track_caller]
    pub fn forward(
        &self,
        x: &Tensor,
        state: Option<&(Tensor, Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let state = state.map(|(hidden, cell)| [hidden, cell]);
        let (outputs, state) = self.0.run::<LstmGates, 2>("Lstm", x, state);
        (outputs, state.into())
    }
}

impl Gru {
    options!(3);

    /// From `[batch, length, inputs]` to the last layer's `[batch, length, directions · hidden]`,
    /// and the last state. A state is `[layers · directions, batch, hidden]`; without one, it starts
    /// from zeros. An input without the batch axis has states without it.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let state = state.map(|hidden| [hidden]);
        let (outputs, [state]) = self.0.run::<GruGates, 1>("Gru", x, state);
        (outputs, state)
    }
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    inputs: usize,
    hidden: usize,
    gates: usize,
    layers: usize,
    directions: usize,
    has_bias: bool,
}

impl Layout {
    fn draw(self, init: Init) -> Vec<Cell> {
        // One layer is kept even for a number that is refused, as it knows the device.
        let check = shape::check_pieces(self.layers, "layers");
        let layers = if check.is_ok() { self.layers.max(1) } else { 1 };
        let init = init.unless(check);
        let (rows, bound) = (self.gates.saturating_mul(self.hidden), usual_bound(self.hidden));
        let draw = |shape: &[usize]| init.uniform(shape, bound);
        let cell = |index: usize| {
            let is_first = index < self.directions;
            let inputs = if is_first { self.inputs } else { self.directions * self.hidden };
            Cell {
                weights: [inputs, self.hidden].map(|columns| draw(&[rows, columns])),
                biases: [(); 2].map(|()| self.has_bias.then(|| draw(&[rows]))),
            }
        };
        (0..layers * self.directions).map(cell).collect()
    }
}

/// One layer in one direction: the parameters for the input, and for the hidden state.
#[derive(Debug)]
struct Cell {
    weights: [Param; 2],
    biases: [Option<Param>; 2],
}

#[derive(Debug)]
struct Stack {
    layout: Layout,
    cells: Vec<Cell>,
    dropout: Dropout,
}

impl Stack {
    #[track_caller]
    fn redrawn(self) -> Self {
        let cells = self.layout.draw(Init::beside(&self.cells[0].weights[0]));
        Self { cells, ..self }
    }

    /// The outputs and the last state, which all carry any error.
    #[track_caller]
    fn run<G: Gates<N>, const N: usize>(
        &self,
        name: &'static str,
        x: &Tensor,
        state: Option<[&Tensor; N]>,
    ) -> (Tensor, [Tensor; N]) {
        let result = Site::of(name).enter(|| {
            self.check(x, state)?;
            if x.rank()? == 3 {
                return self.run_batch::<G, N>(x, state);
            }
            let state = state.map(|parts| parts.map(|part| part.unsqueeze(1)));
            let state = state.as_ref().map(<[_; N]>::each_ref);
            let (outputs, state) = self.run_batch::<G, N>(&x.unsqueeze(0), state)?;
            Ok((outputs.squeeze(0), state.map(|part| part.squeeze(1))))
        });
        result.unwrap_or_else(|error| {
            let failed = Tensor(Err(error));
            (failed.clone(), std::array::from_fn(|_| failed.clone()))
        })
    }

    fn check<const N: usize>(&self, x: &Tensor, state: Option<[&Tensor; N]>) -> Result<()> {
        let (shape, Layout { inputs, hidden, layers, .. }) = (x.shape()?, self.layout);
        if layers == 0 {
            bail!(Argument, "there must be at least one layer");
        }
        let expected = match *shape {
            [batch, (1..), given] if given == inputs => vec![self.cells.len(), batch, hidden],
            [(1..), given] if given == inputs => vec![self.cells.len(), hidden],
            _ => bail!(
                Shape,
                "expected [batch, length, {inputs}] or [length, {inputs}] with a length of at \
                 least 1, but the input is {shape:?}"
            ),
        };
        for part in state.into_iter().flatten() {
            if part.shape()? != expected {
                let given = part.shape()?;
                bail!(Shape, "the state for the input {shape:?} is {expected:?}, not {given:?}");
            }
        }
        Ok(())
    }

    fn run_batch<G: Gates<N>, const N: usize>(
        &self,
        x: &Tensor,
        initial: Option<[&Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let ([batch, _, _], Layout { hidden, directions, .. }) = (x.dims()?, self.layout);
        let zeros = Tensor::zeros([batch, hidden], x.dtype()?, x.device()?);
        let (mut x, mut last_states) = (x.transpose(0, 1), Vec::new());
        for (layer, cells) in self.cells.chunks(directions).enumerate() {
            if layer > 0 {
                x = self.dropout.forward(&x);
            }
            let mut outputs = Vec::new();
            for (direction, cell) in cells.iter().enumerate() {
                let index = last_states.len();
                let state = match initial {
                    Some(parts) => parts.map(|part| part.slice(0, index..=index).squeeze(0)),
                    None => std::array::from_fn(|_| zeros.clone()),
                };
                let (output, state) = cell.scan::<G, N>(&x, state, direction == 1)?;
                outputs.push(output);
                last_states.push(state);
            }
            x = if directions == 1 { outputs.remove(0) } else { Tensor::concat(outputs, -1) };
        }
        let part = |part: usize| Tensor::stack(last_states.iter().map(|state| &state[part]), 0);
        Ok((x.transpose(0, 1).check()?, std::array::from_fn(part)))
    }
}

impl Cell {
    /// The hidden state at each position of `x`, which is `[length, batch, inputs]`, and the last state.
    fn scan<G: Gates<N>, const N: usize>(
        &self,
        x: &Tensor,
        state: [Tensor; N],
        is_backwards: bool,
    ) -> Result<(Tensor, [Tensor; N])> {
        let directed = |x: &Tensor| if is_backwards { x.flip(0) } else { x.clone() };
        let [input_bias, bias] = self.biases.each_ref().map(|bias| bias.as_ref().map(Param::value));
        let inputs = project(&directed(x), self.weights[0].value(), input_bias)?;
        let weight = like(self.weights[1].value(), x)?;
        let bias = match bias {
            Some(bias) => like(bias, x)?,
            None => Tensor::zeros([weight.shape()?[0]], x.dtype()?, x.device()?),
        };
        let (outputs, state) = scan::scan::<G, N>([&inputs, &weight, &bias], state)?;
        Ok((directed(&outputs), state))
    }
}

impl Visit for Stack {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (index, cell) in self.cells.iter().enumerate() {
            let (layer, direction) =
                (index / self.layout.directions, index % self.layout.directions);
            let suffix = ["", "_reverse"][direction];
            for (source, weight) in ["ih", "hh"].iter().zip(&cell.weights) {
                visitor.field(format_args!("weight_{source}_l{layer}{suffix}"), weight);
            }
            for (source, bias) in ["ih", "hh"].iter().zip(&cell.biases) {
                visitor.field(format_args!("bias_{source}_l{layer}{suffix}"), bias);
            }
        }
        visitor.field("dropout", &self.dropout.mode);
    }
}
