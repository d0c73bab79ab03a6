//! Opening a device, by its kind or by its name.

use super::{CpuOptions, Device, Logging, settings};
use crate::error::bail;
use crate::eval::Evaluator;
use crate::{CpuPath, Error, Result};
use fusegrad_kernels::Backend;
use fusegrad_kernels::cpu::Cpu;
#[cfg(feature = "cuda")]
use fusegrad_kernels::cuda::Cuda;
#[cfg(feature = "wgpu")]
use fusegrad_kernels::wgpu::{Wgpu, WgpuOptions};
use std::str::FromStr;

impl Device {
    /// The CPU, with all its cores and its best instructions unless the environment says otherwise.
    ///
    /// If a `FUSEGRAD_*` variable makes no sense, the device's first tensor is that error.
    pub fn cpu() -> Self {
        Self::cpu_with(CpuOptions::default()).unwrap_or_else(|fault| {
            let cpu = Cpu::new(CpuPath::Portable, 1).expect("every machine has the portable path");
            Self::with_state(
                Box::new(cpu),
                Evaluator::new(Default::default(), Logging::Quiet),
                Some(fault),
            )
        })
    }

    /// The CPU on a chosen path or number of threads. Fails if the machine lacks that path.
    pub fn cpu_with(options: CpuOptions) -> Result<Self> {
        Self::new(Cpu::new(options.path()?, options.threads()?)?)
    }

    /// A device for the library's own use, which has every type and starts no thread.
    pub(crate) fn host() -> Result<Self> {
        Self::cpu_with(CpuOptions { threads: Some(1), ..CpuOptions::default() })
    }

    /// The NVIDIA GPU with this number, counted from 0. Fails, saying what is missing, if there is no
    /// such GPU or no driver.
    #[cfg(feature = "cuda")]
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::new(Cuda::new(ordinal)?)
    }

    /// The fastest GPU that wgpu finds, or a software one. Fails, saying what to install, if there
    /// is none.
    #[cfg(feature = "wgpu")]
    pub fn wgpu() -> Result<Self> {
        Self::wgpu_with(WgpuOptions::default())
    }

    /// As [`wgpu`](Self::wgpu), with options.
    #[cfg(feature = "wgpu")]
    pub fn wgpu_with(options: WgpuOptions) -> Result<Self> {
        Self::new(Wgpu::new(options)?)
    }

    /// The device that `FUSEGRAD_DEVICE` names. Without that, the first of these that there is: a
    /// GPU through CUDA, a real one through wgpu, the CPU.
    pub fn best() -> Result<Self> {
        if let Some(name) = settings::device_name()? {
            return name.parse();
        }
        #[cfg(feature = "cuda")]
        if let Ok(gpu) = Cuda::new(0) {
            return Self::new(gpu);
        }
        #[cfg(feature = "wgpu")]
        if let Some(gpu) = Wgpu::new(WgpuOptions::default()).ok().filter(|gpu| !gpu.is_software()) {
            return Self::new(gpu);
        }
        Self::cpu_with(CpuOptions::default())
    }

    /// A separate device on the same hardware, with its own tensors, counters and random stream. On a
    /// GPU this is much faster than opening it again, and the two share compiled kernels.
    pub fn sibling(&self) -> Result<Self> {
        let mut evaluator = Evaluator::new(self.fusion(), settings::logging()?);
        evaluator.set_tuning(self.tuning());
        let sibling = Self::with_state(self.backend().sibling()?, evaluator, self.0.fault.clone());
        sibling.set_find_nan(self.finds_nan());
        Ok(sibling)
    }

    fn new(backend: impl Backend + 'static) -> Result<Self> {
        let evaluator = Evaluator::new(settings::fusion_level()?, settings::logging()?);
        let device = Self::with_state(Box::new(backend), evaluator, None);
        device.set_find_nan(settings::finds_nan()?);
        Ok(device)
    }
}

/// Parses `"cpu"`, `"cuda"`, `"cuda:1"` for the second GPU, `"wgpu"`, or `"wgpu:baseline"` for wgpu under
/// WebGPU's default limits.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lowercase = name.trim().to_ascii_lowercase();
        let ordinal =
            lowercase.strip_prefix("cuda:").and_then(|number| number.parse::<usize>().ok());
        match if ordinal.is_some() { "cuda" } else { &lowercase } {
            "cpu" => Self::cpu_with(CpuOptions::default()),
            #[cfg(feature = "cuda")]
            "cuda" => Self::cuda(ordinal.unwrap_or(0)),
            #[cfg(not(feature = "cuda"))]
            "cuda" => bail!(Device, "fusegrad was built without its `cuda` feature"),
            #[cfg(feature = "wgpu")]
            "wgpu" => Self::wgpu(),
            #[cfg(feature = "wgpu")]
            "wgpu:baseline" => Self::wgpu_with(WgpuOptions { baseline: true }),
            #[cfg(not(feature = "wgpu"))]
            "wgpu" | "wgpu:baseline" => {
                bail!(Device, "fusegrad was built without its `wgpu` feature")
            }
            _ => bail!(
                Device,
                "there is no device {name:?}; the devices are cpu, cuda, cuda:N, wgpu and wgpu:baseline"
            ),
        }
    }
}
