//! Bringing up a large subnet, beside ibsim.

use std::fs;
use std::process::Command;

use anyhow::{Result, bail};

use super::Suite;
use crate::fat_tree::fat_tree;
use crate::harness::{Bench, numbers, output, seconds};
use crate::report::Comparison;
use crate::report::Target::AtMost;

pub const SUITE: Suite =
    Suite { name: "subnet", about: "OpenSM and the built-in manager on fat trees", run };

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");

#[derive(Clone, Copy)]
struct Sweep {
    seconds: f64,
    mebibytes: f64,
}

/// The runs of OpenSM on one simulator. They are long, so the comparisons share them.
struct Sweeps<F> {
    command: F,
    done: Vec<Sweep>,
}

impl<F: Fn(&Bench) -> Command> Sweeps<F> {
    /// One figure of each run in turn.
    fn samples(&mut self, figure: fn(Sweep) -> f64) -> impl FnMut(&Bench) -> Result<f64> {
        let mut round = 0;
        move |bench| {
            if round == self.done.len() {
                let mut command = (self.command)(bench);
                command
                    .arg("bash")
                    .arg(format!("{PROGRAMS}/opensm.sh"))
                    .current_dir(bench.scratch());
                let [microseconds, kibibytes] = numbers(&output(&mut command)?)?[..] else {
                    bail!("opensm.sh printed no time and size");
                };
                self.done
                    .push(Sweep { seconds: microseconds / 1e6, mebibytes: kibibytes / 1024.0 });
            }
            round += 1;
            Ok(figure(self.done[round - 1]))
        }
    }
}

fn run(bench: &mut Bench) -> Result<()> {
    for hosts in [1024, 11_664] {
        let file = bench.scratch().join(format!("fat-tree-{hosts}.topo"));
        fs::write(&file, fat_tree(hosts))?;
        let file = &*file.to_string_lossy();
        let command = |bench: &Bench| bench.run(&["--sm", "none", "--topology", file]);
        let mut ours = Sweeps { command, done: Vec::new() };
        let command = |_: &Bench| {
            let mut command = Command::new("bash");
            command.args([&format!("{PROGRAMS}/ibsim.sh"), file]);
            command
        };
        let mut ibsim = Sweeps { command, done: Vec::new() };
        bench.compare(
            Comparison::new(format!("opensm -o, {hosts} hosts"), "on ibsim", "s", AtMost(0.9)),
            ours.samples(|sweep| sweep.seconds),
            ibsim.samples(|sweep| sweep.seconds),
        )?;
        bench.compare(
            Comparison::new(format!("peak memory, {hosts} hosts"), "ibsim", "MiB", AtMost(1.0)),
            ours.samples(|sweep| sweep.mebibytes),
            ibsim.samples(|sweep| sweep.mebibytes),
        )?;
        // The whole command is timed, loading the file included; OpenSM's time leaves that out.
        bench.compare(
            Comparison::new(
                format!("built-in manager, {hosts} hosts"),
                "opensm -o on ibsim",
                "s",
                AtMost(0.1),
            ),
            |bench| seconds(bench.run(&["--topology", file]).arg("true")),
            ibsim.samples(|sweep| sweep.seconds),
        )?;
    }
    Ok(())
}
