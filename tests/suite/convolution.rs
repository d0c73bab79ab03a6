//! Convolution and pooling, against the reference.

use crate::harness::*;
use fusegrad::Window;

const SAME: Window<2> = Window { stride: [1, 1], padding: [1, 1], dilation: [1, 1], groups: 1 };
const HALVING: Window<2> = Window { stride: [2, 2], padding: [0, 0], ..SAME };

#[test]
fn convolutions_with_every_setting() {
    check!(WIDE_FLOATS; x = [2, 3, 5, 6], w = [4, 3, 3, 3] => x.conv2d(w, SAME));
    for window in [
        Window::default(),
        Window { stride: [2, 1], padding: [1, 2], ..SAME },
        Window { dilation: [2, 1], padding: [3, 0], ..SAME },
        Window { stride: [3, 2], padding: [0, 0], ..SAME },
        Window { padding: [4, 0], ..SAME },
    ] {
        check!(&[F32]; x = [2, 4, 7, 6], w = [6, 4, 3, 2] => x.conv2d(w, window));
        check!(&[F32]; x = [2, 4, 7, 6], w = [6, 2, 3, 2] => x.conv2d(w, Window { groups: 2, ..window }));
    }
    for window in [SAME, HALVING] {
        check!(&[F32]; x = [2, 8, 5, 6], w = [8, 1, 3, 2] => x.conv2d(w, Window { groups: 8, ..window }));
    }
    check!(&[F32]; x = [1, 3, 7, 8], w = [3, 1, 7, 7] => x.conv2d(w, Window { groups: 3, ..SAME }));
    check!(&[F32]; x = [2, 3, 4, 4], w = [6, 1, 3, 3] => x.conv2d(w, Window { groups: 3, ..SAME }));
    check!(&[F32]; x = [2, 3, 4, 4], w = [5, 3, 1, 1] => x.conv2d(w, Window::default()));
    let window = Window { padding: [2], dilation: [2], ..Window::default() };
    check!(&[F32]; x = [3, 2, 11], w = [5, 2, 3] => x.conv1d(w, window));
}

#[test]
fn convolutions_of_many_tiles() {
    check!(&[F32]; x = [5, 8, 13, 11], w = [36, 8, 3, 3] => x.conv2d(w, SAME));
    check!(&[F32]; x = [12, 1, 28, 27], w = [5, 1, 3, 3] => x.conv2d(w, SAME));
    check!(&[F32]; x = [1, 40, 6, 6], w = [3, 40, 3, 3] => x.conv2d(w, SAME));
}

#[test]
fn poolings_with_every_setting() {
    for (size, window) in [
        ([2, 2], HALVING),
        ([3, 3], Window { padding: [1, 1], ..HALVING }),
        ([2, 3], Window { dilation: [2, 1], ..Window::default() }),
        ([5, 4], Window { stride: [1, 4], ..SAME }),
    ] {
        check!(&[F32]; x = [2, 3, 7, 8] => x.max_pool2d(size, window));
        check!(&[F32]; x = [2, 3, 7, 8] => x.avg_pool2d(size, window));
    }
}

#[test]
fn layers_in_a_row() {
    check!(&[F32]; x = [3, 2, 8, 8], v = [4, 2, 3, 3], bias = [4, 1, 1], w = [5, 4, 3, 3] => {
        let hidden = (x.conv2d(v, SAME) + bias).tanh().max_pool2d([2, 2], HALVING);
        let y = (&hidden - hidden.mean_keepdim([0, 2, 3])).conv2d(w, SAME);
        y.avg_pool2d([2, 2], HALVING).reshape([3, 20])
    });
}

#[test]
fn second_derivatives() {
    check_second_order!(x = [1, 2, 4, 4], w = [2, 2, 3, 3] => x.conv2d(w, SAME).sin().max_pool2d([2, 2], HALVING));
    check_second_order!(x = [1, 2, 5, 5], w = [2, 2, 3, 3] => x.conv2d(w, HALVING).sin().avg_pool2d([2, 2], SAME));
}

#[test]
fn depthwise_gradients_at_the_edges() {
    let (each, line) = (Window { groups: 2, ..SAME }, Window { groups: 2, ..Window::default() });
    check!(&[F32]; x = [3, 2, 9], w = [2, 1, 4] => x.conv1d(w, line));
    check!(&[F32]; x = [3, 2, 4, 4], w = [2, 1, 1, 1] => x.conv2d(w, each));
    check!(&[F32]; x = [0, 2, 4, 4], w = [2, 1, 3, 3] => x.conv2d(w, each));
    check_second_order!(x = [1, 2, 4, 4], w = [2, 1, 3, 3] => x.conv2d(w, each).sin());
}

#[test]
fn a_depthwise_weights_gradient_is_one_pass() -> Result<()> {
    let device = device();
    let (x, upstream) = (noise(&[2, 8, 6, 6], 1, &device), noise(&[2, 8, 5, 5], 2, &device));
    let w = noise(&[8, 1, 2, 2], 3, &device).requires_grad();
    let y = x.conv2d(&w, Window { groups: 8, ..Window::default() });
    let plan = explain([&y.backward_with(&upstream)?.of(&w)?])?;
    let sums = plan.kernels.iter().filter(|kernel| kernel.title.starts_with("reduce")).count();
    assert!(sums == 1 && plan.kernels.len() <= 4, "{plan}");
    Ok(())
}

#[test]
fn half_types_sum_in_f32() {
    in_each_type(&[F16, BF16], |device, dtype| {
        let x = Tensor::ones([1, 512, 3, 3], dtype, device);
        assert_values(&x.conv2d(&x, Window::default()), &[4608.0]);
        assert_values(&(x * 256).avg_pool2d([3, 3], Window::default()).slice(1, ..1), &[256.0]);
        Ok(())
    });
}

#[test]
fn the_first_of_equal_maxima_gets_the_gradient() {
    at_each_level(|device| {
        let x = upload(&[1.0, 3.0, 3.0, 2.0, 2.0, 2.0, 0.0, NAN, 9.0], &[1, 9], F32, device)
            .requires_grad();
        let y = x.max_pool1d([3], Window { stride: [3], ..Window::default() });
        assert_values(&y, &[3.0, 2.0, NAN]);
        assert_values(&gradient(&y, &x), &[0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
        Ok(())
    });
}

#[test]
fn an_empty_batch_gives_zero_gradients() {
    let device = device();
    let (x, w) = (noise(&[0, 2, 4, 4], 1, &device), noise(&[1, 2, 1, 2], 2, &device));
    let (x, w) = (x.requires_grad(), w.requires_grad());
    let y = x.conv2d(&w, Window::default()).max_pool2d([2, 2], HALVING);
    assert_eq!(y.shape().unwrap(), [0, 1, 2, 1]);
    assert_values(&gradient(&y, &w), &[0.0; 4]);
}

#[test]
fn mistakes_are_named() {
    use ErrorKind::{Argument, Shape};
    let device = device();
    let (x, w) = (noise(&[1, 4, 5, 5], 1, &device), noise(&[6, 2, 3, 3], 2, &device));
    let grouped = Window { groups: 2, ..SAME };
    assert_error(x.conv2d(&w, SAME).check(), Shape, &["conv2d", "4 channels", "[6, 2, 3, 3]"]);
    assert_error(x.conv2d(&w, Window { groups: 4, ..SAME }).check(), Argument, &["4 groups"]);
    assert_error(x.conv2d(&w, Window { stride: [0, 1], ..grouped }).check(), Argument, &["stride"]);
    assert_error(x.conv2d(&w, Window { dilation: [4, 1], ..grouped }).check(), Shape, &["not fit"]);
    assert_error(x.flatten().conv2d(&w, grouped).check(), Shape, &["height", "[100]"]);
    assert_error(x.max_pool2d([1, 1], SAME).check(), Argument, &["padding"]);
    assert_error(x.avg_pool2d([0, 2], HALVING).check(), Argument, &["empty"]);
    assert_error(x.avg_pool2d([usize::MAX, 2], HALVING).check(), Shape, &["not fit"]);
}

#[test]
fn windows_are_not_copied_and_elementwise_ops_join_the_product() {
    let device = device();
    let (x, w) = (noise(&[2, 8, 16, 16], 1, &device), noise(&[8, 8, 3, 3], 2, &device));
    let total = (x.conv2d(&w, SAME) + noise(&[8, 1, 1], 3, &device)).relu().sum([0, 2, 3]);
    let before = device.stats().bytes_allocated;
    // The padding's zeros, the input and the weight in their new order, the product, and the sum.
    assert_eq!(launches(&[&total]), 5);
    assert!(device.stats().bytes_allocated - before < 3 * 4 * x.numel().unwrap() as u64);
}
