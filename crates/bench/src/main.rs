//! The benchmark: each figure is measured beside a peer and judged by the ratio of their medians.

mod chart;
mod fat_tree;
mod harness;
mod pair;
mod placement;
mod report;
mod suites;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;

use crate::harness::Bench;
use crate::placement::Placement;
use crate::suites::SUITES;

/// Measures verbsim against its peers, pinned and in the same run
#[derive(Parser)]
struct Options {
    /// The suites to run [default: all]
    suites: Vec<String>,
    /// List the suites
    #[arg(long)]
    list: bool,
    /// Run only the comparisons whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// How often each side is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Take samples only while the two CPUs share a cache (near), or do not (far)
    #[arg(long)]
    placement: Option<Placement>,
    /// The binary to measure [default: a release build of this workspace]
    #[arg(long, value_name = "FILE")]
    verbsim: Option<PathBuf>,
    /// Write every sample as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the ratios as a chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Fail if a ratio misses its target
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("verbsim-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<()> {
    if options.list {
        SUITES.iter().for_each(|suite| println!("{:<12} {}", suite.name, suite.about));
        return Ok(());
    }
    let chosen = suites::choose(&options.suites)?;
    let mut bench = Bench::new(options.verbsim, options.rounds, options.only)?;
    bench.placement = options.placement;
    let mut failures = 0;
    for suite in chosen {
        bench.begin(suite.name);
        if let Err(error) = (suite.run)(&mut bench) {
            eprintln!("verbsim-bench: suite {}: {error:#}", suite.name);
            failures += 1;
        }
    }
    let report = bench.into_report();
    let write = |path: PathBuf, text: String| {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    if let Some(path) = options.json {
        write(path, serde_json::to_string_pretty(&report)? + "\n")?;
    }
    if let Some(path) = options.svg {
        write(path, chart::draw(&report))?;
    }
    let misses = report.rows.iter().filter(|row| row.met == Some(false)).count();
    if failures > 0 {
        bail!("{failures} of the suites could not be measured");
    } else if report.rows.is_empty() {
        bail!("no comparison matches --only");
    } else if options.check && misses > 0 {
        bail!("{misses} of {} ratios missed their target", report.rows.len());
    }
    Ok(())
}
