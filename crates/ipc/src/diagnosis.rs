//! What `verbsim run` asks of each process by way of diagnosis. It travels in the environment, so
//! that a run inside another inherits it.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

const STRICT: &str = "VERBSIM_STRICT";
const NO_EXPLAIN: &str = "VERBSIM_NO_EXPLAIN";
const TRACE: &str = "VERBSIM_TRACE";
const REPORT: &str = "VERBSIM_REPORT";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub strict: bool,
    /// Explanations stay off stderr. They still go to the report.
    pub no_explain: bool,
    pub trace: bool,
    /// An absolute path.
    pub report: Option<PathBuf>,
}

impl Settings {
    pub fn from_env() -> Self {
        let given = |name| env::var_os(name).filter(|value| !value.is_empty());
        Self {
            strict: given(STRICT).is_some(),
            no_explain: given(NO_EXPLAIN).is_some(),
            trace: given(TRACE).is_some(),
            report: given(REPORT).map(Into::into),
        }
    }

    /// The variables to add to a command's environment.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let flags = [(STRICT, self.strict), (NO_EXPLAIN, self.no_explain), (TRACE, self.trace)];
        let flags = flags.into_iter().filter(|(_, on)| *on).map(|(name, _)| (name, "1".into()));
        flags.chain(self.report.clone().map(|path| (REPORT, path.into()))).collect()
    }
}
