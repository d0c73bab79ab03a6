//! A program as data, which can be run, cut down and printed.

use crate::harness::check::dense;
use crate::harness::*;
use crate::reference::Array;
use crate::reference::optimizers::Settings;
use std::fmt::{self, Debug, Display};
use std::rc::Rc;

/// Names a tensor, a parameter, the gradients of a backward pass or an optimizer.
pub type Name = usize;

#[derive(Clone)]
pub struct Statement {
    /// The name of what it makes, if anything.
    pub name: Name,
    pub action: Action,
    pub operands: Vec<Name>,
    /// Its place in the body that a program repeats.
    pub place: usize,
}

#[derive(Clone)]
pub enum Action {
    Op(Op),
    Detach,
    /// Starts a new history at a tensor.
    Track,
    /// Makes a parameter of a tensor.
    Param,
    /// A parameter's present tensor.
    Value,
    /// From a result, and an upstream gradient unless that is one number.
    Backward,
    /// From gradients, and a parameter or a tensor that was tracked.
    Gradient,
    /// From parameters.
    Optimizer(Settings),
    /// From an optimizer and gradients, which it consumes.
    Step {
        rate: f64,
    },
    /// From pairs of a parameter and its next value, which it consumes.
    Update,
    /// Evaluates tensors together, and compares them with the reference.
    Check,
    Drop,
}

type OnTensors = Rc<dyn Fn(&[Tensor], &Device) -> Tensor>;
type OnArrays = Rc<dyn Fn(&[Array]) -> Array>;
/// The numbers, axes and such that an op's text names.
pub type Arguments = Vec<(&'static str, Rc<dyn Debug>)>;

/// An expression for tensors and for the reference. Its gradient reaches all of its float operands.
#[derive(Clone)]
pub struct Op {
    pub text: &'static str,
    /// What the text calls the operands.
    pub variables: &'static [&'static str],
    pub arguments: Arguments,
    pub on_tensors: OnTensors,
    pub on_arrays: OnArrays,
    /// What the last operand must be below, if it holds indices.
    pub bound: Option<usize>,
    pub is_in_no_grad: bool,
}

/// The arguments of an op, from variables.
macro_rules! arguments {
    ($($name:ident),*) => {
        vec![$((stringify!($name), std::rc::Rc::new(Clone::clone(&$name)) as std::rc::Rc<dyn std::fmt::Debug>)),*]
    };
}

impl Op {
    /// An op without operands.
    pub fn source(
        (text, arguments): (&'static str, Arguments),
        array: Array,
        make: impl Fn(&Device) -> Tensor + 'static,
    ) -> Self {
        Self {
            text,
            variables: &[],
            arguments,
            on_tensors: Rc::new(move |_, device| make(device)),
            on_arrays: Rc::new(move |_| array.clone()),
            bound: None,
            is_in_no_grad: false,
        }
    }

    pub fn data(values: Vec<f64>, shape: &[usize], dtype: DType) -> Self {
        let (array, shape) = (Array::new(&values, shape, dtype), shape.to_vec());
        let text = ("upload(&values, &shape, dtype)", arguments!(values, shape, dtype));
        Self::source(text, array.clone(), move |device| dense(&array, device))
    }

    /// The text, with the operands' names and the arguments' values filled in.
    fn spelled(&self, operands: &[String]) -> String {
        const LONGEST: usize = 160;
        let meaning = |word: &str| {
            if let Some(nth) = self.variables.iter().position(|&variable| variable == word) {
                return operands[nth].clone();
            }
            let argument = self.arguments.iter().find(|argument| argument.0 == word);
            let text = argument.map_or(word.into(), |argument| format!("{:?}", argument.1));
            if text.len() > LONGEST { format!("{} …", &text[..LONGEST]) } else { text }
        };
        let is_mark = |letter: char| !letter.is_alphanumeric() && letter != '_';
        let line = self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        let pieces = line.split_inclusive(is_mark).map(|piece| {
            let word = piece.trim_end_matches(is_mark);
            meaning(word) + &piece[word.len()..]
        });
        let text: String = pieces.collect();
        if self.is_in_no_grad { format!("no_grad(|| {text})") } else { text }
    }
}

impl Action {
    /// Whether its statement's name stands for something afterwards.
    pub fn makes_something(&self) -> bool {
        !matches!(self, Self::Step { .. } | Self::Update | Self::Check | Self::Drop)
    }
}

impl Statement {
    /// Whether the two are the same line of the body, in one round or in two.
    pub fn repeats(&self, other: &Self) -> bool {
        self.place == other.place
            && match (&self.action, &other.action) {
                (Action::Op(a), Action::Op(b)) => a.text == b.text,
                (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
            }
    }
}

/// As a line of Rust, less some borrows.
impl Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.operands.iter().map(|name| format!("v{name}")).collect();
        if self.action.makes_something() {
            write!(f, "let v{} = ", self.name)?;
        }
        let all = names.join(", ");
        match (&self.action, &names[..]) {
            (Action::Op(op), _) => write!(f, "{};", op.spelled(&names)),
            (Action::Detach, _) => write!(f, "{all}.detach();"),
            (Action::Track, _) => write!(f, "{all}.detach().requires_grad();"),
            (Action::Param, _) => write!(f, "Param::new({all}.clone());"),
            (Action::Value, _) => write!(f, "{all}.value();"),
            (Action::Backward, [result, upstream]) => {
                write!(f, "{result}.backward_with({upstream})?;")
            }
            (Action::Backward, _) => write!(f, "{all}.backward()?;"),
            (Action::Gradient, _) => write!(f, "{}.of({})?;", names[0], names[1]),
            (Action::Optimizer(settings), _) => write!(f, "optimizer([{all}], {settings:?});"),
            (Action::Step { rate }, _) => {
                write!(f, "{0}.set_learning_rate({rate}); {0}.step({1})?;", names[0], names[1])
            }
            (Action::Update, _) => {
                let pairs: Vec<_> = names.chunks(2).map(|pair| pair.join(", ")).collect();
                write!(f, "Param::update([({})])?;", pairs.join("), ("))
            }
            (Action::Check, _) => write!(f, "check([{all}]);"),
            (Action::Drop, _) => write!(f, "drop({all});"),
        }
    }
}

pub fn listing(statements: &[Statement]) -> String {
    statements.iter().map(|statement| format!("    {statement}\n")).collect()
}
