//! Where findings go: stderr, the report, and the run's verdict. Repeats are only counted.
//!
//! Nothing here is a cancellation point, waits for long, or raises SIGPIPE.

use std::fmt::Write;
use std::io::stderr;
use std::sync::LazyLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};
use verbsim_ipc::control::Totals;
use verbsim_ipc::observe::Request;
use verbsim_ipc::{Connection, Membership, Service};
use verbsim_shm::lock::{Mutex, MutexGuard};

use super::{Code, Finding, SETTINGS, Severity, count};

/// A process tells of no more different things than this.
const MAX_KINDS: usize = 256;
/// How long a full stderr is waited for.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

static NODE: LazyLock<String> =
    LazyLock::new(|| Membership::from_env().and_then(|it| it.node).unwrap_or_default());
static SEEN: Mutex<Seen> = Mutex::new(Seen { process: 0, kinds: Vec::new() });

struct Seen {
    /// A forked child starts afresh.
    process: u32,
    /// Each kind's likeness, its first finding, and how many more there have been.
    kinds: Vec<(String, Finding, u64)>,
}

/// Gives up on a lock that a thread held when this process was forked.
pub(crate) fn persist<T>(try_lock: impl Fn() -> Option<T>) -> Option<T> {
    (0..1000).find_map(|_| {
        try_lock().or_else(|| {
            rustix::thread::sched_yield();
            None
        })
    })
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    persist(|| mutex.try_lock())
}

fn seen() -> Option<MutexGuard<'static, Seen>> {
    let (mut seen, process) = (lock(&SEEN)?, std::process::id());
    if seen.process != process {
        *seen = Seen { process, kinds: Vec::new() };
    }
    Some(seen)
}

impl Finding {
    pub fn publish(self) {
        let likeness = self.likeness();
        if let Some(mut seen) = seen() {
            if let Some((.., repeats)) = seen.kinds.iter_mut().find(|kind| kind.0 == likeness) {
                *repeats += 1;
                return;
            }
            if seen.kinds.len() == MAX_KINDS && self.severity != Severity::Strict {
                return;
            }
            seen.kinds.push((likeness, self.clone(), 0));
        }
        let mut text = format!("{}\n  {}", self.headline(), self.cause);
        if let Some(fix) = &self.fix {
            let _ = write!(text, "\n  fix: {fix}");
        }
        self.put(&text, 1);
        let counted = match self.severity {
            Severity::Strict => Totals { findings: 1, ..Totals::default() },
            Severity::StockMemlock => Totals { past_memlock: 1, ..Totals::default() },
            _ => return,
        };
        if let Ok(mut fabric) = Connection::open(Service::Observe) {
            let _ = fabric.call::<_, ()>(&Request::Count(counted), &[]);
        }
    }

    /// Two findings are alike if they differ only in words that hold numbers.
    fn likeness(&self) -> String {
        let words = self.what.split(' ').chain(self.cause.split(' '));
        let words = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let stems: String = words.map(|word| word.trim_end_matches('s')).collect();
        format!("{:?}{stems}", self.code)
    }

    fn headline(&self) -> String {
        let qp = self.qp.map(|qp| format!(" QP {qp}")).unwrap_or_default();
        let label = match self.severity {
            Severity::Error | Severity::Leak => "",
            Severity::Warning | Severity::StockMemlock => "warning: ",
            Severity::Strict => "strict: ",
        };
        let code = match self.code {
            Some(Code::Errno(number, name) | Code::Status(number, name)) => {
                format!(": {name} ({number})")
            }
            None => String::new(),
        };
        format!("{qp}: {label}{}{code}", self.what)
    }

    /// Prints `text`, and reports that this has happened `times` more.
    fn put(&self, text: &str, times: u64) {
        let shown = match self.severity {
            Severity::Error | Severity::Warning => !SETTINGS.no_explain,
            Severity::Strict | Severity::Leak => true,
            Severity::StockMemlock => false,
        };
        if shown {
            say(text);
        }
        let Some(path) = &SETTINGS.report else { return };
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let line = format!("{}\n", self.to_json(times));
        let written = rustix::fs::open(path, flags, Mode::empty())
            .and_then(|file| rustix::io::write(file, line.as_bytes()));
        if let Err(errno) = written {
            say(&format!(": cannot add to the report {path:?}: {errno}"));
        }
    }

    fn to_json(&self, times: u64) -> Value {
        let kind = match self.severity {
            Severity::Error => "error",
            Severity::Warning | Severity::StockMemlock => "warning",
            Severity::Strict => "strict",
            Severity::Leak => "leak",
        };
        let mut object = json!({
            "kind": kind,
            "node": *NODE,
            "pid": std::process::id(),
            "what": self.what,
            "cause": self.cause,
            "count": times,
        });
        if let Some(qp) = self.qp {
            object["qp"] = qp.0.into();
        }
        if let Some(fix) = &self.fix {
            object["fix"] = fix.as_str().into();
        }
        if let Some(code @ (Code::Errno(number, name) | Code::Status(number, name))) = self.code {
            object[if let Code::Errno(..) = code { "errno" } else { "status" }] = number.into();
            object["name"] = name.into();
        }
        object
    }
}

pub(super) fn print_repeats() {
    let kinds = seen().map(|mut seen| std::mem::take(&mut seen.kinds)).unwrap_or_default();
    for (_, first, repeats) in kinds.into_iter().filter(|kind| kind.2 > 0) {
        let times = count(repeats, "more time");
        first.put(&format!("{} (and {times})", first.headline()), repeats);
    }
}

/// Writes a message in one piece, after the name of this process. Control characters are shown.
pub(super) fn say(rest: &str) {
    let mut text = String::new();
    for c in format!("verbsim: {} pid {}{rest}\n", *NODE, std::process::id()).chars() {
        if c.is_control() && c != '\n' { text.extend(c.escape_debug()) } else { text.push(c) }
    }
    let stderr = stderr();
    let mut fds = [PollFd::new(&stderr, PollFlags::OUT)];
    let ready = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&PATIENCE)));
    if ready.is_ok() && fds[0].revents() == PollFlags::OUT {
        let _ = rustix::io::write(&stderr, text.as_bytes());
    }
}
