//! Values at which tensor libraries are known to go wrong.

use crate::harness::*;

#[test]
fn a_reversed_view_is_read_in_its_own_order() {
    at_each_level(|device| {
        let x = vector(&[1.0, 2.0, 3.0, 4.0], device).flip(0);
        assert_values(&(x * 2 + 1), &[9.0, 7.0, 5.0, 3.0]);
        Ok(())
    });
}

#[test]
fn scalars_reach_kernels_with_all_their_bits() {
    at_each_level(|device| {
        let one = vector(&[1.0], device);
        for scalar in
            [1.0f32 / 3.0, f32::INFINITY, f32::NAN, f32::MAX, tolerance::smallest_kept(F32) as f32]
        {
            assert_values(&(&one * scalar), &[scalar.into()]);
        }
        Ok(())
    });
}

#[test]
fn a_scalar_beside_a_half_type_stays_f32() {
    in_each_type(&[F16], |device, dtype| {
        assert_values(&(upload(&[0.125], &[1], dtype, device) * 131_072.0), &[16_384.0]);
        Ok(())
    });
}

#[test]
fn division_is_not_multiplication_by_the_reciprocal() {
    at_each_level(|device| {
        let x = vector(&[45.5], device);
        assert_values(&(&x / 7).round(), &[6.0]);
        assert_values(&(&x * 7f32.recip()).round(), &[7.0]);
        Ok(())
    });
}

#[test]
fn saturating_activations_do_not_overflow_inside() {
    at_each_level(|device| {
        let assert_about = |actual: &Tensor, expected: [f64; 2]| {
            assert_within(&read(actual), &expected, &|_| tolerance::SEVEN_DIGITS, "values");
        };
        let x = tracked(&[44.0, 50.0], device);
        assert_values(&x.tanh(), &[1.0, 1.0]);
        assert_about(&gradient(&x.tanh(), &x), [0.0, 0.0]);
        let x = tracked(&[12.0, -14.0], device);
        assert_about(&x.gelu_approx(), [12.0, 0.0]);
        assert_about(&gradient(&x.gelu_approx(), &x), [1.0, 0.0]);
        Ok(())
    });
}

#[test]
fn softplus_and_mish_are_right_at_both_ends() {
    at_each_level(|device| {
        let x = tracked(&[95.0, -30.0], device);
        assert_near(&x.softplus(), &[95.0, 9.357623e-14]);
        assert_near(&gradient(&x.softplus(), &x), &[1.0, 9.357623e-14]);
        let x = tracked(&[95.0], device);
        assert_near(&x.mish(), &[95.0]);
        assert_near(&gradient(&x.mish(), &x), &[1.0]);
        Ok(())
    });
}

#[test]
fn the_sigmoid_keeps_its_digits_far_below_zero() {
    at_each_level(|device| {
        let x = tracked(&[-80.0, -95.0], device);
        for y in [x.sigmoid(), gradient(&x.sigmoid(), &x)] {
            assert_near(&y.slice(0, ..1), &[1.804851e-35]);
            assert!((0.0..1e-40).contains(&read(&y)[1]));
        }
        Ok(())
    });
}

#[test]
fn powers_take_negative_and_zero_bases() {
    at_each_level(|device| {
        let x = tracked(&[-2.0, 0.0], device);
        assert_values(&x.pow(3), &[-8.0, 0.0]);
        assert_values(&gradient(&x.pow(3), &x), &[12.0, 0.0]);
        assert_values(&x.pow(0), &[1.0, 1.0]);
        assert_values(&gradient(&x.pow(0), &x), &[0.0, 0.0]);
        assert_values(&x.pow(0.5), &[NAN, 0.0]);
        assert_values(&x.pow(-1), &[-0.5, INF]);
        Ok(())
    });
}

#[test]
fn a_fully_masked_softmax_row_is_nan_and_spares_its_neighbours() {
    at_each_level(|device| {
        let x = vector(&[-INF, -INF, 0.0, 0.0, -INF, 3.0], device).reshape([3, 2]);
        assert_values(&x.softmax(-1), &[NAN, NAN, 0.5, 0.5, 0.0, 1.0]);
        Ok(())
    });
}

#[test]
fn a_masked_class_leaves_cross_entropy_finite() {
    at_each_level(|device| {
        let logits = tracked(&[0.0, -INF, 0.0], device);
        for targets in [upload(&[0.0], &[], U32, device), vector(&[1.0, 0.0, 0.0], device)] {
            let loss = logits.cross_entropy(&targets);
            assert_near(&loss, &[std::f64::consts::LN_2]);
            assert_near(&gradient(&loss, &logits), &[-0.5, 0.0, 0.5]);
        }
        Ok(())
    });
}

#[test]
fn extremes_do_not_drop_nan() {
    in_each_type(FLOATS, |device, dtype| {
        let nan = upload(&[NAN], &[1], dtype, device);
        let one = nan.ones_like();
        let results = [nan.relu(), nan.clamp(0, 1), nan.maximum(0), nan.minimum(0)];
        let swapped =
            [one.maximum(&nan), one.minimum(&nan), one.clamp(&nan, 2), one.clamp(0, &nan)];
        results.iter().chain(&swapped).for_each(|y| assert_values(y, &[NAN]));

        for position in [0, 17, 69] {
            let mut values = [1.0; 70];
            values[position] = NAN;
            let x = upload(&values, &[70], dtype, device);
            assert_values(&x.max(..), &[NAN]);
            assert_values(&x.min(..), &[NAN]);
            if runs(device, I64) {
                assert_values(&x.argmax(..), &[position as f64]);
            }
        }
        Ok(())
    });
}

#[test]
fn rounding_sends_ties_to_even() {
    at_each_level(|device| {
        let x = vector(&[0.5, 1.5, 2.5, -2.5, 0.499_999_97, 8_388_609.0], device);
        assert_values(&x.round(), &[0.0, 2.0, 2.0, -2.0, 0.0, 8_388_609.0]);
        Ok(())
    });
}

#[test]
fn a_normalization_has_its_gradient_whatever_the_layout() {
    at_each_level(|device| {
        let spaced = vector(&[4.0, 0.0, 3.0], device).slice_step(0, .., -2).requires_grad();
        for x in [tracked(&[3.0, 4.0], device), spaced] {
            for y in [&x / x.square().mean(..).sqrt(), x.rms_norm(0, 0.0)] {
                assert_near(&y, &[0.848_528_1, 1.131_370_9]);
                // The gradient is a small difference of terms near 0.28.
                let (actual, expected) = (read(&gradient(&y, &x)), [0.045_254_83, -0.033_941_13]);
                let allowed = |_| 0.28 * tolerance::SEVEN_DIGITS;
                assert_within(&actual, &expected, &allowed, "the gradient");
            }
        }
        Ok(())
    });
}

#[test]
fn zero_broadcast_with_one_is_zero() {
    at_each_level(|device| {
        let row = noise(&[1, 3], 0, device).requires_grad();
        let product = noise(&[0, 3], 0, device) * &row;
        assert_eq!(product.shape()?, [0, 3]);
        assert_values(&product.sum(..), &[0.0]);
        assert_values(&product.mean(..), &[NAN]);
        assert_eq!(gradient(&product, &row).shape()?, [1, 3]);
        assert_values(&gradient(&product, &row), &[0.0; 3]);
        Ok(())
    });
}

#[test]
fn the_gradient_of_a_0d_tensor_is_0d() {
    at_each_level(|device| {
        let v = upload(&[5.0], &[], F32, device).requires_grad();
        let slope = gradient(&(&v * vector(&[1.0, 2.0], device)), &v);
        assert_eq!((slope.rank()?, slope.item::<f32>()?), (0, 3.0));
        Ok(())
    });
}

#[test]
fn a_batch_of_more_than_65535_products() {
    at_each_level(|device| {
        let ones = upload(&vec![1.0; 280_000], &[70_000, 2, 2], F32, device);
        assert_values(&ones.matmul(&ones), &vec![2.0; 280_000]);
        Ok(())
    });
}

#[test]
fn very_long_tensors_are_right_to_their_last_element() -> Result<()> {
    // One more than 65,535 groups of 256, and one more than 128 MiB holds.
    for count in [16_776_961, 33_554_433] {
        let x = Tensor::from_slice(&vec![2f32; count], [count], &device());
        if count * 4 > 128 << 20 && is_over_the_limit(&x) {
            continue;
        }
        let values = (x? + 1).to_vec::<f32>()?;
        assert!(values.len() == count && values.iter().all(|&value| value == 3.0));
    }
    Ok(())
}

#[test]
fn an_odd_number_of_halves_comes_back_without_padding() {
    in_each_type(&[F16, BF16], |device, dtype| {
        assert_values(&(upload(&[1.0, 2.0, 3.0], &[3], dtype, device) + 1), &[2.0, 3.0, 4.0]);
        Ok(())
    });
}

#[test]
fn long_sums_do_not_stall() {
    at_each_level(|device| {
        let ones = vector(&[1.0, 1.0], device).broadcast_to([20_000_000, 2]);
        assert_values(&ones.mean(0), &[1.0, 1.0]);
        Ok(())
    });
    let mut ones = Tensor::ones([20_000_000, 2], F32, &device());
    if is_over_the_limit(&eval([&ones])) {
        // Still enough to stall a running sum of all elements.
        ones = Tensor::ones([16_000_000, 2], F32, &device());
    }
    eval([&ones]).unwrap();
    assert_values(&ones.mean(0), &[1.0, 1.0]);
    assert_near(&(ones * 0.1).mean(..), &[0.1]);
}

#[test]
fn a_half_mean_survives_a_sum_that_overflows() {
    in_each_type(&[F16], |device, dtype| {
        assert_values(&upload(&[1000.0; 100], &[100], dtype, device).mean(..), &[1000.0]);
        Ok(())
    });
}
