//! Becoming the user's command.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, ExitStatus};

use verbsim_ipc::Membership;
use verbsim_ipc::session::{FABRIC_VARIABLE, NODE_VARIABLE, RUN_VARIABLE};

use super::preloadable;
use crate::{library, say};

const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The user's command, with the variables that put it in its place.
pub fn command(words: &[OsString], place: &Membership, stand_in: bool) -> io::Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(FABRIC_VARIABLE, &place.directory);
    command.env(NODE_VARIABLE, place.node.as_deref().unwrap_or_default());
    command.env(RUN_VARIABLE, place.run.to_string());
    // AddressSanitizer otherwise refuses to start behind any preloaded library.
    command.env("ASAN_OPTIONS", with_default("ASAN_OPTIONS", "verify_asan_link_order=0"));
    library::preload(&mut command, &place.directory, stand_in)?;
    Ok(command)
}

/// A colon-separated list of settings, with `setting` where the user's own override it.
fn with_default(variable: &str, setting: &str) -> OsString {
    match env::var_os(variable) {
        Some(theirs) if theirs.as_bytes().starts_with(setting.as_bytes()) => theirs,
        Some(theirs) => [setting.into(), theirs].join(OsStr::new(":")),
        None => setting.into(),
    }
}

/// Replaces this process. If that fails, says why and gives the status that `env` would.
pub fn replace_with(mut command: Command) -> ExitCode {
    let program = command.get_program().to_owned();
    let file = preloadable::resolve(&program);
    if let Some(obstacle) = file.as_deref().and_then(preloadable::obstacle) {
        say(format_args!(
            "warning: {program:?} {obstacle}, so it cannot be preloaded and will see no RDMA device"
        ));
    }
    let error = command.exec();
    // A directory of the path that cannot be searched makes `execvp` blame permissions.
    let is_absent = error.kind() == ErrorKind::PermissionDenied && preloadable::is_absent(&program);
    let kind = if is_absent { ErrorKind::NotFound } else { error.kind() };
    match kind {
        ErrorKind::NotFound if file.is_some() => {
            say(format_args!("{program:?}: its interpreter was not found"))
        }
        ErrorKind::NotFound => say(format_args!("{program:?}: command not found")),
        _ => say(format_args!("{program:?}: {error}")),
    }
    ExitCode::from(if kind == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE })
}

/// Whether this is a status that [`replace_with`] gives.
pub fn failed(status: ExitStatus) -> bool {
    [CANNOT_EXECUTE, NOT_FOUND].iter().any(|code| status.code() == Some((*code).into()))
}
