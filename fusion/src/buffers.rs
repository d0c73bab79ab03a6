//! Gives each tensor that reaches memory a slot, reusing those that nothing will read again.

use crate::work::Work;
use crate::{Kind, Slot};
use fusegrad_kernels::{Kernel, Launch, Operand, Overlap, Place};
use std::collections::{BTreeMap, VecDeque};

/// A tensor of at least this size may take a slot of another. Between smaller ones, that would save
/// little.
const SHARED_FROM: usize = 16 << 10;

/// Where independent launches overlap, one that takes a slot has to wait for its earlier readers. So a
/// slot rests for so many launches, unless its tensor is large enough to keep the device busy.
const REST: usize = 6;
const RESTS_UP_TO: usize = 4 << 20;

/// Rewrites the launches from task numbers to slots. Gives the slots, and that of each output.
pub fn assign(work: &Work, launches: &mut [Launch], overlap: Overlap) -> (Vec<Slot>, Vec<usize>) {
    // For each task, the first and the last launch to read it.
    let mut readers: Vec<Option<[usize; 2]>> = vec![None; work.tasks.len()];
    for (number, launch) in launches.iter().enumerate() {
        for task in launch.reads().filter_map(task_of) {
            readers[task] = Some(readers[task].map_or([number; 2], |[first, _]| [first, number]));
        }
    }
    let is_check = |launch: &Launch| matches!(launch.kernel, Kernel::CheckIndex { .. });
    let safe_from = launches.iter().rposition(is_check).map_or(0, |last| last + 1);

    let mut assigner = Assigner {
        work,
        slots: Vec::new(),
        given_bytes: Vec::new(),
        slot_of: vec![None; work.tasks.len()],
        free: BTreeMap::new(),
        kept_back: Vec::new(),
        resting: VecDeque::new(),
        overlap,
    };
    for (number, task) in work.tasks.iter().enumerate() {
        if matches!(task.kind, Kind::Stored { .. }) {
            assigner.slot_of[number] = Some(assigner.slots.len());
            assigner.given_bytes.push(task.bytes());
            assigner.slots.push(Slot::Given { node: task.origin, overwritten: false });
        }
    }
    let mut strand = None;
    let mut writers = vec![None; work.tasks.len()];
    for (number, launch) in launches.iter_mut().enumerate() {
        if std::mem::replace(&mut strand, launch.strand) != launch.strand {
            assigner.enter(strand);
        }
        launch.outputs.iter().filter_map(task_of).for_each(|task| writers[task] = strand);
        let is_spent = |&task: &usize| {
            let is_ours = match work.tasks[task].kind {
                // A failed check must leave what was given as it was.
                Kind::Stored { reusable } => reusable && number >= safe_from,
                _ => true,
            };
            is_ours
                && readers[task].is_some_and(|[_, last]| last == number)
                && !work.is_output[task]
        };
        let mut spent: Vec<usize> = launch.reads().filter_map(task_of).filter(is_spent).collect();
        spent.sort_unstable();
        spent.dedup();
        // Other strands may still be reading what they all share.
        for shared in spent.extract_if(.., |task| strand.is_some() && writers[*task] != strand) {
            assigner.kept_back.push(assigner.slot(shared));
        }
        assigner.place(launch, number, spent, |task| readers[task] == Some([number; 2]));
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
    /// Unused slots that another strand may be using at the time.
    kept_back: Vec<usize>,
    /// Unused slots whose last reader may still be running, each with the number of that launch.
    resting: VecDeque<(usize, usize)>,
    overlap: Overlap,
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

    /// Whether a tensor of this size leaves its slot unused for a while.
    fn rests(&self, bytes: usize) -> bool {
        self.overlap == Overlap::Independent && bytes <= RESTS_UP_TO
    }

    fn release(&mut self, slot: usize) {
        self.free.entry(self.capacity(slot)).or_default().push(slot);
    }

    /// Goes on to the launches of another strand, or of none.
    fn enter(&mut self, strand: Option<usize>) {
        match strand {
            Some(0) => {}
            Some(_) => {
                self.kept_back.extend(std::mem::take(&mut self.free).into_values().flatten())
            }
            None => {
                std::mem::take(&mut self.kept_back).into_iter().for_each(|slot| self.release(slot))
            }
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
    fn place(
        &mut self,
        launch: &mut Launch,
        number: usize,
        mut spent: Vec<usize>,
        is_only_reader: impl Fn(usize) -> bool,
    ) {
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
            let need_not_wait =
                |input: usize| is_kept || is_only_reader(input) || !self.rests(bytes);
            let slot = match spent.iter().position(|input| fits(input) && need_not_wait(*input)) {
                Some(position) => self.slot(spent.remove(position)),
                None => self.unused(bytes, is_kept).unwrap_or_else(|| self.fresh(bytes)),
            };
            if let Slot::Given { overwritten, .. } = &mut self.slots[slot] {
                *overwritten = true;
            }
            self.slot_of[task] = Some(slot);
        }
        for task in spent {
            match self.rests(self.work.tasks[task].bytes()) {
                true => self.resting.push_back((self.slot(task), number)),
                false => self.release(self.slot(task)),
            }
        }
        while let Some(&(slot, since)) = self.resting.front()
            && since + REST <= number
        {
            self.resting.pop_front();
            self.release(slot);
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
