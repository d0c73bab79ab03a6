//! Gives each tensor that reaches memory a slot, reusing those that nothing will read again.

use crate::work::Work;
use crate::{Kind, Slot};
use fusegrad_kernels::{Kernel, Launch, Operand, Place};
use std::collections::BTreeMap;

/// A tensor of at least this size may take a slot of another. Between smaller ones, that would save
/// little, and keep a GPU's kernels from overlapping.
const SHARED_FROM: usize = 256 << 10;

/// Rewrites the launches from task numbers to slots. Gives the slots, and that of each output.
pub fn assign(work: &Work, launches: &mut [Launch]) -> (Vec<Slot>, Vec<usize>) {
    let mut last_read = vec![0; work.tasks.len()];
    for (number, launch) in launches.iter().enumerate() {
        launch.reads().filter_map(task_of).for_each(|task| last_read[task] = number);
    }
    let is_check = |launch: &Launch| matches!(launch.kernel, Kernel::CheckIndex { .. });
    let safe_from = launches.iter().rposition(is_check).map_or(0, |last| last + 1);

    let mut assigner = Assigner {
        work,
        slots: Vec::new(),
        given_bytes: Vec::new(),
        slot_of: vec![None; work.tasks.len()],
        free: BTreeMap::new(),
    };
    for (number, task) in work.tasks.iter().enumerate() {
        if matches!(task.kind, Kind::Stored { .. }) {
            assigner.slot_of[number] = Some(assigner.slots.len());
            assigner.given_bytes.push(task.bytes());
            assigner.slots.push(Slot::Given { node: task.origin, overwritten: false });
        }
    }
    for (number, launch) in launches.iter_mut().enumerate() {
        let is_spent = |&task: &usize| {
            let is_ours = match work.tasks[task].kind {
                // A failed check must leave what was given as it was.
                Kind::Stored { reusable } => reusable && number >= safe_from,
                _ => true,
            };
            is_ours && last_read[task] == number && !work.is_output[task]
        };
        let mut spent: Vec<usize> = launch.reads().filter_map(task_of).filter(is_spent).collect();
        spent.sort_unstable();
        spent.dedup();
        assigner.place(launch, spent);
    }

    let output_slot = |output: &Option<usize>| match *output {
        Some(task) => assigner.slot(task),
        None => assigner.fresh(0),
    };
    let outputs = work.outputs.iter().map(output_slot).collect();
    (assigner.slots, outputs)
}

fn task_of(operand: &Operand) -> Option<usize> {
    match operand.place {
        Place::Slot(task) => Some(task),
        _ => None,
    }
}

struct Assigner<'w> {
    work: &'w Work,
    slots: Vec<Slot>,
    /// The sizes of the given slots, which come first.
    given_bytes: Vec<usize>,
    slot_of: Vec<Option<usize>>,
    /// Unused slots by their size in bytes, the most recently used last.
    free: BTreeMap<usize, Vec<usize>>,
}

impl Assigner<'_> {
    fn slot(&self, task: usize) -> usize {
        self.slot_of[task].expect("a tensor is written before it is read")
    }

    fn fresh(&mut self, bytes: usize) -> usize {
        self.slots.push(Slot::Fresh { bytes });
        self.slots.len() - 1
    }

    fn capacity(&self, slot: usize) -> usize {
        match self.slots[slot] {
            Slot::Fresh { bytes } => bytes,
            Slot::Given { .. } => self.given_bytes[slot],
        }
    }

    /// The smallest unused slot that is large enough, or else the largest that can grow. A result that
    /// outlives the plan takes no more than it needs.
    fn unused(&mut self, bytes: usize, is_kept: bool) -> Option<usize> {
        let is_large = bytes >= SHARED_FROM;
        let most = if is_large && !is_kept { usize::MAX } else { bytes };
        if let Some(slot) = self.free.range_mut(bytes..=most).find_map(|(_, slots)| slots.pop()) {
            return Some(slot);
        }
        let mut smaller = self.free.range_mut(SHARED_FROM.min(bytes)..bytes).rev();
        let slot = smaller
            .find_map(|(_, slots)| slots.pop_if(|&mut slot| slot >= self.given_bytes.len()))?;
        self.slots[slot] = Slot::Fresh { bytes };
        Some(slot)
    }

    /// Places a launch's outputs. `spent` are the tensors that it is the last to read.
    fn place(&mut self, launch: &mut Launch, mut spent: Vec<usize>) {
        for output in &launch.outputs {
            let task = task_of(output).expect("outputs are in memory");
            if self.slot_of[task].is_some() {
                continue; // An earlier launch wrote another part of it.
            }
            let (bytes, is_kept) = (self.work.tasks[task].bytes(), self.work.is_output[task]);
            let fits = |&input: &usize| {
                self.work.tasks[input].bytes() == bytes
                    && (!is_kept || self.capacity(self.slot(input)) == bytes)
                    && can_overwrite(launch, input, output)
            };
            let slot = match spent.iter().position(fits) {
                Some(position) => self.slot(spent.remove(position)),
                None => self.unused(bytes, is_kept).unwrap_or_else(|| self.fresh(bytes)),
            };
            if let Slot::Given { overwritten, .. } = &mut self.slots[slot] {
                *overwritten = true;
            }
            self.slot_of[task] = Some(slot);
        }
        for task in spent {
            let slot = self.slot(task);
            self.free.entry(self.capacity(slot)).or_default().push(slot);
        }
        for operand in launch.operands_mut() {
            if let Place::Slot(task) = &mut operand.place {
                *task = self.slot(*task);
            }
        }
    }
}

/// Whether each element of `input` is read only just before `output` is stored in its place.
fn can_overwrite(launch: &Launch, input: usize, output: &Operand) -> bool {
    let is_input = |operand: &&Operand| operand.place == Place::Slot(input);
    let is_single_pass = match &launch.kernel {
        Kernel::Map(_) => true,
        Kernel::Matmul { factors, .. } => {
            !factors.iter().flat_map(|factor| &factor.inputs).any(|read| is_input(&read))
        }
        // A row's elements may be read again after some have been stored.
        Kernel::Reduce { reduced, .. } => {
            reduced.iter().zip(&output.layout.strides).all(|(&reduced, &s)| !reduced || s == 0)
        }
        _ => false,
    };
    let coincides =
        |read: &Operand| read.layout == output.layout && read.dtype.size() == output.dtype.size();
    is_single_pass && launch.inputs.iter().filter(is_input).all(coincides)
}
