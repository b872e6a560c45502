use std::fs;
use std::process::Command;

#[test]
fn the_test_itself_has_a_device() {
    let state = fs::read_to_string("/sys/class/infiniband/vsim0/ports/1/state").unwrap();
    assert_eq!(state, "4: ACTIVE\n");
}

#[test]
fn a_peer_runs_on_another_node() {
    let peer = Command::new("verbsim").args(["run", "--node", "node1", "--", "hostname"]).output();
    assert_eq!(peer.unwrap().stdout, b"node1\n");
}
