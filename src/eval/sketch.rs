//! The plan of a function, for tensors that exist nowhere.

use super::job::Job;
use super::key;
use crate::graph::{Descriptor, History};
use crate::{DType, Device, FusionLevel, Result, Tensor};
use fusegrad_fusion::{Kind, Plan, Slot};
use fusegrad_kernels::{Limits, Op, Overlap};

/// What a sketch records. It is not generic, so that planning is compiled once.
pub type Function<'f> = dyn Fn(&[Tensor]) -> Result<Tensor> + Sync + 'f;

/// A plan that is never run here.
pub struct Sketch {
    pub plan: Plan,
    pub scalars: Vec<u64>,
    /// The slot of each argument, if the result depends on it.
    pub arguments: Vec<Option<usize>>,
}

impl Sketch {
    /// Records `function` on arguments of these shapes and types, and plans it fully fused.
    pub fn of(arguments: &[(&[usize], DType)], function: &Function<'_>) -> Result<Self> {
        // A new thread is inside no `no_grad`, backward pass or trace of the caller's.
        let sketch =
            std::thread::scope(|scope| scope.spawn(|| Self::record(arguments, function)).join());
        sketch.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn record(arguments: &[(&[usize], DType)], function: &Function<'_>) -> Result<Self> {
        let device = Device::host()?;
        let placeholder = |&(shape, dtype): &(&[usize], DType)| {
            let descriptor = Descriptor::new(&device, shape.into(), dtype)?;
            Tensor::record(Kind::Stored { reusable: false }, &[], descriptor, History::Untracked)
        };
        let arguments: Vec<Tensor> = arguments.iter().map(placeholder).collect::<Result<_>>()?;
        let result = function(&arguments)?;
        // A copy costs nothing once fused, and makes a kernel even of a function that returns its
        // argument.
        let (shape, dtype) = (result.shape()?.into(), result.dtype()?);
        let result = Tensor::derive(Kind::Map(Op::Cast), &[result.handle()?], shape, dtype)?;
        let ids = arguments.iter().map(|argument| Ok(argument.handle()?.id));
        let (root, ids) = (result.handle()?.id, ids.collect::<Result<Vec<_>>>()?);

        let (mut job, mut scalars, level) = (Job::default(), Vec::new(), FusionLevel::Full);
        let graph = &mut device.lock().graph;
        job.prepare(graph, &[root], &[]);
        key::write::<true>(&job, graph, level, false, &mut Vec::new(), &mut scalars);
        let mut structure = job.to_fusion_graph(graph);
        structure.outputs = vec![job.order.len() - 1];
        // It is meant for a GPU, which takes no rounds.
        let limits = Limits { overlap: Overlap::Independent, ..device.backend().limits() };
        let plan = Plan::new(&structure, level, limits);
        let slot_of = |id| {
            let holds_it =
                |slot: &Slot| matches!(*slot, Slot::Given { node, .. } if job.order[node].1 == id);
            plan.slots.iter().position(holds_it)
        };
        let arguments = ids.into_iter().map(slot_of).collect();
        Ok(Self { plan, scalars, arguments })
    }
}
