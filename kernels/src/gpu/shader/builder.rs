//! Writes shaders with ordinary operators and closures.

use super::{Binding, Memory, Shader, Statement};
use crate::gpu::{Dispatch, Word};
use crate::ir::{Builder, Instr, IntoVal, Ty, Val, Value};
use crate::{DType, Layout};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::array::from_fn;
use std::cell::{Cell, RefCell};

/// A dispatch under construction.
#[derive(Default)]
pub struct ShaderBuilder {
    pub values: Builder,
    shader: RefCell<Shader>,
    /// How many values have their statements.
    defined: Cell<usize>,
    slots: RefCell<Vec<usize>>,
    words: RefCell<Vec<Word>>,
    /// The parameters that hold a layout's strides and offset, so that equal layouts share addresses.
    layouts: RefCell<FxHashMap<(Layout, usize), u32>>,
}

/// A lane's mutable variable.
#[derive(Clone, Copy)]
pub struct Variable<'s> {
    shader: &'s ShaderBuilder,
    number: u32,
    ty: Ty,
}

impl<'s> Variable<'s> {
    pub fn get(self) -> Val<'s> {
        self.shader.result(self.ty, |value| Statement::Get(value, self.number))
    }

    pub fn set(self, value: Val<'s>) {
        self.shader.push(Statement::Set(self.number, value.value()));
    }
}

impl ShaderBuilder {
    pub fn finish(self, workgroup: u32, groups: usize) -> Dispatch {
        let words = self.words.into_inner();
        let values = self.values.finish_unpruned().instrs;
        let shader =
            Shader { workgroup, words: words.len() as u32, values, ..self.shader.into_inner() };
        Dispatch { shader, slots: self.slots.into_inner(), words, groups: groups as u32, rows: 1 }
    }

    /// Adds a statement, after those of the values made since the last one.
    fn push(&self, statement: Statement) {
        self.define_values();
        self.shader.borrow_mut().body.push(statement);
    }

    fn define_values(&self) {
        let values = self.defined.replace(self.values.len())..self.values.len();
        self.shader
            .borrow_mut()
            .body
            .extend(values.map(|index| Statement::Let(Value(index as u32))));
    }

    fn results(
        &self,
        ty: Ty,
        count: usize,
        statement: impl FnOnce(&[Value]) -> Statement,
    ) -> SmallVec<Val<'_>, 4> {
        self.define_values();
        let results: SmallVec<Val, 4> = (0..count).map(|_| self.values.load(ty.dtype())).collect();
        self.defined.set(self.values.len());
        self.push(statement(
            &results.iter().map(|result| result.value()).collect::<SmallVec<_, 4>>(),
        ));
        results
    }

    fn result(&self, ty: Ty, statement: impl FnOnce(Value) -> Statement) -> Val<'_> {
        self.results(ty, 1, |values| statement(values[0]))[0]
    }

    pub fn group(&self) -> Val<'_> {
        self.result(Ty::U32, Statement::Group)
    }

    pub fn lane(&self) -> Val<'_> {
        self.result(Ty::U32, Statement::Lane)
    }

    /// The lane's number in the whole dispatch, whose workgroups have `workgroup` lanes.
    pub fn global_lane(&self, workgroup: usize) -> Val<'_> {
        self.group() * self.constant(workgroup) + self.lane()
    }

    /// A number that is baked into the shader.
    pub fn constant(&self, number: usize) -> Val<'_> {
        self.values.bits(Ty::U32, number as u32 as u64)
    }

    /// A number that the dispatch passes in.
    pub fn parameter(&self, number: usize) -> Val<'_> {
        self.word(self.add_word(Word::Fixed(number as u32)), Ty::U32)
    }

    /// The same for part of something that may be asked for again, so that all uses share their
    /// arithmetic.
    pub(super) fn parameter_of(&self, whole: &Layout, part: usize, number: usize) -> Val<'_> {
        let mut known = self.layouts.borrow_mut();
        let word = known.entry((whole.clone(), part));
        self.word(*word.or_insert_with(|| self.add_word(Word::Fixed(number as u32))), Ty::U32)
    }

    /// The numbered scalar of the run.
    pub fn scalar(&self, number: usize, ty: Ty) -> Val<'_> {
        let known = self.words.borrow().iter().position(|&word| word == Word::Low(number));
        let first = known.map(|first| first as u32).unwrap_or_else(|| {
            let first = self.add_word(Word::Low(number));
            if ty.is_wide() {
                self.add_word(Word::High(number));
            }
            first
        });
        self.word(first, ty)
    }

    fn add_word(&self, word: Word) -> u32 {
        self.words.borrow_mut().push(word);
        self.words.borrow().len() as u32 - 1
    }

    fn word(&self, number: u32, ty: Ty) -> Val<'_> {
        self.values.push(Instr::Scalar(number), ty)
    }

    pub fn variable<'s>(&'s self, initial: Val<'s>) -> Variable<'s> {
        let number = self.shader.borrow().variables.len() as u32;
        self.shader.borrow_mut().variables.push(initial.ty());
        let variable = Variable { shader: self, number, ty: initial.ty() };
        variable.set(initial);
        variable
    }

    pub fn shared(&self, ty: Ty, length: usize) -> Memory {
        let shared = &mut self.shader.borrow_mut().shared;
        shared.push((ty, length as u32));
        Memory::Shared(shared.len() as u32 - 1)
    }

    pub fn buffer(&self, slot: usize, dtype: DType) -> Memory {
        let (mut slots, mut shader) = (self.slots.borrow_mut(), self.shader.borrow_mut());
        let number = slots.iter().position(|&known| known == slot).unwrap_or_else(|| {
            slots.push(slot);
            shader.buffers.push(Binding {
                dtypes: SmallVec::new(),
                is_written: false,
                is_vector: false,
            });
            slots.len() - 1
        });
        if !shader.buffers[number].dtypes.contains(&dtype) {
            shader.buffers[number].dtypes.push(dtype);
        }
        Memory::Buffer(number as u32, dtype)
    }

    /// Notes an access, and gives the type of its values.
    fn access(&self, memory: Memory, count: usize, is_store: bool) -> Ty {
        let mut shader = self.shader.borrow_mut();
        match memory {
            Memory::Shared(number) => shader.shared[number as usize].0,
            Memory::Buffer(number, dtype) => {
                shader.buffers[number as usize].is_written |= is_store;
                shader.buffers[number as usize].is_vector |= count > 1;
                dtype.ty()
            }
        }
    }

    pub fn load<'s>(
        &'s self,
        memory: Memory,
        index: Val<'s>,
        count: usize,
    ) -> SmallVec<Val<'s>, 4> {
        let ty = self.access(memory, count, false);
        self.results(ty, count, |values| Statement::Load(memory, index.value(), values.into()))
    }

    pub fn store(&self, memory: Memory, index: Val<'_>, values: &[Val<'_>]) {
        self.access(memory, values.len(), true);
        self.push(Statement::Store(
            memory,
            index.value(),
            values.iter().map(|v| v.value()).collect(),
        ));
    }

    pub fn shuffle<'s>(&'s self, value: Val<'s>, mask: u32) -> Val<'s> {
        self.result(value.ty(), |result| Statement::Shuffle(result, value.value(), mask))
    }

    pub fn load_fragments(
        &self,
        memory: Memory,
        index: Val<'_>,
        transposes: bool,
    ) -> SmallVec<Val<'_>, 4> {
        self.results(Ty::U32, 4, |fragments| Statement::LoadFragments {
            memory,
            index: index.value(),
            transposes,
            fragments: from_fn(|n| fragments[n]),
        })
    }

    pub fn multiply_fragments(
        &self,
        dtype: DType,
        factors: &[Val<'_>],
        addends: &[Val<'_>],
    ) -> SmallVec<Val<'_>, 4> {
        self.results(Ty::F32, 4, |sums| Statement::MultiplyFragments {
            dtype,
            factors: from_fn(|n| factors[n].value()),
            addends: from_fn(|n| addends[n].value()),
            sums: from_fn(|n| sums[n]),
        })
    }

    /// See [`Shader::is_roomy`].
    pub fn take_room(&self) {
        self.shader.borrow_mut().is_roomy = true;
    }

    pub fn barrier(&self) {
        self.push(Statement::Barrier);
    }

    pub fn buffer_barrier(&self) {
        self.push(Statement::BufferBarrier);
    }

    fn block(&self, opening: Statement, body: impl FnOnce()) {
        self.push(opening);
        self.values.scoped(body);
        self.push(Statement::End);
    }

    pub fn when(&self, condition: Val<'_>, body: impl FnOnce()) {
        self.block(Statement::If(condition.value()), body);
    }

    /// Runs `body` for `start`, `start + step`, … below `end`.
    ///
    /// Mesa's software driver ends a lane's loops after 65,535 rounds in all, so algorithms stay
    /// well below that.
    pub fn repeat<'s>(
        &'s self,
        start: Val<'s>,
        end: Val<'s>,
        step: impl IntoVal<'s>,
        body: impl FnOnce(Val<'s>),
    ) {
        let (counter, index) = (self.variable(start), Cell::new(start));
        let is_below_end = || {
            index.set(counter.get());
            index.get().lt(end)
        };
        self.repeat_while(is_below_end, || {
            body(index.get());
            counter.set(index.get() + step);
        });
    }

    /// As [`repeat`](Self::repeat), with what `read` gives for a round loaded during the round before.
    /// It is also asked for rounds past the end.
    pub fn repeat_ahead<'s>(
        &'s self,
        [start, end, step]: [Val<'s>; 3],
        read: impl Fn(Val<'s>) -> Vec<Val<'s>>,
        body: impl FnOnce(Val<'s>, Vec<Val<'s>>),
    ) {
        let ahead: Vec<Variable> =
            read(start).into_iter().map(|first| self.variable(first)).collect();
        self.repeat(start, end, step, |index| {
            let present = ahead.iter().map(|value| value.get()).collect();
            ahead.iter().zip(read(index + step)).for_each(|(value, next)| value.set(next));
            body(index, present);
        });
    }

    pub fn repeat_while<'s>(&'s self, goes_on: impl FnOnce() -> Val<'s>, body: impl FnOnce()) {
        self.block(Statement::Loop, || {
            self.push(Statement::While(goes_on().value()));
            body();
        });
    }
}
