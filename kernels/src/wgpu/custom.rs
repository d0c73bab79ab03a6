//! Runs plans that have users' own kernels. Each of those is a submission of its own.

use super::context::Context;
use super::memory::Storage;
use super::{Tally, Wgpu, inspect};
use crate::gpu::lock;
use crate::registry::{Arguments, BindingType, CustomKernel, Tuning};
use crate::{Backend, Buffer, Demands, Error, Executable, Kernel, Launch, Operand};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

/// By the number of the kernel.
pub type Pipelines = Mutex<FxHashMap<u32, wgpu::ComputePipeline>>;

pub fn is_custom(launch: &Launch) -> bool {
    matches!(launch.kernel, Kernel::Custom(_))
}

pub fn compile(
    device: &Wgpu,
    launches: &[Launch],
    tuning: &Tuning,
) -> Result<Box<dyn Executable>, Error> {
    let (mut parts, mut first) = (Vec::new(), 0);
    for run in launches.chunk_by(|a, b| !is_custom(a) && !is_custom(b)) {
        let part: Box<dyn Executable> = match run[0].kernel {
            Kernel::Custom(number) => Box::new(Call::new(device, &run[0], number, tuning)?),
            _ => device.compile(run, tuning)?,
        };
        parts.push((first, part));
        first += run.len();
    }
    Ok(Box::new(Parts(parts)))
}

/// Each with the number of its first launch.
struct Parts(Vec<(usize, Box<dyn Executable>)>);

impl Executable for Parts {
    fn run(&self, slots: &mut [Buffer], scalars: &[u64]) -> Result<(), Error> {
        for (first, part) in &self.0 {
            part.run(slots, scalars).map_err(|mut error| {
                if let Error::IndexOutOfRange { launch, .. } = &mut error {
                    *launch += first;
                }
                error
            })?;
        }
        Ok(())
    }
}

struct Call {
    launch: Launch,
    kernel: Arc<CustomKernel>,
    pipeline: wgpu::ComputePipeline,
    uniform: wgpu::Buffer,
    demands: Demands,
    context: Arc<Context>,
    tally: Arc<Tally>,
}

impl Call {
    fn new(device: &Wgpu, launch: &Launch, number: u32, tuning: &Tuning) -> Result<Self, Error> {
        let (kernel, context) = (tuning.custom_kernel(number).clone(), device.context.clone());
        let known = lock(&device.custom_pipelines).get(&number).cloned();
        let pipeline = match known {
            Some(pipeline) => pipeline,
            None => {
                let pipeline = context.attempt(0, |_| Ok(pipeline(&kernel, &context.device)))?;
                device.tally.compiled.fetch_add(1, Ordering::Relaxed);
                lock(&device.custom_pipelines).insert(number, pipeline.clone());
                pipeline
            }
        };
        let size = kernel.resolved.uniforms.as_ref().map_or(0, |uniforms| uniforms.size);
        let uniform = context.uniform(size as usize)?;
        let (demands, tally) = (Demands::of(std::slice::from_ref(launch))?, device.tally.clone());
        Ok(Self { launch: launch.clone(), kernel, pipeline, uniform, demands, context, tally })
    }
}

/// With wgpu's bounds checks, and zeroed workgroup memory, since nothing is known of the shader.
fn pipeline(kernel: &CustomKernel, device: &wgpu::Device) -> wgpu::ComputePipeline {
    let label = Some(&*kernel.resolved.wgsl);
    let source = wgpu::ShaderSource::Wgsl(kernel.source.as_str().into());
    let constants: Vec<(&str, f64)> = inspect::constants(&kernel.resolved).collect();
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
        entry_point: Some(&kernel.resolved.entry_point),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &constants,
            zero_initialize_workgroup_memory: true,
        },
        cache: None,
    })
}

/// An operand's buffer, the start of its elements, and their size in whole words.
type Span<'b> = (&'b wgpu::Buffer, u64, u64);

fn span<'b>(operand: &Operand, slots: &'b [Buffer]) -> Result<Span<'b>, Error> {
    let bytes = (operand.layout.count() * operand.dtype.size()).next_multiple_of(4);
    Ok((&slots[operand.slot()].storage::<Storage>()?.buffer, 0, bytes as u64))
}

impl Executable for Call {
    fn run(&self, slots: &mut [Buffer], scalars: &[u64]) -> Result<(), Error> {
        self.demands.check(slots, scalars, |storage: &Storage| storage.bytes)?;
        let own: Vec<u64> = self.launch.scalars.iter().map(|&number| scalars[number]).collect();
        let arguments = Arguments::decode(&own, self.kernel.bindings(BindingType::Storage).count());

        let inputs = self.launch.inputs.iter().map(|input| span(input, slots));
        let (output, _, output_bytes) = span(&self.launch.outputs[0], slots)?;
        let outputs = arguments.outputs.iter().map(|&[start, bytes]| (output, start, bytes));
        let spans: [(BindingType, Vec<Span>); 3] = [
            (BindingType::ReadOnlyStorage, inputs.collect::<Result<_, _>>()?),
            (BindingType::Storage, outputs.collect()),
            (BindingType::Uniform, vec![(&self.uniform, 0, self.uniform.size())]),
        ];
        // Pooled buffers are larger than their tensors, which `arrayLength` must not see.
        let entries: Vec<_> = (spans.into_iter())
            .flat_map(|(ty, spans)| self.kernel.bindings(ty).zip(spans))
            .filter(|((_, declaration), _)| declaration.is_used)
            .map(|((binding, _), (buffer, offset, bytes))| wgpu::BindGroupEntry {
                binding: binding.index,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer,
                    offset,
                    size: wgpu::BufferSize::new(bytes),
                }),
            })
            .collect();

        let device = &self.context.device;
        self.context.attempt(0, |turn| {
            if !arguments.uniform.is_empty() {
                self.context.write(&self.uniform, 0, &arguments.uniform);
            }
            let mut commands = device.create_command_encoder(&Default::default());
            commands.clear_buffer(output, 0, Some(output_bytes));
            if !entries.is_empty() {
                let layout = &self.pipeline.get_bind_group_layout(0);
                let group = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
                let mut pass = commands.begin_compute_pass(&Default::default());
                pass.set_pipeline(&self.pipeline);
                pass.set_bind_group(0, &device.create_bind_group(&group), &[]);
                let [x, y, z] = arguments.workgroups;
                pass.dispatch_workgroups(x, y, z);
            }
            self.tally.submissions.fetch_add(1, Ordering::Relaxed);
            self.context.submit(turn, Some(commands))
        })
    }
}
