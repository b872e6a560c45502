//! Programs under sanitizers, debuggers and tracers, none of which may raise a false alarm.

use verbsim_testkit::Sandbox;

/// Builds `crash/checked` with `flags`, and runs both of its ends under `tool`.
fn passes(flags: &str, tool: &str) {
    let sandbox = Sandbox::new().timeout(120);
    sandbox.compile("crash/checked", &format!("-g -O1 {flags}"));
    // The program starts each end by its own name, which here leads to the tool.
    sandbox.write("end", format!("#!/bin/sh\nexec {tool} checked \"$@\"\n"));
    let outcome = sandbox.run("", "chmod +x end; exec -a ./end checked");
    outcome.success().stdout_has("transfers: passed").moved(1 << 20);
    outcome.stderr_lacks("Sanitizer").stderr_lacks("==").stderr_lacks("WARNING");
}

#[test]
fn address_sanitizer() {
    passes("-fsanitize=address,undefined -fno-sanitize-recover=all", "");
}

#[test]
fn thread_sanitizer() {
    passes("-fsanitize=thread", "");
}

#[test]
fn gdb() {
    passes("", "gdb -nx -batch -return-child-result -ex run --args");
}

#[test]
fn strace() {
    passes("", "strace -f -o /dev/null");
}

#[test]
fn valgrind() {
    passes(
        "",
        "valgrind -q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite",
    );
}
