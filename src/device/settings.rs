//! The settings that the environment can give.

use crate::error::bail;
use crate::{CpuPath, FusionLevel, Result};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

/// More threads than any machine has cores.
const MAX_THREADS: usize = 4096;

/// How a CPU device runs. What is left out comes from the environment, or else is the fastest.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuOptions {
    /// The instruction set and engine; `FUSEGRAD_CPU`.
    pub path: Option<CpuPath>,
    /// The number of threads, the caller's included; `FUSEGRAD_THREADS`.
    pub threads: Option<usize>,
}

impl CpuOptions {
    pub(super) fn path(self) -> Result<CpuPath> {
        let expected = "portable, avx2, avx512, avx2-interpreter or avx512-interpreter";
        match self.path {
            Some(path) => Ok(path),
            None => match variable::<CpuPath>("FUSEGRAD_CPU", expected)? {
                Some(path) if !path.isa().is_available() => {
                    bail!(
                        Device,
                        "FUSEGRAD_CPU asks for what is missing: this CPU cannot run {path}"
                    )
                }
                chosen => Ok(chosen.unwrap_or_else(CpuPath::best)),
            },
        }
    }

    pub(super) fn threads(self) -> Result<usize> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = match self.threads {
            Some(threads) => threads,
            None => variable("FUSEGRAD_THREADS", "a number of threads")?.unwrap_or_else(cores),
        };
        if !(1..=MAX_THREADS).contains(&threads) {
            bail!(Argument, "a device has from 1 to {MAX_THREADS} threads, not {threads}");
        }
        Ok(threads)
    }
}

/// How much a device logs to standard error.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Logging {
    #[default]
    Quiet,
    /// Each new plan and each launch.
    Launches,
    /// Generated code too.
    Source,
    /// Each launch runs alone, and its line has its time.
    Time,
}

impl FromStr for Logging {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match &*text.to_ascii_lowercase() {
            "2" | "source" => Ok(Self::Source),
            "time" => Ok(Self::Time),
            _ => text.parse().map(|Switch(is_on)| if is_on { Self::Launches } else { Self::Quiet }),
        }
    }
}

struct Switch(bool);

impl FromStr for Switch {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match &*text.to_ascii_lowercase() {
            "0" | "off" | "false" => Ok(Self(false)),
            "1" | "on" | "true" => Ok(Self(true)),
            _ => Err(()),
        }
    }
}

pub fn logging() -> Result<Logging> {
    Ok(variable("FUSEGRAD_DEBUG", "0, 1, source or time")?.unwrap_or_default())
}

pub fn finds_nan() -> Result<bool> {
    Ok(variable("FUSEGRAD_FIND_NAN", "0 or 1")?.is_some_and(|Switch(is_on)| is_on))
}

pub fn device_name() -> Result<Option<String>> {
    variable("FUSEGRAD_DEVICE", "a device's name")
}

pub fn ptx_folder() -> Result<Option<PathBuf>> {
    variable("FUSEGRAD_DUMP_PTX", "a folder")
}

pub fn fusion_level() -> Result<FusionLevel> {
    Ok(variable("FUSEGRAD_FUSION", "off, regions or full")?.unwrap_or_default())
}

/// An unset or empty variable is `None`.
fn variable<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    let text = std::env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    match text.trim().parse() {
        _ if text.is_empty() => Ok(None),
        Ok(value) => Ok(Some(value)),
        Err(_) => bail!(Argument, "{name} is {text:?}, but must be {expected}"),
    }
}
