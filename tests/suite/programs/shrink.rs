//! Cuts a failing program down, for as long as it fails.

use super::model::Model;
use super::program::{Action, Name, Op, Statement};
use super::run::run;
use crate::harness::*;
use std::collections::BTreeSet;

pub struct Failing {
    pub statements: Vec<Statement>,
    pub error: anyhow::Error,
    model: Model,
    level: FusionLevel,
}

/// A way to make a statement simpler. All keep the shapes and types that later ops see.
#[derive(Clone, Copy)]
enum Edit {
    /// It goes, with all that needs it.
    Remove,
    /// One of its operands stands in for it.
    Bypass(usize),
    /// Its values are uploaded instead.
    Upload,
    /// It does without one of its operands.
    Omit(usize),
}

impl Failing {
    /// `None` unless the model takes the program, and it fails on a fresh device.
    pub fn of(statements: Vec<Statement>, level: FusionLevel) -> Option<Self> {
        let device = device_at(level);
        let model = Model::of(&statements, &device)?;
        let error = run(&statements, &model, &device).err()?;
        Some(Self { statements, error, model, level })
    }

    /// Makes edits until none leaves it failing, or so many have been tried.
    pub fn shrunk(mut self, mut attempts: usize) -> Self {
        loop {
            let before = self.size();
            // A cache goes wrong between rounds that are alike, so those are edited together first.
            for in_all_rounds in [true, false] {
                let names: Vec<Name> = self.statements.iter().map(|line| line.name).collect();
                for &name in names.iter().rev() {
                    let candidates = self.candidates(name, in_all_rounds).into_iter();
                    let mut tried = candidates.take(attempts).inspect(|_| attempts -= 1);
                    if let Some(simpler) = tried.find_map(|edited| Self::of(edited, self.level)) {
                        self = simpler;
                    }
                }
            }
            if self.size() == before {
                return self;
            }
        }
    }

    /// Every edit lessens it.
    fn size(&self) -> usize {
        self.statements.iter().map(|line| 1 + line.operands.len()).sum()
    }

    fn candidates(&self, name: Name, in_all_rounds: bool) -> Vec<Vec<Statement>> {
        let Some(line) = self.statements.iter().find(|line| line.name == name) else {
            return Vec::new();
        };
        let is_target =
            |other: &&Statement| other.name == name || in_all_rounds && other.repeats(line);
        let targets: Vec<Name> = self.statements.iter().filter(is_target).map(|x| x.name).collect();
        if in_all_rounds && targets.len() == 1 {
            return Vec::new();
        }
        let operands = 0..line.operands.len();
        let edits = [Edit::Remove].into_iter().chain(operands.clone().map(Edit::Bypass));
        let edits = edits.chain([Edit::Upload]).chain(operands.map(Edit::Omit));
        let apply = |edit| {
            let mut statements = self.statements.clone();
            targets.iter().rev().try_for_each(|&name| self.edit(&mut statements, name, edit))?;
            Some(statements)
        };
        edits.filter_map(apply).collect()
    }

    /// `None` if the edit does not apply.
    fn edit(&self, statements: &mut Vec<Statement>, name: Name, edit: Edit) -> Option<()> {
        let line = statements.iter_mut().find(|line| line.name == name)?;
        let array = |name| Some(&self.model.values.get(&name)?.array);
        match edit {
            Edit::Remove => remove(statements, name),
            Edit::Bypass(nth) => {
                let operand =
                    *line.operands.get(nth).filter(|_| !matches!(line.action, Action::Track))?;
                let (result, other) = (array(name)?, array(operand)?);
                let is_alike = (&result.shape, result.dtype) == (&other.shape, other.dtype);
                let takes_any = |line: &Statement| {
                    matches!(line.action, Action::Check | Action::Drop | Action::Backward)
                        || !line.operands.contains(&name)
                };
                (is_alike || statements.iter().all(takes_any))
                    .then(|| bypass(statements, name, operand))?;
            }
            Edit::Upload => {
                let array = array(name).filter(|_| !line.operands.is_empty())?;
                line.action = Action::Op(Op::data(array.values(), &array.shape, array.dtype));
                line.operands.clear();
            }
            Edit::Omit(nth) => {
                let is_optional = is_list(line) && line.operands.len() > nth.max(1);
                is_optional.then(|| line.operands.remove(nth))?;
            }
        }
        Some(())
    }
}

/// Whether it takes any number of operands, each by itself.
fn is_list(line: &Statement) -> bool {
    matches!(line.action, Action::Check | Action::Optimizer(_))
}

fn remove(statements: &mut Vec<Statement>, name: Name) {
    let mut gone = BTreeSet::from([name]);
    statements.retain_mut(|line| {
        let count = line.operands.len();
        line.operands.retain(|operand| !gone.contains(operand));
        if line.operands.len() < if is_list(line) { 1 } else { count } {
            gone.insert(line.name);
        }
        !gone.contains(&line.name)
    });
}

fn bypass(statements: &mut Vec<Statement>, name: Name, operand: Name) {
    let drops_it =
        |line: &Statement| matches!(line.action, Action::Drop) && line.operands == [operand];
    statements.retain(|line| line.name != name && !drops_it(line));
    let uses = statements.iter_mut().flat_map(|line| &mut line.operands);
    uses.filter(|used| **used == name).for_each(|used| *used = operand);
}
