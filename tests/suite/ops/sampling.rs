//! Drawing tokens.

use super::*;
use fusegrad::Sampling;

/// Asserts that each token's count is within five standard deviations of what its weight says.
#[track_caller]
fn assert_frequencies(tokens: &[f64], weights: &[f64]) {
    for (token, weight) in weights.iter().enumerate() {
        let share = weight / weights.iter().sum::<f64>();
        let expected = share * tokens.len() as f64;
        let count = tokens.iter().filter(|&&drawn| drawn == token as f64).count() as f64;
        let allowed = 5.0 * (expected * (1.0 - share)).sqrt();
        assert!((count - expected).abs() <= allowed, "{token}: {count} times, not {expected}");
    }
}

#[test]
fn tokens_come_as_often_as_they_should() {
    let weights = [0.1, 0.4, 0.0, 0.05, 0.25, 0.2];
    let logits = vector(&weights.map(|weight: f64| weight.ln() + 3.0), &device());
    let new = Sampling::new;
    for (options, expected) in [
        (new(), weights),
        (new().temperature(0.5), weights.map(|weight| weight * weight)),
        (new().temperature(1e-30), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        (new().temperature(1e30).top_k(2), [0.0, 1.0, 0.0, 0.0, 1.0, 0.0]),
        (new().top_k(1), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        (new().top_k(4), [0.1, 0.4, 0.0, 0.0, 0.25, 0.2]),
        (new().top_k(99).top_p(1.0), weights),
        (new().top_p(0.01), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        (new().top_p(0.7), [0.0, 0.4, 0.0, 0.0, 0.25, 0.2]),
        // Of the three, the first two have 76%.
        (new().top_k(3).top_p(0.7), [0.0, 0.4, 0.0, 0.0, 0.25, 0.0]),
    ] {
        println!("{options:?}");
        assert_frequencies(&read(&logits.broadcast_to([10_000, 6]).sample(options)), &expected);
    }
}

#[test]
fn a_filter_tells_neighbouring_floats_apart_and_keeps_ties() {
    let below = f64::from((-0.3f32).next_down());
    let logits = vector(&[0.0, -0.3, below, -0.3, -1e9], &device()).broadcast_to([2000, 5]);
    let tied = (-0.3f64).exp();
    let tokens = read(&logits.sample(Sampling::new().top_k(2)));
    assert_frequencies(&tokens, &[1.0, tied, 0.0, tied, 0.0]);
}

#[test]
fn a_large_vocabulary_gives_its_tail_its_share() {
    const TOKENS: usize = 200_000;
    let device = device();
    // The first token is as likely as all others together.
    let mut logits = vec![0.0; TOKENS];
    logits[0] = (TOKENS as f64).ln();
    let tokens = vector(&logits, &device).broadcast_to([120, TOKENS]).sample(Sampling::new());
    assert_frequencies(&read(&tokens.minimum(1)), &[1.0, 1.0]);

    let logits = noise(&[TOKENS], 0, &device);
    let mut sorted = read(&logits);
    sorted.sort_by(f64::total_cmp);
    let tokens = logits.broadcast_to([8, TOKENS]).sample(Sampling::new().top_k(3));
    assert!(read(&logits.gather(0, &tokens)).iter().all(|&logit| logit >= sorted[TOKENS - 3]));
}

#[test]
fn the_seed_repeats_draws_and_greedy_takes_none() {
    let device = device();
    let logits = noise(&[50, 60], 0, &device).cast(F16);
    let draw = || read(&logits.sample(Sampling::new()));
    device.set_seed(3);
    let [first, second] = [draw(), draw()];
    assert_ne!(first, second);
    device.set_seed(3);
    assert_values(&vector(&[1.0, 7.0, 7.0], &device).sample(Sampling::greedy()), &[1.0]);
    assert_eq!([draw(), draw()], [first, second]);
}

#[test]
fn a_step_of_generation_keeps_its_plan_and_needs_no_check() -> Result<()> {
    let device = device();
    let (logits, table) = (noise(&[1, 60], 0, &device), noise(&[60, 4], 1, &device));
    let step = |number: usize| {
        let options = Sampling::new().temperature(1.0 + number as f64).top_k(5 + number);
        table.index_select(0, &logits.sample(options.top_p(0.5 + 0.1 * number as f64)))
    };
    assert_one_plan(&device, step);
    let plan = explain([step(0)])?;
    assert!(
        plan.kernels.len() <= 2 * 16 + 4 && !plan.to_string().contains("check_index"),
        "{plan}"
    );
    Ok(())
}

#[test]
fn random_integers_are_uniform() {
    let device = device();
    let draws = read(&(Tensor::randint(-2, 3, [5000], I32, &device) + 2));
    assert_frequencies(&draws, &[1.0; 5]);
    // A range beyond the 24 bits of an f32 draw, whose lowest bits must vary too.
    let wide = Tensor::randint(0, 3 << 30, [6000], U32, &device);
    assert_frequencies(&read(&(&wide & 3)), &[1.0; 4]);
    assert_frequencies(&read(&wide.lt(1u32 << 30)), &[2.0, 1.0]);
    assert_frequencies(&read(&Tensor::randint(0, 256, [2000], U8, &device).lt(128)), &[1.0; 2]);
    assert_error(Tensor::randint(2, 2, [1], I32, &device).check(), ErrorKind::Argument, &["2..2"]);
    assert_error(Tensor::randint(0, 257, [1], U8, &device).check(), ErrorKind::DType, &["256"]);
}

#[test]
fn a_random_permutation_puts_anything_first() {
    let device = device();
    let mut all = read(&Tensor::randperm(1000, &device));
    assert!(!all.is_sorted());
    all.sort_by(f64::total_cmp);
    assert_eq!(all, (0..1000).map(f64::from).collect::<Vec<_>>());
    let firsts: Vec<f64> = (0..300).map(|_| read(&Tensor::randperm(3, &device))[0]).collect();
    assert_frequencies(&firsts, &[1.0; 3]);
}

#[test]
fn options_that_make_no_sense_are_refused() {
    let (logits, new) = (noise(&[3], 0, &device()), Sampling::new);
    for (options, name) in [
        (new().temperature(-1.0), "temperature"),
        (new().top_k(0), "top_k"),
        (new().top_p(NAN), "top_p"),
    ] {
        assert_error(logits.sample(options).check(), ErrorKind::Argument, &["sample", name]);
    }
    assert_error(logits.slice(0, ..0).sample(new()).check(), ErrorKind::Shape, &["no tokens"]);
}
