//! Data obeys what the manager programs.

use super::{Manager, on_tree, sandbox};

const START_SERVER: &str =
    "on node1 ibv_rc_pingpong -p $PORT -e -c -n $count >/dev/null & server=$!; await listens_tcp";

/// Pulls the cable that a stream of WRITEs is taking. Its retries last about 15 seconds.
fn reroute(manager: Manager) {
    let script = r#"far=$(lid node1) leaf=$(lid leaf0)
        before=$(ibroute "$leaf" "$far" "$far" | awk '/^0x/ { print $2 + 0 }') after=$((7 - before))
        words() { field PortXmitData perfquery --extended "$leaf" "$1"; }
        carries() { kill -0 $client; (($(words "$1") > 1000000)); }
        stream="ib_write_bw -F -p $PORT --size 4096 --qp-timeout 19 --run_infinitely"
        on node1 $stream >/dev/null & await listens_tcp
        $stream node1 >/dev/null & client=$!
        await carries $before
        fails carries $after
        verbsim link down leaf0/$before
        frozen=$(words $before)
        await carries $after
        (($(words $before) == frozen))
        shows 'state RTS' verbsim res show qp type RC"#;
    let outcome = on_tree(&sandbox(), manager, script);
    assert_eq!(outcome.moved(8_000_000).totals().errors, 0);
}

#[test]
fn a_transfer_continues_when_the_builtin_manager_reroutes() {
    reroute(Manager::Builtin);
}

#[test]
fn a_transfer_continues_when_opensm_reroutes() {
    reroute(Manager::OpenSm(""));
}

#[test]
fn a_connection_fails_when_its_only_path_goes_down() {
    let script = format!(
        r#"count=1000000000; {START_SERVER}
        ibv_rc_pingpong -p $PORT -e -n $count node1 & client=$!
        until (($(field PortXmitData perfquery --extended) > 20000)); do sleep 0.01; done
        verbsim link down spine0; verbsim link down spine1
        fails wait -n $client $server"#
    );
    on_tree(&sandbox(), Manager::Builtin, &script).stderr_has("transport retry counter exceeded");
}

#[test]
fn two_limited_members_of_a_partition_cannot_connect() {
    let sandbox = sandbox();
    sandbox.write("partitions", "Default=0x7fff : ALL=limited, SELF=full;\n");
    let script = format!(
        r#"count=10; {START_SERVER}
        fails ibv_rc_pingpong -p $PORT -e node1
        shows '^PortXmitConstraintErrors:\.*[1-9]' on node2 perfquery "$(lid leaf1)" 1"#
    );
    on_tree(&sandbox, Manager::OpenSm("--Pconfig partitions"), &script)
        .stderr_has("transport retry counter exceeded");
}
