//! Tests that run again in a process of their own, for what all threads of one share.

use std::process::{Command, Stdio};

const CHILD: &str = "FUSEGRAD_TEST_CHILD";

/// What runs the present test again, in a process of its own.
pub fn child() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(CHILD, "1").env_remove("FUSEGRAD_DEBUG").stdout(Stdio::piped());
    command
}

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}
