//! Reshapes, transposes, slices and broadcasts, against the reference.

use crate::harness::*;

#[test]
fn reshapes() {
    check!(EVERY_TYPE; x = [2, 3, 4] => x.reshape([4, 6]));
    check!(EVERY_TYPE; x = [] => x.reshape([1, 1]).flatten());
    check!(EVERY_TYPE; x = [0, 3] => x.reshape([3, 0, 5]));
    check!(FLOATS; x = [1, 3, 1, 2] => x.squeeze(..));
    check!(FLOATS; x = [1, 3, 1, 2] => x.squeeze(-2).unsqueeze(-1).unsqueeze(1));
}

#[test]
fn reshape_infers_one_size() -> Result<()> {
    let x = noise(&[2, 3, 4], 0, &device());
    assert_eq!(x.reshape([4, -1]).shape()?, [4, 6]);
    assert_eq!(x.reshape([-1]).dims()?, [24]);
    assert_eq!((x.rank()?, x.numel()?), (3, 24));
    Ok(())
}

#[test]
fn transposes_and_permutations() {
    check!(EVERY_TYPE; x = [19, 35] => x.t());
    check!(WIDE_FLOATS; x = [5] => x.t());
    check!(WIDE_FLOATS; x = [2, 3, 4, 5] => x.transpose(1, -1));
    check!(WIDE_FLOATS; x = [2, 0, 4] => x.transpose(0, 1));
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [-1, 0, 1], [2, 1, 0]] {
        check!(&[F32, U8]; x = [3, 4, 5] => x.permute(order));
    }
}

#[test]
fn slices() {
    check!(EVERY_TYPE; x = [6, 21] => x.slice(0, 2..5));
    check!(EVERY_TYPE; x = [6, 21] => x.slice(-1, -18..).slice(1, ..=-2));
    check!(WIDE_FLOATS; x = [6, 7] => x.slice(1, 3..3));
    check!(WIDE_FLOATS; x = [6, 7] => x.slice(0, 6..).flip(0));
    for step in [2, 3, 50, -1, -2, -7] {
        check!(&[F32, F16, I64]; x = [3, 40] => x.slice_step(1, 1..38, step));
        check!(&[F32]; x = [40, 3] => x.slice_step(0, .., step));
    }
    check!(FLOATS; x = [30] => x.slice(0, 1..) - x.slice(0, ..-1));
}

#[test]
fn broadcasts() {
    check!(EVERY_TYPE; x = [3, 1] => x.broadcast_to([2, 3, 18]));
    check!(FLOATS; x = [] => x.broadcast_to([5]));
    check!(FLOATS; x = [1, 2] => x.broadcast_to([0, 2]));
}

#[test]
fn views_compose_where_no_strides_describe_the_result() {
    check!(&[F32, I8]; x = [4, 6] => x.t().reshape([4, 6]).t().flatten());
    check!(&[F32, I8]; x = [3] => x.broadcast_to([4, 3]).reshape([2, 6]).flip(1) * 2);
    check!(&[F32]; x = [5, 6] => x.exp().slice(1, 1..5).reshape([2, 10]).slice_step(1, .., 3));
    check!(&[F32]; a = [2, 3], b = [3, 2] => (a.t().sin() * b).reshape([2, 3]) + a);
    check!(&[F32]; x = [2, 1, 2, 3, 2, 2, 3] => x.permute([6, 4, 2, 0, 1, 3, 5]).tanh().sum([1, 5]));
}

#[test]
fn second_derivatives() {
    check_second_order!(x = [4, 6] => x.t().slice_step(0, 1.., 2).reshape([2, 6]).sin());
    check_second_order!(x = [3] => (x.broadcast_to([2, 3]) * x.flip(0)).exp());
}

#[test]
fn the_gradients_of_disjoint_slices_are_put_together_once() {
    check!(&[F32]; x = [3, 12] => x.slice(1, ..3).sin() * x.slice(1, 4..7) + x.slice(1, 9..).exp());
    check!(&[F32]; x = [3, 12] => x.slice(1, ..3).sin() * x.slice(1, 2..5) + x.slice(1, 9..).exp());

    let device = device();
    let x = noise(&[100, 64], 1, &device).requires_grad();
    let rows = (0..100).map(|row| x.slice(0, row..=row) * row);
    let slope = gradient(&Tensor::concat(rows, 1), &x);
    let before = device.stats().bytes_allocated;
    assert_eq!(read(&slope)[64 * 37], 37.0);
    assert!(device.stats().bytes_allocated - before <= 2 * 4 * 6400);
}

#[test]
fn a_span_may_leave_out_its_start() {
    use std::ops::Bound;
    struct After(i128);
    impl fusegrad::Span for After {
        fn bounds(&self) -> [Bound<i128>; 2] {
            [Bound::Excluded(self.0), Bound::Unbounded]
        }
    }
    assert_values(&vector(&[1.0, 2.0, 3.0], &device()).slice(0, After(0)), &[2.0, 3.0]);
}

#[test]
fn the_ranges_that_can_be_copied_are_spans() {
    use std::range::{Range, RangeFrom, RangeInclusive, RangeToInclusive};
    let x = vector(&[1.0, 2.0, 3.0], &device());
    assert_values(&x.slice(0, Range { start: 1, end: 2 }), &[2.0]);
    assert_values(&x.slice(0, RangeFrom { start: -2 }), &[2.0, 3.0]);
    assert_values(&x.slice(0, RangeInclusive { start: 1, last: 2 }), &[2.0, 3.0]);
    assert_values(&x.slice(0, RangeToInclusive { last: 1 }), &[1.0, 2.0]);
}
