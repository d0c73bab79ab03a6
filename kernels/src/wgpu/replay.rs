//! Runs a plan's dispatches as one pass and one submission, on cached bind groups.

use super::context::Context;
use super::memory::{Pool, Storage};
use super::pipeline::Pipeline;
use super::{Tally, Wgpu};
use crate::gpu::{Check, Sequence, Word, lock};
use crate::{Buffer, Cache, Demands, Error, Executable};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

/// Buffers come back from the pool in cycles; each dispatch remembers this many arrangements.
const ARRANGEMENTS: usize = 64;

pub struct Replay {
    steps: Vec<Step>,
    checks: Vec<Check>,
    first_scratch: usize,
    scratch: Vec<usize>,
    demands: Demands,
    /// The parameters of all steps, and where the run's scalars go among them.
    uniform: wgpu::Buffer,
    scalars: Vec<(usize, Word)>,
    state: Mutex<State>,
    context: Arc<Context>,
    pool: Arc<Pool>,
    tally: Arc<Tally>,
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
        Ok(Self {
            steps,
            checks,
            first_scratch,
            scratch,
            demands,
            uniform,
            scalars,
            state,
            context,
            pool,
            tally,
        })
    }

    fn encode(
        &self,
        steps: Range<usize>,
        storages: &[&Storage],
        state: &mut State,
    ) -> wgpu::CommandEncoder {
        let mut commands = self.context.device.create_command_encoder(&Default::default());
        let mut pass = commands.begin_compute_pass(&Default::default());
        for (step, cache) in self.steps[steps.clone()].iter().zip(&mut state.bind_groups[steps]) {
            let numbers: SmallVec<[u64; 8]> =
                step.slots.iter().map(|&slot| storages[slot].number).collect();
            if cache.get(&numbers).is_none() {
                cache.insert(numbers.clone(), self.bind(step, storages), 1);
            }
            pass.set_pipeline(&step.pipeline.pipeline);
            pass.set_bind_group(0, cache.get(&numbers), &[]);
            pass.dispatch_workgroups(step.groups[0], step.groups[1], 1);
        }
        drop(pass);
        self.tally.submissions.fetch_add(1, Ordering::Relaxed);
        commands
    }

    fn bind(&self, step: &Step, storages: &[&Storage]) -> wgpu::BindGroup {
        let words = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.uniform,
            offset: 4 * step.words.start as u64,
            size: wgpu::BufferSize::new(4 * step.words.len() as u64),
        });
        let resources =
            step.slots.iter().map(|&slot| storages[slot].buffer.as_entire_binding()).chain([words]);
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
        if self.steps.is_empty() {
            return Ok(());
        }
        let scratch: Vec<Storage> = self
            .scratch
            .iter()
            .map(|&bytes| self.pool.allocate(bytes))
            .collect::<Result<_, _>>()?;
        let given = slots[..self.first_scratch].iter().map(Buffer::storage::<Storage>);
        let storages: Vec<&Storage> =
            given.chain(scratch.iter().map(Ok)).collect::<Result<_, _>>()?;

        let state = &mut *lock(&self.state);
        let result = self.context.attempt(0, |turn| {
            for &(position, word) in &self.scalars {
                let bits = word.bits(scalars);
                state.is_written &= std::mem::replace(&mut state.words[position], bits) == bits;
            }
            if !std::mem::replace(&mut state.is_written, true) {
                self.context.write(&self.uniform, 0, bytemuck::cast_slice(&state.words));
            }
            let mut done = 0;
            for check in &self.checks {
                let (commands, mut verdict) =
                    (self.encode(done..check.after, &storages, state), [0; 4]);
                let buffer = &storages[check.slot].buffer;
                self.context.read_after(
                    turn,
                    commands,
                    buffer,
                    0,
                    bytemuck::cast_slice_mut(&mut verdict),
                )?;
                check.judge(verdict)?;
                done = check.after;
            }
            self.context.submit(turn, Some(self.encode(done..self.steps.len(), &storages, state)))
        });
        if result.is_err() {
            // What was made or written during a failure cannot be relied on.
            state.is_written = false;
            state.bind_groups.fill_with(|| Cache::new(ARRANGEMENTS));
        }
        result
    }
}
