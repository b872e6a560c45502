//! What a wrong command line gets: one line that names the cause.

use std::process::ExitCode;

use anyhow::bail;
use clap::error::ErrorKind;

pub fn explain(error: clap::Error) -> anyhow::Result<ExitCode> {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return Ok(if error.use_stderr() { crate::FAILURE.into() } else { ExitCode::SUCCESS });
    }
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let facts =
        paragraphs.take_while(|it| !it.starts_with("Usage:") && !it.starts_with("For more"));
    let facts = facts.map(|fact| {
        // The advice to pass a mistyped flag after `--` is never what the user wants.
        let lines = fact.lines().map(str::trim).filter(|line| !line.starts_with("tip: to pass"));
        lines.map(|line| line.trim_start_matches("tip: ")).collect::<Vec<_>>().join(" ")
    });
    bail!(facts.filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join("; "))
}
