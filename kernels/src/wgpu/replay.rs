//! Runs a plan's dispatches as one pass, on cached bind groups. Runs that wait share a submission.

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

/// The most runs in a submission, which takes the driver as long as several small kernels take the GPU.
const AT_ONCE: usize = 4;

/// Buffers come back from the pool in cycles; each dispatch remembers this many arrangements.
const ARRANGEMENTS: usize = 64 * AT_ONCE;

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
    /// The parameters of all steps, once for each place in a submission, and where a run's scalars go
    /// among them.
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
    /// The parameters of the last run.
    words: Vec<u32>,
    /// For each place, whether the uniform has those.
    is_written: [bool; AT_ONCE],
    /// For each step, by the numbers of its buffers and the place.
    bind_groups: Vec<Cache<SmallVec<u64, 8>, wgpu::BindGroup>>,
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
        let uniform = context.uniform(4 * words.len() * AT_ONCE)?;
        let bind_groups = steps.iter().map(|_| Cache::new(ARRANGEMENTS)).collect();
        let state = Mutex::new(State { words, is_written: Default::default(), bind_groups });
        let commands = Arc::new(Commands { steps, checks, uniform, scalars, state, context });
        let has_succeeded = AtomicBool::new(false);
        Ok(Self { commands, first_scratch, scratch, demands, has_succeeded, pool, tally })
    }
}

impl Run {
    fn write_parameters(&self, place: usize) {
        let Commands { scalars, uniform, state, context, .. } = &*self.commands;
        let state = &mut *lock(state);
        for &(position, word) in scalars {
            let bits = word.bits(&self.scalars);
            if std::mem::replace(&mut state.words[position], bits) != bits {
                state.is_written.fill(false);
            }
        }
        if !std::mem::replace(&mut state.is_written[place], true) {
            let bytes: &[u8] = bytemuck::cast_slice(&state.words);
            context.write(uniform, place * bytes.len(), bytes);
        }
    }

    fn encode(&self, steps: Range<usize>, place: usize, pass: &mut wgpu::ComputePass<'_>) {
        let State { words, bind_groups, .. } = &mut *lock(&self.commands.state);
        for (step, cache) in self.commands.steps[steps.clone()].iter().zip(&mut bind_groups[steps])
        {
            let numbers = step.slots.iter().map(|&slot| self.buffers[slot].0);
            let key: SmallVec<u64, 8> = numbers.chain([place as u64]).collect();
            if cache.get(&key).is_none() {
                cache.insert(key.clone(), self.bind(step, place * words.len()), 1);
            }
            pass.set_pipeline(&step.pipeline.pipeline);
            pass.set_bind_group(0, cache.get(&key), &[]);
            pass.dispatch_workgroups(step.groups[0], step.groups[1], 1);
        }
    }

    fn bind(&self, step: &Step, first_word: usize) -> wgpu::BindGroup {
        let words = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.commands.uniform,
            offset: 4 * (first_word + step.words.start) as u64,
            size: wgpu::BufferSize::new(4 * step.words.len() as u64),
        });
        let resources =
            step.slots.iter().map(|&slot| self.buffers[slot].1.as_entire_binding()).chain([words]);
        let entries: Vec<_> = resources
            .zip(0..)
            .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor = wgpu::BindGroupDescriptor {
            label: None,
            layout: &step.pipeline.layout,
            entries: &entries,
        };
        self.commands.context.device.create_bind_group(&descriptor)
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
        Run::submit(&[run]).inspect(|()| self.has_succeeded.store(true, Ordering::Relaxed))
    }
}

impl Job for Run {
    const SHORT_GAP: Duration = Duration::from_micros(500);

    const AT_ONCE: usize = AT_ONCE;

    /// A run with checks comes alone.
    fn submit(runs: &[Self]) -> Result<(), Error> {
        let (first, Commands { checks, context, .. }) = (&runs[0], &*runs[0].commands);
        let one_pass = |encode: &dyn Fn(&mut wgpu::ComputePass<'_>)| {
            let mut commands = context.device.create_command_encoder(&Default::default());
            encode(&mut commands.begin_compute_pass(&Default::default()));
            commands
        };
        let result = context.attempt_now(0, |turn| {
            runs.iter().enumerate().for_each(|(place, run)| run.write_parameters(place));
            let mut done = 0;
            for check in checks {
                let (commands, mut verdict) =
                    (one_pass(&|pass| first.encode(done..check.after, 0, pass)), [0; 4]);
                let bytes = bytemuck::cast_slice_mut(&mut verdict);
                context.read_after(turn, commands, &first.buffers[check.slot].1, 0, bytes)?;
                check.judge(verdict)?;
                done = check.after;
            }
            let commands = one_pass(&|pass| {
                for (place, run) in runs.iter().enumerate() {
                    run.encode(done..run.commands.steps.len(), place, pass);
                }
            });
            context.submit(turn, Some(commands))
        });
        // What was made or written during a failure cannot be relied on.
        for run in runs.iter().filter(|_| result.is_err()) {
            let state = &mut *lock(&run.commands.state);
            state.is_written.fill(false);
            state.bind_groups.fill_with(|| Cache::new(ARRANGEMENTS));
        }
        result
    }
}
