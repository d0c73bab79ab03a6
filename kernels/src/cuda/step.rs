//! A compiled dispatch with its arguments.

use super::call::Call;
use super::module::Function;
use crate::gpu::{Dispatch, Word};
use crate::ptx::Arguments;
use cudarc::driver::sys;
use std::ptr::null_mut;

pub struct Step {
    pub call: Call,
    /// It keeps the call's function loaded.
    _function: Function,
    /// The slot of each buffer, and whether it is written.
    pub slots: Vec<(usize, bool)>,
    /// Where the run's scalars go in the arguments.
    scalars: Vec<(usize, Word)>,
}

impl Step {
    pub fn new(dispatch: &Dispatch, function: Function) -> Self {
        let Dispatch { shader, slots, words, groups, .. } = dispatch;
        let layout = Arguments::of(shader);
        let (mut arguments, mut scalars) = (vec![0; layout.length], Vec::new());
        for (position, &word) in (layout.words..).zip(words) {
            match word {
                Word::Fixed(bits) => arguments[position] = bits,
                _ => scalars.push((position, word)),
            }
        }
        let slots =
            slots.iter().zip(&shader.buffers).map(|(&slot, b)| (slot, b.is_written)).collect();
        let call = Call {
            function: function.handle,
            groups: *groups,
            workgroup: shader.workgroup,
            arguments: arguments.into(),
        };
        Self { call, _function: function, slots, scalars }
    }

    /// Takes a run's address of each slot, and its scalars. Tells whether that changed anything.
    pub fn bind(&mut self, addresses: &[u64], scalars: &[u64]) -> bool {
        let halves =
            |&(slot, _): &(usize, bool)| [0, 32].map(|shift| (addresses[slot] >> shift) as u32);
        let buffers = self.slots.iter().flat_map(halves).enumerate();
        let scalars = self.scalars.iter().map(|&(position, word)| (position, word.bits(scalars)));
        let mut has_changed = false;
        for (position, bits) in buffers.chain(scalars) {
            has_changed |= std::mem::replace(&mut self.call.arguments[position], bits) != bits;
        }
        has_changed
    }

    /// Calls `f` with the step as the driver describes a kernel; its pointers last for that call.
    pub fn describe<T>(&self, f: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut parameters = [self.call.arguments.as_ptr().cast_mut().cast()];
        f(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.call.function.0,
            gridDimX: self.call.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.call.workgroup,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: parameters.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }
}
