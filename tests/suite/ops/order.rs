//! Sorting, and the largest elements.

use super::*;

#[test]
fn values_and_gradients_match_pytorch() {
    like_pytorch!("sort", x => x.sort(1, false).0);
    like_pytorch!("topk", x => x.topk(2, -1).0);
}

/// Asserts the first `k` of a stable sort of each row, in which NaN is the largest.
#[track_caller]
fn assert_ordered(x: &Tensor, (values, indices): (Tensor, Tensor), k: usize, descending: bool) {
    let (mut expected_values, mut expected_indices) = (Vec::new(), Vec::new());
    for row in read(x).chunks(x.shape().unwrap()[1]) {
        let mut order: Vec<usize> = (0..row.len()).collect();
        order.sort_by(|&a, &b| {
            let [a, b] = if descending { [row[b], row[a]] } else { [row[a], row[b]] };
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
        expected_values.extend(order[..k].iter().map(|&index| row[index]));
        expected_indices.extend(order[..k].iter().map(|&index| index as f64));
    }
    assert_values(&indices, &expected_indices);
    assert_values(&values, &expected_values);
}

/// Two rows with many ties, and every special value that the type has.
fn awkward(length: usize, dtype: DType, device: &Device) -> Tensor {
    let mut rng = Rng::new(length as u64);
    let special = [NAN, INF, -INF, 0.0, -0.0];
    let mut draw = || special.get(rng.below(12)).copied().unwrap_or(rng.below(length) as f64 - 3.0);
    upload(&(0..2 * length).map(|_| draw()).collect::<Vec<_>>(), &[2, length], dtype, device)
}

#[test]
fn ties_keep_their_order_and_nan_is_the_largest() {
    let device = device();
    let lengths =
        [(1, 1), (2, 1), (13, 3), (64, 5), (300, 8), (513, 70)].map(|(length, k)| (length, k, F32));
    let types = [F64, BF16, I32, U32, I64, I8, Bool].map(|dtype| (9, 2, dtype));
    for (length, k, dtype) in lengths.into_iter().chain(types).filter(|case| runs(&device, case.2))
    {
        let x = awkward(length, dtype, &device);
        assert_ordered(&x, x.topk(k, 1), k, true);
        assert_ordered(&x, x.bottomk(k, 1), k, false);
        assert_ordered(&x, x.sort(1, true), length, true);
        assert_ordered(&x, x.sort(1, false), length, false);
    }
}

#[test]
fn long_rows_are_sorted() {
    let x = awkward(20_000, F32, &device());
    assert_ordered(&x, x.sort(1, false), 20_000, false);
    assert_ordered(&x, x.topk(101, 1), 101, true);
}

#[test]
fn empty_results_and_mistakes() -> Result<()> {
    let x = noise(&[2, 3], 0, &device());
    assert_eq!(x.topk(0, 0).0.shape()?, [0, 3]);
    assert_values(&x.slice(1, ..0).sort(1, false).0, &[]);
    assert_error(x.topk(4, 1).0.check(), ErrorKind::Shape, &["topk", "4 elements"]);
    assert_error(x.argsort(2, false).check(), ErrorKind::Shape, &["argsort", "no axis 2"]);
    Ok(())
}
