//! An op with its operands, written once for tensors and for the reference.

use super::{Name, Op};

pub struct Call {
    pub op: Op,
    pub operands: Vec<Name>,
}

/// `call!(x, y; axis => expression)` is an op of the operands `x` and `y`, with the argument `axis`.
/// Where the reference lacks a method, `like` gives it an expression of its own.
macro_rules! call {
    ($($x:ident),* $(; $($argument:ident),*)? => $body:expr) => {
        call!($($x),* $(; $($argument),*)? => $body, like $body)
    };
    ($($x:ident),* $(; $($argument:ident),*)? => $body:expr, like $model:expr) => {{
        let values = ($($(Clone::clone(&$argument),)*)?);
        let copies = Clone::clone(&values);
        #[allow(unused_variables, reason = "`like` may need other arguments")]
        let op = Op {
            text: stringify!($body),
            variables: &[$(stringify!($x)),*],
            arguments: arguments!($($($argument),*)?),
            on_tensors: std::rc::Rc::new(move |operands, _| {
                let ($($($argument,)*)?) = Clone::clone(&values);
                expression!(Tensor; $($x),* => $body)(operands)
            }),
            on_arrays: std::rc::Rc::new(move |operands| {
                let ($($($argument,)*)?) = Clone::clone(&copies);
                expression!(Array; $($x),* => $model)(operands)
            }),
            bound: None,
            is_in_no_grad: false,
        };
        Call { op, operands: vec![$($x.name),*] }
    }};
}
