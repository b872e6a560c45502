//! SRP: a scan beside ibsrpdm, and reads beside those of the image itself.

use std::fs;

use anyhow::Result;

use super::Suite;
use crate::fat_tree::fat_tree;
use crate::harness::{Bench, numbers, output};
use crate::report::Comparison;
use crate::report::Target::{AtLeast, AtMost};

pub const SUITE: Suite = Suite { name: "srp", about: "discovery and sequential reads", run };

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/srp.sh");
const IMAGE_MIB: u32 = 1024;

/// The seconds that `srp.sh` measures.
fn time(bench: &Bench, fabric: &[&str], arguments: &[&str]) -> Result<f64> {
    let mut command = bench.run(fabric);
    command.args(["bash", SCRIPT]).args(arguments).env("VERBSIM", bench.binary());
    Ok(numbers(&output(command.current_dir(bench.scratch()))?)?[0] / 1e6)
}

fn run(bench: &mut Bench) -> Result<()> {
    let file = bench.scratch().join("srp.topo");
    fs::write(&file, fat_tree(1024))?;
    let fabric = ["--topology", &*file.to_string_lossy()];
    bench.compare(
        Comparison::new("scan, 100 targets with 10 silent", "ibsrpdm", "s", AtMost(0.25)),
        |bench| time(bench, &fabric, &["scan", "ours"]),
        |bench| time(bench, &fabric, &["scan", "ibsrpdm"]),
    )?;
    let size = IMAGE_MIB.to_string();
    let rate =
        |bench: &Bench, way| Ok(f64::from(IMAGE_MIB) / time(bench, &[], &["read", way, &size])?);
    bench.compare(
        Comparison::new("sequential 1 MiB reads", "dd of the cached image", "MiB/s", AtLeast(0.5)),
        |bench| rate(bench, "ours"),
        |bench| rate(bench, "direct"),
    )
}
