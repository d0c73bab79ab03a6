//! A user's own kernel, once its description has been checked against its shader.

use super::{Binding, BindingType, Resolved};
use crate::DType;
use rustc_hash::FxHashMap;

/// A registered WGSL kernel.
#[derive(Debug, PartialEq)]
pub struct CustomKernel {
    /// Its description.
    pub resolved: Resolved,
    /// Its WGSL.
    pub source: String,
    /// What that says about its buffers.
    pub interface: Interface,
}

/// What a shader's entry point takes.
#[derive(Debug, PartialEq)]
pub struct Interface {
    /// By binding index. An optional binding may be missing.
    pub declarations: FxHashMap<u32, Declaration>,
    /// The bytes of workgroup memory that it uses.
    pub shared_memory: u32,
}

/// How a shader declares a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Declaration {
    /// Whether the entry point touches it.
    pub is_used: bool,
    /// Whether it asks for its `arrayLength`.
    pub is_measured: bool,
    /// The type of all its numbers, unless they are atomic or in a struct.
    pub dtype: Option<DType>,
    /// The smallest buffer that fits.
    pub least_bytes: usize,
    /// The bytes of an element, if it is an array without a length.
    pub stride: Option<usize>,
}

impl CustomKernel {
    /// The shader's bindings of one type, by index. A launch's inputs and outputs are in this order.
    pub fn bindings(&self, ty: BindingType) -> impl Iterator<Item = (&Binding, Declaration)> {
        let of_type = self.resolved.bindings.iter().filter(move |binding| binding.ty == ty);
        of_type.filter_map(|binding| {
            Some((binding, *self.interface.declarations.get(&binding.index)?))
        })
    }
}

/// What a launch of a custom kernel passes as its scalars, so that none of it is part of a plan.
#[derive(Debug)]
pub struct Arguments {
    /// The workgroups along x, y and z.
    pub workgroups: [u32; 3],
    /// The offset and the size in bytes of each output. They share the launch's one output buffer.
    pub outputs: Vec<[u64; 2]>,
    /// The contents of the uniform.
    pub uniform: Vec<u8>,
}

impl Arguments {
    /// Outputs start at multiples of this, which no device's alignment of bindings exceeds.
    pub const ALIGNMENT: usize = 256;

    /// As scalars.
    pub fn encode(&self) -> impl Iterator<Item = u64> {
        let uniform = self.uniform.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        let outputs = self.outputs.iter().flatten().copied();
        self.workgroups.into_iter().map(u64::from).chain(outputs).chain(uniform)
    }

    /// The reverse of [`encode`](Self::encode), for a kernel with so many outputs.
    pub fn decode(scalars: &[u64], outputs: usize) -> Self {
        let (outputs, uniform) = scalars[3..].split_at(2 * outputs);
        Self {
            workgroups: std::array::from_fn(|axis| scalars[axis] as u32),
            outputs: outputs.as_chunks().0.to_vec(),
            uniform: bytemuck::cast_slice(uniform).to_vec(),
        }
    }
}
