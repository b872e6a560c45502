//! What a suite works with: the binary under test, two CPUs, and a way to record a comparison.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use crate::placement::Placement;
use crate::report::{Comparison, Machine, Report, Row};

pub struct Bench {
    binary: PathBuf,
    /// The two CPUs that everything is pinned to.
    pub cpus: [usize; 2],
    rounds: u16,
    only: Option<String>,
    /// If set, only samples taken in this placement count.
    pub placement: Option<Placement>,
    scratch: TempDir,
    suite: &'static str,
    rows: Vec<Row>,
}

impl Bench {
    pub fn new(binary: Option<PathBuf>, rounds: u16, only: Option<String>) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let (Some(first), Some(second)) = (cpus.next(), cpus.next()) else {
            bail!("the benchmark needs two CPUs");
        };
        let binary = match binary {
            Some(path) => {
                path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?
            }
            None => build()?,
        };
        let scratch = TempDir::new()?;
        Ok(Self {
            binary,
            cpus: [first, second],
            rounds,
            only,
            placement: None,
            scratch,
            suite: "",
            rows: vec![],
        })
    }

    pub fn begin(&mut self, suite: &'static str) {
        println!("\n{suite}");
        self.suite = suite;
    }

    /// The path of the `verbsim` under test.
    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// `verbsim run --quiet FABRIC... --`, to which the caller adds a command.
    pub fn run(&self, fabric: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["run", "--quiet"]).args(fabric).arg("--");
        command
    }

    /// A directory that is removed when the benchmark ends.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Compiles `programs/NAME.c`, once.
    pub fn compile(&self, name: &str, libraries: &[&str]) -> Result<PathBuf> {
        let program = self.scratch().join(name);
        if !program.exists() {
            let source = format!("{}/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
            output(Command::new("cc").args(["-O2", &source, "-o"]).arg(&program).args(libraries))?;
        }
        Ok(program)
    }

    /// Measures both sides in turn, so that a change in the machine's load reaches both.
    pub fn compare(
        &mut self,
        comparison: Comparison,
        mut ours: impl FnMut(&Self) -> Result<f64>,
        mut peer: impl FnMut(&Self) -> Result<f64>,
    ) -> Result<()> {
        if self.only.as_ref().is_some_and(|text| !comparison.name.contains(text)) {
            return Ok(());
        }
        let (mut our_samples, mut peer_samples) = (vec![], vec![]);
        for _ in 0..self.rounds {
            our_samples.push(self.sample(&mut ours).context(comparison.name.clone())?);
            peer_samples.push(self.sample(&mut peer).context(comparison.peer.clone())?);
        }
        let row = Row::new(self.suite, comparison, our_samples, peer_samples);
        println!("{row}");
        self.rows.push(row);
        Ok(())
    }

    fn sample(&self, measure: &mut impl FnMut(&Self) -> Result<f64>) -> Result<f64> {
        match self.placement {
            Some(placement) => placement.sample(self.cpus, || measure(self)),
            None => measure(self),
        }
    }

    pub fn into_report(self) -> Report {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name"));
        let machine = Machine {
            cpu: model.unwrap_or("unknown CPU").trim_start_matches(['\t', ' ', ':']).into(),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
        };
        Report { machine, rounds: self.rounds, placement: self.placement, rows: self.rows }
    }
}

/// Runs a command to its end and returns its standard output. Failure is an error.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let result = command.stdin(Stdio::null()).output().context(format!("cannot run {program}"))?;
    let stdout = String::from_utf8_lossy(&result.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&result.stderr);
    ensure!(result.status.success(), "{program} ended with {}\n{stdout}{stderr}", result.status);
    Ok(stdout)
}

/// The seconds that a command takes.
pub fn seconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    output(command)?;
    Ok(start.elapsed().as_secs_f64())
}

/// The numbers on the last line that holds nothing else, apart by white space or commas.
pub fn numbers(text: &str) -> Result<Vec<f64>> {
    let parse = |line: &str| -> Option<Vec<f64>> {
        let words = line.split([',', ' ', '\t']).filter(|word| !word.is_empty());
        words.map(|word| word.parse().ok()).collect()
    };
    let found = text.lines().rev().filter_map(parse).find(|numbers| !numbers.is_empty());
    found.with_context(|| format!("no line of figures in this output:\n{text}"))
}

/// Builds the workspace's `verbsim`, which lands beside this program's own profile directory.
fn build() -> Result<PathBuf> {
    let status = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package", "verbsim"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status()?;
    ensure!(status.success(), "cannot build verbsim");
    let this = env::current_exe()?;
    Ok(this.ancestors().nth(2).context("no target directory")?.join("release/verbsim"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_come_from_the_last_line_of_numbers() {
        assert_eq!(numbers("1 2\nbytes,rate\n8,0.25\n\n---\n").unwrap(), [8.0, 0.25]);
        assert!(numbers("Couldn't connect to port 18515\n").is_err());
    }
}
