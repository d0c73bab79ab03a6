//! Steps as a CUDA graph, which is launched as one, and in which independent kernels overlap.

use super::context::{Context, Handle, check};
use super::step::Step;
use crate::Error;
use cudarc::driver::sys;
use rustc_hash::FxHashMap;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// How many steps back an edge is looked for among the others' ancestors.
const IMPLIED_WITHIN: usize = 8;

pub struct Graph {
    /// The template, which must outlive updates that name its nodes.
    graph: Handle<sys::CUgraph>,
    instance: Handle<sys::CUgraphExec>,
    nodes: Vec<Handle<sys::CUgraphNode>>,
    context: Arc<Context>,
}

impl Graph {
    /// The graph of the steps with their present arguments.
    pub fn new(steps: &[Step], context: Arc<Context>) -> Result<Self, Error> {
        context.enter()?;
        let (graph, instance) = (Handle(null_mut()), Handle(null_mut()));
        let mut built = Self { graph, instance, nodes: Vec::new(), context };
        // SAFETY: it only writes the handle.
        check(unsafe { sys::cuGraphCreate(&mut built.graph.0, 0) })?;
        for step in steps {
            let mut node = null_mut();
            // SAFETY: the graph is alive, and the driver copies the description.
            check(step.describe(|kernel| unsafe {
                sys::cuGraphAddKernelNode_v2(&mut node, built.graph.0, null(), 0, kernel)
            }))?;
            built.nodes.push(Handle(node));
        }
        let all = dependencies(steps.iter().map(|step| &step.slots[..]));
        for (nth, is_urgent) in urgent(&all).into_iter().enumerate() {
            if is_urgent {
                built.prefer(nth)?;
            }
        }
        for (later, earlier) in all.into_iter().enumerate() {
            earlier.into_iter().try_for_each(|earlier| built.order(earlier, later))?;
        }
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        // SAFETY: the graph is alive.
        check(unsafe {
            sys::cuGraphInstantiateWithFlags(&mut built.instance.0, built.graph.0, flags.0.into())
        })?;
        Ok(built)
    }

    /// Has the n-th node's workgroups start before those of nodes with the default priority.
    fn prefer(&mut self, nth: usize) -> Result<(), Error> {
        let attribute = sys::CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_PRIORITY;
        let value = sys::CUkernelNodeAttrValue { priority: -1 };
        // SAFETY: the node is the graph's, and the value is the attribute's.
        check(unsafe { sys::cuGraphKernelNodeSetAttribute(self.nodes[nth].0, attribute, &value) })
    }

    fn order(&mut self, earlier: usize, later: usize) -> Result<(), Error> {
        let (from, to) = (&self.nodes[earlier].0, &self.nodes[later].0);
        let early = sys::CUgraphEdgeData {
            from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
            to_port: 0,
            type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
            reserved: [0; 5],
        };
        // SAFETY: both nodes are the graph's. Where kernels launch early, the driver has the newer
        // function, and each kernel waits for those that it depends on.
        check(unsafe {
            match self.context.launches_early {
                true => sys::cuGraphAddDependencies_v2(self.graph.0, from, to, &early, 1),
                false => sys::cuGraphAddDependencies(self.graph.0, from, to, 1),
            }
        })
    }

    /// Gives the n-th node its step's present arguments. Launches that are queued keep theirs.
    pub fn update(&mut self, nth: usize, step: &Step) -> Result<(), Error> {
        // SAFETY: the node is the instance's, and the driver copies the description.
        check(step.describe(|kernel| unsafe {
            sys::cuGraphExecKernelNodeSetParams_v2(self.instance.0, self.nodes[nth].0, kernel)
        }))
    }

    /// Queues the graph.
    ///
    /// # Safety
    /// Its nodes are bound to buffers of the context's that meet their demands.
    pub unsafe fn launch(&mut self) -> Result<(), Error> {
        // SAFETY: the kernels stay inside their buffers.
        check(unsafe { sys::cuGraphLaunch(self.instance.0, self.context.enter()?) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let _ = self.context.enter();
        // SAFETY: the driver frees an instance only once its launches are done, and refuses a null
        // handle.
        unsafe {
            sys::cuGraphExecDestroy(self.instance.0);
            sys::cuGraphDestroy(self.graph.0);
        }
    }
}

/// For each step, the earlier ones that it must follow, from the slots that each reads or writes.
fn dependencies<'s>(steps: impl Iterator<Item = &'s [(usize, bool)]>) -> Vec<Vec<usize>> {
    #[derive(Default)]
    struct Users {
        writer: Option<usize>,
        readers_since: Vec<usize>,
    }

    let mut users = FxHashMap::<usize, Users>::default();
    let mut all: Vec<Vec<usize>> = Vec::new();
    for (number, slots) in steps.enumerate() {
        let mut earlier = Vec::new();
        for &(slot, is_written) in slots {
            let users = users.entry(slot).or_default();
            earlier.extend(users.writer);
            if is_written {
                earlier.append(&mut users.readers_since);
                users.writer = Some(number);
            } else {
                users.readers_since.push(number);
            }
        }
        earlier.sort_unstable();
        earlier.dedup();
        // Each edge costs time at every launch, so those that others imply are left out.
        let mut implied: Vec<usize> = earlier.clone();
        for _ in 0..IMPLIED_WITHIN {
            implied = implied.iter().flat_map(|&step| &all[step]).copied().collect();
            implied.sort_unstable();
            implied.dedup();
            earlier.retain(|step| implied.binary_search(step).is_err());
        }
        all.push(earlier);
    }
    all
}

/// For each step, whether as long a chain waits for it as for any later one. A gradient on its way back
/// is urgent, and that of a weight is not.
fn urgent(dependencies: &[Vec<usize>]) -> Vec<bool> {
    let (mut chains, mut longest) = (vec![0; dependencies.len()], 0);
    let mut are_urgent = vec![false; dependencies.len()];
    for (step, earlier) in dependencies.iter().enumerate().rev() {
        longest = longest.max(chains[step]);
        are_urgent[step] = chains[step] == longest;
        earlier.iter().for_each(|&other| chains[other] = chains[other].max(chains[step] + 1));
    }
    are_urgent
}

#[cfg(test)]
mod tests {
    use super::{dependencies, urgent};

    #[test]
    fn steps_that_nothing_waits_for_give_way() {
        let dependencies = [vec![], vec![0], vec![0], vec![2], vec![2], vec![4]];
        assert_eq!(urgent(&dependencies), [true, false, true, false, true, true]);
    }

    #[test]
    fn steps_follow_only_those_that_they_conflict_with() {
        let (read, write) = (|slot| (slot, false), |slot| (slot, true));
        let steps: [&[_]; 6] = [
            &[write(0)],
            &[read(0), write(1)],
            &[read(0), write(2)],
            &[write(0)],
            &[read(9), write(3)],
            &[read(0), read(1), write(3)],
        ];
        let expected: [&[usize]; 6] = [&[], &[0], &[0], &[1, 2], &[], &[3, 4]];
        assert_eq!(dependencies(steps.into_iter()), expected);
    }
}
