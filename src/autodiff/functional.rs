//! Derivatives of a closure. All of them are backward passes, so they share its table of rules.

use super::Pass;
use super::backward::expect_like;
use crate::error::bail;
use crate::graph::{History, Site, differentiating, is_tracking};
use crate::tensor::shape;
use crate::{DType, Result, Tensor};

/// `f(inputs)`, and the gradients of Σ `f(inputs)`·`upstream`: a vector-Jacobian product.
///
/// Here and in [`jvp`], [`jacobian`] and [`hvp`], the inputs are floats, tracked or not; a derivative
/// that `f` does not give rise to is zeros; and the results can be differentiated again.
#[track_caller]
pub fn vjp<const N: usize>(
    f: impl FnOnce([&Tensor; N]) -> Tensor,
    inputs: [&Tensor; N],
    upstream: &Tensor,
) -> Result<(Tensor, [Tensor; N])> {
    differentiate("vjp", f, inputs, |call| {
        call.pass().pull_back(&call.output, upstream, &call.inputs)
    })
}

/// `f(inputs)`, and its derivative as the inputs move along `tangents`: a Jacobian-vector product,
/// or forward mode.
///
/// A custom rule that is not linear in its upstream gradient is an error.
///
/// ```
/// # use fusegrad::prelude::*;
/// let x = Tensor::from_slice(&[1.0f32, 3.0], [2], &Device::cpu())?;
/// let (y, slope) = fusegrad::jvp(|[x]| x.square(), [&x], [&x.ones_like()])?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 9.0]);
/// assert_eq!(slope.to_vec::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), fusegrad::Error>(())
/// ```
#[track_caller]
pub fn jvp<const N: usize>(
    f: impl FnOnce([&Tensor; N]) -> Tensor,
    inputs: [&Tensor; N],
    tangents: [&Tensor; N],
) -> Result<(Tensor, Tensor)> {
    let (output, [tangent]) = differentiate("jvp", f, inputs, |call| {
        Ok(vec![push_forward(call.since, &call.output, &call.inputs, &tangents)?])
    })?;
    Ok((output, tangent))
}

/// The derivative of each element of `f(inputs)` by each element of each input. A Jacobian has the
/// output's axes followed by its input's. It takes one backward pass for each element of the output.
#[track_caller]
pub fn jacobian<const N: usize>(
    f: impl FnOnce([&Tensor; N]) -> Tensor,
    inputs: [&Tensor; N],
) -> Result<[Tensor; N]> {
    let (_, jacobians) = differentiate("jacobian", f, inputs, |call| {
        let output = call.output.handle()?;
        shape::check_pieces(output.count(), "elements of the output")?;
        let positions = Tensor::positions(&output.shape, &output.device)?;
        let mut rows: [Vec<Tensor>; N] = std::array::from_fn(|_| Vec::new());
        for element in 0..output.count() {
            let upstream = positions.eq(element).cast(output.dtype);
            let gradients = call.pass().pull_back(&call.output, &upstream, &call.inputs)?;
            rows.iter_mut().zip(gradients).for_each(|(rows, row)| rows.push(row.flatten()));
        }
        let joined = |(rows, input): (&Vec<Tensor>, &Tensor)| {
            let shape = [&output.shape[..], input.shape()?].concat();
            match rows.is_empty() {
                true => Tensor::zeros(shape, input.dtype()?, &output.device).check(),
                false => Tensor::concat(rows, 0).reshape(shape).check(),
            }
        };
        rows.iter().zip(&call.inputs).map(joined).collect()
    })?;
    Ok(jacobians)
}

/// `f(inputs)`, which is one number, and the product of its Hessian with `vectors`: how each input's
/// gradient changes as the inputs move along them.
#[track_caller]
pub fn hvp<const N: usize>(
    f: impl FnOnce([&Tensor; N]) -> Tensor,
    inputs: [&Tensor; N],
    vectors: [&Tensor; N],
) -> Result<(Tensor, [Tensor; N])> {
    differentiate("hvp", f, inputs, |call| {
        let Call { output, inputs, since } = call;
        if output.numel()? != 1 {
            bail!(Gradient, "expected one number, but the shape is {:?}", output.shape()?);
        }
        expect_tangents(inputs, &vectors)?;
        let gradients = call.pass().pull_back(output, &output.ones_like(), inputs)?;
        // Straight-through rules make the Hessian asymmetric, so a second backward pass, which
        // multiplies by its transpose, would not do.
        let change = push_forward(*since, &flat(&gradients)?, inputs, &vectors)?;
        let mut end = 0;
        let parts = inputs.iter().map(|input| {
            let start = end;
            end += input.numel()?;
            change.slice(0, start..end).reshape(input.shape()?).cast(input.dtype()?).check()
        });
        parts.collect()
    })
}

/// All the tensors' elements along one axis, in a type that holds them all.
pub(crate) fn flat(tensors: &[Tensor]) -> Result<Tensor> {
    let has_f64 = tensors.iter().any(|tensor| matches!(tensor.dtype(), Ok(DType::F64)));
    let dtype = if has_f64 { DType::F64 } else { DType::F32 };
    Tensor::concat(tensors.iter().map(|tensor| tensor.flatten().cast(dtype)), 0).check()
}

/// The derivative of `output` along `tangents`, through the nodes from the serial number `since` on.
///
/// The backward pass is a linear map from the upstream gradient to the inputs' gradients. A second
/// backward pass through that map applies its transpose, which is the Jacobian.
pub(crate) fn push_forward(
    since: u64,
    output: &Tensor,
    inputs: &[Tensor],
    tangents: &[&Tensor],
) -> Result<Tensor> {
    expect_tangents(inputs, tangents)?;
    let mut transposed = Pass::from_now(output.device()?);
    let upstream = output.zeros_like().requires_grad();
    let mut pass = Pass { since, expects_linear: true, log: None };
    let gradients = pass.pull_back(output, &upstream, inputs)?;
    let mut product = Tensor::zeros([], output.dtype()?, output.device()?);
    for (gradient, &tangent) in gradients.iter().zip(tangents) {
        product += (gradient * tangent).sum(..).cast(output.dtype()?);
    }
    Ok(transposed.pull_back(&product, &product.ones_like(), &[upstream])?.remove(0))
}

fn expect_tangents(inputs: &[Tensor], tangents: &[&Tensor]) -> Result<()> {
    inputs.iter().zip(tangents).enumerate().try_for_each(|(number, (input, tangent))| {
        expect_like(input.handle()?, tangent, &format!("input {number}"), "its tangent")
    })
}

/// A closure's result, and the tracked tensors that it was given.
struct Call {
    output: Tensor,
    inputs: Vec<Tensor>,
    /// The serial number of the first of those.
    since: u64,
}

impl Call {
    fn pass(&self) -> Pass {
        Pass { since: self.since, ..Pass::default() }
    }
}

/// Calls `f`, and gives its result and the `M` tensors that `derivatives` makes of it.
#[track_caller]
fn differentiate<const N: usize, const M: usize>(
    name: &'static str,
    f: impl FnOnce([&Tensor; N]) -> Tensor,
    inputs: [&Tensor; N],
    derivatives: impl FnOnce(&Call) -> Result<Vec<Tensor>>,
) -> Result<(Tensor, [Tensor; M])> {
    let keeps_history = is_tracking();
    let finished = |tensor: &Tensor| if keeps_history { tensor.clone() } else { tensor.detach() };
    let body = || {
        let Some(first) = inputs.first() else { bail!(Argument, "there are no inputs") };
        let since = Pass::from_now(first.device()?).since;
        // Nodes of their own, so that a tensor that is given twice, or captured too, counts apart.
        let separate = |input: &Tensor| {
            let input = input.handle()?;
            input.expect_float()?;
            input.expect_same_device(first.handle()?)?;
            input.alias(if input.is_tracked { History::Op } else { History::Leaf }, &[])
        };
        let inputs: Vec<Tensor> = inputs.into_iter().map(separate).collect::<Result<_>>()?;
        let output = Site::leave(|| f(std::array::from_fn(|number| &inputs[number])));
        output.handle()?.expect_float()?;
        output.handle()?.expect_same_device(first.handle()?)?;
        let call = Call { output, inputs, since };
        let results = derivatives(&call)?;
        Ok((finished(&call.output), std::array::from_fn(|number| finished(&results[number]))))
    };
    Site::of(name).enter(|| differentiating(body))
}
