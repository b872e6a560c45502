//! Each C program holds cases that run between two nodes; see `programs/verbs/cases.h`.

use verbsim_testkit::{LINKS, Outcome, Sandbox};

fn on_both_links(program: &str, script: &str) -> [Outcome; 2] {
    let sandbox = Sandbox::new();
    sandbox.compile(&format!("verbs/{program}"), "");
    LINKS.map(|link| {
        let outcome = sandbox.run(link, script);
        outcome.success().stderr_lacks("panicked");
        outcome
    })
}

fn passes(program: &str) {
    on_both_links(program, program);
}

fn copy_rung_works(rung: &str) {
    let script = format!("export VERBSIM_COPY={rung}; transfers");
    for outcome in on_both_links("transfers", &script) {
        assert_eq!(outcome.moved(6 << 20).totals().errors, 0);
    }
}

#[test]
fn transfers_by_process_vm() {
    copy_rung_works("vm");
}

#[test]
fn transfers_by_proc_mem() {
    copy_rung_works("mem");
}

#[test]
fn transfers_by_the_ring() {
    copy_rung_works("ring");
}

#[test]
fn failures_are_those_of_hardware() {
    passes("failures");
}

#[test]
fn failures_are_the_same_without_direct_copies() {
    on_both_links("failures", "VERBSIM_COPY=ring failures");
}

#[test]
fn a_port_flap_is_survived() {
    passes("port_flap");
}

#[test]
fn events_arrive() {
    passes("events");
}

#[test]
fn wrong_arguments_are_refused() {
    passes("arguments");
}

#[test]
fn a_program_that_uses_dlopen() {
    for outcome in on_both_links("dlopen", "dlopen") {
        assert_eq!(outcome.totals().bytes, 4096);
    }
}
