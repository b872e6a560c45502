//! Raw packet queue pairs. Each figure counts what the receiver got.

use std::process::Command;

use anyhow::Result;

use super::Suite;
use crate::harness::{Bench, numbers, output};
use crate::report::Comparison;
use crate::report::Target::AtLeast;

pub const SUITE: Suite =
    Suite { name: "ethernet", about: "segmentation offload and small raw frames", run };

fn run(bench: &mut Bench) -> Result<()> {
    for (name, ours, peer, theirs, unit, target) in [
        ("TSO, 64 KiB", "tso", "segmenting and summing itself", "self", "MB/s", 1.5),
        ("TSO, 64 KiB, against TCP", "tso", "TCP over loopback", "tcp", "MB/s", 1.0),
        ("raw frames, 64 B", "small", "RC SEND, 8 B", "rc", "M/s", 0.5),
    ] {
        bench.compare(
            Comparison::new(name, peer, unit, AtLeast(target)),
            |bench| millions_a_second(bench, ours),
            |bench| millions_a_second(bench, theirs),
        )?;
    }
    Ok(())
}

fn millions_a_second(bench: &Bench, mode: &str) -> Result<f64> {
    let mut command =
        if mode == "tcp" { Command::new("env") } else { bench.run(&["--link", "roce"]) };
    command.arg(bench.compile("frames", &["-libverbs"])?).arg(mode);
    Ok(numbers(&output(command.args(bench.cpus.map(|cpu| cpu.to_string())))?)?[0] / 1e6)
}
