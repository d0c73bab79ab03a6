//! The 29 activations, leaky ReLU and ELU: names, values, derivatives and their accuracy.

use crate::harness::tolerance::*;
use crate::harness::*;
use crate::reference::activations::{conditioning, value_and_slope};
use fusegrad::Activation::*;

/// Operands that keep clear of the activation's poles.
fn domain(activation: Activation, shape: &[usize]) -> Input {
    match activation {
        Log | Sqrt | Rsqrt | Recip => positive(shape),
        Tan => within(-1.3, 1.3, shape),
        _ => within(-4.0, 4.0, shape),
    }
}

#[test]
fn values_and_gradients_match_the_reference() {
    for activation in Activation::ALL {
        println!("{activation}");
        for shape in [&[3, 23][..], &[], &[2, 0]] {
            check!(FLOATS; x = domain(activation, shape) => x.apply(activation));
        }
    }
}

#[test]
fn integers_stay_integers_where_the_result_is_one() {
    for activation in [Neg, Abs, Sign, Relu, Round, Floor, Ceil, Tanh] {
        check!(INTEGERS; x = [41] => x.apply(activation));
    }
}

#[test]
fn leaky_relu_and_elu_take_any_alpha() {
    for alpha in [0.01, 0.0, -0.5, 2.0] {
        check!(FLOATS; x = [41] => x.leaky_relu(alpha));
        check!(FLOATS; x = [41] => x.elu_with(alpha));
    }
    check!(FLOATS; x = listed(&[0.0]) => x.leaky_relu(0.25) + x.elu_with(0.5));
    check!(FLOATS; x = [9, 5], alpha = [5] => x.leaky_relu(alpha));
    check!(FLOATS; x = [9, 5], alpha = [5] => x.elu_with(alpha));
}

#[test]
fn second_derivatives_match_the_reference() {
    for activation in Activation::ALL {
        println!("{activation}");
        check_second_order!(x = domain(activation, &[19]) => x.apply(activation));
    }
    check_second_order!(x = [9], alpha = [9] => x.elu_with(alpha));
    check_second_order!(x = [9], alpha = [9] => x.leaky_relu(alpha));
}

#[test]
fn the_slopes_of_the_reference_are_those_of_its_values() {
    for activation in Activation::ALL.into_iter().filter(|&activation| activation != Round) {
        for x in domain(activation, &[50]).draw(F64, &mut Rng::new(0)).values() {
            let at = |x| value_and_slope(activation, x);
            let rise = at(x + DIFFERENCE_STEP).0 - at(x - DIFFERENCE_STEP).0;
            let miss = rise / (2.0 * DIFFERENCE_STEP) - at(x).1;
            assert!(miss.abs() < DIFFERENCE, "{activation} at {x}");
        }
    }
}

/// Finite inputs of both signs: dense near 0, over every binade, and at the ends and kinks.
fn sweep(dtype: DType) -> Vec<f64> {
    let (largest, exponents) = match dtype {
        F32 => (f32::MAX.into(), (-149.0, 127.9)),
        _ => (f64::MAX, (-1074.0, 1023.9)),
    };
    let mut rng = Rng::new(11);
    let mut sizes = vec![0.5, 1.0, 1.5, 2.5, 3.0, largest, ulp(0.0, dtype)];
    for high in [1.0, 4.0, 20.0, 110.0, 760.0] {
        sizes.extend(rng.values(1000, 0.0, high));
    }
    for (low, high) in [(-30.0, 30.0), exponents] {
        sizes.extend(rng.values(2000, low, high).into_iter().map(f64::exp2));
    }
    sizes.extend((1..200).map(|turns| f64::from(turns) * std::f64::consts::FRAC_PI_2));
    sizes.retain(|&size| size >= smallest_kept(dtype));
    sizes.into_iter().flat_map(|size| [size, -size]).chain([0.0]).collect()
}

/// Where subnormals flush, so does an intermediate result a few binades above them.
pub fn lost_to_flushing(dtype: DType) -> f64 {
    if smallest_kept(dtype) > ulp(0.0, dtype) { 128.0 * smallest_kept(dtype) } else { 0.0 }
}

/// The distance in ulps of `scale`. Where the true result is beyond the type, it must be infinite.
pub fn distance(actual: f64, expected: f64, scale: f64, dtype: DType) -> f64 {
    let stored = if dtype == F32 { f64::from(expected as f32) } else { expected };
    match actual {
        _ if actual == stored || (actual.is_nan() && expected.is_nan()) => 0.0,
        _ if (actual - expected).abs() < lost_to_flushing(dtype) => 0.0,
        _ if !actual.is_finite() || !stored.is_finite() => INF,
        _ => (actual - expected).abs() / ulp(scale, dtype),
    }
}

/// Runs `excess` on each input with the library's value and derivative there, and fails with the
/// worst input of every activation where it is above 1.
fn assert_accurate(dtype: DType, excess: fn(Activation, f64, [f64; 2], DType) -> f64) {
    let device = device();
    if !runs(&device, dtype) {
        return;
    }
    let inputs = sweep(dtype);
    let x = upload(&inputs, &[inputs.len()], dtype, &device).requires_grad();
    let mut failures = Vec::new();
    for activation in Activation::ALL {
        let y = x.apply(activation);
        let results = read(&y).into_iter().zip(read(&gradient(&y, &x)));
        let judge = |(x, results): (f64, (f64, f64))| {
            (excess(activation, x, results.into(), dtype), x, results)
        };
        let judged = read(&x).into_iter().zip(results).map(judge);
        let (worst, x, results) = judged.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        if worst > 1.0 {
            let expected = value_and_slope(activation, x);
            failures.push(format!(
                "{activation}({x:e}) is {worst:.3e} times the bound off: {results:?}, not {expected:?}"
            ));
        }
    }
    assert!(failures.is_empty(), "in {dtype}, as (value, derivative):\n{}", failures.join("\n"));
}

fn bound(ulps: f64, dtype: DType) -> f64 {
    if dtype == F64 { ulps + REFERENCE_ULPS } else { ulps }
}

fn value_excess(activation: Activation, x: f64, [value, _]: [f64; 2], dtype: DType) -> f64 {
    let expected = value_and_slope(activation, x).0;
    // The reference multiplies x by a subnormal f64 here, which has too few digits.
    let is_coarse = matches!(activation, Silu | Mish) && dtype == F64 && x < -708.0;
    let slack = if is_coarse { x.max(-760.0).abs() } else { conditioning(activation, x) };
    distance(value, expected, expected, dtype) / (bound(VALUE_ULPS, dtype) * slack)
}

/// Whether the derivative is held to ulps of itself, and not of at least 1.
pub fn is_slope_relative(activation: Activation) -> bool {
    matches!(activation, Sigmoid | Softplus | LogSigmoid)
}

fn derivative_excess(activation: Activation, x: f64, [_, slope]: [f64; 2], dtype: DType) -> f64 {
    let (value, expected) = value_and_slope(activation, x);
    if value.is_nan() {
        return 0.0;
    }
    let scale = if is_slope_relative(activation) { expected } else { expected.abs().max(1.0) };
    distance(slope, expected, scale, dtype) / bound(DERIVATIVE_ULPS, dtype)
}

#[test]
fn f32_values_are_accurate_over_the_whole_range() {
    assert_accurate(F32, value_excess);
}

#[test]
fn f64_values_are_accurate_over_the_whole_range() {
    assert_accurate(F64, value_excess);
}

#[test]
fn f32_derivatives_are_accurate_over_the_whole_range() {
    assert_accurate(F32, derivative_excess);
}

#[test]
fn f64_derivatives_are_accurate_over_the_whole_range() {
    assert_accurate(F64, derivative_excess);
}

#[test]
fn half_types_compute_in_f32_and_round_once() {
    in_each_type(&[F16, BF16], |device, dtype| {
        let x = upload(&Rng::new(5).values(200, -9.0, 9.0), &[200], dtype, device).requires_grad();
        let wide = x.detach().cast(F32).requires_grad();
        for activation in Activation::ALL {
            let (y, wide_y) = (x.apply(activation), wide.apply(activation));
            assert_same_bits(&read(&y), &read(&wide_y.cast(dtype)), &activation.to_string());
            let expected = read(&gradient(&wide_y, &wide).cast(dtype));
            assert_same_bits(&read(&gradient(&y, &x)), &expected, &format!("{activation}'s slope"));
        }
        Ok(())
    });
}

#[test]
fn nan_goes_through_every_activation() {
    in_each_type(FLOATS, |device, dtype| {
        let x = upload(&[NAN, -NAN], &[2], dtype, device);
        for activation in Activation::ALL {
            assert!(read(&x.apply(activation)).iter().all(|y| y.is_nan()), "{activation}");
        }
        assert_values(&x.leaky_relu(0.01), &[NAN; 2]);
        assert_values(&x.elu_with(0.5), &[NAN; 2]);
        Ok(())
    });
}

type Method = fn(&Tensor) -> Tensor;

/// Each activation with its method and its two opcodes.
const TABLE: [(Activation, Method, u32, u32); 29] = [
    (Gelu, Tensor::gelu, 9, 0),
    (GeluApprox, Tensor::gelu_approx, 11, 1),
    (Silu, Tensor::silu, 10, 2),
    (Relu, Tensor::relu, 0, 3),
    (Sigmoid, Tensor::sigmoid, 1, 4),
    (Tanh, Tensor::tanh, 2, 5),
    (Exp, Tensor::exp, 3, 6),
    (Log, Tensor::log, 4, 7),
    (Sqrt, Tensor::sqrt, 5, 8),
    (Rsqrt, Tensor::rsqrt, 6, 9),
    (Neg, Tensor::neg, 7, 10),
    (Abs, Tensor::abs, 8, 11),
    (Sin, Tensor::sin, 13, 12),
    (Cos, Tensor::cos, 14, 13),
    (Tan, Tensor::tan, 15, 14),
    (Atan, Tensor::atan, 16, 15),
    (Recip, Tensor::recip, 17, 17),
    (Round, Tensor::round, 12, 16),
    (Floor, Tensor::floor, 18, 18),
    (Ceil, Tensor::ceil, 19, 19),
    (Sign, Tensor::sign, 20, 20),
    (Softplus, Tensor::softplus, 21, 21),
    (Elu, Tensor::elu, 22, 22),
    (Erf, Tensor::erf, 23, 23),
    (HardSwish, Tensor::hard_swish, 24, 24),
    (HardSigmoid, Tensor::hard_sigmoid, 25, 25),
    (Mish, Tensor::mish, 26, 26),
    (Softsign, Tensor::softsign, 27, 27),
    (LogSigmoid, Tensor::log_sigmoid, 28, 28),
];

#[test]
fn order_names_and_opcodes_are_fixed() {
    assert_eq!(Activation::ALL, TABLE.map(|row| row.0));
    for (activation, _, relu_first, gelu_first) in TABLE {
        assert_eq!(activation.opcode_relu_first(), relu_first);
        assert_eq!(activation.opcode_gelu_first(), gelu_first);
        assert_eq!(Activation::from_opcode_relu_first(relu_first), Some(activation));
        assert_eq!(Activation::from_opcode_gelu_first(gelu_first), Some(activation));
        assert_eq!(activation.to_string(), format!("{activation:?}"));
        assert_eq!(activation.to_string().parse(), Ok(activation));
    }
    assert_eq!(Activation::from_opcode_relu_first(29), None);
    assert_eq!(Activation::from_opcode_gelu_first(29), None);
    assert_eq!("swish".parse(), Ok(Silu));
    assert!("rellu".parse::<Activation>().unwrap_err().to_string().contains("rellu"));
}

#[test]
fn each_method_applies_its_activation() {
    let x = vector(&[-1.7, -0.4, 0.6, 2.3], &device());
    for (activation, method, ..) in TABLE {
        assert_values(&method(&x), &read(&x.apply(activation)));
    }
    assert_values(&x.swish(), &read(&x.silu()));
    assert_values(&-&x, &read(&x.neg()));
}
