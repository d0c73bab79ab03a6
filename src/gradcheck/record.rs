//! Calls the closure once, and traces it with the derivatives that are to be checked.

use super::jacobian::random_weights;
use super::{GradCheck, Variable};
use crate::autodiff::{Pass, Transfer, flat, push_forward};
use crate::error::bail;
use crate::graph::{History, Site, differentiating};
use crate::trace::{Role, Trace};
use crate::{DType, Device, Result, Tensor};

/// All that the check needs, as nodes of one trace.
pub struct Recording {
    pub trace: Trace,
    pub device: Device,
    /// What the derivatives are taken by.
    pub variables: Vec<(Variable, usize)>,
    /// The closure's result and its gradients.
    pub first: Reverse<usize>,
    /// Those gradients, joined, and their gradients.
    pub second: Option<Reverse<usize>>,
    pub forward: Option<Forward<usize>>,
}

/// A backward pass.
pub struct Reverse<T> {
    pub output: T,
    /// A replay puts other values in its place.
    pub upstream: T,
    /// One for each variable.
    pub gradients: Vec<T>,
    pub transfers: Vec<Transfer<T>>,
}

/// A Jacobian-vector product.
pub struct Forward<T> {
    /// Zeros for each variable; a replay puts other values in the place of one.
    pub tangents: Vec<T>,
    pub result: T,
}

impl Recording {
    pub fn new(
        f: impl FnOnce(&[Tensor]) -> Tensor,
        inputs: &[&Tensor],
        options: &GradCheck,
    ) -> Result<Self> {
        let (inputs, variables) = variables(inputs, options)?;
        let (names, tensors): (Vec<Variable>, Vec<Tensor>) = variables.into_iter().unzip();
        let device = tensors[0].device()?.clone();
        let since = Pass::from_now(&device).since;
        let record = || -> Result<_> {
            let output = Site::leave(|| f(&inputs));
            for tensor in tensors.iter().chain([&output]) {
                tensors[0].handle()?.expect_same_device(tensor.handle()?)?;
            }
            let first = Reverse::new(output, &tensors, since)?;
            let second = options.checks_second_order.then(|| first.again(&tensors, since));
            let forward =
                options.checks_forward_mode.then(|| Forward::new(&first.output, &tensors, since));
            Ok((first, second.transpose()?, forward.transpose()?))
        };
        let (passes, mut trace) = Trace::of(|| differentiating(record));
        let (first, second, forward) = passes?;
        Ok(Self {
            variables: names.into_iter().zip(indices(&tensors, &mut trace)?).collect(),
            first: first.within(&mut trace)?,
            second: second.map(|second| second.within(&mut trace)).transpose()?,
            forward: forward.map(|forward| forward.within(&mut trace)).transpose()?,
            trace,
            device,
        })
    }
}

type Variables = Vec<(Variable, Tensor)>;

/// The closure's arguments, and at least one tensor to differentiate by.
fn variables(inputs: &[&Tensor], options: &GradCheck) -> Result<(Vec<Tensor>, Variables)> {
    let (mut arguments, mut variables) = (Vec::new(), Vec::new());
    for (number, &input) in inputs.iter().enumerate() {
        if input.dtype()?.is_float() {
            // A leaf of its own, so that a tensor that is given twice, or captured too, counts apart.
            let leaf = input.handle()?.alias(History::Leaf, &[])?;
            variables.push((Variable::Input(number), leaf.clone()));
            arguments.push(leaf);
        } else {
            arguments.push(input.clone());
        }
    }
    for (number, param) in options.params.iter().enumerate() {
        let value = param.value().check()?;
        if value.is_tracked() {
            variables.push((Variable::Param(number), value));
        }
    }
    if variables.is_empty() {
        bail!(
            Argument,
            "there is nothing to check: no input of floats, and no trainable parameter"
        );
    }
    Ok((arguments, variables))
}

fn indices(tensors: &[Tensor], trace: &mut Trace) -> Result<Vec<usize>> {
    tensors.iter().map(|tensor| trace.index_of(tensor)).collect()
}

impl Reverse<Tensor> {
    fn new(output: Tensor, variables: &[Tensor], since: u64) -> Result<Self> {
        let upstream = output.ones_like();
        let mut pass = Pass { since, expects_linear: false, log: Some(Vec::new()) };
        let gradients = pass.pull_back(&output, &upstream, variables)?;
        Ok(Self { output, upstream, gradients, transfers: pass.log.unwrap_or_default() })
    }

    /// The pass through this one's gradients. They get an uneven upstream gradient, since those of a
    /// plain sum are often constant, as for a softmax.
    fn again(&self, variables: &[Tensor], since: u64) -> Result<Self> {
        let output = self.output.handle()?;
        let weights: Vec<f32> = random_weights(output.count(), 0).map(|w| w as f32).collect();
        let upstream = Tensor::from_bytes(
            bytemuck::cast_slice(&weights),
            &output.shape,
            DType::F32,
            &output.device,
        )?;
        let mut pass = Pass { since, ..Pass::default() };
        let gradients = pass.pull_back(&self.output, &upstream.cast(output.dtype), variables)?;
        Self::new(flat(&gradients)?, variables, since)
    }

    fn within(self, trace: &mut Trace) -> Result<Reverse<usize>> {
        let mut transfers = Vec::new();
        for transfer in &self.transfers {
            let result = trace.index_of(&transfer.result)?;
            if let Role::Constant(_) = trace.nodes[result].role {
                let site = trace.nodes[result].site;
                bail!(
                    Gradient,
                    "{} at {} ran on another thread, but only the closure's own is replayed",
                    site.op,
                    site.line()
                );
            }
            let upstream = trace.index_of(&transfer.upstream)?;
            let gradients = transfer
                .gradients
                .iter()
                .map(|[input, gradient]| Ok([trace.index_of(input)?, trace.index_of(gradient)?]));
            transfers.push(Transfer {
                result,
                upstream,
                gradients: gradients.collect::<Result<_>>()?,
            });
        }
        Ok(Reverse {
            output: trace.index_of(&self.output)?,
            upstream: trace.index_of(&self.upstream)?,
            gradients: indices(&self.gradients, trace)?,
            transfers,
        })
    }
}

impl Forward<Tensor> {
    fn new(output: &Tensor, variables: &[Tensor], since: u64) -> Result<Self> {
        let tangents: Vec<Tensor> = variables.iter().map(Tensor::zeros_like).collect();
        let result = push_forward(since, output, variables, &tangents.iter().collect::<Vec<_>>())?;
        Ok(Self { tangents, result })
    }

    fn within(self, trace: &mut Trace) -> Result<Forward<usize>> {
        Ok(Forward {
            tangents: indices(&self.tangents, trace)?,
            result: trace.index_of(&self.result)?,
        })
    }
}
