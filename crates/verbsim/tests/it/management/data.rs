//! Data obeys what the manager programs.

use super::{Manager, on_tree, sandbox};

const START_SERVER: &str =
    "on node1 ibv_rc_pingpong -p $PORT -e -c -n $count >/dev/null & server=$!; await listens_tcp";

/// Stops the client in mid-transfer, pulls the cable that its data takes, and lets it go on. Its
/// retries last about half a second, which a loaded machine may not give OpenSM.
fn reroute(manager: Manager) {
    let script = format!(
        r#"near=$(lid node0) far=$(lid node1) leaf=$(lid leaf0) count=3000
        exit_port() {{ ibroute "$leaf" "$far" "$far" | awk '/^0x/ {{ print $2 + 0 }}'; }}
        sent() {{ field PortXmitData perfquery --extended "$leaf" "$1"; }}
        before=$(exit_port)
        {START_SERVER}
        ibv_rc_pingpong -p $PORT -e -c -n $count node1 & client=$!
        until (($(sent $before) > 20000)); do sleep 0.01; done
        kill -STOP $client
        verbsim link down leaf0/$before
        until [[ $(exit_port 2>/dev/null) == $((7 - before)) ]]; do sleep 0.02; done
        await smpquery nodedesc "$far"
        kill -CONT $client; wait $client; wait $server
        first=$(sent $before) second=$(sent $((7 - before)))
        ((second > 20000 && first + second >= count * 1024))"#
    );
    on_tree(&sandbox(), manager, &script).moved(2 * 3000 * 4096);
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
