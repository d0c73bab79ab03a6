//! Surrogates, `vjp`, `jvp`, `jacobian` and `hvp`.

use crate::harness::*;
use fusegrad::ErrorKind::{Gradient, Shape};
use fusegrad::{hvp, jacobian, jvp, vjp};

#[test]
fn a_surrogate_keeps_the_values_and_gives_its_gradient() {
    at_each_level(|device| {
        let x = tracked(&[-2.0, -0.5, 3.0], device);
        let y = x.sign().with_surrogate([&x], |[x]| x.square());
        assert_values(&y, &[-1.0, -1.0, 1.0]);
        assert_values(&gradient(&y, &x), &[-4.0, -1.0, 6.0]);
        assert_values(&gradient(&gradient(&y, &x), &x), &[2.0; 3]);

        let y = x.sign().with_surrogate_backward([&x], |[x], g| [g * x * 2], |_| unreachable!());
        assert_values(&y, &[-1.0, -1.0, 1.0]);
        assert_values(&gradient(&y, &x), &[-4.0, -1.0, 6.0]);
        Ok(())
    });
}

#[test]
fn a_surrogate_must_fit_and_cover_the_history() {
    let device = &device();
    let (x, scale) = (tracked(&[1.0, 2.0], device), tracked(&[3.0], device));
    let too_long = x.with_surrogate([&x], |[x]| Tensor::concat([x, x], 0));
    assert_error(too_long.check(), Shape, &["with_surrogate", "[2]", "[4]"]);
    let bypassed = (&x * &scale).with_surrogate([&x], |[x]| x.clone());
    assert_error(bypassed.check(), Gradient, &["not through the listed inputs"]);
}

#[test]
fn products_with_the_jacobian_match_it() {
    at_each_level(|device| {
        let (a, b) = (vector(&[1.0, 2.0], device), vector(&[3.0], device));
        let f = |[a, b]: [&Tensor; 2]| Tensor::concat([a.square() * b, a.sum_keepdim(0)], 0);

        let [by_a, by_b] = jacobian(f, [&a, &b])?;
        assert_eq!((by_a.shape()?, by_b.shape()?), (&[3, 2][..], &[3, 1][..]));
        assert_values(&by_a, &[6.0, 0.0, 0.0, 12.0, 1.0, 1.0]);
        assert_values(&by_b, &[1.0, 4.0, 0.0]);

        let tangents = [&vector(&[1.0, -1.0], device), &vector(&[2.0], device)];
        let (y, tangent) = jvp(f, [&a, &b], tangents)?;
        assert_values(&y, &[3.0, 12.0, 3.0]);
        assert_values(&tangent, &[8.0, -4.0, 0.0]);

        let (_, [da, db]) = vjp(f, [&a, &b], &vector(&[1.0, 2.0, 3.0], device))?;
        assert_values(&da, &[9.0, 27.0]);
        assert_values(&db, &[9.0]);
        Ok(())
    });
}

#[test]
fn hvp_multiplies_by_the_hessian_and_not_its_transpose() {
    at_each_level(|device| {
        let (a, b) = (vector(&[2.0], device), vector(&[3.0], device));
        let vectors = [&vector(&[1.0], device), &vector(&[10.0], device)];
        let (y, [by_a, by_b]) = hvp(|[a, b]| a.square() * b, [&a, &b], vectors)?;
        assert_values(&y, &[12.0]);
        assert_values(&by_a, &[46.0]);
        assert_values(&by_b, &[4.0]);

        // The gradient of a is b, and that of b is 0.
        let lopsided = |[a, b]: [&Tensor; 2]| {
            (a * b).with_backward([a, b], |[_, b], g| [g * b, g.zeros_like()])
        };
        let (_, [by_a, by_b]) = hvp(lopsided, [&a, &b], vectors)?;
        assert_values(&by_a, &[10.0]);
        assert_values(&by_b, &[0.0]);
        Ok(())
    });
}

#[test]
fn forward_mode_goes_straight_through_rounding_in_every_type() {
    in_each_type(FLOATS, |device, dtype| {
        let x = upload(&[0.25, 0.75, 900.0], &[3], dtype, device);
        let (_, tangent) = jvp(|[x]| fake_quantize(x, 0.5, -128, 127), [&x], [&x.full_like(2)])?;
        assert_eq!(tangent.dtype()?, dtype);
        assert_values(&tangent, &[2.0, 2.0, 0.0]);
        Ok(())
    });
}

#[test]
fn results_can_be_differentiated_again() -> Result<()> {
    let device = &device();
    let x = tracked(&[1.0, 2.0], device);
    let cube = |[x]: [&Tensor; 1]| x.square() * x;
    let ones = x.ones_like();
    assert_values(&gradient(&jvp(cube, [&x], [&ones])?.1, &x), &[6.0, 12.0]);
    assert_values(&gradient(&jacobian(cube, [&x])?[0], &x), &[6.0, 12.0]);
    let slope = |[x]: [&Tensor; 1]| jvp(cube, [x], [&ones]).unwrap().1;
    assert_values(&jvp(slope, [&x], [&ones])?.1, &[6.0, 12.0]);

    let (y, tangent) = no_grad(|| jvp(cube, [&x], [&ones]))?;
    assert!(!y.is_tracked() && !tangent.is_tracked());
    assert_values(&tangent, &[3.0, 12.0]);
    Ok(())
}

#[test]
fn inputs_count_apart_and_unused_ones_get_zeros() -> Result<()> {
    let device = &device();
    let x = tracked(&[2.0], device);
    let (_, [first, second]) = vjp(|[a, _]| a * &x, [&x, &x], &x.ones_like())?;
    assert_values(&first, &[2.0]);
    assert_values(&second, &[0.0]);
    assert_values(&jvp(|[x]| x.detach(), [&x], [&x])?.1, &[0.0]);
    assert_eq!(jacobian(|[x]| x.slice(0, 0..0), [&x])?[0].shape()?, [0, 1]);
    assert_error(jvp(|[x]| x.exp(), [&x], [&x.sum(..)]), Shape, &["jvp", "input 0", "tangent"]);
    assert_error(hvp(|[x]| x.broadcast_to([2]), [&x], [&x]), Gradient, &["hvp", "one number"]);
    Ok(())
}

#[test]
fn forward_mode_takes_linear_custom_rules_only() -> Result<()> {
    type Rule = fn([&Tensor; 1], &Tensor) -> [Tensor; 1];
    let device = &device();
    let x = vector(&[0.5, 2.0], device);
    let tangent = |rule: Rule| jvp(|[x]| x.sign().with_backward([x], rule), [&x], [&x]);

    assert_values(&tangent(|[x], g| [x.lt(1).select(g / x, 0)])?.1, &[1.0, 0.0]);
    assert_values(&tangent(|[x], g| [g.flip(0) * x - g.sum(..)])?.1, &[1.5, -2.25]);
    assert_values(&tangent(|[x], _| [x.zeros_like()])?.1, &[0.0, 0.0]);
    let nonlinear: [(Rule, &str); 7] = [
        (|_, g| [g.clamp(-1, 1)], "clamp"),
        (|_, g| [g * g], "mul"),
        (|_, g| [g + 1], "add"),
        (|_, g| [g.round()], "round"),
        (|_, g| [g.detach()], "detach"),
        (|_, g| [g.gt(0).select(g, 0)], "gt"),
        (|[x], _| [x.cos()], "does not come from"),
    ];
    for (rule, cause) in nonlinear {
        assert_error(tangent(rule), Gradient, &["with_backward", "linear", cause, file!()]);
    }
    Ok(())
}

#[test]
fn inputs_and_tangents_may_come_from_before_an_update() -> Result<()> {
    let device = &device();
    let param = Param::new(vector(&[1.0, 2.0], device));
    let (old, fresh) = (param.value() * 2, tracked(&[1.0, 1.0], device));
    param.set(vector(&[5.0, 6.0], device))?;

    let square = |[x]: [&Tensor; 1]| x.square();
    let results = [
        (jvp(square, [&old], [&fresh])?.1, [4.0, 8.0]),
        (jvp(square, [&fresh], [&old])?.1, [4.0, 8.0]),
        (vjp(square, [&old], &fresh)?.1[0].clone(), [4.0, 8.0]),
        (jacobian(|[x]| x.square().sum(..), [&old])?[0].clone(), [4.0, 8.0]),
        (hvp(|[x]| (x.square() * x).sum(..), [&old], [&old])?.1[0].clone(), [24.0, 96.0]),
    ];
    for (result, expected) in results {
        assert_values(&result, &expected);
        assert_error(result.sum(..).backward(), Gradient, &["history was let go"]);
    }
    Ok(())
}

#[test]
fn a_closure_may_capture_a_tensor_from_before_an_update() -> Result<()> {
    let device = &device();
    let param = Param::new(vector(&[1.0, 2.0], device));
    let (old, x) = (param.value() * 2, vector(&[3.0, 5.0], device));
    param.set(vector(&[5.0, 6.0], device))?;

    let f = |[x]: [&Tensor; 1]| x.square() * (&old + 1);
    let ones = x.ones_like();
    let results = [
        (jvp(f, [&x], [&ones])?.1, [18.0, 50.0]),
        (vjp(f, [&x], &ones)?.1[0].clone(), [18.0, 50.0]),
        (jacobian(|x| f(x).sum(..), [&x])?[0].clone(), [18.0, 50.0]),
        (hvp(|x| f(x).sum(..), [&x], [&ones])?.1[0].clone(), [6.0, 10.0]),
    ];
    for (result, expected) in results {
        assert_values(&result, &expected);
        assert_error(result.sum(..).backward(), Gradient, &["history was let go"]);
    }
    assert_gradcheck!(GradCheck::new().second_order().forward_mode(), f, [&x]);
    Ok(())
}
