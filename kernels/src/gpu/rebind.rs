//! A fixed order of bindings, for shaders that others will run.

use super::shader::{Binding, Memory, Statement};
use super::{Dispatch, Shader};
use crate::DType;
use crate::ir::{Instr, Ty, Value};

impl Dispatch {
    /// The shader with the buffers of `order`: their slots, and whether each is bound for writing.
    /// They include all of its own.
    pub fn rebound(&self, order: &[(usize, bool)]) -> Shader {
        let mut shader = Shader { buffers: Vec::new(), ..self.shader.clone() };
        for statement in &mut shader.body {
            if let Statement::Load(Memory::Buffer(number, _), ..)
            | Statement::Store(Memory::Buffer(number, _), ..) = statement
            {
                let position =
                    order.iter().position(|entry| entry.0 == self.slots[*number as usize]);
                *number = position.expect("the order has every slot") as u32;
            }
        }
        for &(slot, is_written) in order {
            match self.slots.iter().position(|&own| own == slot) {
                Some(own) => {
                    shader.buffers.push(Binding { is_written, ..self.shader.buffers[own].clone() })
                }
                None => shader.add_idle_buffer(is_written),
            }
        }
        shader
    }
}

impl Shader {
    /// An automatic layout leaves out what a shader never mentions, so this reads one element.
    fn add_idle_buffer(&mut self, is_written: bool) {
        let memory = Memory::Buffer(self.buffers.len() as u32, DType::F32);
        self.buffers.push(Binding { dtypes: [DType::F32].into(), is_written, is_vector: false });
        let [index, element] = [0, 1].map(|next| Value(self.values.len() as u32 + next));
        self.values.extend([(Instr::Const(0), Ty::U32), (Instr::Load(0), Ty::F32)]);
        self.body.extend([Statement::Let(index), Statement::Load(memory, index, [element].into())]);
    }
}
