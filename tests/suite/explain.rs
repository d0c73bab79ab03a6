//! What `explain` tells.

use crate::harness::*;

#[test]
fn a_kernel_lists_its_ops_lines_and_bytes() -> Result<()> {
    let x = noise(&[100], 0, &device());
    let (scaled, first_line) = (&x * 2, line!());
    let (y, second_line) = (scaled.round().clamp(-1, 1).cast(I8), line!());
    let plan = explain([&y])?;

    let [kernel] = &plan.kernels[..] else { panic!("{plan}") };
    assert_eq!(kernel.ops.join(" ").to_lowercase(), "mul round clamp cast");
    assert_eq!(kernel.lines, [first_line, second_line].map(|line| format!("{}:{line}", file!())));
    assert_eq!((kernel.bytes_read, kernel.bytes_written), (400, 100));
    for part in ["1 kernel", "500 bytes", &kernel.ops[1], &kernel.lines[1], &kernel.ends[0]] {
        assert!(plan.to_string().contains(part), "{part:?} is not in {plan}");
    }
    Ok(())
}

#[test]
fn a_gradient_is_put_down_to_the_line_of_its_op() -> Result<()> {
    let x = noise(&[100], 0, &device()).requires_grad();
    let (y, line) = (x.sin(), line!());
    let lines = &explain([gradient(&y, &x)])?.kernels[0].lines;
    assert!(lines.contains(&format!("{}:{line}", file!())), "{lines:?}");
    assert!(lines.iter().all(|line| line.starts_with("tests")), "{lines:?}");
    Ok(())
}

#[test]
fn an_identity_names_what_a_kernel_computes() -> Result<()> {
    let identity = |y: Tensor| explain([y]).map(|plan| plan.kernels[0].identity.clone());
    let x = noise(&[100], 0, &device());
    let doubled = identity(&x * 2)?;
    assert_eq!(doubled, "map-081486bab7db45fa");
    assert!(explain([&x * 2])?.to_string().contains(&doubled));
    assert_eq!(identity(noise(&[3, 7], 1, &Device::cpu()).t() * 5)?, doubled);
    assert_ne!(identity(&x + 2)?, doubled);
    assert_ne!(identity(upload(&[1.0], &[1], BF16, &device()) * 2)?, doubled);
    Ok(())
}

#[test]
fn each_kernel_says_why_it_ended() -> Result<()> {
    let first_end = |y: Tensor| explain([y]).map(|plan| plan.kernels[0].ends.join("; "));
    let x = noise(&[8, 8], 0, &device());
    assert!(first_end(x.exp().matmul(&x))?.contains("factors"));
    assert!(first_end((0..2000).fold(x, |y, _| y.sin()))?.contains("too many ops"));
    let x = noise(&[8], 0, &device_at(FusionLevel::Regions));
    assert!(first_end(x.exp().floor())?.contains("fusion level"));
    Ok(())
}

#[test]
fn it_runs_nothing_and_foretells_what_runs() {
    at_each_level(|device| {
        let model = Mlp::new(8, &[6, 5, 3], device);
        let loss = model.loss();
        let slopes = loss.backward()?.of(&model.params[0])?;
        let before = device.stats();
        let plan = explain([&loss, &slopes])?;
        assert_eq!(device.stats().kernels_launched, before.kernels_launched);
        assert_eq!(device.stats().bytes_allocated, before.bytes_allocated);
        assert_eq!(launches(&[&loss, &slopes]), plan.kernels.len() as u64);
        assert!(explain([&loss, &slopes])?.kernels.is_empty());
        Ok(())
    });
}

#[test]
fn it_gives_graphviz_and_source() -> Result<()> {
    let x = noise(&[8, 8], 0, &device());
    let plan = explain([x.tanh().matmul(&x).sqrt()])?;
    assert_eq!(plan.kernels[1].sources, [0]);
    let dot = plan.graphviz();
    assert!(dot.starts_with("digraph") && dot.trim_end().ends_with('}'), "{dot}");
    assert_eq!((dot.matches("label=").count(), dot.matches("k0 -> k1").count()), (2, 1), "{dot}");
    assert!(plan.kernels[1].source.to_lowercase().contains("sqrt"), "{}", plan.source());
    assert!(plan.kernels.iter().all(|kernel| plan.source().contains(&kernel.source)));
    Ok(())
}
