//! The `FUSEGRAD_*` variables. Each case runs in a process of its own, since they are shared by all
//! threads of one.

use crate::harness::*;

/// In a child process, runs a small program on the CPU and reports on it.
fn has_reported() -> bool {
    if !is_child() {
        return false;
    }
    let device = Device::cpu();
    match (Tensor::ones([4], F32, &device) * 2).exp().floor().to_vec::<f32>() {
        Ok(values) => eprintln!("{values:?} at level {} on {device}", device.fusion()),
        Err(error) => eprintln!("error: {error}"),
    }
    if let Err(error) = "cpu".parse::<Device>() {
        eprintln!("parsing failed: {error}");
    }
    true
}

/// Runs the present test again as a child with one variable set, and gives its standard error.
fn report_with(variable: &str, value: &str) -> String {
    let mut command = child();
    for name in ["FUSEGRAD_FUSION", "FUSEGRAD_CPU", "FUSEGRAD_THREADS"] {
        command.env_remove(name);
    }
    let output = command.env(variable, value).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{report}");
    report
}

#[track_caller]
fn assert_reports(variable: &str, value: &str, parts: &[&str]) {
    let report = report_with(variable, value);
    assert!(parts.iter().all(|part| report.contains(part)), "{variable}={value}: {report}");
}

#[test]
fn variables_set_the_defaults() {
    if has_reported() {
        return;
    }
    assert_reports("FUSEGRAD_FUSION", "", &["[7.0, 7.0, 7.0, 7.0] at level full"]);
    assert_reports("FUSEGRAD_FUSION", "off", &["at level off"]);
    assert_reports("FUSEGRAD_FUSION", "Regions", &["at level regions"]);
    assert_reports("FUSEGRAD_THREADS", "3", &["3 threads"]);
    for path in fusegrad::CpuPath::available().map(|path| path.to_string()) {
        assert_reports("FUSEGRAD_CPU", &path, &["[7.0, 7.0", &format!("({path},")]);
    }
}

#[test]
fn senseless_values_are_errors_that_name_the_variable() {
    if has_reported() {
        return;
    }
    for (variable, value, hint) in [
        ("FUSEGRAD_FUSION", "most", "off, regions or full"),
        ("FUSEGRAD_CPU", "sse9", "portable"),
        ("FUSEGRAD_THREADS", "-2", "number"),
        ("FUSEGRAD_DEBUG", "loud", "source"),
    ] {
        assert_reports(variable, value, &["error: ", "parsing failed: ", variable, value, hint]);
    }
    assert_reports("FUSEGRAD_THREADS", "0", &["error: ", "threads, not 0"]);
}

#[test]
fn debugging_logs_compiles_and_launches() {
    if has_reported() {
        return;
    }
    assert!(!report_with("FUSEGRAD_DEBUG", "0").contains("fusegrad:"));
    assert_reports("FUSEGRAD_DEBUG", "1", &["new plan, 1 compiled", "launch map [4]", file!()]);
    assert_reports("FUSEGRAD_DEBUG", "time", &["µs map [4]"]);
    assert_reports("FUSEGRAD_DEBUG", "source", &["// kernel 0"]);
}

#[test]
#[cfg(all(feature = "wgpu", target_os = "linux"))]
fn without_an_adapter_the_error_says_what_to_install() {
    if is_child() {
        return eprintln!("{}", Device::wgpu().unwrap_err());
    }
    assert_reports("WGPU_BACKEND", "metal", &["found no GPU", "mesa-vulkan-drivers"]);
}

#[test]
fn a_variable_names_the_best_device() {
    if is_child() {
        return eprintln!("{:?}", Device::best());
    }
    assert_reports("FUSEGRAD_DEVICE", "CPU", &["Ok(cpu ("]);
    assert_reports("FUSEGRAD_DEVICE", "abacus", &["there is no device \"abacus\""]);
}
