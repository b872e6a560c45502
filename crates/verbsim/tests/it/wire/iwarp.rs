use verbsim_testkit::{Ready, Sandbox};

use super::{assert_shows, decode, isolated, with_peers};

const IWARP: &str = "--link iwarp";

#[test]
fn connections_follow_iwarps_rules() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.compile("wire/iwarp", "-lrdmacm").run(IWARP, "iwarp node0");
    assert_eq!(outcome.success().stdout.matches("ok ").count(), 12, "{outcome}");
    outcome
        .stderr_has("no receive posted, and iWARP does not retry")
        .stderr_has("raise `ulimit -n`");

    let strict = "iwarp node0 a_read_into_a_region_without_remote_write";
    sandbox.run("--link iwarp --strict", strict).code(1).stderr_has("IBV_ACCESS_REMOTE_WRITE");
}

#[test]
fn perftest_runs_each_verb() {
    let sandbox = Sandbox::new();
    for program in ["send_bw", "write_bw", "read_bw", "send_lat", "write_lat"] {
        let server = format!("ib_{program} -F -R -n 50 -s 100000");
        sandbox
            .pair(IWARP, &server, Ready::Cm, &format!("{server} node0"))
            .success()
            .moved(50 * 100_000);
    }
}

#[test]
fn a_bad_peer_gets_the_right_terminate_and_ends_only_its_own_connection() {
    let sandbox = with_peers();
    let script = "rping -s -P -p $PORT >/dev/null 2>&1 & await listens_cm
        /usr/bin/python3 iwarp_peer.py client node0 $PORT
        on node1 rping -c -a node0 -p $PORT -V -C 3
        cat /sys/class/infiniband/vsim0/ports/1/hw_counters/rx_crc_errors; kill $!";
    sandbox.run(IWARP, script).success().stdout_has("all cases passed").stdout_has("\n1\n");
}

#[test]
fn an_initiator_falls_back_to_mpa_revision_1() {
    let sandbox = with_peers();
    let script = "/usr/bin/python3 iwarp_peer.py server 127.0.0.3 7174 & peer=$!
        await listens_tcp 7174
        verbsim run --link iwarp --address 127.0.0.2 --capture old.pcapng -- rping -c -a 127.0.0.3 &
        wait $peer; kill $! || true; wait";
    isolated(&sandbox, script).success().stdout_has("revision 1 carried a message");
    assert_shows(&decode(&sandbox, "old.pcapng"), &["MPA Reply Frame", "Send [last DDP segment]"]);
}

#[test]
fn statistics_are_exact_after_a_closed_a_refused_and_a_reset_connection() {
    let script = r#"cat >run.sh <<'END'
        set -e
        is() { [[ $(on "$1" bash -c "count proto_stats/$2") == "$2 $3" ]]; }
        rping -s -C 3 & await listens_cm
        on node1 rping -c -a node0 -C 3; wait $!
        on node1 rping -c -a node0 && exit 1
        rping -s & server=$!; await listens_cm
        verbsim run --node node1 -- rping -c -a node0 -v >pings & await test -s pings
        kill -STOP $!; is node0 tcpCurrEstab 1; is node1 tcpCurrEstab 1
        sleep 0.2; kill -KILL $!; await is node0 tcpEstabResets 1; kill $server || true
        for node in node0 node1; do
            on $node bash -c 'count proto_stats/tcp{ActiveOpens,PassiveOpens,AttemptFails,EstabResets,OutRsts,CurrEstab}' | xargs
            on $node bash -c 'count proto_stats/tcp{In,Out}Segs' >>segments
        done
        rdma statistic | grep -o 'tcpPassiveOpens [0-9]*'
        count ports/1/hw_counters/tcpPassiveOpens
        verbsim stat --json | grep -o '"tcpActiveOpens":3'
END
        verbsim run --link iwarp -- bash run.sh
        awk '{ sum[$1] += $2 } END { print "ours", sum["tcpInSegs"], sum["tcpOutSegs"] }' segments
        # The SYN that found no listener, and the RST that answered it, belong to no connection.
        awk '/^Tcp: [0-9]/ { print "kernel", $11 - 1, $12 - 1 }' /proc/net/snmp"#;
    let outcome = isolated(&Sandbox::new(), script);
    outcome
        .success()
        .stdout_has("Opens 0 tcpPassiveOpens 2 tcpAttemptFails 0 tcpEstabResets 1 tcpOutRsts 0 tcpCurrEstab 0")
        .stdout_has("Opens 3 tcpPassiveOpens 0 tcpAttemptFails 1 tcpEstabResets 1 tcpOutRsts 1 tcpCurrEstab 0")
        .stdout_has("\ntcpPassiveOpens 2\ntcpPassiveOpens 2\n");
    let segments = |name| outcome.stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert_eq!(segments("ours"), segments("kernel"));
}

#[test]
fn only_an_rnic_has_proto_stats_and_they_are_read_only() {
    let sandbox = Sandbox::new();
    let script = "cd /sys/class/infiniband/vsim0
        cat node_type; ls proto_stats | wc -l; grep -cxE '[0-9]+' proto_stats/* | grep -c :1
        stat -c %a proto_stats/tcpInSegs; test ! -e ports/1/proto_stats
        fails tee proto_stats/tcpInSegs </dev/null";
    sandbox.run(IWARP, script).success().stdout_has("4: RNIC\n25\n25\n444\n");
    for link in verbsim_testkit::LINKS {
        sandbox.run(link, "cd /sys/class/infiniband/vsim0; test ! -e proto_stats").success();
    }
}

#[test]
fn pyverbs_passes_what_it_does_on_soft_iwarp() {
    let sandbox = Sandbox::new();
    sandbox.write("run.py", include_str!("../../pyverbs/run.py"));
    sandbox.run(IWARP, "/usr/bin/python3 run.py").success();
    let results = sandbox.read("results.tsv");
    let wanted = [
        ("test_cq.CQAPITest.test_create_cq", 3),
        ("test_cqex.CQEXAPITest.test_create_cq_ex", 1),
        ("test_device.DeviceTest.", 12),
        ("test_fork.ForkAPITest.", 1),
        ("test_pd.PDTest.", 4),
        ("test_qp.QPTest.test_create_rc_qp_", 3),
    ];
    for (group, count) in wanted {
        assert!(results.matches(&format!("ok\t{group}")).count() >= count, "{group}\n{results}");
    }
}
