use verbsim_testkit::{Ready, Sandbox};

use super::{isolated, with_peers};

const WIRE: &str = "--link roce --wire";

#[test]
fn each_service_moves_its_data_as_udp_datagrams() {
    let script = r#"
        datagrams() { awk '/^Udp:/ { count = $2 } END { print count }' /proc/net/snmp; }
        for service in "rc -g 1 -c -s 9000" "rc -g 0 -e" "uc -g 1 -c -s 3000" "ud -g 1 -c" "xsrq -g 1"; do
            before=$(datagrams)
            export program="ibv_${service/ /_pingpong } -n 50"
            verbsim run --link roce --wire --require-rdma -- bash -ec \
                '$program & await listens_tcp 18515; on node1 $program node0; wait $!'
            (($(datagrams) - before >= 100))
        done"#;
    isolated(&Sandbox::new(), script).success();
}

#[test]
fn rping_connects_and_checks_long_reads_and_writes() {
    let (server, client) = ("rping -s -V -C 20 -S 65000", "rping -c -a node0 -V -C 20 -S 65000");
    Sandbox::new().pair(WIRE, server, Ready::Cm, client).success().moved(20 * 2 * 65000);
}

#[test]
fn perftest_moves_more_than_a_window_with_each_verb() {
    let sandbox = Sandbox::new();
    for (verb, size) in [("send", 3 << 20), ("write", 3 << 20), ("read", 3 << 20), ("atomic", 8)] {
        let option = if size > 8 { format!("-s {size}") } else { String::new() };
        let server = format!("ib_{verb}_bw -F -x 1 -n 5 {option} -p $PORT");
        sandbox
            .pair(WIRE, &server, Ready::Tcp, &format!("{server} node0"))
            .success()
            .moved(5 * size);
    }
}

#[test]
fn bad_packets_are_dropped_and_counted_and_the_connection_goes_on() {
    let script = "verbsim run --link roce --address 127.0.0.2 -- bash -ec '
        ibv_rc_pingpong -g 1 -n 1 -s 8 & await listens_tcp 18515
        /usr/bin/python3 roce_peer.py pingpong 127.0.0.3 127.0.0.2 18515; wait $!
        count ports/1/hw_counters/{rx_crc_errors,rx_discards,out_of_seq_request,duplicate_request,rdma_recvs}'";
    let counts =
        "rx_crc_errors 1\nrx_discards 6\nout_of_seq_request 1\nduplicate_request 1\nrdma_recvs 1\n";
    isolated(&with_peers(), script).success().stdout_has(counts);
}

#[test]
fn a_port_in_use_is_named() {
    let script = "verbsim up --fabric first --link roce --address 127.0.0.2
        trap 'verbsim down --fabric first' EXIT
        verbsim run --link roce --wire --address 127.0.0.2 -- true";
    let outcome = isolated(&Sandbox::new(), script);
    outcome
        .code(125)
        .stderr_has("cannot bind UDP port 127.0.0.2:4791")
        .stderr_has("already in use");
}

#[test]
fn a_message_is_acknowledged_even_if_its_receiver_exits_at_once() {
    let sandbox = Sandbox::new();
    sandbox.compile("wire/last_word", "-lrdmacm");
    sandbox.pair(WIRE, "last_word", Ready::Cm, "last_word node0").success().moved(8);
}
