//! Gives each tensor that reaches memory a slot, reusing those that nothing will read again.

use crate::waits::Waits;
use crate::work::Work;
use crate::{Kind, Slot};
use fusegrad_kernels::{Kernel, Launch, Operand, Place};
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// A tensor of at least this size may take a slot of another. Between smaller ones, that would save
/// little.
const SHARED_FROM: usize = 16 << 10;

/// A tensor that is read more launches later than this would keep a much larger slot from those that need it.
const SHORT_LIFE: usize = 8;

/// Where independent launches overlap, one that takes a slot has to wait for its earlier readers. That
/// is avoided for slots up to this size. A larger tensor keeps the device busy by itself.
const OVERLAPS_UP_TO: usize = 4 << 20;

/// Rewrites the launches from task numbers to slots. Gives the slots, and that of each output.
pub fn assign(
    work: &Work,
    launches: &mut [Launch],
    waits: Option<Waits>,
) -> (Vec<Slot>, Vec<usize>) {
    let mut readers = vec![SmallVec::<usize, 2>::new(); work.tasks.len()];
    for (number, launch) in launches.iter().enumerate() {
        launch.reads().filter_map(task_of).for_each(|task| readers[task].push(number));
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
        readers: &readers,
        waits,
    };
    for (number, task) in work.tasks.iter().enumerate() {
        if matches!(task.kind, Kind::Stored { .. }) {
            assigner.slot_of[number] = Some(assigner.slots.len());
            assigner.given_bytes.push(task.bytes());
            assigner.slots.push(Slot::Given { node: task.origin, overwritten: false });
        }
    }
    // What several strands write cannot take a slot that one of them is still using.
    let mut first_strands = vec![None; work.tasks.len()];
    for launch in launches.iter().filter(|launch| launch.strand.is_some()) {
        for task in launch.outputs.iter().filter_map(task_of) {
            let is_joint = *first_strands[task].get_or_insert(launch.strand) != launch.strand;
            if is_joint && assigner.slot_of[task].is_none() {
                assigner.slot_of[task] = Some(assigner.fresh(work.tasks[task].bytes()));
            }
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
            is_ours && readers[task].last() == Some(&number) && !work.is_output[task]
        };
        let mut spent: Vec<usize> = launch.reads().filter_map(task_of).filter(is_spent).collect();
        spent.sort_unstable();
        spent.dedup();
        // Other strands may still be reading what they all share.
        let is_shared = |task: &mut usize| strand.is_some() && writers[*task] != strand;
        assigner.kept_back.extend(spent.extract_if(.., is_shared));
        assigner.place(launch, number, spent);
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
    /// The spent tasks whose slots are unused, by the slots' size in bytes, the latest last.
    free: BTreeMap<usize, Vec<usize>>,
    /// Spent tasks whose slots another strand may be using at the time.
    kept_back: Vec<usize>,
    /// The launches that read each task.
    readers: &'w [SmallVec<usize, 2>],
    waits: Option<Waits>,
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

    /// Whether taking a spent task's slot would make the launch wait for one that it could run beside.
    fn delays(&self, task: usize, launch: usize) -> bool {
        let overlaps = |waits: &Waits| waits.overlaps(launch, &self.readers[task]);
        self.work.tasks[task].bytes() <= OVERLAPS_UP_TO && self.waits.as_ref().is_some_and(overlaps)
    }

    fn release(&mut self, task: usize) {
        self.free.entry(self.capacity(self.slot(task))).or_default().push(task);
    }

    /// Goes on to the launches of another strand, or of none.
    fn enter(&mut self, strand: Option<usize>) {
        match strand {
            Some(0) => {}
            Some(_) => {
                self.kept_back.extend(std::mem::take(&mut self.free).into_values().flatten())
            }
            None => {
                std::mem::take(&mut self.kept_back).into_iter().for_each(|task| self.release(task))
            }
        }
    }

    /// The smallest unused slot that is large enough, or else the largest that can grow. A result that
    /// outlives the plan takes no more than it needs.
    fn unused(&mut self, task: usize, launch: usize) -> Option<usize> {
        let bytes = self.work.tasks[task].bytes();
        let most = match self.readers[task].last() {
            _ if bytes < SHARED_FROM || self.work.is_output[task] => bytes,
            Some(last) if last - launch > SHORT_LIFE => bytes.saturating_mul(2),
            _ => usize::MAX,
        };
        let smaller = self.free.range(SHARED_FROM.min(bytes)..bytes).rev();
        let (size, position) = self.free.range(bytes..=most).chain(smaller).find_map(|entry| {
            let (&size, tasks) = entry;
            let fits = |task: usize| size >= bytes || self.slot(task) >= self.given_bytes.len();
            Some((size, tasks.iter().rposition(|&task| fits(task) && !self.delays(task, launch))?))
        })?;
        let task = self.free.get_mut(&size)?.remove(position);
        let slot = self.slot(task);
        if size < bytes {
            self.slots[slot] = Slot::Fresh { bytes };
        }
        Some(slot)
    }

    /// Places a launch's outputs. `spent` are the tensors that it is the last to read.
    fn place(&mut self, launch: &mut Launch, number: usize, mut spent: Vec<usize>) {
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
                    && (is_kept || !self.delays(input, number))
            };
            let slot = match spent.iter().position(fits) {
                Some(position) => self.slot(spent.remove(position)),
                None => self.unused(task, number).unwrap_or_else(|| self.fresh(bytes)),
            };
            if let Slot::Given { overwritten, .. } = &mut self.slots[slot] {
                *overwritten = true;
            }
            self.slot_of[task] = Some(slot);
        }
        spent.into_iter().for_each(|task| self.release(task));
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
