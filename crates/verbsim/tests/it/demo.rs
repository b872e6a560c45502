//! `verbsim demo` and `verbsim doctor`, and the profiles and shapes of a fabric.

use verbsim_testkit::{LINKS, Sandbox};

/// 500 round trips and as many atomics of 8 bytes, and 8 MiB each way.
const DEMO_BYTES: u64 = 3 * 500 * 8 + (16 << 20);

#[test]
fn the_demo_needs_no_other_program() {
    for options in LINKS.into_iter().chain(["--hosts 1", "--hosts 200"]) {
        let outcome = Sandbox::new().shell(&format!("env -i bin/verbsim demo {options}"));
        let totals = outcome.success().stdout_has("All the data arrived intact").totals();
        assert_eq!((totals.bytes, totals.errors), (DEMO_BYTES, 0));
    }
}

#[test]
fn require_rdma_counts_only_the_run_that_asks() {
    let script =
        "verbsim run --require-rdma -- verbsim demo; fails verbsim run --require-rdma -- true";
    Sandbox::new().run("--require-rdma", script).success().moved(DEMO_BYTES);
}

#[test]
fn doctor_names_the_copy_path_that_processes_get() {
    for path in ["mem", "ring"] {
        let outcome =
            Sandbox::new().env("VERBSIM_COPY", path).shell("verbsim doctor; verbsim demo");
        outcome.success().stdout_has(&format!(" {path}: ")).moved(DEMO_BYTES);
    }
}

#[test]
fn doctor_fails_where_no_fabric_can_start() {
    let outcome = Sandbox::new().shell("VERBSIM_RUNTIME_DIR=/absent verbsim doctor");
    outcome.code(1).stdout_has("FAILED").stdout_has("No such file or directory");
}

#[test]
fn a_profile_sets_the_limits_that_programs_meet() {
    let sandbox = Sandbox::new();
    for (profile, entries) in [("default", 32), ("connectx-5", 31), ("soft-roce", 27)] {
        let script = "ibv_devinfo -v | awk '$1 == \"max_srq_sge:\" { print $2 }'";
        assert_eq!(
            sandbox.run(&format!("--profile {profile}"), script).success().stdout,
            format!("{entries}\n")
        );
    }
    // This asks for a completion queue of 32,768 entries.
    let outcome = sandbox.run("--profile soft-roce", "ibv_rc_pingpong -p $PORT -r 32767");
    outcome.code(1).stderr_has("Couldn't create CQ");
}

#[test]
fn traffic_goes_through_the_device_and_port_that_a_program_chose() {
    for link in LINKS {
        let pingpong = "ibv_rc_pingpong -p $PORT -c -n 20 -g 0";
        let server = format!("{pingpong} -d vsim1 -i 2");
        let client = format!("{pingpong} -d vsim0 -i 2 node0 >&2; verbsim stat --json");
        let options = format!("{link} --devices 2 --ports 2");
        let outcome = Sandbox::new().pair(&options, &server, verbsim_testkit::Ready::Tcp, &client);
        let stat: serde_json::Value =
            serde_json::from_str(outcome.success().stdout.lines().last().unwrap()).unwrap();
        let busy = stat["ports"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|port| port["tx_bytes"].as_u64() >= Some(20 * 4096));
        let busy: Vec<_> =
            busy.map(|it| format!("{} {} {}", it["node"], it["ifname"], it["port"])).collect();
        assert_eq!(busy, [r#""node0" "vsim1" 2"#, r#""node1" "vsim0" 2"#]);
    }
}
