//! How listing resources grows with their number.

use std::ffi::OsStr;

use anyhow::Result;

use super::Suite;
use crate::harness::{Bench, numbers, output};
use crate::report::Comparison;
use crate::report::Target::AtMost;

pub const SUITE: Suite = Suite { name: "resources", about: "listing many queue pairs", run };

fn run(bench: &mut Bench) -> Result<()> {
    let verbsim = bench.binary().to_owned();
    for (name, lister) in [("verbsim", verbsim.as_os_str()), ("rdma", OsStr::new("rdma"))] {
        let list = |bench: &Bench, qps: &str| {
            let mut command = bench.run(&[]);
            command.arg(bench.compile("hold_qps", &["-libverbs"])?).arg(qps);
            Ok(numbers(&output(command.arg(lister).args(["res", "show", "qp"]))?)?[0])
        };
        let name = format!("{name} res show qp, 100,000 QPs");
        bench.compare(
            Comparison::new(name, "10,000 QPs", "ms", AtMost(12.0)),
            |bench| list(bench, "100000"),
            |bench| list(bench, "10000"),
        )?;
    }
    Ok(())
}
