//! Processes and fabrics that die, stop or misbehave. `tests/extended/soak` is the long form.

use verbsim_testkit::{LINKS, Outcome, Sandbox};

fn soak(sandbox: Sandbox, options: &str, case: &str) -> Outcome {
    let script = format!(
        "verbsim up --foreground --fabric soak {options} & export FABRIC_PID=$!
        await verbsim run --fabric soak -- true
        verbsim run --fabric soak -- soak {case}"
    );
    let outcome = sandbox.compile("crash/soak", "-O2").shell(&script);
    outcome.success().stdout_has(&format!("{case}: passed"));
    outcome
}

#[test]
fn a_survivor_sees_the_right_errors_and_leaks_nothing() {
    for link in LINKS {
        soak(Sandbox::new(), link, "killed_peers").moved(1 << 20);
    }
}

#[test]
fn a_stopped_peer_stalls_only_its_own_connection() {
    soak(Sandbox::new(), "", "stopped_peers").moved(1 << 20);
}

#[test]
fn a_peer_that_scribbles_on_shared_memory_crashes_and_hangs_nobody_else() {
    soak(Sandbox::new(), "", "scribbling_peers");
}

#[test]
fn the_loss_of_the_fabric_is_a_fatal_device_error() {
    soak(Sandbox::new(), "", "lost_fabric");
}

#[test]
#[ignore = "takes minutes; tests/extended/soak runs it"]
fn long_soak() {
    let setting =
        |name, otherwise: u32| std::env::var(name).map_or(otherwise, |it| it.parse().unwrap());
    let (rounds, seed) = (setting("SOAK_ROUNDS", 1000), setting("SOAK_SEED", 1));
    let run = |copy: &str, case, rounds: u32| {
        let sandbox = Sandbox::new().timeout(60 + 2 * u64::from(rounds)).env("VERBSIM_COPY", copy);
        let sandbox = sandbox.env("SOAK_ROUNDS", rounds.max(3).to_string());
        let outcome = soak(sandbox.env("SOAK_SEED", seed.to_string()), "", case);
        println!("--- copies by {copy}, seed {seed}\n{}", outcome.stdout);
    };
    for (copy, share) in [("vm", 1), ("mem", 10), ("ring", 10)] {
        run(copy, "killed_peers", rounds / share);
        run(copy, "stopped_peers", rounds / share / 10);
        run(copy, "scribbling_peers", rounds / share / 5);
    }
}
