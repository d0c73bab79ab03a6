//! Norms, dropout, rotary embeddings and the products of a transformer block.

use super::*;
use fusegrad::Rope;

#[test]
fn norms_match_pytorch() {
    like_pytorch!("layer_norm", x => x.layer_norm(-1, 1e-5));
    like_pytorch!("layer_norm_of_two_axes", x => x.layer_norm([1, 2], 0.1));
    like_pytorch!("rms_norm", x => x.rms_norm(-1, 0.01));
    like_pytorch!("var", x => x.var([0, 2], 1));
    like_pytorch!("std", x => x.std_keepdim(1, 0));
}

#[test]
fn a_norm_is_one_kernel_each_way() -> Result<()> {
    let device = device();
    let (x, weight) = (noise(&[8, 32], 0, &device).requires_grad(), noise(&[32, 5], 1, &device));
    for y in [x.layer_norm(-1, 1e-5), x.rms_norm(-1, 1e-5)] {
        assert_eq!(kernels(&[&y]), 1);
        let z = y.matmul(&weight);
        assert_eq!(kernels(&[&z.backward_with(&z)?.of(&x)?]), 2 + 2);
    }
    Ok(())
}

#[test]
fn statistics_survive_awkward_values() {
    let device = device();
    assert_near(&vector(&[10_001.0, 10_002.0, 10_003.0], &device).var(0, 1), &[1.0]);
    assert_values(&vector(&[3.0], &device).var(0, 1), &[NAN]);
    let equal = tracked(&[2.0, 2.0], &device);
    assert_values(&gradient(&equal.std(0, 1), &equal), &[0.0, 0.0]);
    assert_values(&equal.layer_norm(0, 1e-5), &[0.0, 0.0]);
    // The squares are beyond f16.
    assert_values(&upload(&[-600.0, 600.0], &[2], F16, &device).rms_norm(0, 0.0), &[-1.0, 1.0]);
    assert_error(equal.rms_norm(0, -1.0).check(), ErrorKind::Argument, &["rms_norm", "eps"]);
}

#[test]
fn dropout_drops_its_share_and_scales_the_rest() {
    let device = device();
    let x = Tensor::ones([20_000], F32, &device).requires_grad();
    device.set_seed(5);
    let y = x.dropout(0.75);
    let values = read(&y);
    assert!(values.iter().all(|&value| value == 0.0 || value == 4.0));
    // Five standard deviations.
    assert!(values.iter().filter(|&&value| value == 4.0).count().abs_diff(5000) < 310);
    assert_values(&gradient(&y, &x), &values);
    assert_ne!(read(&x.dropout(0.75)), values);
    device.set_seed(5);
    assert_values(&x.dropout(0.75), &values);

    assert_values(&x.dropout(0.0).min(..), &[1.0]);
    assert_values(&x.dropout(1.0).max(..), &[0.0]);
    assert_error(x.dropout(1.5).check(), ErrorKind::Argument, &["dropout", "1.5"]);
    assert_gradcheck!(|[x]| x.dropout(0.5).tanh(), [&noise(&[9], 0, &device)]);
}

#[test]
fn rope_matches_a_complex_product() {
    like_pytorch!("rope", x => x.rope(Rope::new()));
    let far = Rope::new().theta(500_000.0).start(3_000_000).interleaved();
    like_pytorch!("rope_far", x => far.apply([&x.slice(0, ..1), x])[1].clone());
    like_pytorch!(
        under r#"{ "rope": { "theta": 5e5, "startPosition": 3000000 } }"#;
        "rope_far", x => x.rope(Rope::new().interleaved())
    );
}

#[test]
fn rope_takes_its_numbers_at_launch() {
    let device = device();
    let x = noise(&[2, 3, 8], 0, &device);
    assert_one_plan(&device, |step| x.rope(Rope::new().start(step).theta(100.0 + step as f64)));
    assert_error(x.slice(-1, 1..).rope(Rope::new()).check(), ErrorKind::Shape, &["even"]);
    assert_error(x.rope(Rope::new().theta(0.0)).check(), ErrorKind::Argument, &["theta"]);
    let [_, shorter] = Rope::new().apply([&x, &x.slice(1, ..1)]);
    assert_error(shorter.check(), ErrorKind::Shape, &["rope", "[2, 1, 8]"]);
}

#[test]
fn projections_match_pytorch() {
    let silu = Activation::Silu;
    like_pytorch!("gated_ffn", x, gate, up, down => x.gated_ffn(gate, up, down, silu));
    like_pytorch!("gated_ffn_of_a_row", row, gate, up, down => row.gated_ffn(gate, up, down, silu));
    like_pytorch!("rms_norm_matmul", x, gain, up => x.rms_norm_matmul(gain, up, 0.01));
    like_pytorch!("rms_norm_matmul_of_a_row", row, gain, up => row.rms_norm_matmul(gain, up, 0.01));
}

#[test]
fn thresholds_choose_how_a_row_is_projected() -> Result<()> {
    let device = device();
    let [x, gain] = [0, 1].map(|seed| noise(&[24], seed, &device));
    let [gate, up, down] = [2, 3, 4].map(|seed| noise(&[40, 24], seed, &device));
    let ffn = || x.gated_ffn(&gate, &up, &down.t(), Activation::Gelu);
    let normed = || x.rms_norm_matmul(&gain, &up, 1e-6);
    let cases: [(&dyn Fn() -> Tensor, _, _, usize, _); 3] = [
        (&ffn, "ffn", "multiOutputUpTo", 40, [2, 3]),
        (&normed, "matmulRmsNorm", "columnsUpTo", 40, [1, 2]),
        (&normed, "matmulRmsNorm", "innerUpTo", 24, [1, 2]),
    ];
    for (f, group, key, size, counts) in cases {
        let [fused, apart] = [size, size - 1].map(|limit| {
            device.override_thresholds(&format!(r#"{{"{group}":{{"{key}":{limit}}}}}"#)).unwrap();
            f()
        });
        assert_eq!([kernels(&[&fused]), kernels(&[&apart])], counts, "{key}");
        assert_alike(&fused, &apart, 2e-6, key);
        device.reset_thresholds();
    }
    let error = x.gated_ffn(&gate, &up, &down, Activation::Gelu).check();
    assert_error(error, ErrorKind::Shape, &["gated_ffn", "[40, 24]", "[40]"]);
    Ok(())
}
