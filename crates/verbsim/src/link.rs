//! `verbsim link`: pulls a cable out, or plugs it in again.

use std::process::ExitCode;

use verbsim_ipc::Service;
use verbsim_ipc::control::Request;

use crate::locate::{FabricArg, control};

#[derive(clap::Args)]
pub struct Args {
    action: Action,

    /// A host, HOST/DEVICE, or a node's GUID or description; without PORT, all of its cables
    #[arg(value_name = "NODE[/PORT]")]
    port: String,

    #[command(flatten)]
    fabric: FabricArg,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    Down,
    Up,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let request = Request::SetCables { name: args.port, plugged: args.action == Action::Up };
    control(&mut args.fabric.open(Service::Control)?, request)?;
    Ok(ExitCode::SUCCESS)
}
