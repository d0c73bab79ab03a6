//! What the cases are made of: inputs, and ways to turn a function into a step.

use crate::Step;
use crate::models::integers;
use fusegrad::prelude::*;

/// Where a case runs, and how large.
pub struct Bench {
    pub device: Device,
    pub scale: f64,
}

impl Bench {
    /// The size that stands for `size` at this scale.
    pub fn scaled(&self, size: usize) -> usize {
        (size as f64 * self.scale).ceil() as usize
    }

    /// N(0, 1), of the same shape at every scale.
    pub fn fixed<const N: usize>(&self, shape: [usize; N]) -> Tensor {
        Tensor::randn(shape, DType::F32, &self.device)
    }

    /// N(0, 1), whose first axis grows with the scale.
    pub fn rows<const N: usize>(&self, mut shape: [usize; N]) -> Tensor {
        shape[0] = self.scaled(shape[0]);
        self.fixed(shape)
    }

    /// Uniform integers, whose first axis grows with the scale.
    pub fn indices<const N: usize>(&self, mut shape: [usize; N], below: usize) -> Result<Tensor> {
        shape[0] = self.scaled(shape[0]);
        integers(&shape, below, &self.device)
    }

    /// Linear layers with GELU between them.
    pub fn mlp(&self, widths: &[usize]) -> nn::Sequential {
        let linear = |sizes: &[usize]| nn::Linear::new(sizes[0], sizes[1], &self.device);
        let first = nn::Sequential::new().then(linear(widths));
        widths[1..]
            .windows(2)
            .fold(first, |model, sizes| model.then(Activation::Gelu).then(linear(sizes)))
    }

    /// A step that stores all that `f` gives.
    pub fn values<const N: usize, const M: usize>(
        &self,
        inputs: [Tensor; N],
        f: impl Fn(&[Tensor; N]) -> [Tensor; M] + 'static,
    ) -> Result<Step> {
        eval(&inputs)?;
        Ok(Box::new(move || eval(no_grad(|| f(&inputs)))))
    }

    pub fn value<const N: usize>(
        &self,
        inputs: [Tensor; N],
        f: impl Fn(&[Tensor; N]) -> Tensor + 'static,
    ) -> Result<Step> {
        self.values(inputs, move |inputs| [f(inputs)])
    }

    /// A step that stores the value and the gradient of each input.
    pub fn gradient<const N: usize>(
        &self,
        inputs: [Tensor; N],
        f: impl Fn(&[Tensor; N]) -> Tensor + 'static,
    ) -> Result<Step> {
        self.differentiate(inputs, Vec::new(), f)
    }

    /// A step that stores the value, and the gradients of the input and the parameters.
    pub fn layer(&self, layer: impl nn::Layer + 'static, input: Tensor) -> Result<Step> {
        self.differentiate([input], layer.parameters(), move |[x]| layer.forward(x))
    }

    pub fn differentiate<const N: usize>(
        &self,
        inputs: [Tensor; N],
        params: Vec<Param>,
        f: impl Fn(&[Tensor; N]) -> Tensor + 'static,
    ) -> Result<Step> {
        eval(inputs.iter().cloned().chain(params.iter().map(Param::value)))?;
        let result = f(&inputs);
        let upstream = Tensor::randn(result.shape()?, result.dtype()?, &self.device);
        eval([&upstream])?;
        let inputs = inputs.map(|input| input.requires_grad());
        Ok(Box::new(move || {
            let y = f(&inputs);
            let wanted = {
                let gradients = y.backward_with(&upstream)?;
                let of_inputs = inputs.iter().map(|input| gradients.of(input));
                let of_params = params.iter().map(|param| gradients.of(param));
                of_inputs.chain(of_params).collect::<Result<Vec<_>>>()?
            };
            eval([y].iter().chain(&wanted))
        }))
    }
}
