//! Random draws: their distributions, and their stream.

use crate::harness::tolerance::assert_same_bits;
use crate::harness::*;

const COUNT: usize = 100_000;

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<f64> = values.collect();
    values.iter().sum::<f64>() / values.len() as f64
}

/// Asserts that a mean of `COUNT` terms with this standard deviation is within 5 standard errors.
#[track_caller]
fn assert_plausible(observed: f64, expected: f64, deviation: f64) {
    let limit = 5.0 * deviation / (COUNT as f64).sqrt();
    assert!((observed - expected).abs() < limit, "{observed} is not {expected} ± {limit}");
}

#[test]
fn uniform_draws_fill_the_unit_interval_evenly() {
    in_each_type(FLOATS, |device, dtype| {
        let draws = read(&Tensor::rand([COUNT], dtype, device));
        assert!(draws.iter().all(|x| (0.0..1.0).contains(x)));
        for bin in 0..16 {
            let share = mean(draws.iter().map(|x| f64::from((x * 16.0) as i32 == bin)));
            assert_plausible(share, 1.0 / 16.0, 0.25);
        }
        Ok(())
    });
}

#[test]
fn normal_draws_have_the_moments_and_tails_of_a_normal() {
    in_each_type(FLOATS, |device, dtype| {
        let draws = read(&Tensor::randn([COUNT], dtype, device));
        for (power, moment, variance) in
            [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)]
        {
            assert_plausible(
                mean(draws.iter().map(|x| x.powi(power))),
                moment,
                f64::sqrt(variance),
            );
        }
        assert_plausible(mean(draws.iter().map(|x| f64::from(x.abs() > 3.0))), 0.0027, 0.052);
        Ok(())
    });
}

#[test]
fn neighbours_successive_draws_and_nearby_seeds_are_uncorrelated() {
    let device = device();
    let draw = || read(&Tensor::randn([COUNT], F32, &device));
    let (first, second) = (draw(), draw());
    device.set_seed(1);
    for other in [&first[1..], &second, &draw()] {
        assert_plausible(mean(first.iter().zip(other).map(|(a, b)| a * b)), 0.0, 1.0);
    }
}

#[test]
fn a_seed_gives_the_same_draws_at_every_level_and_in_any_order_of_reading() {
    let draws = |device: &Device| {
        device.set_seed(42);
        [Tensor::rand([3, 50], F32, device), Tensor::randn([70_000], F32, device)]
    };
    let expected = draws(&device()).map(|x| read(&x));
    at_each_level(|device| {
        for _ in 0..2 {
            let [uniform, normal] = draws(device);
            assert_same_bits(&read(&normal), &expected[1], "randn");
            assert_same_bits(&read(&uniform), &expected[0], "rand");
        }
        Ok(())
    });
}

#[test]
fn an_unevaluated_draw_is_the_same_for_all_its_readers() {
    at_each_level(|device| {
        let draws = Tensor::rand([5, 40], F32, device);
        let through_views = read(&draws.t().flip(0).slice(0, 3..));
        let x = noise(&[5, 40], 0, device).requires_grad();
        let slopes = read(&gradient(&(&x * &draws), &x));
        assert_values(&draws, &slopes);
        assert_values(&draws.t().flip(0).slice(0, 3..), &through_views);
        Ok(())
    });
}

#[test]
fn the_generator_is_threefry() -> Result<()> {
    // The first words of Threefry-2x32-20 for the key 0 and the counters 0, 1 and 2, as JAX's
    // `threefry_2x32` gives them. This seed makes the first draw's key 0.
    let words = [0x6b20_0159_u32, 0x508e_fb2c, 0x64a6_26ec];
    let device = device();
    device.set_seed(0x9e37_79b9_7f4a_7c15_u64.wrapping_neg());
    let expected = words.map(|word| (word >> 8) as f32 / (1 << 24) as f32);
    assert_eq!(Tensor::rand([3], F32, &device).to_vec::<f32>()?, expected);
    Ok(())
}

/// Its kernel depends on nothing but its arguments, which a driver may try to take advantage of.
#[test]
fn a_single_draw_is_the_first_of_many() {
    in_each_type(WIDE_FLOATS, |device, dtype| {
        let [one, many] = [&[][..], &[5]].map(|shape| {
            device.set_seed(7);
            read(&Tensor::randn(shape, dtype, device))
        });
        assert_same_bits(&one, &many[..1], "the draw");
        Ok(())
    });
}
