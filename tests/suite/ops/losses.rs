//! The losses.

use super::*;
use fusegrad::{CrossEntropy, Reduction};

fn weights(beside: &Tensor) -> Tensor {
    vector(&[0.5, 2.0, 1.0, 0.25], beside.device().unwrap())
}

#[test]
fn losses_over_classes_match_pytorch() {
    let new = CrossEntropy::new;
    let weighted = |x: &Tensor| new().class_weights(&weights(x));
    like_pytorch!("cross_entropy", x, labels => x.cross_entropy(labels));
    like_pytorch!("cross_entropy", x, labels => x.log_softmax(1).nll_loss(labels));
    like_pytorch!("cross_entropy_of_all_options", x, holes => {
        x.cross_entropy_with(holes, weighted(x).ignore_index(-100).label_smoothing(0.2))
    });
    like_pytorch!("cross_entropy_ignoring_a_class", x, labels => {
        x.cross_entropy_with(labels, new().ignore_index(1))
    });
    like_pytorch!("cross_entropy_unreduced", x, holes => {
        x.cross_entropy_with(holes, new().ignore_index(-100).reduction(Reduction::None))
    });
    like_pytorch!("cross_entropy_of_probabilities", x, probabilities => {
        x.cross_entropy_with(probabilities, weighted(x).label_smoothing(0.1))
    });
    like_pytorch!("nll", x, labels => x.nll_loss_with(labels, weighted(x).reduction(Reduction::Sum)));
}

#[test]
fn elementwise_losses_match_pytorch() {
    like_pytorch!("mse", x, y => x.mse_loss(y, Reduction::Mean));
    like_pytorch!("l1", x, y => x.l1_loss(y, Reduction::Sum));
    like_pytorch!("huber", x, y => x.huber_loss(y, 0.75, Reduction::None));
    like_pytorch!("kl", x, probabilities => x.kl_div(probabilities, Reduction::BatchMean));
    like_pytorch!("binary", x, probabilities => {
        x.binary_cross_entropy_with_logits(probabilities, None, Reduction::Mean)
    });
    like_pytorch!("binary_weighted", x, probabilities => {
        let weights = weights(x).unsqueeze(1);
        (x * 30).binary_cross_entropy_with_logits(probabilities, Some(&weights), Reduction::Mean)
    });
}

#[test]
fn what_has_no_weight_adds_nothing() -> Result<()> {
    let device = device();
    let logits = upload(&[0.0, -INF, NAN, 1.0], &[2, 2], F32, &device).requires_grad();
    let loss = |labels: [i32; 2]| -> Result<Tensor> {
        let labels = Tensor::from_slice(&labels, [2], &device)?;
        Ok(logits.cross_entropy_with(&labels, CrossEntropy::new().ignore_index(-100)))
    };
    assert_values(&loss([0, -100])?, &[0.0]);
    assert_values(&gradient(&loss([0, -100])?, &logits), &[0.0; 4]);
    assert_values(&loss([-100, -100])?, &[NAN]);
    assert_values(&gradient(&loss([-100, -100])?, &logits), &[0.0; 4]);
    assert_error(eval([loss([-100, 2])?]), ErrorKind::Index, &["cross_entropy", "position 1"]);

    let (x, targets) = (tracked(&[-INF, 0.0], &device), vector(&[0.0, 1.0], &device));
    assert_values(&x.kl_div(&targets, Reduction::Sum), &[0.0]);
    let binary = x.binary_cross_entropy_with_logits(&targets, None, Reduction::None);
    assert_near(&binary, &[0.0, std::f64::consts::LN_2]);
    assert_values(&gradient(&binary, &x), &[0.0, -0.5]);
    Ok(())
}

#[test]
fn half_types_compute_in_f32() {
    let x = upload(&[300.0, 0.0], &[2], F16, &device());
    assert_values(&x.mse_loss(&x.zeros_like(), Reduction::Mean), &[44_992.0]);
}

#[test]
fn mistakes_are_named() -> Result<()> {
    let device = device();
    let (x, column) = (noise(&[3], 0, &device), noise(&[3, 1], 1, &device));
    let mean = Reduction::Mean;
    for loss in [
        x.mse_loss(&column, mean),
        x.l1_loss(&column, mean),
        x.huber_loss(&column, 1.0, mean),
        x.kl_div(&column, mean),
        x.binary_cross_entropy_with_logits(&column, None, mean),
        x.binary_cross_entropy_with_logits(&x, Some(&column), mean),
        x.cross_entropy_with(&x, CrossEntropy::new().class_weights(&column)),
    ] {
        assert_error(loss.check(), ErrorKind::Shape, &["[3, 1]"]);
    }
    for (loss, part) in [
        (x.huber_loss(&x, 0.0, mean), "delta"),
        (x.cross_entropy_with(&x, CrossEntropy::new().label_smoothing(2.0)), "smoothing"),
        (x.cross_entropy_with(&x, CrossEntropy::new().ignore_index(0)), "integer labels"),
    ] {
        assert_error(loss.check(), ErrorKind::Argument, &[part]);
    }
    Ok(())
}

#[test]
fn labels_need_no_check_if_their_only_negative_one_is_ignored() -> Result<()> {
    let device = device();
    let labels = |labels: &[i32]| Tensor::from_slice(labels, [labels.len()], &device).unwrap();
    let logits = Tensor::zeros([3, 2], F32, &device);
    let loss =
        |labels: &Tensor| logits.cross_entropy_with(labels, CrossEntropy::new().ignore_index(-100));
    let holed = labels(&[1, -100, 0]);
    let loader = fusegrad::data::Dataset::new([holed.clone()])?.batches(3)?.shuffled(0);
    let [batch] = loader.epoch().next().unwrap();
    for sound in [&holed, &batch, &labels(&[1, 1, 0])] {
        let plan = explain([loss(sound)])?.to_string();
        assert!(!plan.contains("check_index"), "{plan}");
        assert_near(&loss(sound), &[std::f64::consts::LN_2]);
    }
    for unsound in [
        labels(&[1, -100, -1]),
        labels(&[1, -1, 0]),
        Tensor::concat([labels(&[-100, 0]), labels(&[-1])], 0),
        holed.cast(DType::U32),
    ] {
        assert_error(eval([loss(&unsound)]), ErrorKind::Index, &["cross_entropy"]);
    }
    assert_error(eval([logits.cross_entropy(&holed)]), ErrorKind::Index, &["-100"]);
    Ok(())
}
