//! The shader IR: the scalar IR with memory, control flow and cooperation between lanes around it.

mod builder;
mod operands;

pub(super) use builder::{ShaderBuilder, Variable};
pub(super) use operands::{Lanes, is_vectorizable};

use crate::DType;
use crate::ir::{Instr, Ty, Value};
use smallvec::SmallVec;

/// What each lane of each workgroup does. Both are numbered along one axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shader {
    /// The lanes in a workgroup.
    pub workgroup: u32,
    /// The buffers, no two of which are the same memory.
    pub buffers: Vec<Binding>,
    /// The arrays that a workgroup shares, with their lengths. They start with arbitrary contents.
    pub shared: Vec<(Ty, u32)>,
    /// A lane's variables. Each is set before it is read.
    pub variables: Vec<Ty>,
    /// How many 32-bit parameters there are.
    pub words: u32,
    /// Whether it gains more from all of a multiprocessor's registers than from sharing it.
    pub is_roomy: bool,
    /// The values. Here `Load` stands for the result of a statement, `Scalar` for the parameter of
    /// that number (and the next, for 64 bits), and `Div` also divides `U32`. There is no `Reduce`.
    pub values: Vec<(Instr, Ty)>,
    /// The statements. A value is visible to the end of the block that defines it.
    pub body: Vec<Statement>,
}

/// How a shader uses one buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    /// The types that it is accessed as, which have one size unless halves are read in pairs.
    pub dtypes: SmallVec<DType, 2>,
    /// Whether it is stored to.
    pub is_written: bool,
    /// Whether some access takes four elements. If so, every store does.
    pub is_vector: bool,
}

/// Something to load from or store to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The numbered buffer, as elements of this type, which widen and narrow as in a program.
    Buffer(u32, DType),
    /// The numbered shared array.
    Shared(u32),
}

/// One step of a shader.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Computes the value's instruction.
    Let(Value),
    /// Defines the value as the workgroup's number.
    Group(Value),
    /// Defines the value as the lane's number in its workgroup.
    Lane(Value),
    /// Defines the values as consecutive elements from a `U32` index, which is a multiple of their
    /// number. That is 1 or 4, or in a shared array also 2.
    Load(Memory, Value, SmallVec<Value, 4>),
    /// The reverse of `Load`.
    Store(Memory, Value, SmallVec<Value, 4>),
    /// Defines the value as what the numbered variable holds.
    Get(Value, u32),
    /// Sets the numbered variable.
    Set(u32, Value),
    /// Defines the first value as the second, of 32 bits, in the lane whose number differs by XOR
    /// with the mask. Every lane of the workgroup takes part.
    Shuffle(Value, Value, u32),
    /// A subgroup loads four fragments: matrices of 8 by 8 halves. Lane `8f + r` gives the index of row
    /// `r` of fragment `f`, and lane `4r + c` gets columns `2c` and `2c + 1` of row `r` of each, as a `U32`.
    LoadFragments {
        /// A shared array of `U32`.
        memory: Memory,
        /// A multiple of 4.
        index: Value,
        /// Whether each fragment is transposed on its way.
        transposes: bool,
        /// The values defined.
        fragments: [Value; 4],
    },
    /// A subgroup adds the product of matrices of 16 by 16 and 16 by 8 halves to `F32` sums.
    MultiplyFragments {
        /// The type of the halves.
        dtype: DType,
        /// The left one's fragments, column by column, and then the right one's, each transposed.
        factors: [Value; 6],
        /// Lane `4r + c` has columns `2c` and `2c + 1` of row `r`, and then those of row `r + 8`.
        addends: [Value; 4],
        /// The values defined, laid out as the addends.
        sums: [Value; 4],
    },
    /// Opens a block that runs if the value is true.
    If(Value),
    /// Opens a block that repeats.
    Loop,
    /// Leaves the loop, directly in which it stands, unless the value is true.
    While(Value),
    /// Closes the innermost block.
    End,
    /// Waits for the whole workgroup, and orders its accesses to shared arrays.
    Barrier,
    /// The same for accesses to buffers.
    BufferBarrier,
}

impl Shader {
    /// What the weights of a device's compiled shaders may add up to.
    pub const CACHE_CAPACITY: usize = 1 << 20;

    /// Its weight in that cache: its values, but that even a small one takes room.
    pub fn cache_weight(&self) -> usize {
        self.values.len().max(512)
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> Ty {
        self.values[value.index()].1
    }

    /// The instruction of `value`.
    pub fn instr(&self, value: Value) -> Instr {
        self.values[value.index()].0
    }
}
