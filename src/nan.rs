//! Finds the op that made a NaN.
//!
//! Before an evaluation, another one asks whether its results would hold a NaN. If so, that is
//! followed from operand to operand. A NaN that a select discards never gets there, and is no fault.

use crate::graph::{NodeId, Site, nodes, scoped};
use crate::tensor::Handle;
use crate::{Device, Error, ErrorKind, Result, Tensor, eval, no_grad, trace};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Op;
use rustc_hash::FxHashMap;
use std::cell::Cell;

thread_local! {
    /// The search's own evaluations are not checked.
    static IS_SEARCHING: Cell<bool> = const { Cell::new(false) };
}

/// Fails if one of the pending `roots` would hold a NaN. So do the losses among the tensors that are
/// evaluated with an update, which replaces `retiring`.
#[inline]
pub fn check(device: &Device, roots: &[NodeId], retiring: &[NodeId]) -> Result<()> {
    if !device.finds_nan() || IS_SEARCHING.get() || trace::is_tracing() {
        return Ok(());
    }
    scoped(&IS_SEARCHING, true, || no_grad(|| search(&results(device, roots, retiring))))
}

#[cold]
fn results(device: &Device, roots: &[NodeId], retiring: &[NodeId]) -> Vec<Tensor> {
    let graph = &mut device.lock().graph;
    let first = retiring.iter().map(|&id| graph[id].serial).min().unwrap_or(u64::MAX);
    let losses = graph.recorded_after(first).filter(|&id| {
        let node = &graph[id];
        node.handles > 0 && node.count() == 1 && node.history.needs_inputs()
    });
    let mut ids: Vec<NodeId> = losses.chain(roots.iter().copied()).collect();
    ids.retain(|&id| graph[id].value.is_none() && graph[id].dtype.is_float());
    ids.into_iter().map(|id| Tensor(Ok(Handle::to(graph, id)))).collect()
}

#[cold]
fn search(results: &[Tensor]) -> Result<()> {
    let mut ops = Ops::default();
    results.iter().try_for_each(|result| ops.remember(result))?;
    let Some(found) = first_true(results.iter().map(Tensor::is_nan))? else { return Ok(()) };

    let origin = ops.origin(&results[found], Tensor::is_nan)?;
    let is_infinite = |tensor: &Tensor| tensor.abs().eq(f64::INFINITY);
    let operands = origin.float_operands();
    let cause = match first_true(operands.iter().map(is_infinite))? {
        Some(found) => {
            let Recorded { site, pass, .. } = ops.origin(&operands[found], is_infinite)?;
            format!(", from an infinity that comes from {} at {} {pass}", site.op, site.line())
        }
        None => String::new(),
    };
    let Recorded { kind, site, pass, result, .. } = origin;
    let place = format!("{} {:?}", result.dtype()?, result.shape()?);
    let message = match kind {
        Kind::Stored { .. } => format!("a NaN comes from this data, {place}"),
        _ if origin.is_forgotten => format!("a NaN comes from this stored result, {place}"),
        _ => format!("the first NaN is made {pass}, by a {kind} of {place}{cause}"),
    };
    Err(Error::new(ErrorKind::NaN, message).at(site))
}

/// Which is the first of these masks that is true anywhere.
fn first_true(masks: impl Iterator<Item = Tensor>) -> Result<Option<usize>> {
    let masks = masks.enumerate().filter(|(_, mask)| !matches!(mask.numel(), Ok(0)));
    let answers: Vec<(usize, Tensor)> = masks.map(|(at, mask)| (at, mask.max(..))).collect();
    eval(answers.iter().map(|answer| &answer.1))?;
    for (at, answer) in answers {
        if answer.item()? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

/// A node as it was before the search, whose evaluations would let go of its operands.
#[derive(Clone)]
struct Recorded {
    result: Tensor,
    kind: Kind,
    /// `None` for a number.
    operands: Vec<Option<Tensor>>,
    /// Whether it has let go of them already.
    is_forgotten: bool,
    site: Site,
    pass: &'static str,
}

impl Recorded {
    fn float_operands(&self) -> Vec<Tensor> {
        self.operands.iter().flatten().filter(|operand| is_float(operand)).cloned().collect()
    }
}

fn is_float(tensor: &Tensor) -> bool {
    tensor.dtype().is_ok_and(|dtype| dtype.is_float())
}

#[derive(Default)]
struct Ops(FxHashMap<NodeId, Recorded>);

impl Ops {
    /// Copies the node of `root`, and the pending ones that it is computed from.
    fn remember(&mut self, root: &Tensor) -> Result<()> {
        let root = root.handle()?;
        let graph = &mut root.device.lock().graph;
        let mut waiting = vec![root.id];
        while let Some(id) = waiting.pop() {
            if self.0.contains_key(&id) {
                continue;
            }
            let node = &graph[id];
            let (kind, site, edges) = (node.kind, node.site, node.operands().to_vec());
            let pass =
                if node.is_gradient { "in the backward pass" } else { "in the forward pass" };
            let is_forgotten = node.value.is_some() && edges.is_empty();
            waiting.extend(nodes(&edges).filter(|&operand| graph[operand].value.is_none()));
            let mut tensor = |id| Tensor(Ok(Handle::to(graph, id)));
            let operands =
                edges.iter().map(|&edge| nodes(&[edge]).next().map(&mut tensor)).collect();
            let result = tensor(id);
            self.0.insert(id, Recorded { result, kind, operands, is_forgotten, site, pass });
        }
        Ok(())
    }

    /// Follows the elements of `start` that are bad to the op that did not get them from an operand.
    fn origin(&mut self, start: &Tensor, is_bad: impl Fn(&Tensor) -> Tensor) -> Result<Recorded> {
        let mut present = start.clone();
        loop {
            self.remember(&present)?;
            let op = &self.0[&present.handle()?.id];
            let operands = op.operands.iter().enumerate();
            let operands = operands.filter_map(|(at, operand)| Some((at, operand.as_ref()?)));
            let operands: Vec<_> = operands.filter(|(_, operand)| is_float(operand)).collect();
            let passed_on =
                operands.iter().map(|&(at, operand)| match (op.kind, &op.operands[0]) {
                    (Kind::Map(Op::Select), Some(takes_first)) if at == 1 => {
                        is_bad(operand) & takes_first
                    }
                    (Kind::Map(Op::Select), Some(takes_first)) => is_bad(operand) & !takes_first,
                    (Kind::Map(_), _) => is_bad(operand) & is_bad(&present),
                    _ => is_bad(operand),
                });
            match first_true(passed_on)? {
                Some(found) => present = operands[found].1.clone(),
                None => return Ok(op.clone()),
            }
        }
    }
}
