//! The switch that finds where a NaN was made.

use crate::harness::*;
use fusegrad::ErrorKind::NaN;
use fusegrad::optim::LossScale;

fn searching() -> Device {
    let device = device();
    device.set_find_nan(true);
    device
}

fn place(line: u32) -> String {
    format!("{}:{line}", file!())
}

#[test]
fn a_forward_nan_fails_the_step_and_changes_nothing() -> Result<()> {
    let device = searching();
    let weight = Param::new(vector(&[4.0, -1.0], &device));
    let mut optimizer = AdamW::new([&weight], 0.1);
    // The gradient is finite; only the loss shows the NaN.
    let (logarithm, line) = (weight.value().log(), line!());
    let loss = (logarithm * 2).sum(..);
    let parts = ["log: ", "forward", "f32 [2]", &format!("(at {})", place(line))];
    assert_error(optimizer.step(loss.backward()?), NaN, &parts);
    assert_values(&weight.value(), &[4.0, -1.0]);

    optimizer.step(weight.value().sum(..).backward()?)?;
    assert_eq!(optimizer.steps(), 1);
    device.set_find_nan(false);
    assert_values(&loss, &[NAN]);
    Ok(())
}

#[test]
fn a_backward_nan_is_put_down_to_its_forward_op_and_its_infinity() -> Result<()> {
    let device = searching();
    let weight = Param::new(Tensor::zeros([2, 2], F32, &device));
    let (product, line) = (weight.value().matmul(&weight.value()), line!());
    let (root, root_line) = (product.sqrt(), line!());
    let (made, infinity) =
        (format!("(at {})", place(line)), format!("sqrt at {}", place(root_line)));
    let stepped = Sgd::new([&weight], 0.1).step(root.sum(..).backward()?);
    assert_error(stepped, NaN, &["matmul: ", "made in the backward", &made, &infinity]);
    assert_values(&weight.value(), &[0.0; 4]);
    Ok(())
}

#[test]
fn a_nan_that_is_discarded_is_no_fault() -> Result<()> {
    let device = searching();
    let x = tracked(&[-9.0, 4.0], &device);
    let y = x.gt(0).select(x.sqrt(), &x);
    assert_values(&y, &[-9.0, 2.0]);
    assert_values(&gradient(&y, &x), &[1.0, 0.25]);
    assert_error(x.gt(0).select(x.sqrt(), x.log()).to_vec::<f32>(), NaN, &["log: "]);

    let weight = Param::new(vector(&[1.0], &device));
    let mut optimizer =
        Adam::new([&weight], 0.1).clip_norm(1.0).loss_scale(LossScale::new(&device));
    optimizer.step(optimizer.backward(&(weight.value() * 1e38))?)?;
    assert_values(&optimizer.scaling().unwrap().skipped(), &[1.0]);
    Ok(())
}

#[test]
fn a_nan_in_the_data_is_put_down_to_its_upload() -> Result<()> {
    let (x, line) = (Tensor::from_slice(&[1.0, f32::NAN], [2], &searching())?, line!());
    assert_values(&x, &[1.0, NAN]);
    assert_error(x.exp().sum(..).item::<f32>(), NaN, &["from_slice: ", "data", &place(line)]);
    Ok(())
}

#[test]
fn a_variable_turns_it_on() {
    if super::is_child() {
        return eprintln!("{:?}", Tensor::full([1], -1, F32, &device()).sqrt().to_vec::<f32>());
    }
    for (value, expected) in [("1", "sqrt: the first NaN"), ("0", "Ok([NaN])"), ("?", "0 or 1")] {
        let output = super::child().env("FUSEGRAD_FIND_NAN", value).output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(report.contains(expected), "{report}");
    }
}
