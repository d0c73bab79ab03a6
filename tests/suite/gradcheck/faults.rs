//! Wrong gradients are caught, and put down to the right op.

use super::*;
use fusegrad::{Derivative, Variable};

#[test]
fn a_slightly_wrong_rule_is_caught_under_a_large_mean() {
    let device = &device();
    let x = noise(&[40, 100], 1, device);
    for options in [GradCheck::new(), GradCheck::new().fast()] {
        assert_gradcheck!(options, |[x]| scaled_tanh(x, 1.0).mean(..), [&x]);
        for factor in [1.01, 0.99, 0.0] {
            let mismatch =
                failed(options.run(|[x]| (scaled_tanh(x, factor) + 1e12).mean(..), [&x]));
            assert!((mismatch.analytic / mismatch.numeric - factor).abs() < 1e-6, "{mismatch}");
        }
    }
}

#[test]
fn scale_hides_no_fault() {
    let device = &device();
    let x = noise(&[5], 2, device);
    for scale in [1e-20, 1e-6, 1e6, 1e20] {
        failed(gradcheck(|[x]| scaled_tanh(x, 1.01) * scale, [&x]));
        failed(gradcheck(|[x]| scaled_tanh(&(x / scale), 1.01), [&(&x * scale)]));
    }
    failed(gradcheck(|[x]| scaled_tanh(&(x + 10), 1.01), [&x]));
    failed(gradcheck(|[x]| scaled_tanh(x, 1.01).sum(..) + x.slice(0, ..1) * 1e5, [&x]));
    failed(gradcheck(|[x]| fake_quantize(&scaled_tanh(x, 1.01), 0.5, -1, 1).cast(BF16), [&x]));
}

#[test]
fn a_sum_over_the_wrong_axis_is_caught() {
    let device = &device();
    let (x, bias) = (noise(&[50, 50], 3, device), noise(&[50], 4, device));
    let layer = |axis: isize| {
        let add = move |x: &Tensor, b: &Tensor| {
            (x + b).with_backward([x, b], move |_, g| [g.clone(), g.sum(axis)])
        };
        gradcheck(|[x, b]| add(x, b).tanh().mean(..), [&x, &bias])
    };
    assert!(layer(0).unwrap().passed());
    assert_eq!(layer(1).unwrap().mismatches.len(), 1);
    assert_eq!(failed(layer(1)).variable, Variable::Input(1));
}

#[test]
fn the_worst_element_is_named() {
    let device = &device();
    let x = noise(&[30, 20], 5, device);
    let mut factors = vec![1.0; 600];
    factors[17 * 20 + 3] = 1.05;
    let factors = upload(&factors, &[30, 20], F32, device);
    let f = |x: &Tensor, everywhere: f64| {
        let factors = &factors * everywhere;
        (x * 1).with_backward([x], move |_, g| [g * &factors]).t()
    };
    for mismatch in [
        failed(gradcheck(|[x]| f(x, 1.01), [&x])),
        failed(GradCheck::new().fast().run(|[x]| f(x, 1.0), [&x])),
    ] {
        assert_eq!(
            (&mismatch.element[..], &mismatch.output_element[..]),
            (&[17, 3][..], &[3, 17][..])
        );
        assert!((mismatch.numeric - 1.0).abs() < 1e-9);
    }
}

#[test]
fn the_wrong_rule_is_blamed_in_a_long_chain() {
    let device = &device();
    let (x, weight) = (noise(&[2, 4], 6, device), noise(&[4, 4], 7, device));
    for place in [0, 17, 39] {
        let mut line = 0;
        let chain = |[x]: [&Tensor; 1]| {
            let mut x = x.clone();
            for layer in 0..40 {
                let mut branch = scaled_tanh(&x.matmul(&weight), 1.0);
                if layer == place {
                    (branch, line) = (scaled_tanh(&branch, 1.05), line!());
                }
                x += fake_quantize(&branch.relu(), 0.05, -8, 15) * 0.1 + branch * 0.2;
            }
            x
        };
        let mismatch = failed(gradcheck(chain, [&x]));
        let culprit = mismatch.culprit.unwrap();
        assert_eq!((culprit.op, culprit.location.line()), ("with_backward", line));
        assert!(mismatch.to_string().contains(&format!("with_backward at {}:{line}", file!())));
    }
}

#[test]
fn a_rule_that_mistreats_its_upstream_is_caught_under_a_sum() {
    let device = &device();
    let x = noise(&[3], 8, device);
    let rules: [fn(&Tensor) -> Tensor; 3] = [Tensor::ones_like, Tensor::abs, |g| g.clamp(-1, 1)];
    for rule in rules {
        failed(gradcheck(|[x]| x.with_backward([x], move |_, g| [rule(g)]).sum(..), [&x]));
    }
}

#[test]
fn a_surrogate_must_be_declared_and_is_then_checked() {
    let device = &device();
    let x = noise(&[3], 9, device);
    let rule = |[x]: [&Tensor; 1], g: &Tensor| [g * x.cos()];
    let undeclared = failed(gradcheck(|[x]| x.sign().with_backward([x], rule), [&x]));
    assert!(undeclared.to_string().contains("with_surrogate_backward"));
    let other = |[x]: [&Tensor; 1]| x.sign().with_surrogate_backward([x], rule, |[x]| x.tanh());
    assert_eq!(failed(gradcheck(other, [&x])).culprit.unwrap().op, "with_surrogate_backward");

    let zero = |[x]: [&Tensor; 1]| x.detach().exp().with_backward([x], |_, g| [g.zeros_like()]);
    assert_eq!(failed(gradcheck(zero, [&x])).analytic, 0.0);
}

#[test]
fn a_gradient_that_is_not_finite_fails_at_its_op() {
    let device = &device();
    let x = vector(&[0.0, 0.0], device);
    let mismatch = failed(gradcheck(|[x]| (x * 2).square().sum(..).sqrt().exp(), [&x]));
    assert_eq!(mismatch.culprit.unwrap().op, "sqrt", "{mismatch}");
    let mismatch = failed(gradcheck(|[x]| (x - 1).log().exp() + 1, [&x]));
    assert!(mismatch.to_string().contains("not finite"), "{mismatch}");
}

#[test]
fn a_rule_without_history_fails_at_second_order_only() {
    let device = &device();
    let x = noise(&[3], 10, device);
    let cases: [fn([&Tensor; 1]) -> Tensor; 4] = [
        |[x]| x.sin().with_backward([x], |[x], g| [g * x.detach().cos()]),
        |[x]| {
            let y = no_grad(|| x.exp());
            y.clone().with_backward([x], move |_, g| [g * &y])
        },
        |[x]| {
            let y = no_grad(|| x.exp());
            y.clone().with_backward([x], move |_, g| [g * &y]).square()
        },
        |[x]| {
            let rule = |[x]: [&Tensor; 1], g: &Tensor| [g * (1.0 - scaled_tanh(x, 1.01).square())];
            x.tanh().with_backward([x], rule)
        },
    ];
    for case in cases {
        assert_gradcheck!(GradCheck::new().forward_mode(), case, [&x]);
        assert_eq!(failed(thorough().run(case, [&x])).derivative, Derivative::SecondOrder);
    }
}

#[test]
fn a_detached_input_that_only_a_rule_reads_fails_at_second_order() {
    let x = noise(&[4], 0, &device());
    let with_slope = |x: &Tensor, slope: &Tensor| {
        x.sin().with_backward([x, slope], |[_, slope], g| [g * slope, g.zeros_like()])
    };
    assert_gradcheck!(thorough(), |[x]| with_slope(x, &x.cos()), [&x]);
    for slope in [|x: &Tensor| x.cos().detach(), |x: &Tensor| x.detach().cos()] {
        let mismatch = failed(thorough().run(|[x]| with_slope(x, &slope(x)), [&x]));
        assert_eq!(mismatch.derivative, Derivative::SecondOrder);
    }
}
