//! Orders a program's instructions: first so that few values are live at once, then so that
//! independent work fills the waits of each dependency chain.

use crate::cpu::routine::Read;
use crate::cpu::routine::stage::{Stage, stages};
use crate::ir::{Binary, Instr, Program, Unary, Value};
use smallvec::SmallVec;
use std::collections::BTreeSet;

/// Up to this many instructions, the processor overlaps one pass with the next by itself.
const OVERLAP_LENGTH: usize = 32;
/// Work moves ahead only while a vector's values fill fewer registers than this. Interleaved, that
/// is more than there are, but a spill measures cheaper than a wait.
const OVERLAP_PRESSURE: usize = 14;
/// How many runnable instructions are considered for each place, which keeps the time linear.
const OVERLAP_CANDIDATES: usize = 16;

/// A program that has no unused instructions, with the order to run it in.
pub struct Schedule {
    pub program: Program,
    pub order: Vec<Value>,
    /// How many instructions and outputs read each value.
    pub uses: Vec<usize>,
    /// The registers that one vector's values fill at once, in the order that needs fewest.
    pub pressure: usize,
}

impl Schedule {
    pub fn new(program: Program, reads: &[Read]) -> Self {
        let dependencies = Dependencies::new(&program, reads);
        let mut frugal = Scheduler::new(&dependencies);
        for &(output, _) in &program.outputs {
            frugal.demand(output);
        }
        let Scheduler { mut order, pressure, .. } = frugal;
        if order.len() > OVERLAP_LENGTH {
            let mut overlapped = Scheduler::new(&dependencies);
            overlapped.overlap(&program, &order);
            order = overlapped.order;
        }

        let values = (0..program.instrs.len() as u32).map(Value);
        let hoisted = values.filter(|value| dependencies.is_hoisted[value.index()]);
        let order = hoisted.chain(order).collect();
        Self { program, order, pressure, uses: dependencies.uses }
    }
}

/// Roughly the cycles until the result is there, and those that four vectors keep the ports busy.
fn timing(instr: Instr) -> (usize, usize) {
    match instr {
        Instr::Binary(Binary::Div | Binary::Quotient, ..) | Instr::Unary(Unary::Sqrt, _) => (16, 2),
        Instr::Binary(Binary::Mul, ..) | Instr::MulAdd(..) => (4, 2),
        Instr::Binary(Binary::Add | Binary::Sub, ..) => (3, 1),
        Instr::Bitcast(_) => (0, 0),
        _ => (1, 1),
    }
}

/// How the values of the column loop depend on each other.
struct Dependencies {
    is_hoisted: Vec<bool>,
    /// The distinct operands of each value, the deepest last.
    operands: Vec<SmallVec<Value, 3>>,
    users: Vec<SmallVec<Value, 4>>,
    uses: Vec<usize>,
    /// The registers that each value takes.
    sizes: Vec<usize>,
}

impl Dependencies {
    fn new(program: &Program, reads: &[Read]) -> Self {
        let is_hoisted: Vec<bool> =
            stages(program, reads).iter().map(|&stage| stage != Stage::Column).collect();
        let count = is_hoisted.len();
        let mut operands = Vec::with_capacity(count);
        let mut users = vec![SmallVec::new(); count];
        let mut depths = vec![0; count];
        for (index, (instr, _)) in program.instrs.iter().enumerate() {
            let mut varying = instr.operands();
            varying.retain(|operand| !is_hoisted[operand.index()]);
            varying.sort_unstable_by_key(|operand| (depths[operand.index()], *operand));
            varying.dedup();
            depths[index] = varying.last().map_or(0, |deepest| depths[deepest.index()] + 1);
            varying.iter().for_each(|operand| users[operand.index()].push(Value(index as u32)));
            operands.push(varying);
        }
        let mut uses: Vec<usize> = users.iter().map(SmallVec::len).collect();
        program.outputs.iter().for_each(|(value, _)| uses[value.index()] += 1);
        let sizes = program.instrs.iter().map(|(_, ty)| if ty.is_wide() { 2 } else { 1 }).collect();
        Self { is_hoisted, operands, users, uses, sizes }
    }
}

/// An order under construction.
struct Scheduler<'a> {
    dependencies: &'a Dependencies,
    uses_left: Vec<usize>,
    is_placed: Vec<bool>,
    order: Vec<Value>,
    live: usize,
    pressure: usize,
}

impl<'a> Scheduler<'a> {
    fn new(dependencies: &'a Dependencies) -> Self {
        let (uses_left, is_placed) = (dependencies.uses.clone(), dependencies.is_hoisted.clone());
        Self { dependencies, uses_left, is_placed, order: Vec::new(), live: 0, pressure: 0 }
    }

    /// Places `root` and all that it needs, the deepest operand first, and on the way whatever
    /// costs no register.
    fn demand(&mut self, root: Value) {
        let mut stack = vec![root];
        let mut candidates = Vec::new();
        while let Some(&value) = stack.last() {
            let mut operands = self.operands(value).iter().rev();
            if let Some(&missing) = operands.find(|operand| !self.is_placed[operand.index()]) {
                stack.push(missing);
                continue;
            }
            candidates.extend(stack.pop());
            while let Some(next) = candidates.pop() {
                if self.can_run(next) && (next == value || self.frees_a_register(next)) {
                    self.place(next);
                    candidates.extend(self.users(next));
                    let nearly_dead =
                        self.operands(next).iter().filter(|it| self.uses_left[it.index()] == 1);
                    candidates.extend(nearly_dead.flat_map(|&operand| self.users(operand)));
                }
            }
        }
    }

    /// Follows `base`, but where its next instruction would wait, takes a later one that would not.
    fn overlap(&mut self, program: &Program, base: &[Value]) {
        let mut ranks = vec![0; program.instrs.len()];
        base.iter().enumerate().for_each(|(rank, value)| ranks[value.index()] = rank);
        let mut runnable: BTreeSet<usize> =
            (0..base.len()).filter(|&rank| self.can_run(base[rank])).collect();
        let mut done_at = vec![0; program.instrs.len()];
        let mut now = 0;
        while let Some(&first) = runnable.first() {
            let start = |value| {
                self.operands(value).iter().map(|it| done_at[it.index()]).fold(now, usize::max)
            };
            let is_affordable =
                |&value: &Value| self.live < OVERLAP_PRESSURE || self.frees_a_register(value);
            let later = runnable.iter().skip(1).take(OVERLAP_CANDIDATES).map(|&rank| base[rank]);
            let sooner = |best, other| if start(other) < start(best) { other } else { best };
            let next = later.filter(is_affordable).fold(base[first], sooner);

            let (latency, busy) = timing(program.instrs[next.index()].0);
            (done_at[next.index()], now) = (start(next) + latency, start(next) + busy);
            self.place(next);
            runnable.remove(&ranks[next.index()]);
            let unblocked = self.users(next).iter().filter(|&&user| self.can_run(user));
            runnable.extend(unblocked.map(|user| ranks[user.index()]));
        }
    }

    fn operands(&self, value: Value) -> &'a [Value] {
        &self.dependencies.operands[value.index()]
    }

    fn users(&self, value: Value) -> &'a [Value] {
        &self.dependencies.users[value.index()]
    }

    fn can_run(&self, value: Value) -> bool {
        let is_placed = |value: &Value| self.is_placed[value.index()];
        !is_placed(&value) && self.operands(value).iter().all(is_placed)
    }

    fn frees_a_register(&self, value: Value) -> bool {
        self.operands(value).iter().any(|operand| self.uses_left[operand.index()] == 1)
    }

    fn place(&mut self, value: Value) {
        let sizes = &self.dependencies.sizes;
        self.is_placed[value.index()] = true;
        self.order.push(value);
        for operand in self.operands(value) {
            self.uses_left[operand.index()] -= 1;
            if self.uses_left[operand.index()] == 0 {
                self.live -= sizes[operand.index()];
            }
        }
        self.live += sizes[value.index()];
        self.pressure = self.pressure.max(self.live);
    }
}
