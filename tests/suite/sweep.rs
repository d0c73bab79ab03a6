//! Each activation and its derivative at every `FUSEGRAD_STRIDE`-th f32 bit pattern. A stride of 1
//! is all 2³² of them, and `--nocapture` shows the worst errors.
//!
//! Scalar code would take hours for that. So the reference is the library's own f64 on the CPU, and
//! the errors are tensor ops. Scalar code then confirms a sample, and each worst error.

use crate::activations::{distance, is_slope_relative, lost_to_flushing};
use crate::harness::tolerance::*;
use crate::harness::*;
use crate::reference::activations::value_and_slope;
use fusegrad::Activation::{Gelu, GeluApprox};

const PATTERNS: u64 = 1 << 32;
/// Inputs at a time: few enough to stay in cache.
const CHUNK: u64 = 1 << 16;
/// How closely scalar code must agree, in ulps of f32.
const AGREEMENT: f64 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Measure {
    /// In ulps, outside the tail.
    Value,
    /// In ulps, far below 0 where a GELU is ill-conditioned.
    Tail,
    /// The same, as a share of the bound that the manual states there.
    TailShare,
    /// In ulps.
    Derivative,
}

/// Where the tail is, and its bound in ulps.
fn tail(activation: Activation, x: &Tensor) -> Option<(Tensor, Tensor)> {
    match activation {
        Gelu => Some((x.lt(-4), x.square() * 1.1)),
        GeluApprox => Some((x.lt(-2), x.square() * x / -3 + 4)),
        _ => None,
    }
}

/// The gap between the f32 values around each element of an f64 tensor.
fn ulps_of(sizes: &Tensor) -> Tensor {
    // Rump's unit in the first place: the two roundings leave the power of two at or below a number.
    let spread = sizes.abs().clamp(f32::MIN_POSITIVE, f32::MAX) * (1.0 / f64::EPSILON + 1.0);
    (&spread - &spread * (1.0 - f64::EPSILON / 2.0)) * f32::EPSILON
}

/// The errors in ulps of `scale`. What f32 cannot hold must be the same infinity, or NaN.
fn errors(found: &Tensor, exact: &Tensor, scale: &Tensor) -> Tensor {
    let (found, stored) = (found.cast(F64), exact.cast(F32).cast(F64));
    let miss = (&found - exact).abs();
    let are_finite = found.abs().lt(INF) & stored.abs().lt(INF);
    let mut is_excused = !&are_finite & (found.eq(&stored) | (found.is_nan() & stored.is_nan()));
    if is_wgpu() {
        is_excused |= miss.lt(lost_to_flushing(F32));
    }
    is_excused.select(0, are_finite.select(miss / ulps_of(scale), INF))
}

fn value_and_derivative(activation: Activation, x: &Tensor) -> [Tensor; 2] {
    let x = x.requires_grad();
    let y = x.apply(activation);
    [y.detach(), gradient(&y, &x).detach()]
}

/// The device under test, and the CPU that judges it. They may be one.
struct Devices {
    tested: Device,
    judge: Device,
}

impl Devices {
    fn results(&self, activation: Activation, x: &Tensor) -> [Tensor; 2] {
        if self.tested == self.judge {
            return value_and_derivative(activation, x);
        }
        let results = value_and_derivative(activation, &x.to_device(&self.tested));
        eval(&results).unwrap();
        results.map(|result| result.to_device(&self.judge))
    }

    /// Each measure at each input.
    fn measure(&self, activation: Activation, inputs: &[f32]) -> Vec<(Measure, Tensor)> {
        let x = Tensor::from_slice(inputs, [inputs.len()], &self.judge).unwrap();
        let [value, slope] = self.results(activation, &x);
        let x = x.cast(F64);
        let [exact, exact_slope] = value_and_derivative(activation, &x);
        let slope_scale = match is_slope_relative(activation) {
            true => exact_slope.clone(),
            false => exact_slope.abs().maximum(1),
        };
        let in_value = errors(&value, &exact, &exact);
        let in_slope = exact.is_nan().select(0, errors(&slope, &exact_slope, &slope_scale));
        let mut measures = match tail(activation, &x) {
            None => vec![(Measure::Value, in_value)],
            Some((is_tail, bound)) => vec![
                (Measure::Value, is_tail.select(0, &in_value)),
                (Measure::Tail, is_tail.select(&in_value, 0)),
                (Measure::TailShare, is_tail.select(&in_value / bound, 0)),
            ],
        };
        measures.push((Measure::Derivative, in_slope));
        if is_wgpu() {
            let is_flushed = x.ne(0) & x.abs().lt(smallest_kept(F32));
            measures.iter_mut().for_each(|(_, errors)| *errors = is_flushed.select(0, &*errors));
        }
        measures
    }

    /// The largest of each measure, and its input.
    fn sweep(&self, activation: Activation, stride: u64) -> Vec<(Measure, f64, f32)> {
        let count = PATTERNS.div_ceil(stride);
        let (mut worst, mut inputs) = (Vec::new(), Vec::new());
        for start in (0..count).step_by(CHUNK as usize) {
            inputs.clear();
            inputs.extend((start..count.min(start + CHUNK)).map(|index| pattern(index, stride)));
            let measures = self.measure(activation, &inputs);
            let largest: Vec<_> = measures.iter().map(|(_, errors)| errors.max(..)).collect();
            eval(&largest).unwrap();
            worst.resize(measures.len(), (Measure::Value, -1.0, 0.0));
            for ((worst, (measure, errors)), largest) in worst.iter_mut().zip(measures).zip(largest)
            {
                let largest = largest.item::<f64>().unwrap();
                assert!(!largest.is_nan());
                if largest > worst.1 {
                    let index = errors.argmax(0).item::<i64>().unwrap();
                    *worst = (measure, largest, inputs[index as usize]);
                }
            }
        }
        worst
    }

    /// Holds the f64 reference to scalar code, far more closely than f32 can tell.
    fn confirm_reference(&self, activation: Activation, stride: u64) {
        let inputs = (0..PATTERNS / stride).map(|index| f64::from(pattern(index, stride)));
        let inputs: Vec<_> = inputs.filter(|x| x.is_finite()).collect();
        let x = upload(&inputs, &[inputs.len()], F64, &self.judge);
        let [values, slopes] = value_and_derivative(activation, &x).map(|result| read(&result));
        for ((x, value), slope) in inputs.into_iter().zip(values).zip(slopes) {
            let misses = scalar_errors(activation, x, [value, slope], |found, exact, scale| {
                let is_same = found == exact || (found.is_nan() && exact.is_nan());
                if is_same { 0.0 } else { (found - exact).abs() / ulp(scale, F32) }
            });
            assert!(misses.iter().all(|&miss| miss < AGREEMENT), "{activation}({x:e}): {misses:?}");
        }
    }

    /// Finds the same error with scalar code, which calls a correctly rounded result exact.
    fn confirm(&self, activation: Activation, measure: Measure, error: f64, x: f32) {
        let input = Tensor::from_slice(&[x], [1], &self.judge).unwrap();
        let results = self.results(activation, &input).map(|result| read(&result)[0]);
        let errors = scalar_errors(activation, x.into(), results, |found, exact, scale| {
            distance(found, exact, scale, F32)
        });
        let confirmed = errors[usize::from(measure == Measure::Derivative)];
        let agrees = (confirmed.max(0.5) - error.max(0.5)).abs() < AGREEMENT;
        assert!(agrees, "{activation}({x:e}), {measure:?}: {error} or {confirmed} ulp?");
    }
}

fn pattern(index: u64, stride: u64) -> f32 {
    f32::from_bits(index.wrapping_mul(stride) as u32)
}

/// What `compare` makes of the value and of the derivative: each found, exact, and its scale.
fn scalar_errors(
    activation: Activation,
    x: f64,
    [value, slope]: [f64; 2],
    compare: impl Fn(f64, f64, f64) -> f64,
) -> [f64; 2] {
    let (exact, exact_slope) = value_and_slope(activation, x);
    let scale =
        if is_slope_relative(activation) { exact_slope } else { exact_slope.abs().max(1.0) };
    let in_slope = if exact.is_nan() { 0.0 } else { compare(slope, exact_slope, scale) };
    [compare(value, exact, exact), in_slope]
}

#[test]
fn every_f32_input_is_within_the_bounds() {
    let stride: u64 = setting("FUSEGRAD_STRIDE").unwrap_or(262_139);
    let activations =
        setting("FUSEGRAD_ACTIVATION").map_or(Activation::ALL.into(), |one| vec![one]);
    let tested = device();
    let judge = if device_name() == "cpu" { tested.clone() } else { Device::cpu() };
    let devices = Devices { tested, judge };
    let mut failures = Vec::new();
    for activation in activations {
        devices.confirm_reference(activation, stride.max(4099));
        for (measure, error, x) in devices.sweep(activation, stride) {
            let line = format!("{activation}, {measure:?}: {error:.3} at {x:e}");
            println!("{line}");
            let bound = match measure {
                Measure::Value => VALUE_ULPS,
                Measure::Tail => f64::MAX,
                Measure::TailShare => 1.0,
                Measure::Derivative => DERIVATIVE_ULPS,
            };
            if error > bound {
                failures.push(line);
            } else if measure != Measure::TailShare {
                devices.confirm(activation, measure, error, x);
            }
        }
    }
    assert!(failures.is_empty(), "over the bound:\n{}", failures.join("\n"));
}
