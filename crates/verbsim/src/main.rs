//! The `verbsim` command. Each subcommand is a module with its `Args` and a `main`.

mod run;

use std::process::ExitCode;

use clap::Parser;

/// The exit status of verbsim's own failures, as `env` has it.
const FAILURE: u8 = 125;

/// RDMA without hardware: a user-space InfiniBand, RoCE and iWARP stack and fabric
#[derive(Parser)]
#[command(name = "verbsim", version)]
enum Command {
    /// Run a command on a node of a fabric
    Run(run::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::main(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("verbsim: {error:#}");
        ExitCode::from(FAILURE)
    })
}
