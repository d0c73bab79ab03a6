//! Sorting, and the largest elements.

use super::*;

const BY_NETWORK: &str = r#"{ "sample": { "singlePassTopKUpTo": 0 } }"#;

#[test]
fn values_and_gradients_match_pytorch() {
    like_pytorch!("sort", x => x.sort(1, false).0);
    like_pytorch!("topk", x => x.topk(2, -1).0);
    like_pytorch!(under BY_NETWORK; "topk", x => x.topk(2, -1).0);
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
fn ties_keep_their_order_and_nan_is_the_largest() -> Result<()> {
    let (device, networked) = (device(), device());
    networked.override_thresholds(BY_NETWORK)?;
    let cases = [(1, 1, F32), (2, 1, F32), (13, 3, F32), (64, 5, F32), (300, 8, F32), (9, 2, I32)];
    for (length, k, dtype) in cases.into_iter().chain([(5, 2, Bool), (6, 6, BF16)]) {
        for device in [&device, &networked] {
            let x = awkward(length, dtype, device);
            assert_ordered(&x, x.topk(k, 1), k, true);
            assert_ordered(&x, x.bottomk(k, 1), k, false);
        }
        let x = awkward(length, dtype, &device);
        assert_ordered(&x, x.sort(1, true), length, true);
        assert_ordered(&x, x.sort(1, false), length, false);
    }
    Ok(())
}

#[test]
fn long_rows_are_sorted() {
    let x = awkward(20_000, F32, &device());
    assert_ordered(&x, x.sort(1, false), 20_000, false);
    assert_ordered(&x, x.topk(101, 1), 101, true);
}

#[test]
fn the_threshold_chooses_between_row_kernels_and_the_network() -> Result<()> {
    let device = device();
    let x = noise(&[2, 500], 0, &device);
    let reduces = |limit: usize| -> Result<bool> {
        device.override_thresholds(&format!(r#"{{"sample":{{"singlePassTopKUpTo":{limit}}}}}"#))?;
        let plan = explain([x.topk(3, 1).1])?;
        Ok(plan.kernels.iter().any(|kernel| kernel.ops.contains(&"max".into())))
    };
    assert_eq!([reduces(3)?, reduces(2)?], [true, false]);
    Ok(())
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
