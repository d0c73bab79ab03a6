//! The rules of differentiation that a comparison with the reference does not show.

use crate::harness::*;
use fusegrad::ErrorKind::{Gradient, Shape};
use fusegrad::Padding;

#[test]
fn clamp_passes_the_gradient_at_its_bounds() {
    at_each_level(|device| {
        let x = tracked(&[-2.0, -1.0, 0.0, 1.0, 2.0, 3.0], device);
        assert_values(&gradient(&x.clamp(-1, 1), &x), &[0.0, 1.0, 1.0, 1.0, 0.0, 0.0]);

        let (low, high) = (tracked(&[-1.0], device), tracked(&[1.0], device));
        let y = x.clamp(&low, &high);
        assert_values(&gradient(&y, &x), &[0.0, 1.0, 1.0, 1.0, 0.0, 0.0]);
        assert_values(&gradient(&y, &low), &[1.0]);
        assert_values(&gradient(&y, &high), &[2.0]);
        Ok(())
    });
}

#[test]
fn what_a_half_type_clamped_is_at_the_bound() {
    in_each_type(&[F16, BF16], |device, dtype| {
        // Both types round 0.3 upwards.
        let x = upload(&[-1.0, 1.0], &[2], dtype, device).clamp(-0.3, 0.3).requires_grad();
        assert!(read(&x)[1] > 0.3);
        assert_values(&gradient(&x.clamp(-0.3, 0.3), &x), &[1.0, 1.0]);
        Ok(())
    });
}

#[test]
fn ties_share_the_gradient_equally() {
    at_each_level(|device| {
        let (a, b) = (tracked(&[1.0, 2.0, 3.0], device), tracked(&[2.0; 3], device));
        assert_values(&gradient(&a.maximum(&b), &a), &[0.0, 0.5, 1.0]);
        assert_values(&gradient(&a.maximum(&b), &b), &[1.0, 0.5, 0.0]);
        assert_values(&gradient(&a.minimum(2), &a), &[1.0, 0.5, 0.0]);

        let x = tracked(&[7.0, 1.0, 7.0, 7.0, 1.0, 7.0], device);
        assert_values(&gradient(&x.max(..), &x), &[0.25, 0.0, 0.25, 0.25, 0.0, 0.25]);
        assert_values(&gradient(&x.min(..), &x), &[0.0, 0.5, 0.0, 0.0, 0.5, 0.0]);
        Ok(())
    });
}

#[test]
fn kinks_have_their_stated_slopes() {
    at_each_level(|device| {
        let x = tracked(&[-3.0, 0.0, 3.0], device);
        assert_values(&gradient(&x.relu(), &x), &[0.0, 0.0, 1.0]);
        assert_values(&gradient(&x.abs(), &x), &[-1.0, 0.0, 1.0]);
        assert_values(&gradient(&x.hard_swish(), &x), &[0.0, 0.5, 1.0]);
        assert_near(&gradient(&x.hard_sigmoid(), &x), &[0.0, 1.0 / 6.0, 0.0]);
        Ok(())
    });
}

#[test]
fn the_unused_branch_of_a_select_does_not_poison_the_gradient() {
    at_each_level(|device| {
        let x = tracked(&[-9.0, 4.0], device);
        let y = x.gt(0).select(x.sqrt(), &x);
        assert_values(&y, &[-9.0, 2.0]);
        assert_values(&gradient(&y, &x), &[1.0, 0.25]);
        Ok(())
    });
}

#[test]
fn a_zero_upstream_gives_zero_whatever_the_slope() {
    in_each_type(FLOATS, |device, dtype| {
        let x = upload(&[0.0, -1.0, 1e30, INF, -INF, NAN], &[6], dtype, device).requires_grad();
        let mut results = Activation::ALL.map(|activation| x.apply(activation)).to_vec();
        results.extend([&x * &x, 1.0 / &x, &x / &x.flip(0), x.pow(0.5), x.pow(&x)]);
        results.extend([x.mul_add(&x, &x), x.elu_with(&x), x.leaky_relu(&x), x.maximum(1)]);
        for (number, y) in results.iter().enumerate() {
            let slopes = read(&y.backward_with(&x.zeros_like())?.of(&x)?);
            assert_eq!(slopes, [0.0; 6], "result {number}");
        }
        Ok(())
    });
}

#[test]
fn a_zero_upstream_still_has_a_derivative() {
    at_each_level(|device| {
        // The upstream of sin is 2·sin x, which is zero here; the second derivative is 2.
        let x = tracked(&[0.0], device);
        assert_values(&gradient(&gradient(&x.sin().square(), &x), &x), &[2.0]);
        Ok(())
    });
}

#[test]
fn masks_stop_an_upstream_that_is_not_finite() {
    at_each_level(|device| {
        let (x, upstream) = (tracked(&[-5.0, -5.0], device), vector(&[INF, NAN], device));
        for y in [x.relu(), x.clamp(0, 1), x.gt(0).select(&x, 0)] {
            assert_values(&y.backward_with(&upstream)?.of(&x)?, &[0.0, 0.0]);
        }
        Ok(())
    });
}

#[test]
fn matmul_and_custom_rules_follow_ieee() {
    at_each_level(|device| {
        let (x, infinite) = (tracked(&[1.0], device), vector(&[INF], device));
        let y = x.matmul(&infinite);
        assert_values(&y.backward_with(&y.zeros_like())?.of(&x)?, &[NAN]);
        let y = x.exp().with_backward([&x], |_, upstream| [upstream * INF]);
        assert_values(&y.backward_with(&y.zeros_like())?.of(&x)?, &[NAN]);
        Ok(())
    });
}

#[test]
fn a_gradient_that_is_zero_by_rule_is_present() {
    at_each_level(|device| {
        let x = tracked(&[-1.5, 0.0, 2.5], device);
        for y in [x.floor(), x.ceil(), x.sign(), x.pow(0), x.slice(0, ..0), &x * 0.0] {
            assert_values(&gradient(&y, &x), &[0.0; 3]);
        }
        assert_values(&gradient(&gradient(&(&x * 3), &x), &x), &[0.0; 3]);
        Ok(())
    });
}

#[test]
fn rounding_is_straight_through_at_every_order() {
    at_each_level(|device| {
        let x = tracked(&[1.8], device);
        let first = gradient(&x.round().pow(3), &x);
        assert_near(&first, &[12.0]);
        assert_near(&gradient(&first, &x), &[12.0]);
        Ok(())
    });
}

#[test]
fn derivatives_go_to_any_order() {
    at_each_level(|device| {
        let x = tracked(&[2.0], device);
        let mut y = &x * &x * &x * &x;
        for expected in [32.0, 48.0, 48.0, 24.0, 0.0, 0.0] {
            y = gradient(&y, &x);
            assert_values(&y, &[expected]);
        }
        Ok(())
    });
}

#[test]
fn a_gradient_can_be_differentiated_by_its_upstream() {
    at_each_level(|device| {
        let (x, upstream) = (tracked(&[3.0, 4.0], device), tracked(&[0.0, 1.0], device));
        let product = x.square().backward_with(&upstream)?.of(&x)?;
        assert_values(&product, &[0.0, 8.0]);
        assert_values(&gradient(&product, &upstream), &[6.0, 8.0]);
        Ok(())
    });
}

#[test]
fn intermediate_results_have_gradients() {
    at_each_level(|device| {
        let x = tracked(&[1.0, 2.0], device);
        let hidden = &x * 3;
        let gradients = (hidden.square() + &hidden).sum(..).backward()?;
        assert_values(&gradients.of(&hidden)?, &[7.0, 13.0]);
        assert_values(&gradients.of(&x)?, &[21.0, 39.0]);
        Ok(())
    });
}

#[test]
fn detach_and_no_grad_cut_history() {
    at_each_level(|device| {
        let x = tracked(&[3.0], device);
        assert_values(&gradient(&(&x * x.detach()), &x), &[3.0]);
        assert_values(&gradient(&(&x * no_grad(|| &x * 2)), &x), &[6.0]);
        for cut in no_grad(|| [x.exp(), x.reshape([1]), x.cast(F32), x.sum(..), x.t()]) {
            assert!(!cut.is_tracked());
        }
        let idle = || [x.pad([0, 0], Padding::Reflect), x.dropout(0.0), x.to_device(device)];
        assert!(no_grad(idle).iter().all(|cut| !cut.is_tracked()));
        assert!(idle().iter().all(Tensor::is_tracked));
        assert!(x.exp().is_tracked());
        Ok(())
    });
}

#[test]
fn no_grad_is_per_thread_and_ends_with_a_panic() {
    let x = tracked(&[3.0], &device());
    let elsewhere = no_grad(|| std::thread::scope(|scope| scope.spawn(|| x.exp()).join().unwrap()));
    assert!(elsewhere.is_tracked());
    std::panic::catch_unwind(|| no_grad(|| panic!("on purpose"))).unwrap_err();
    assert!(x.exp().is_tracked());
}

#[test]
fn a_missing_gradient_is_an_error_that_says_why() -> Result<()> {
    let device = device();
    let (x, unused) = (tracked(&[1.0, 2.0], &device), tracked(&[1.0; 3], &device));
    let plain = vector(&[1.0, 2.0], &device);
    let gradients = (&x * &plain).sum(..).backward()?;
    assert!(gradients.contains(&x) && !gradients.contains(&unused));
    assert_error(gradients.of(&unused), Gradient, &["[3]", "does not depend"]);
    assert_error(gradients.of(&plain), Gradient, &["not tracked", "requires_grad"]);
    assert_error(plain.sum(..).backward(), Gradient, &["no tracked tensor"]);
    assert_error(x.cast(I32).cast(F32).sum(..).backward(), Gradient, &["integers"]);
    assert_error(no_grad(|| x.sum(..)).backward(), Gradient, &["no_grad"]);
    assert_error(x.backward(), Gradient, &["[2]", "backward_with"]);
    assert_error(x.backward_with(&unused), Shape, &["[2]", "[3]"]);
    assert_error(x.to_device(&Device::cpu()).check(), Gradient, &["detach"]);
    Ok(())
}

#[test]
fn a_custom_rule_replaces_all_between_its_inputs_and_the_result() {
    at_each_level(|device| {
        let (a, b) = (tracked(&[1.0, 2.0], device), tracked(&[5.0], device));
        let input = &a * 2;
        let y = (input.square() * &b).with_backward([&input, &b], |[x, b], g| [g * b, g * x]);
        assert_values(&y, &[20.0, 80.0]);
        let z = &y * 10 + &a;
        assert_values(&gradient(&z, &a), &[101.0, 101.0]);
        assert_values(&gradient(&z, &b), &[60.0]);
        Ok(())
    });
}

#[test]
fn a_custom_rule_can_be_differentiated_again() {
    at_each_level(|device| {
        let x = tracked(&[3.0], device);
        let y = x.floor().with_backward([&x], |[x], upstream| [upstream * x * x]);
        assert_values(&gradient(&gradient(&y, &x), &x), &[6.0]);
        Ok(())
    });
}

#[test]
fn a_custom_rule_gives_a_gradient_to_a_result_that_had_none() {
    at_each_level(|device| {
        let x = tracked(&[-1.0, 2.0], device);
        let step = x.gt(0).cast(F32).with_backward([&x], |_, upstream| [upstream * 0.5]);
        assert_values(&gradient(&step, &x), &[0.5, 0.5]);
        Ok(())
    });
}

#[test]
fn a_tracked_tensor_that_bypasses_a_custom_rule_is_named() {
    let device = device();
    let x = tracked(&[1.0, 2.0], &device);
    let (scale, line) = (vector(&[3.0], &device).requires_grad(), line!());
    let y = (&x * &scale).with_backward([&x], |_, upstream| [upstream.clone()]);
    assert_error(y.sum(..).backward(), Gradient, &["[1]", &format!("{}:{line}", file!())]);
}

#[test]
fn a_custom_gradient_of_the_wrong_shape_is_an_error() {
    let x = tracked(&[1.0, 2.0, 3.0], &device());
    let y = x.exp().with_backward([&x], |_, upstream| [upstream.slice(0, ..2)]);
    assert_error(y.sum(..).backward(), Shape, &["with_backward", "[3]", "[2]"]);
}

#[test]
fn a_gradient_recorded_without_history_cannot_be_differentiated() -> Result<()> {
    let x = tracked(&[2.0], &device());
    let y = x.pow(3).sum(..);
    let slope = no_grad(|| y.backward())?.of(&x)?;
    assert_values(&slope, &[12.0]);
    assert_error(slope.sum(..).backward(), Gradient, &["no_grad"]);
    Ok(())
}

#[test]
fn a_custom_rule_on_a_tensor_from_before_a_step_keeps_its_value() -> Result<()> {
    let weight = Param::new(vector(&[2.0], &device()));
    let kept = weight.value() * 2;
    weight.set(kept.clone())?;
    let ruled = (&kept - 1).with_backward([&kept], |_, upstream| [upstream.clone()]);
    assert_values(&ruled, &[3.0]);
    assert_error(ruled.backward(), Gradient, &["let go"]);
    Ok(())
}

#[test]
fn a_huge_even_power_falls_at_a_negative_base() {
    let x = tracked(&[-1.0, 1.0], &device());
    let exponent = f64::from(1 << 25);
    assert_values(&gradient(&x.pow(exponent), &x), &[-exponent, exponent]);
}
