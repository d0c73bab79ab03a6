//! The backward pass: applies each node's rule, from the result back to the tracked inputs.

use super::step::Step;
use super::upstreams::Upstreams;
use super::{Deferred, Gradients, linearity, rules};
use crate::error::bail;
use crate::graph::{Edge, Node, Rule, Site, in_backward};
use crate::optim::autocast;
use crate::tensor::{Handle, Term, shape};
use crate::{DType, Device, Result, Tensor};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Gradients by the serial numbers of their tensors, so that this keeps none of those alive.
pub type Found = FxHashMap<u64, Tensor>;

/// How a backward pass goes about its work.
#[derive(Default)]
pub struct Pass {
    /// History ends at the nodes from before this serial number.
    pub since: u64,
    /// Whether a custom rule that is not linear in its upstream gradient is an error.
    pub expects_linear: bool,
    /// What each rule took and gave, if that is wanted.
    pub log: Option<Vec<Transfer<Tensor>>>,
}

/// One use of one op's rule.
pub struct Transfer<T> {
    pub result: T,
    pub upstream: T,
    /// Each tracked input, and the gradient that it got from this op.
    pub gradients: Vec<[T; 2]>,
}

impl Pass {
    /// A pass through what is recorded on `device` from now on.
    pub fn from_now(device: &Device) -> Self {
        Self { since: device.lock().graph.next_serial(), ..Self::default() }
    }

    /// The gradients of Σ `result`·`upstream`; zeros for the inputs that it does not depend on.
    pub fn pull_back(
        &mut self,
        result: &Tensor,
        upstream: &Tensor,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let result = result.handle()?;
        result.expect_float()?;
        expect_like(result, upstream, "the result", "the upstream gradient")?;
        let found = match result.is_tracked {
            true => propagate(result, upstream.clone(), self)?,
            false => Found::default(),
        };
        let gradients = Gradients::new(&result.device, found);
        inputs.iter().map(|input| gradients.or_zeros(input)).collect()
    }
}

/// Fails unless `given` has the device, type and shape of `model`.
pub(super) fn expect_like(model: &Handle, given: &Tensor, first: &str, second: &str) -> Result<()> {
    let given = given.handle()?;
    model.expect_same_device(given)?;
    model.expect_same_dtype(given)?;
    if model.shape != given.shape {
        bail!(Shape, "{first} is {:?}, but {second} is {:?}", model.shape, given.shape);
    }
    Ok(())
}

impl Tensor {
    /// The gradients of this single number. They are lazy tensors: nothing has run yet.
    #[track_caller]
    pub fn backward(&self) -> Result<Gradients> {
        Site::of("backward").enter(|| {
            if self.numel()? != 1 {
                bail!(
                    Gradient,
                    "expected one number, but the shape is {:?}; reduce it with `.sum(..)`, or give \
                     the upstream gradient to `backward_with`",
                    self.shape()?
                );
            }
            let result = self.handle()?;
            Ok(match Deferred::of(result) {
                Some(pass) => Gradients::deferred(pass),
                None => Gradients::new(&result.device, propagate(result, self.ones_like(), &mut Pass::default())?),
            })
        })
    }

    /// The gradients of Σ `self`·`upstream`, with `upstream` held fixed: a vector-Jacobian product.
    #[track_caller]
    pub fn backward_with(&self, upstream: &Self) -> Result<Gradients> {
        Site::of("backward_with").enter(|| {
            expect_like(self.handle()?, upstream, "the result", "the upstream gradient")?;
            Ok(Gradients::new(
                self.device()?,
                propagate(self.handle()?, upstream.clone(), &mut Pass::default())?,
            ))
        })
    }
}

/// The inputs that a backward pass goes on to.
pub(super) fn history_inputs(node: &Node) -> &[Edge] {
    if node.history.needs_inputs() { &node.inputs } else { &[] }
}

pub(super) fn propagate(result: &Handle, seed: Tensor, pass: &mut Pass) -> Result<Found> {
    if !result.is_tracked {
        bail!(
            Gradient,
            "the result depends on no tracked tensor; call `requires_grad` on an input or use a \
             `Param`, and do not `detach` it, cast it to integers or use it inside `no_grad`"
        );
    }
    let device = &result.device;
    let mut order = Vec::new();
    let (first_serial, held): (u64, Vec<bool>) = {
        let graph = &mut device.lock().graph;
        graph.walk(
            [result.id],
            |_, node| if node.serial < pass.since { &[] } else { history_inputs(node) },
            &mut order,
        );
        order.retain(|&(_, id)| graph[id].history.is_tracked());
        (graph.next_serial(), order.iter().map(|&(_, id)| graph[id].handles > 0).collect())
    };

    let mut upstreams = Upstreams::default();
    upstreams.add(result.id, seed)?;
    let mut gradients = Found::default();
    in_backward(first_serial, || {
        // The forward pass has chosen the types.
        autocast(DType::F32, || {
            for (&(serial, id), is_held) in order.iter().zip(held).rev() {
                let Some(upstream) = upstreams.take(id)? else { continue };
                if serial >= pass.since
                    && let Some(step) = Step::at(device, id, serial)?
                {
                    // Flushing where the forward pass did makes the stretches of a long loop alike, so
                    // that they share their plans.
                    if step.was_overdue {
                        upstreams.settle()?;
                        crate::eval([&upstream])?;
                    }
                    step.site.enter(|| pass_on(&step, &upstream, &mut upstreams, pass))?;
                }
                // Nobody can ask about a tensor that nobody holds.
                if is_held {
                    gradients.insert(serial, upstream);
                }
            }
            Ok(gradients)
        })
    })
}

/// Adds a step's gradients to those that its inputs have so far.
fn pass_on(
    step: &Step,
    upstream: &Tensor,
    upstreams: &mut Upstreams,
    pass: &mut Pass,
) -> Result<()> {
    let mut custom = match &step.rule {
        Some(rule) => Some(apply_custom(rule, step, upstream, pass)?.into_iter()),
        None => None,
    };
    let mut transfer = pass.log.as_mut().and_then(|log| {
        let (result, upstream) = (step.result.clone(), upstream.clone());
        log.push(Transfer { result, upstream, gradients: Vec::new() });
        log.last_mut()
    });
    for position in 0..step.input_count() {
        let given = custom.as_mut().filter(|_| position > 0).and_then(Iterator::next);
        let Term::Tensor(Tensor(Ok(input @ Handle { is_tracked: true, .. }))) = step.term(position)
        else {
            continue;
        };
        let gradient = match given {
            Some(gradient) => expect_fit(gradient, input, position - 1)?,
            // A shortcut only reads its other inputs.
            None if custom.is_some() => continue,
            None if position == 1
                && transfer.is_none()
                && upstreams.put_off(step, input.id, upstream)? =>
            {
                continue;
            }
            None => rules::gradient(step, position, upstream)?,
        };
        let mut gradient = gradient.sum_to(&input.shape)?;
        if gradient.dtype()? != input.dtype {
            gradient = gradient.cast(input.dtype);
        }
        if let Some(transfer) = &mut transfer {
            transfer.gradients.push([step.tensor(position), gradient.clone()]);
        }
        upstreams.add(input.id, gradient)?;
    }
    Ok(())
}

fn apply_custom(rule: &Rule, step: &Step, upstream: &Tensor, pass: &Pass) -> Result<Vec<Tensor>> {
    let inputs: SmallVec<Tensor, 3> =
        (1..step.input_count()).map(|position| step.tensor(position)).collect();
    let apply = |upstream: &Tensor| (rule.apply)(&inputs, upstream);
    if pass.expects_linear {
        linearity::apply_linear(apply, &inputs, upstream)
    } else {
        apply(upstream)
    }
}

fn expect_fit(gradient: Tensor, input: &Handle, number: usize) -> Result<Tensor> {
    let given = gradient.handle()?;
    input.expect_same_device(given)?;
    given.expect_float()?;
    if !shape::expands(&input.shape, &given.shape) {
        bail!(
            Shape,
            "input {number} is {:?}, but the rule gave it a gradient of {:?}",
            input.shape,
            given.shape
        );
    }
    Ok(gradient)
}
