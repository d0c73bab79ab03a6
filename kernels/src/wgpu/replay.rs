//! Runs a plan's dispatches as one pass and one submission, on cached bind groups.

use super::context::Context;
use super::memory::{Pool, Storage};
use super::pipeline::Pipeline;
use super::{Tally, Wgpu};
use crate::gpu::launcher::Job;
use crate::gpu::{Check, Sequence, Word, lock};
use crate::{Buffer, Cache, Demands, Error, Executable};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Buffers come back from the pool in cycles; each dispatch remembers this many arrangements.
const ARRANGEMENTS: usize = 64;

pub struct Replay {
    commands: Arc<Commands>,
    first_scratch: usize,
    scratch: Vec<usize>,
    demands: Demands,
    has_succeeded: AtomicBool,
    pool: Arc<Pool>,
    tally: Arc<Tally>,
}

struct Commands {
    steps: Vec<Step>,
    checks: Vec<Check>,
    /// The parameters of all steps, and where the run's scalars go among them.
    uniform: wgpu::Buffer,
    scalars: Vec<(usize, Word)>,
    state: Mutex<State>,
    context: Arc<Context>,
}

/// Commands with their arguments.
pub struct Run {
    commands: Arc<Commands>,
    /// Each with its number in the pool.
    buffers: Vec<(u64, wgpu::Buffer)>,
    scalars: Vec<u64>,
}

struct Step {
    pipeline: Pipeline,
    slots: Vec<usize>,
    /// Its part of the uniform, in words.
    words: Range<usize>,
    groups: [u32; 2],
}

struct State {
    /// What the uniform holds, once it has been written.
    words: Vec<u32>,
    is_written: bool,
    /// For each step, by the numbers of its buffers.
    bind_groups: Vec<Cache<SmallVec<[u64; 8]>, wgpu::BindGroup>>,
}

impl Replay {
    pub fn new(
        sequence: Sequence,
        pipelines: Vec<Pipeline>,
        demands: Demands,
        device: &Wgpu,
    ) -> Result<Self, Error> {
        let (context, pool, tally) =
            (device.context.clone(), device.pool.clone(), device.tally.clone());
        let Sequence { dispatches, checks, first_scratch, scratch, .. } = sequence;
        let alignment = context.limits.min_uniform_buffer_offset_alignment as usize / 4;
        let (mut steps, mut words, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
        for (dispatch, pipeline) in dispatches.into_iter().zip(pipelines) {
            let (start, groups) = (words.len(), dispatch.grid());
            for word in dispatch.words {
                match word {
                    Word::Fixed(bits) => words.push(bits),
                    _ => {
                        scalars.push((words.len(), word));
                        words.push(0);
                    }
                }
            }
            words.resize(words.len().max(start + 1).next_multiple_of(alignment), 0);
            steps.push(Step { pipeline, slots: dispatch.slots, words: start..words.len(), groups });
        }
        let uniform = context.uniform(4 * words.len())?;
        let bind_groups = steps.iter().map(|_| Cache::new(ARRANGEMENTS)).collect();
        let state = Mutex::new(State { words, is_written: false, bind_groups });
        let commands = Arc::new(Commands { steps, checks, uniform, scalars, state, context });
        let has_succeeded = AtomicBool::new(false);
        Ok(Self { commands, first_scratch, scratch, demands, has_succeeded, pool, tally })
    }
}

impl Commands {
    fn encode(
        &self,
        steps: Range<usize>,
        buffers: &[(u64, wgpu::Buffer)],
        state: &mut State,
    ) -> wgpu::CommandEncoder {
        let mut commands = self.context.device.create_command_encoder(&Default::default());
        let mut pass = commands.begin_compute_pass(&Default::default());
        for (step, cache) in self.steps[steps.clone()].iter().zip(&mut state.bind_groups[steps]) {
            let numbers: SmallVec<[u64; 8]> =
                step.slots.iter().map(|&slot| buffers[slot].0).collect();
            if cache.get(&numbers).is_none() {
                cache.insert(numbers.clone(), self.bind(step, buffers), 1);
            }
            pass.set_pipeline(&step.pipeline.pipeline);
            pass.set_bind_group(0, cache.get(&numbers), &[]);
            pass.dispatch_workgroups(step.groups[0], step.groups[1], 1);
        }
        drop(pass);
        commands
    }

    fn bind(&self, step: &Step, buffers: &[(u64, wgpu::Buffer)]) -> wgpu::BindGroup {
        let words = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.uniform,
            offset: 4 * step.words.start as u64,
            size: wgpu::BufferSize::new(4 * step.words.len() as u64),
        });
        let resources =
            step.slots.iter().map(|&slot| buffers[slot].1.as_entire_binding()).chain([words]);
        let entries: Vec<_> = resources
            .zip(0..)
            .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor = wgpu::BindGroupDescriptor {
            label: None,
            layout: &step.pipeline.layout,
            entries: &entries,
        };
        self.context.device.create_bind_group(&descriptor)
    }
}

impl Executable for Replay {
    fn run(&self, slots: &mut [Buffer], scalars: &[u64]) -> Result<(), Error> {
        self.demands.check(slots, scalars, |storage: &Storage| storage.bytes)?;
        if self.commands.steps.is_empty() {
            return Ok(());
        }
        let scratch: Vec<Storage> = self
            .scratch
            .iter()
            .map(|&bytes| self.pool.allocate(bytes))
            .collect::<Result<_, _>>()?;
        let given = slots[..self.first_scratch].iter().map(Buffer::storage::<Storage>);
        let mut buffers = Vec::with_capacity(self.first_scratch + scratch.len());
        for storage in given.chain(scratch.iter().map(Ok)) {
            buffers.push(storage.map(|storage| (storage.number, storage.buffer.clone()))?);
        }
        let Commands { checks, context, .. } = &*self.commands;
        self.tally.submissions.fetch_add(1 + checks.len() as u64, Ordering::Relaxed);
        let run = Run { commands: self.commands.clone(), buffers, scalars: scalars.into() };
        // A failure on another thread would come late, and last. So what may well fail stays on this one.
        if checks.is_empty() && self.has_succeeded.load(Ordering::Relaxed) {
            return context.launcher.launch(run);
        }
        context.launcher.drain()?;
        run.submit().inspect(|()| self.has_succeeded.store(true, Ordering::Relaxed))
    }
}

impl Job for Run {
    const SHORT_GAP: Duration = Duration::from_micros(500);

    fn submit(self) -> Result<(), Error> {
        let Self { commands: plan, buffers, scalars } = &self;
        let (context, state) = (&plan.context, &mut *lock(&plan.state));
        let result = context.attempt_now(0, |turn| {
            for &(position, word) in &plan.scalars {
                let bits = word.bits(scalars);
                state.is_written &= std::mem::replace(&mut state.words[position], bits) == bits;
            }
            if !std::mem::replace(&mut state.is_written, true) {
                context.write(&plan.uniform, 0, bytemuck::cast_slice(&state.words));
            }
            let mut done = 0;
            for check in &plan.checks {
                let (commands, mut verdict) =
                    (plan.encode(done..check.after, buffers, state), [0; 4]);
                let bytes = bytemuck::cast_slice_mut(&mut verdict);
                context.read_after(turn, commands, &buffers[check.slot].1, 0, bytes)?;
                check.judge(verdict)?;
                done = check.after;
            }
            context.submit(turn, Some(plan.encode(done..plan.steps.len(), buffers, state)))
        });
        if result.is_err() {
            // What was made or written during a failure cannot be relied on.
            state.is_written = false;
            state.bind_groups.fill_with(|| Cache::new(ARRANGEMENTS));
        }
        result
    }
}
