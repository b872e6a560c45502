//! Telling the user why something failed.
//!
//! `verbs` explains failed calls and `completions` failed work requests. Both make a [`Finding`],
//! which `output` folds, prints and reports.

mod completions;
mod output;
mod trace;
mod verbs;

use std::sync::LazyLock;

pub(crate) use completions::{RnrWatch, explain_overrun};
pub(crate) use output::persist;
pub use verbs::{begin_verb, explain_failure, explain_unacknowledged, verb_succeeded};
pub(crate) use verbsim_ipc::diagnosis::Rule;
use verbsim_ipc::diagnosis::Settings;
use verbsim_wire::Qpn;

/// What the run asks for. A program that clears its environment later does not change it.
pub static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::from_env);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The program has seen a failure.
    Error,
    /// The program has seen nothing, but may be waiting in vain, or would fail on hardware.
    Warning,
    /// The stock RLIMIT_MEMLOCK was passed. Every MPI job does that, and machines with adapters
    /// raise the limit, so the run's summary says it once.
    StockMemlock,
    /// Something works only by luck. It fails the run.
    Strict,
    /// Resources were left at exit.
    Leak,
}

/// One message for the user.
#[derive(Clone, Debug)]
#[must_use]
pub struct Finding {
    severity: Severity,
    qp: Option<Qpn>,
    /// The call or work request, and what became of it.
    what: String,
    code: Option<Code>,
    /// The rule that was broken, with the values on both sides.
    cause: String,
    fix: Option<String>,
}

/// The number that the program got, and its name.
#[derive(Clone, Copy, Debug)]
enum Code {
    Errno(i32, &'static str),
    Status(i32, &'static str),
}

impl Finding {
    pub fn new(severity: Severity, what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { severity, qp: None, what: what.into(), code: None, cause: cause.into(), fix: None }
    }

    pub fn on(self, qp: Qpn) -> Self {
        Self { qp: Some(qp), ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    fn maybe_fix(self, fix: Option<&str>) -> Self {
        Self { fix: fix.map(Into::into), ..self }
    }
}

/// Says what has been held back. For the end of the process.
pub fn at_exit() {
    verbs::flush_doubt();
    if let Some(mut engine) = crate::runtime::try_lock() {
        engine.take_notices();
        engine.release_held(None);
        engine.finish();
        if engine.core.strict.on {
            crate::strict::list_leaks();
        }
    }
    output::print_repeats();
}

fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
