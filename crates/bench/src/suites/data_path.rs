//! perftest under verbsim, against UCX over shared memory and against the machine's own limits.

use std::process::Command;

use anyhow::{Context, Result};

use super::Suite;
use crate::harness::{Bench, numbers, output};
use crate::report::Comparison;
use crate::report::Target::{AtLeast, AtMost};

pub const SEND: Suite = Suite { name: "send", about: "SEND against UCX", run: send };
pub const SIZES: Suite =
    Suite { name: "sizes", about: "SEND at each power of two up to 8 MiB", run: sizes };
pub const ONE_SIDED: Suite =
    Suite { name: "one-sided", about: "WRITE and READ against process_vm_writev", run: one_sided };
pub const SHARED_PAGES: Suite =
    Suite { name: "share-pages", about: "WRITE and READ with --share-pages", run: shared_pages };

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const LATENCY_ROUND_TRIPS: usize = 300_000;

#[derive(Clone, Copy)]
enum Figure {
    /// Mean microseconds one way.
    Latency,
    /// Millions of messages a second.
    Rate,
    /// MiB a second.
    Bandwidth,
}

use Figure::{Bandwidth, Latency, Rate};

impl Figure {
    /// Enough messages for some tenths of a second.
    fn iterations(self, size: usize) -> usize {
        match self {
            Latency => LATENCY_ROUND_TRIPS,
            Rate | Bandwidth => (2048 * MIB / size).min(1 << 20),
        }
    }
}

fn send(bench: &mut Bench) -> Result<()> {
    bench.compare(
        Comparison::new("SEND latency, 8 B", "UCX tag_lat", "us", AtMost(1.15)),
        |bench| perftest(bench, &[], "ib_send_lat", 8, Latency),
        |bench| ucx(bench, 8, Latency),
    )?;
    bench.compare(
        Comparison::new("SEND rate, 8 B", "UCX tag_bw", "M/s", AtLeast(0.8)),
        |bench| perftest(bench, &[], "ib_send_bw", 8, Rate),
        |bench| ucx(bench, 8, Rate),
    )?;
    [64 * KIB, MIB].into_iter().try_for_each(|size| send_bandwidth(bench, size, 1.2))
}

fn sizes(bench: &mut Bench) -> Result<()> {
    (3..=23).try_for_each(|power| send_bandwidth(bench, 1 << power, 0.7))
}

fn send_bandwidth(bench: &mut Bench, size: usize, least: f64) -> Result<()> {
    let name = format!("SEND bandwidth, {}", size_name(size));
    bench.compare(
        Comparison::new(name, "UCX tag_bw", "MiB/s", AtLeast(least)),
        |bench| perftest(bench, &[], "ib_send_bw", size, Bandwidth),
        |bench| ucx(bench, size, Bandwidth),
    )
}

fn one_sided(bench: &mut Bench) -> Result<()> {
    bench.compare(
        Comparison::new("WRITE latency, 8 B", "process_vm_writev + cache line", "us", AtMost(1.3)),
        |bench| perftest(bench, &[], "ib_write_lat", 8, Latency),
        |bench| Ok((limit(bench, "process-vm", 8)? + limit(bench, "cache-line", 8)?) * 1e6),
    )?;
    bench.compare(
        Comparison::new("WRITE rate, 8 B, lists of 32", "process_vm_writev", "M/s", AtLeast(4.0)),
        |bench| perftest(bench, &[], "ib_write_bw -l 32 -Q 32", 8, Rate),
        |bench| Ok(1e-6 / limit(bench, "process-vm", 8)?),
    )?;
    for (verb, program) in [("WRITE", "ib_write_bw"), ("READ", "ib_read_bw")] {
        let name = format!("{verb} bandwidth, 1 MiB");
        bench.compare(
            Comparison::new(name, "process_vm_writev", "MiB/s", AtLeast(0.85)),
            |bench| perftest(bench, &[], program, MIB, Bandwidth),
            |bench| Ok(1.0 / limit(bench, "process-vm", MIB)?),
        )?;
    }
    Ok(())
}

fn shared_pages(bench: &mut Bench) -> Result<()> {
    let fabric = ["--share-pages"];
    bench.compare(
        Comparison::new("WRITE latency, 8 B, --share-pages", "UCX tag_lat", "us", AtMost(1.0)),
        |bench| perftest(bench, &fabric, "ib_write_lat", 8, Latency),
        |bench| ucx(bench, 8, Latency),
    )?;
    for (verb, program) in [("WRITE", "ib_write_bw"), ("READ", "ib_read_bw")] {
        let name = format!("{verb} bandwidth, 1 MiB, --share-pages");
        bench.compare(
            Comparison::new(name, "memcpy", "MiB/s", AtLeast(0.85)),
            |bench| perftest(bench, &fabric, program, MIB, Bandwidth),
            |bench| Ok(1.0 / limit(bench, "memcpy", MIB)?),
        )?;
    }
    Ok(())
}

fn perftest(
    bench: &Bench,
    fabric: &[&str],
    program: &str,
    size: usize,
    figure: Figure,
) -> Result<f64> {
    let report = match figure {
        Latency => "--output=latency",
        Rate => "--noPeak --output=message_rate",
        Bandwidth => "--noPeak --output=bandwidth",
    };
    let iterations = figure.iterations(size);
    let command = format!("{program} -F -s {size} -n {iterations} {report}");
    Ok(numbers(&bench.pair(fabric, &command)?)?[0])
}

fn ucx(bench: &Bench, size: usize, figure: Figure) -> Result<f64> {
    // The columns are those of the whole run, not of its last second.
    let (test, column, scale) = match figure {
        Latency => ("tag_lat", 3, 1.0),
        Bandwidth => ("tag_bw", 5, 1.0),
        Rate => ("tag_bw", 7, 1e-6),
    };
    let iterations = figure.iterations(size);
    let command = format!(
        "env UCX_TLS=posix,cma,self ucx_perftest -t {test} -s {size} -n {iterations} -w {} -f -v",
        iterations / 20
    );
    let figures = numbers(&bench.native_pair(&command)?)?;
    Ok(figures.get(column).context("ucx_perftest printed too few columns")? * scale)
}

/// The seconds that one operation of `programs/limits.c` takes.
fn limit(bench: &Bench, operation: &str, size: usize) -> Result<f64> {
    let mut limits = Command::new(bench.compile("limits", &[])?);
    limits.arg(operation).args([size, bench.cpus[0], bench.cpus[1]].map(|n| n.to_string()));
    Ok(numbers(&output(&mut limits)?)?[0])
}

fn size_name(size: usize) -> String {
    match size {
        MIB.. => format!("{} MiB", size / MIB),
        KIB.. => format!("{} KiB", size / KIB),
        _ => format!("{size} B"),
    }
}
