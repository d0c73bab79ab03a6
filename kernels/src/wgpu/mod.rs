//! The wgpu back end: any GPU, through Vulkan, Metal or DX12.

mod adapter;
mod context;
mod custom;
mod inspect;
mod memory;
mod pipeline;
mod replay;

pub use adapter::WgpuOptions;

use crate::gpu::{Capabilities, Sequence};
use crate::registry::{Interface, Resolved, Tuning};
use crate::wgsl::{self, Dialect};
use crate::{
    Backend, Buffer, Counters, DType, Demands, Error, Executable, Fill, Launch, Limits, Overlap,
};
use context::Context;
use memory::{Pool, Storage};
use pipeline::Pipelines;
use replay::Replay;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A GPU, with its own memory pool. Siblings share their queue and pipelines.
pub struct Wgpu {
    info: wgpu::AdapterInfo,
    capabilities: Capabilities,
    dialect: Dialect,
    context: Arc<Context>,
    pool: Arc<Pool>,
    pipelines: Arc<Pipelines>,
    custom_pipelines: custom::Pipelines,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Tally {
    compiled: AtomicU64,
    submissions: AtomicU64,
}

impl Wgpu {
    /// Opens the fastest adapter. Fails, saying what to install, if there is none.
    pub fn new(options: WgpuOptions) -> Result<Self, Error> {
        let (info, context) = adapter::open(options)?;
        let (features, limits) = (context.device.features(), &context.limits);
        let has_subgroups = features.contains(wgpu::Features::SUBGROUP);
        let capabilities = Capabilities {
            subgroup: if has_subgroups { info.subgroup_min_size } else { 1 },
            shared_bytes: limits.max_compute_workgroup_storage_size,
            workgroup: limits
                .max_compute_invocations_per_workgroup
                .min(limits.max_compute_workgroup_size_x),
            has_f16: features.contains(wgpu::Features::SHADER_F16),
            groups_per_axis: Some(limits.max_compute_workgroups_per_dimension),
            matrix_cores: false,
            has_fast_cores: false,
        };
        let dialect = Dialect {
            has_f16: capabilities.has_f16,
            // The guards of f64 look at its bits.
            has_f64: features.contains(wgpu::Features::SHADER_F64 | wgpu::Features::SHADER_INT64),
            fuses: true,
            traces_uniforms: info.device_type == wgpu::DeviceType::Cpu,
        };
        let mut device = Self::on(info, capabilities, dialect, Arc::new(context), Arc::default());
        device.dialect.fuses = device.probe_fused_multiply_add()?;
        Ok(Self::on(device.info, capabilities, device.dialect, device.context, Arc::default()))
    }

    fn on(
        info: wgpu::AdapterInfo,
        capabilities: Capabilities,
        dialect: Dialect,
        context: Arc<Context>,
        pipelines: Arc<Pipelines>,
    ) -> Self {
        let (pool, (custom_pipelines, tally)) = (Pool::new(context.clone()), Default::default());
        Self { info, capabilities, dialect, context, pool, pipelines, custom_pipelines, tally }
    }

    /// Whether the adapter is a CPU that stands in for a GPU.
    pub fn is_software(&self) -> bool {
        self.info.device_type == wgpu::DeviceType::Cpu
    }

    /// (1 + 2⁻²⁰)² − (1 + 2⁻¹⁹) is 2⁻⁴⁰ if it is rounded once, and 0 otherwise.
    fn probe_fused_multiply_add(&self) -> Result<bool, Error> {
        use crate::{Kernel, Layout, Operand, Place};
        let builder = crate::ir::Builder::default();
        let [a, c] =
            [0, 1].map(|number| builder.push(crate::ir::Instr::Scalar(number), crate::ir::Ty::F32));
        builder.store(a.mul_add(a, c), DType::F32);
        let output =
            Operand { place: Place::Slot(0), dtype: DType::F32, layout: Layout::contiguous(&[]) };
        let launch = Launch {
            kernel: Kernel::Map(builder.finish()),
            inputs: vec![],
            outputs: vec![output],
            scalars: vec![0, 1],
            labels: vec![],
            strand: None,
        };
        let scalars =
            [1.0 + 0.5f32.powi(20), -1.0 - 0.5f32.powi(19)].map(|scalar| scalar.to_bits().into());
        let (mut slots, mut result) = ([self.allocate(4)?], [0; 4]);
        self.compile(&[launch], &Tuning::default())?.run(&mut slots, &scalars)?;
        self.download(&slots[0], &mut result)?;
        Ok(f32::from_ne_bytes(result) != 0.0)
    }
}

impl Backend for Wgpu {
    fn name(&self) -> String {
        let software = if self.is_software() { ", software" } else { "" };
        format!("wgpu ({}, {}{software})", self.info.name, self.info.backend)
    }

    fn sibling(&self) -> Result<Box<dyn Backend>, Error> {
        let (context, pipelines) = (self.context.clone(), self.pipelines.clone());
        Ok(Box::new(Self::on(
            self.info.clone(),
            self.capabilities,
            self.dialect,
            context,
            pipelines,
        )))
    }

    fn limits(&self) -> Limits {
        // One binding is kept for partial results, and Metal counts the uniform too.
        let limits = &self.context.limits;
        let all = limits.max_buffers_and_acceleration_structures_per_shader_stage;
        let bindings = limits.max_storage_buffers_per_shader_stage.min(all - 1) as usize;
        let buffers = (bindings - 1).min(30);
        Limits {
            ops: 384,
            buffers,
            prologue_inputs: ((buffers - 1) / 2).min(3),
            overlap: Overlap::Independent,
        }
    }

    fn capabilities(&self) -> Option<Capabilities> {
        Some(self.capabilities)
    }

    fn inspect(&self, kernel: &Resolved, source: &str) -> Result<Interface, Error> {
        Ok(inspect::inspect(kernel, source)?)
    }

    fn supports(&self, dtype: DType) -> bool {
        match dtype {
            DType::F64 => self.dialect.has_f64,
            DType::I64 => self.context.device.features().contains(wgpu::Features::SHADER_INT64),
            _ => true,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer, Error> {
        self.pool.allocate(bytes).map(Buffer::new)
    }

    fn upload(&self, contents: &[u8]) -> Result<Buffer, Error> {
        let storage = self.pool.allocate(contents.len())?;
        self.context.upload(&storage.buffer, contents)?;
        Ok(Buffer::new(storage))
    }

    fn upload_with(&self, bytes: usize, fill: Fill<'_>) -> Result<Buffer, Error> {
        let mut contents = Vec::new();
        contents.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { bytes })?;
        contents.resize(bytes, 0);
        fill(0, &mut contents);
        self.upload(&contents)
    }

    fn download(&self, buffer: &Buffer, contents: &mut [u8]) -> Result<(), Error> {
        self.context.download(&buffer.storage::<Storage>()?.buffer, contents)
    }

    fn compile(&self, launches: &[Launch], tuning: &Tuning) -> Result<Box<dyn Executable>, Error> {
        if launches.iter().any(custom::is_custom) {
            return custom::compile(self, launches, tuning);
        }
        let demands = Demands::of(launches)?;
        let sequence = Sequence::new(launches, self.capabilities, tuning)?;
        let pipelines = sequence.dispatches.iter().map(|d| {
            self.pipelines.get(&d.shader, self.dialect, &self.context.device, &self.tally.compiled)
        });
        let pipelines = pipelines.collect::<Result<_, _>>()?;
        Ok(Box::new(Replay::new(sequence, pipelines, demands, self)?))
    }

    fn source(&self, launch: &Launch, tuning: &Tuning) -> Result<String, Error> {
        let sequence = Sequence::new(std::slice::from_ref(launch), self.capabilities, tuning)?;
        let mut sources: Vec<String> = sequence
            .dispatches
            .iter()
            .map(|d| wgsl::print(&d.shader, self.dialect, None))
            .collect();
        sources.dedup();
        Ok(sources.join("\n"))
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.context.finish()
    }

    fn counters(&self) -> Counters {
        Counters {
            kernels_compiled: self.tally.compiled.load(Ordering::Relaxed),
            submissions: self.tally.submissions.load(Ordering::Relaxed),
            ..self.pool.counters()
        }
    }

    fn reset_peak(&self) {
        self.pool.reset_peak();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a wgpu adapter"]
    fn a_validation_error_is_returned_once() -> Result<(), Error> {
        let gpu = Wgpu::new(WgpuOptions::default())?;
        let small = gpu.allocate(4)?;
        let error =
            gpu.context.upload(&small.storage::<Storage>()?.buffer, &[0; 4096]).unwrap_err();
        assert!(error.to_string().contains("Validation"), "{error}");
        let mut read = [0; 3];
        gpu.download(&gpu.upload(&[1, 2, 3])?, &mut read)?;
        assert_eq!(read, [1, 2, 3]);
        Ok(())
    }

    #[test]
    #[ignore = "needs a wgpu adapter"]
    fn a_lost_device_fails_every_later_call() -> Result<(), Error> {
        let gpu = Wgpu::new(WgpuOptions::default())?;
        let buffer = gpu.upload(&[1, 2, 3, 4])?;
        gpu.context.device.destroy();
        assert!(gpu.download(&buffer, &mut [0; 4]).is_err());
        for error in [
            gpu.synchronize().err(),
            gpu.upload(&[0; 1000]).err(),
            gpu.probe_fused_multiply_add().err(),
        ] {
            assert!(error.is_some_and(|error| error.to_string().contains("lost")));
        }
        Ok(())
    }
}
