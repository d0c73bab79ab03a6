//! Padding, stacking, splitting, masks and running sums.

use super::*;
use fusegrad::Padding;

#[test]
fn padding_matches_pytorch() {
    like_pytorch!("pad_zeros", x => x.pad([1, 2, -1, 1], Padding::Constant(0.0)));
    like_pytorch!("pad_constant", x => x.pad([0, 1], Padding::Constant(-2.5)));
    like_pytorch!("pad_reflect", x => x.pad([5, 1, 0, 2], Padding::Reflect));
    like_pytorch!("pad_replicate", x => x.pad([2, -1, 1, 3], Padding::Replicate));
    like_pytorch!("pad_circular", x => x.pad([1, 2], Padding::Circular));

    let x = vector(&[1.0, 2.0], &device());
    assert_values(&x.cast(I32).pad([1, 0], Padding::Constant(-100.0)), &[-100.0, 1.0, 2.0]);
    assert_values(&x.ne(0).pad([0, 1], Padding::Constant(0.0)), &[1.0, 1.0, 0.0]);
    assert_values(&x.slice(0, ..0).pad([1, 1], Padding::Constant(0.0)), &[0.0, 0.0]);
    assert_error(x.pad([2, 0], Padding::Reflect).check(), ErrorKind::Shape, &["too short"]);
    assert_error(x.pad([1], Padding::Replicate).check(), ErrorKind::Shape, &["pairs"]);
    assert_error(x.pad([-2, -1], Padding::Circular).check(), ErrorKind::Shape, &["crop"]);
}

#[test]
fn stacking_and_splitting_match_pytorch() -> Result<()> {
    like_pytorch!("stack", x, y => Tensor::stack([x, y], -2));
    like_pytorch!("unbind", x => Tensor::stack(x.unbind(2).unwrap().iter().rev(), 0));

    let x = vector(&[0.0, 1.0, 2.0, 3.0, 4.0], &device());
    let all = |parts: Vec<Tensor>| parts.iter().map(read).collect::<Vec<_>>();
    assert_eq!(all(x.split(3, 0)?), [&[0.0, 1.0, 2.0][..], &[3.0, 4.0]]);
    assert_eq!(all(x.chunk(4, -1)?), [&[0.0, 1.0][..], &[2.0, 3.0], &[4.0]]);
    assert_eq!(all(x.split_sizes([1, 0, 4], 0)?), [&[0.0][..], &[], &[1.0, 2.0, 3.0, 4.0]]);
    assert_error(x.split_sizes([1, 3], 0), ErrorKind::Shape, &["split_sizes", "[1, 3]"]);
    assert_error(x.split(0, 0), ErrorKind::Argument, &["size 0"]);
    assert_error(x.chunk(0, 0), ErrorKind::Argument, &["chunks"]);
    let uneven = Tensor::stack([&x, &x.slice(0, 1..)], 0);
    assert_error(uneven.check(), ErrorKind::Shape, &["stack", "[5]", "[4]"]);
    Ok(())
}

#[test]
fn the_gradients_of_equal_parts_are_joined_in_one_kernel() -> Result<()> {
    let x = noise(&[2, 6], 0, &device()).requires_grad();
    let [a, b, c] = &x.chunk(3, 1)?[..] else { panic!("expected three parts") };
    let joined = gradient(&(a * b + c), &x);
    assert_eq!(kernels(&[&joined]), 1);
    assert_values(&joined, &read(&Tensor::concat([b, a, &c.ones_like()], 1)));
    Ok(())
}

#[test]
fn the_gradient_of_many_parts_is_not_quadratic() -> Result<()> {
    let x = noise(&[250, 8], 0, &device()).requires_grad();
    let joined = gradient(&Tensor::stack(x.unbind(0)?.iter().map(Tensor::square), 0), &x);
    let kernels = explain([&joined])?.kernels;
    let written: usize = kernels.iter().map(|kernel| kernel.bytes_written).sum();
    // A tensor of this size for each part would be 250.
    assert!(written < 50 * x.numel()? * 4, "{written}");
    assert_values(&joined, &read(&(&x * 2)));
    Ok(())
}

#[test]
fn masks_match_pytorch() -> Result<()> {
    like_pytorch!("triangles", x, y => x.tril(1) + y.triu(-1));
    like_pytorch!("masked_fill", x => x.masked_fill(&x.slice(0, ..1).gt(0), 7));

    let device = device();
    let causal = Tensor::causal_mask(2, 3, 1, &device);
    assert_values(&causal, &[1.0, 1.0, 0.0, 1.0, 1.0, 1.0]);
    assert_values(&causal.triu(1), &[0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    assert_values(&causal.tril(isize::MIN).max(..), &[0.0]);
    let integers = Tensor::from_slice(&[2, 0], [2], &device)?;
    assert_values(&integers.padding_mask(2), &[1.0, 1.0, 0.0, 0.0]);
    assert_values(&integers.one_hot(3, F32), &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    assert_error(eval([integers.one_hot(2, F32)]), ErrorKind::Index, &["one_hot", "position 0"]);
    let grown = integers.masked_fill(&causal.t(), 1);
    assert_error(grown.check(), ErrorKind::Shape, &["masked_fill", "[3, 2]"]);
    Ok(())
}

#[test]
fn running_sums_are_right_at_any_length() {
    like_pytorch!("cumsum", x => x.cumsum(1));
    like_pytorch!("cumsum_long", long => long.cumsum(-1));

    let device = device();
    for length in [0, 1, 32, 33, 512, 70_001] {
        let values: Vec<f64> = (0..length).map(|n| (n % 7) as f64).collect();
        let sums = values.iter().scan(0.0, |sum, value| {
            *sum += value;
            Some(*sum)
        });
        assert_values(&vector(&values, &device).cumsum(0), &sums.collect::<Vec<_>>());
    }
    let counts = Tensor::ones([2, 70, 300], F32, &device).cumsum(1);
    assert_values(&counts, &(0..42_000).map(|n| f64::from(n / 300 % 70 + 1)).collect::<Vec<_>>());
    assert_values(&Tensor::ones([4000], F16, &device).cumsum(0).slice(0, -1..), &[4000.0]);
    if runs(&device, I64) {
        assert_values(&upload(&[200.0, 200.0], &[2], U8, &device).cumsum(0), &[200.0, 400.0]);
    }
}

#[test]
fn a_running_sum_keeps_what_is_not_finite_in_its_place() {
    let mut values = [1.0; 50];
    (values[20], values[40]) = (INF, NAN);
    let expected: Vec<f64> = (1..=20).map(f64::from).chain([INF; 20]).chain([NAN; 10]).collect();
    assert_values(&vector(&values, &device()).cumsum(0), &expected);
}
