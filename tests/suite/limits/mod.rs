//! What shows only from outside the library: the process's memory, its pages and their protection.

mod allocator;
#[cfg(target_arch = "x86_64")]
mod executable;
mod exhaustion;
mod fuzz;
mod guards;
mod soak;

use crate::harness::*;

/// Runs `test` in a process of its own, with these variables set. The allocator counts there.
fn alone(variables: &[(&str, &str)], test: impl FnOnce() -> Result<()>) {
    if is_child() {
        allocator::start_counting();
        return test().unwrap();
    }
    let output = child().envs(variables.iter().copied()).output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "the child ended with {}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "the child ran no test");
}

/// The same for a test that no GPU has a part in.
fn alone_on_the_cpu(variables: &[(&str, &str)], test: impl FnOnce(&Device) -> Result<()>) {
    match &*device_name() {
        "cpu" => alone(variables, || test(&device())),
        other => skip(format!("the test is of the CPU, not of {other}")),
    }
}

/// A size from the kernel's report on this process, in bytes.
fn status(field: &str) -> isize {
    let report = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = report.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches([':', '\t', ' ', 'k', 'B']).parse::<isize>().unwrap() << 10
}
