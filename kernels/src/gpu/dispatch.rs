//! Launches as a GPU runs them.

use super::choose::Chooser;
use super::{Shader, algorithms};
use crate::registry::Tuning;
use crate::{DType, Error, Launch, Layout, Operand, Place};

/// What a GPU offers to shaders.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Lanes exchange values without memory within aligned runs of this many; 1 if they cannot.
    pub subgroup: u32,
    /// The bytes of memory that a workgroup shares.
    pub shared_bytes: u32,
    /// The most lanes in a workgroup.
    pub workgroup: u32,
    /// Whether shaders can declare f16.
    pub has_f16: bool,
    /// The most workgroups along one axis of a dispatch; `None` if the first takes any number.
    pub groups_per_axis: Option<u32>,
    /// Whether it has the statements on fragments, which need subgroups of 32.
    pub matrix_cores: bool,
    /// Whether six products of bf16 take those less time than one of f32 takes its other units.
    pub has_fast_cores: bool,
}

/// One 32-bit parameter of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// A size, stride or offset.
    Fixed(u32),
    /// The low half of the numbered scalar of the run.
    Low(usize),
    /// Its high half.
    High(usize),
}

impl Word {
    /// Its bits in a run with these scalars.
    pub fn bits(self, scalars: &[u64]) -> u32 {
        match self {
            Self::Fixed(bits) => bits,
            Self::Low(number) => scalars[number] as u32,
            Self::High(number) => (scalars[number] >> 32) as u32,
        }
    }
}

/// One run of a shader.
#[derive(Clone, Debug)]
pub struct Dispatch {
    /// It holds no sizes, so other shapes reuse it.
    pub shader: Shader,
    /// The slot of each of the shader's buffers.
    pub slots: Vec<usize>,
    /// The shader's parameters.
    pub words: Vec<Word>,
    /// How many workgroups there are. Running more does no harm.
    pub groups: u32,
    /// Over how many rows they are laid out.
    pub rows: u32,
}

impl Dispatch {
    /// The workgroups along x and y.
    pub fn grid(&self) -> [u32; 2] {
        [self.groups.div_ceil(self.rows), self.rows]
    }
}

/// An index check, whose verdict the host must read before any later dispatch runs.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    /// How many dispatches run before the verdict.
    pub after: usize,
    /// The slot that gets the verdict.
    pub slot: usize,
    pub(super) launch: usize,
    pub(super) bound: usize,
    pub(super) dtype: DType,
}

impl Check {
    /// The size of a verdict: the first bad position, the low and high halves of its index, and padding.
    pub const BYTES: usize = 16;

    /// The error that a verdict stands for, if any.
    pub fn judge(&self, verdict: [u32; 4]) -> Result<(), Error> {
        let [position, low, high, _] = verdict;
        let index = match self.dtype {
            _ if position == u32::MAX => return Ok(()),
            DType::I64 => i64::from(high) << 32 | i64::from(low),
            DType::U32 => low.into(),
            _ => (low as i32).into(),
        };
        Err(Error::IndexOutOfRange {
            launch: self.launch,
            index,
            position: position as usize,
            bound: self.bound,
        })
    }
}

/// The dispatches of a sequence of launches.
///
/// Every buffer must be padded to a multiple of 32 bytes, since four elements are read at once.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    /// In order.
    pub dispatches: Vec<Dispatch>,
    /// In order.
    pub checks: Vec<Check>,
    /// The number of the first slot that is not the launches' own.
    pub first_scratch: usize,
    /// The bytes of each such slot. Their contents do not matter between runs.
    pub scratch: Vec<usize>,
    /// The name of the variant that each launch got.
    pub variants: Vec<String>,
}

impl Sequence {
    /// Fails if a tensor is too large for 32-bit indices, or the device can run no variant of a launch.
    pub fn new(
        launches: &[Launch],
        capabilities: Capabilities,
        tuning: &Tuning,
    ) -> Result<Self, Error> {
        let mut sequence = Self::default();
        for operand in launches.iter().flat_map(|launch| launch.reads().chain(&launch.outputs)) {
            if let Place::Slot(slot) = operand.place {
                sequence.first_scratch = sequence.first_scratch.max(slot + 1);
            }
        }
        for (number, launch) in launches.iter().enumerate() {
            let chooser = Chooser::new(launch, capabilities, tuning)?;
            algorithms::lower(launch, number, &chooser, &mut sequence)?;
            sequence.variants.push(chooser.finish().variant);
        }
        if let Some(limit) = capabilities.groups_per_axis {
            let widest = tuning.thresholds().dispatch.two_dimensional_above.min(limit);
            for dispatch in &mut sequence.dispatches {
                dispatch.rows = dispatch.groups.div_ceil(widest).min(limit);
            }
        }
        Ok(sequence)
    }

    /// A new slot, in row-major order.
    pub(super) fn add_scratch(&mut self, shape: &[usize], dtype: DType) -> Operand {
        let layout = Layout::contiguous(shape);
        self.scratch.push(layout.count() * dtype.size());
        Operand { place: Place::Slot(self.first_scratch + self.scratch.len() - 1), dtype, layout }
    }
}
