//! `cargo xtask`: builds, tests and measures floodwall. Everything compiles as the calling user;
//! sudo is asked for only to install packages and to run what needs root.

mod bench;
mod compare;
mod host;
mod object;
mod package;
mod test;
mod test_vm;
mod toolchain;
mod vm;

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

use crate::toolchain::Toolchain;

/// Builds, tests and measures floodwall.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Flood a server in private namespaces, without and with floodwall
    Demo,
    /// Lint everything, check the kernel object, and run all tests, here and on Linux 6.1
    Test {
        /// [default: all]
        stages: Vec<test::Stage>,
    },
    /// Install the .deb in an emulated Debian 12, and check the service and real kinds of device
    TestVm {
        /// Run only the checks whose name holds one of these
        only: Vec<String>,
    },
    /// Build a .deb and a tarball in target/package
    Package,
    /// Measure the cost per packet, memory, and clients served under attack; `--help` names more
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Compare this checkout's verdicts, upgrade and speed with those of a released commit
    Compare(compare::Args),
    /// Regenerate the committed kernel object, and first set up its toolchain
    BuildEbpf,
}

fn main() -> ExitCode {
    match shed_package_variables().and_then(|()| run(Task::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Starts this program again without the variables in which `cargo run` describes its package.
/// ring's build script watches them, so a cargo that inherited them would rebuild ring and all
/// above it, and the next plain cargo would do so again.
fn shed_package_variables() -> Result<()> {
    let mut again = Command::new(env::current_exe()?);
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            again.env_remove(name);
        }
    }
    if again.get_envs().len() == 0 {
        return Ok(());
    }
    Err(again.args(env::args_os().skip(1)).exec()).context("cannot start xtask again")
}

fn run(task: Task) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(host::workspace());
    match task {
        Task::Demo => {
            cmd!(sh, "cargo build --locked --package floodwall").run()?;
            let (root, floodwall) = (host::as_root(), host::target_dir().join("debug/floodwall"));
            Ok(cmd!(sh, "{root} {floodwall} demo").quiet().run()?)
        }
        Task::Test { stages } => test::run(sh, &stages),
        Task::TestVm { only } => test_vm::run(sh, &only),
        Task::Package => package::run(sh),
        Task::Bench { arguments } => bench::run(sh, &arguments),
        Task::Compare(args) => compare::run(sh, &args),
        Task::BuildEbpf => object::regenerate(&Toolchain::set_up(sh)?),
    }
}
