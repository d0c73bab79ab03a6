//! The workloads that are one function of their inputs.

use crate::Step;
use fusegrad::prelude::*;

/// The two inputs, x ~ N(0, 1.5²) and g ~ N(0, 1), in the device's memory.
fn operands(shape: &[usize], device: &Device) -> Result<[Tensor; 2]> {
    let operands = [1.5, 1.0].map(|deviation| Tensor::randn(shape, DType::F32, device) * deviation);
    eval(&operands)?;
    Ok(operands)
}

/// Each iteration records `f` and its backward pass anew, and stores both results.
fn value_and_gradient(f: fn(&Tensor) -> Tensor, shape: &[usize], device: &Device) -> Result<Step> {
    let [x, upstream] = operands(shape, device)?;
    let x = x.requires_grad();
    Ok(Box::new(move || {
        let y = f(&x);
        let dx = y.backward_with(&upstream)?.of(&x)?;
        eval([y, dx])
    }))
}

pub fn quantize(x: &Tensor, scale: f32, low: f32, high: f32) -> Tensor {
    (x * scale.recip()).round().clamp(low, high) * scale
}

pub fn fake_quant(n: usize, device: &Device) -> Result<Step> {
    value_and_gradient(|x| quantize(x, 0.02, -128.0, 127.0), &[n], device)
}

pub fn act_chain(n: usize, device: &Device) -> Result<Step> {
    value_and_gradient(|x| (x.gelu() * 1.5 + 0.25).mish().tanh() * x.sigmoid(), &[n], device)
}

pub fn softmax(shape: &[usize], device: &Device) -> Result<Step> {
    value_and_gradient(|x| x.softmax(-1), shape, device)
}

pub fn copy(n: usize, device: &Device) -> Result<Step> {
    let [x, _] = operands(&[n], device)?;
    // Tensors are immutable, so there is no op that only copies; joining one tensor does.
    Ok(Box::new(move || eval([Tensor::concat([&x], 0)])))
}

pub fn matmul(side: usize, device: &Device) -> Result<Step> {
    let [a, b] = operands(&[side, side], device)?;
    Ok(Box::new(move || eval([a.matmul(&b)])))
}

/// Each iteration records the function anew, and checks all its partial derivatives.
pub fn gradient_check(device: &Device) -> Result<Step> {
    let [x, w] = [[16, 32], [32, 16]].map(|shape| Tensor::randn(shape, DType::F64, device));
    eval([&x, &w])?;
    Ok(Box::new(move || {
        assert_gradcheck!(|[x, w]| x.matmul(w).mish().sum(..), [&x, &w]);
        Ok(())
    }))
}
