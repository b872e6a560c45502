//! What a script did, and assertions that show all of it when they fail.

use std::fmt;
use std::process::ExitStatus;

/// The counters in the summary that ends a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Send requests that completed well, and their payload.
    pub messages: u64,
    pub bytes: u64,
    /// Completions with an error other than a flush.
    pub errors: u64,
}

#[derive(Debug)]
pub struct Outcome {
    pub(crate) script: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(&self) -> &Self {
        self.code(0)
    }

    #[track_caller]
    pub fn code(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_lacks(&self, text: &str) -> &Self {
        assert!(!self.stderr.contains(text), "stderr has {text:?}\n{self}");
        self
    }

    /// Asserts that RDMA carried at least this much payload.
    #[track_caller]
    pub fn moved(&self, bytes: u64) -> &Self {
        assert!(self.totals().bytes >= bytes, "expected {bytes} bytes of RDMA or more\n{self}");
        self
    }

    /// The counters of the last summary on stderr.
    #[track_caller]
    pub fn totals(&self) -> Totals {
        let summary = |line: &str| {
            let words: Vec<_> = line.split_once("verbsim: RDMA traffic: ")?.1.split(' ').collect();
            let count = |unit| words.windows(2).find(|w| w[1].starts_with(unit))?[0].parse().ok();
            Some(Totals {
                messages: count("message").unwrap_or(0),
                bytes: count("byte").unwrap_or(0),
                errors: count("error").unwrap_or(0),
            })
        };
        let Some(totals) = self.stderr.lines().rev().find_map(summary) else {
            panic!("the run printed no summary\n{self}")
        };
        totals
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { script, status, stdout, stderr } = self;
        write!(f, "--- script\n{script}\n--- {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
