//! Reductions and what is built on them, against the reference.

use crate::harness::*;

const AXES: [&[isize]; 8] = [&[0], &[1], &[-1], &[0, 1], &[2, 0], &[1, 2], &[0, 1, 2], &[]];

#[test]
fn sums_and_means_over_any_axes() {
    for axes in AXES {
        check!(EVERY_TYPE; x = [3, 5, 19] => x.sum(axes));
        check!(FLOATS; x = [3, 5, 19] => x.mean(axes));
        check!(&[F32]; x = [18, 1, 2] => x.sum_keepdim(axes) + x.mean_keepdim(axes));
    }
}

#[test]
fn extremes_over_any_axes() {
    for axes in AXES {
        check!(EVERY_TYPE; x = [3, 5, 19] => x.max(axes));
        check!(EVERY_TYPE; x = [3, 5, 19] => x.min(axes));
        check!(&[F32]; x = [18, 1, 2] => x.max_keepdim(axes) - x.min_keepdim(axes));
    }
    check!(NUMBERS; x = within(-3.0, -1.0, &[37]) => x.max(..));
    check!(NUMBERS; x = positive(&[37]) => x.min(..));
    check!(FLOATS; x = listed(&[-INF, -INF]) => x.max(..));
}

#[test]
fn positions_of_extremes_over_any_axes() {
    for axes in AXES {
        check!(EVERY_TYPE; x = [3, 5, 19] => x.argmax(axes));
        check!(&[F32, I8]; x = [3, 5, 19] => x.argmin(axes));
    }
    check!(&[F32]; x = [4, 6] => x.argmax_keepdim(0) + x.argmin_keepdim(1));
    check!(NUMBERS; x = listed(&[1.0, 5.0, 0.0, 5.0, 0.0]) => x.argmax(0) * 10 + x.argmin(0));
    check!(&[F32]; x = [200_003] => x.argmax(..));
}

#[test]
fn scalars_and_empty_tensors_reduce() {
    check!(NUMBERS; x = [] => x.sum(..));
    check!(FLOATS; x = [] => x.mean(0) + x.max(-1) * x.softmax(..));
    check!(FLOATS; x = [] => x.argmax(..));
    for axis in [0, 1] {
        check!(NUMBERS; x = [0, 3] => x.sum(axis));
        check!(FLOATS; x = [0, 3] => x.mean(axis));
        check!(FLOATS; x = [0, 3] => x.softmax(axis) + x.log_softmax(axis));
    }
    check!(NUMBERS; x = [0, 3] => x.max(1));
    check!(NUMBERS; x = [0, 3] => x.argmax(1));
}

#[test]
fn rows_and_columns_of_every_awkward_length() {
    for length in [1, 2, 7, 8, 9, 16, 17, 33, 64, 100, 513, 1025, 4099] {
        check!(WIDE_FLOATS; x = [3, length] => x.sum(1) + x.max(1));
        check!(WIDE_FLOATS; x = [length, 3] => x.sum(1) + x.min(1));
        check!(&[F32]; x = [length, 5] => x.softmax(0));
        check!(&[F32]; x = [5, length] => x.log_softmax(1));
    }
}

#[test]
fn reductions_large_enough_for_threads() {
    check!(&[F32, I32]; x = [200_003] => x.sum(..));
    check!(&[F32]; x = [200_003] => x.max(..));
    for shape in [[3, 40_001], [40_001, 3], [350, 351]] {
        check!(&[F32]; x = shape => x.mean(0));
        check!(&[F32]; x = shape => x.softmax(1));
    }
}

#[test]
fn a_reduction_whose_result_decides_nothing_stores_one_element_for_each_row() {
    at_each_level(|device| {
        for (length, rows) in [(16_384, 1), (10_000, 3), (100, 300)] {
            let x = upload(&vec![1.0; length * rows], &[length, rows], F32, device);
            let either = upload(&[7.0], &[], F32, device);
            assert_values(&x.sum(0).gt(0).select(&either, &either), &vec![7.0; rows]);
        }
        Ok(())
    });
}

#[test]
fn few_long_rows_take_in_each_element_once() {
    let device = device();
    let dealt = [(1, 16_384), (1, 70_001), (2, 8_447), (3, 5_505), (10, 1_663), (32, 519)];
    let in_quarters = [(1, 131_076), (1, 131_075), (3, 43_700), (100, 1_312), (40_000, 4)];
    for (rows, length) in dealt.into_iter().chain(in_quarters) {
        let values: Vec<f64> = (0..(length + 1) * rows).map(|n| (n * n % 127) as f64).collect();
        let column = |row: usize| values[rows + row..].iter().step_by(rows).copied();
        let sums: Vec<f64> = (0..rows).map(|row| column(row).sum()).collect();
        let least: Vec<f64> = (0..rows).map(|row| column(row).fold(f64::MAX, f64::min)).collect();
        for &dtype in [F32, F64, I32, I64].iter().filter(|&&dtype| runs(&device, dtype)) {
            let x = upload(&values, &[length + 1, rows], dtype, &device).slice(0, 1..);
            assert_values(&x.sum(0), &sums);
            let offsets = upload(&sums, &[rows], dtype, &device);
            assert_values(&((&x - &offsets).min(0) + offsets), &least);
            // The largest element comes last, among those that are left over.
            let ramp = Tensor::concat([&x, &x.slice(0, ..1).full_like(300)], 0);
            eval([&ramp]).unwrap();
            assert_values(&ramp.max(0), &vec![300.0; rows]);
        }
    }
}

#[test]
fn elementwise_work_around_reductions() {
    check!(FLOATS; x = [7, 20], w = [20], b = [7] => ((x * w).tanh().sum(1) + b).sin());
    check!(FLOATS; x = [7, 20] => x - x.mean_keepdim(0) * x.max_keepdim(1));
    check!(WIDE_FLOATS; x = [6, 6] => x + x.sum(1));
    check!(WIDE_FLOATS; x = [4, 6, 5] => x.sum(2).max(0).mean(0));
    check!(FLOATS; x = [3, 7, 20], gain = [20] => {
        let centred = x - x.mean_keepdim(-1);
        &centred / (centred.square().mean_keepdim(-1) + 1e-3).sqrt() * gain
    });
}

#[test]
fn softmax_over_any_axes() {
    for axes in AXES {
        check!(FLOATS; x = [3, 5, 19] => x.softmax(axes));
        check!(FLOATS; x = [3, 5, 19] => x.log_softmax(axes));
    }
    check!(WIDE_FLOATS; x = within(9000.0, 9010.0, &[3, 8]) => x.softmax(-1));
    check!(WIDE_FLOATS; x = within(-2000.0, 2000.0, &[3, 8]) => x.log_softmax(-1));
}

#[test]
fn cross_entropy() {
    check!(FLOATS; x = [33, 10], labels = indices(10, &[33]) => x.cross_entropy(labels));
    check!(FLOATS; x = [10], label = indices(10, &[]) => x.cross_entropy(label));
    check!(FLOATS; x = [2, 5, 3], labels = indices(5, &[2, 3]) => x.cross_entropy(labels));
    check!(FLOATS; x = [6, 4], targets = within(0.0, 0.5, &[6, 4]) => x.cross_entropy(targets));
    check!(WIDE_FLOATS; x = [0, 4], labels = indices(4, &[0]) => x.cross_entropy(labels));
    check!(WIDE_FLOATS; x = within(-900.0, 900.0, &[5, 4]), labels = indices(4, &[5])
        => x.cross_entropy(labels));
}

#[test]
fn second_derivatives() {
    check_second_order!(x = [3, 4] => x.sum(0).sin() * x.mean(..));
    check_second_order!(x = [3, 4] => x.max(1).exp() * x.min(1));
    check_second_order!(x = [3, 4] => x.softmax(1));
    check_second_order!(x = [3, 4] => x.log_softmax(0));
    check_second_order!(x = [3, 4], labels = indices(4, &[3]) => x.cross_entropy(labels));
}
