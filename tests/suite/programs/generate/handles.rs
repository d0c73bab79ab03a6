//! When tensors are held, read and dropped, which decides what is stored and what is overwritten.

use super::*;

impl Generator<'_> {
    /// Takes a tensor from the pool. Its handle may live on.
    pub(super) fn retire(&mut self, nth: usize) {
        let x = self.pool.remove(nth);
        self.held.extend(self.habits.one_in(5).then_some(x));
    }

    /// Drops what nothing refers to any more, as the end of a statement in Rust would.
    pub(super) fn drop_temporaries(&mut self) {
        let tensors = self.pool.iter().chain(&self.held).map(|x| x.name);
        let mut unused = self.model.live.clone();
        let lasting = self.lasting.iter().map(|lasting| lasting.name);
        let optimizer = self.optimizer.iter().map(|optimizer| optimizer.0);
        for name in tensors.chain(lasting).chain(optimizer).chain(self.kept.iter().copied()) {
            unused.remove(&name);
        }
        for name in unused {
            self.emit(Action::Drop, vec![name]);
        }
    }

    pub(super) fn check(&mut self, mut names: Vec<Name>) {
        self.habits.shuffle(&mut names);
        if !names.is_empty() {
            self.emit(Action::Check, names);
        }
    }

    /// Reads the tensors in any order and in groups, and drops each group after it.
    pub(super) fn check_and_drop(&mut self, mut tensors: Vec<Var>) {
        self.habits.shuffle(&mut tensors);
        let rest = self.held.len();
        self.held.extend(tensors);
        while self.held.len() > rest {
            self.drop_temporaries();
            let first = match self.habits.one_in(3) {
                true => rest + self.habits.below(self.held.len() - rest),
                false => rest,
            };
            let names = self.held.drain(first..).map(|x| x.name).collect();
            self.check(names);
        }
    }
}
