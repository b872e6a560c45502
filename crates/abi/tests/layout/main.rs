//! Has the C compiler check our layouts against the system's headers.

use std::io::Write;
use std::process::{Command, Stdio};

/// C assertions that `struct $c` has the size and the field offsets of the Rust type.
/// With `..` the size is left out, for a structure that grows from release to release.
macro_rules! layout {
    ($c:ident = $rust:ty { $($field:ident),* ; .. }) => {
        [$(format!(
            "_Static_assert(offsetof(struct {0}, {1}) == {2}, \"{0}.{1}\");\n",
            stringify!($c),
            stringify!($field).trim_end_matches('_'),
            std::mem::offset_of!($rust, $field),
        )),*].concat()
    };
    ($c:ident = $rust:ty { $($field:ident),* $(,)? }) => {
        format!(
            "_Static_assert(sizeof(struct {0}) == {1}, \"size of {0}\");\n{2}",
            stringify!($c),
            size_of::<$rust>(),
            layout!($c = $rust { $($field),* ; .. }),
        )
    };
}

/// C assertions that constants have our values.
macro_rules! constants {
    ($($name:ident),* $(,)?) => {
        [$(format!("_Static_assert({0} == {1}, \"{0}\");\n", stringify!($name), $name)),*].concat()
    };
}

mod nldev;
mod ucma;
mod umad;
mod verbs;

fn compile(headers: &[&str], assertions: &[String]) {
    let includes: String = headers.iter().map(|name| format!("#include <{name}>\n")).collect();
    let source = format!("#include <stddef.h>\n{includes}{}", assertions.concat());
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("cc is installed");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
