//! Large programs on several nodes. `tests/extended/machines` installs and runs them.

use std::process::Command;

use verbsim_testkit::{Ready, Sandbox};

#[test]
#[ignore = "run by tests/extended/machines"]
fn ceph_stores_an_object() {
    // The daemons start as root and become the user `ceph`.
    let sandbox = Sandbox::new();
    sandbox.write("ceph.sh", include_str!("../../programs/machines/ceph.sh"));
    let as_root = |start: &[&str]| {
        let mut run = Command::new("timeout");
        run.args(start).args(["--hosts", "3", "--link", "roce", "--require-rdma=16M"]);
        run.env("PATH", format!("{}:/usr/sbin:/usr/bin", sandbox.path("bin").display()));
        let output = run.args(["bash", "ceph.sh"]).current_dir(sandbox.path("")).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{said}");
        said
    };
    if let Ok(runs) = std::env::var("VERBSIM_TEST_EXPLORE") {
        as_root(&["3600", "verbsim", "explore", "--runs", &runs, "--timeout", "300s"]);
    }
    let said = as_root(&["300", "verbsim", "run"]);
    assert!(said.contains(", 3 nodes"), "{said}");
}

#[test]
#[ignore = "run by tests/extended/machines"]
fn qemu_migrates_a_running_guest() {
    let sandbox = Sandbox::new().timeout(180);
    sandbox.write("migrate.py", include_str!("../../programs/machines/migrate.py"));
    sandbox.run("--require-rdma=32M", "python3 migrate.py").success();
}

#[test]
#[ignore = "run by tests/extended/machines"]
fn gloo_sums_over_three_nodes() {
    let script = "cd $(mktemp -d); on node1 gloo 1 3 & one=$!
        on node2 gloo 2 3 & gloo 0 3; wait $one; wait $!";
    let sandbox = Sandbox::new().timeout(180);
    sandbox.write("gloo.cc", include_str!("../../programs/machines/gloo.cc"));
    sandbox.shell("c++ -std=c++17 gloo.cc -o bin/gloo -lgloo -libverbs -pthread").success();
    sandbox.run("--hosts 3 --require-rdma=24M", script).success().stderr_has(", 3 nodes");
}

#[test]
#[ignore = "run by tests/extended/machines"]
fn nixl_puts_all_its_payload_on_rdma() {
    let sandbox = Sandbox::new().timeout(180);
    sandbox.write("nixl_pair.py", include_str!("../../programs/machines/nixl_pair.py"));
    let end = |role| format!("{}/nixl/bin/python nixl_pair.py {role}", super::prefix().display());
    sandbox.pair("--require-rdma=32M", &end("target"), Ready::Tcp, &end("initiator")).success();
}
