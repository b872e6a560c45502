//! Resource tracking, as `rdma` and `verbsim res` show it.

use serde_json::Value;
use verbsim_testkit::{LINKS, Sandbox};

fn zoo() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("observe/zoo", "");
    sandbox
}

#[test]
fn rdma_and_res_agree_for_every_filter() {
    let sandbox = zoo();
    sandbox.write("compare.py", include_str!("../programs/observe/compare_res.py"));
    for (link, qps) in LINKS.into_iter().zip([210, 209]) {
        // Two hundred more queue pairs make a dump of several parts.
        let script = "rm -f ready; zoo 200 & await test -e ready
            rping -s -a 0.0.0.0 -p $PORT & await listens_cm
            rping -c -a node0 -p $PORT & client=$!
            await eval '[ $(verbsim res show qp type rc state rts | wc -l) = 3 ]'
            kill -STOP $client; sleep 0.3
            python3 compare.py";
        let expected = format!("srq 1\ncm_id 3\nqp {qps}\nboth filters 4\n");
        sandbox.run(link, script).success().stdout_has(&expected);
    }
}

#[test]
fn a_queue_pair_has_its_owner_its_live_psns_and_its_peer() {
    let script = "on node1 zoo & await test -e ready
        verbsim res show qp --node node1 >lines; verbsim res show qp --all-nodes sq-psn 103 -j
        on node1 rdma -dd res show qp >detailed";
    let sandbox = zoo();
    let qps: Value = serde_json::from_str(&sandbox.run("", script).success().stdout).unwrap();
    let (qpn, pid) = (qps[0]["lqpn"].as_u64().unwrap(), &qps[0]["pid"]);
    for (name, value) in [("node", "node1"), ("peer-node", "node1"), ("peer-state", "RTR")] {
        assert_eq!(qps[0][name], value);
    }
    assert_eq!((&qps[0]["peer-pid"], &qps[0]["peer-comm"]), (pid, &"zoo".into()));
    let (target, owner) = (qpn + 1, format!("pid {pid} comm zoo\n"));
    let connected = format!("path-mig-state MIGRATED {owner}");
    let lines = sandbox.read("lines");
    for line in [
        "link vsim0/1 lqpn 0 type SMI state RTS sq-psn 0 pid 0 comm [ib_core]\n".into(),
        format!("/1 lqpn {qpn} rqpn {target} type RC state RTS rq-psn 200 sq-psn 103 {connected}"),
        format!("/1 lqpn {target} rqpn {qpn} type RC state RTR rq-psn 103 sq-psn 0 {connected}"),
        format!("link vsim0/- lqpn {} type UD state RESET sq-psn 0 {owner}", qpn + 5),
    ] {
        assert!(lines.contains(&line), "{line}is not among\n{lines}");
    }
    assert!(sandbox.read("detailed").contains("peer-node node1"));
}

#[test]
fn a_killed_process_leaves_nothing_behind() {
    let script = "zoo 3 & await test -e ready; verbsim res
        kill -KILL $!; wait $! || true; verbsim res";
    let expected = "0: vsim0: pd 1 cq 1 qp 11 cm_id 0 mr 1 ctx 1 srq 1\n\
                    0: vsim0: pd 0 cq 0 qp 2 cm_id 0 mr 0 ctx 0 srq 0\n";
    assert_eq!(zoo().run("", script).success().stdout, expected);
}

#[test]
fn rdma_describes_each_kind_of_link() {
    let script = "for flag in -d -j; do
        for query in dev link res system statistic 'statistic mode' 'statistic qp show'; do
            rdma $flag $query
        done
    done";
    for (link, device, port, qps) in [
        ("ib", "node_type ca", "vsim1/2 subnet_prefix fe80:0000:0000:0000 lid", 4),
        ("roce", "node_type ca", "vsim1/2 state ACTIVE physical_state LINK_UP netdev vseth3", 2),
        ("iwarp", "node_type rnic", "vsim1/2 state ACTIVE physical_state LINK_UP netdev vseth3", 0),
    ] {
        let outcome = Sandbox::new().run(&format!("--link {link} --devices 2 --ports 2"), script);
        outcome.success().stdout_has(&format!("1: vsim1: {device}")).stdout_has(port);
        outcome.stdout_has(&format!("1: vsim1: pd 0 cq 0 qp {qps} ")).stdout_has("netns shared");
        outcome.stdout_has("PORT_ACTIVE_EVENT, SYS_IMAGE_GUID");
        outcome.stdout_has(r#"{"ifname":"vsim1","port":2,"sent_pkts":0,"#);
    }
}

#[test]
fn a_process_name_stays_text() {
    let script = r#"zoo 0 $'a"b\e[2J\n\\\xff' & await test -e ready
        verbsim res show ctx --json; verbsim stat --json
        { verbsim res show ctx; verbsim stat; verbsim top -i 0.05; } >text"#;
    let sandbox = zoo();
    let outcome = sandbox.run("", script);
    let json: Vec<Value> =
        outcome.success().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(json[0][0]["comm"], "a\"b\x1b[2J\n\\\u{fffd}");
    assert_eq!(json[1]["processes"][0]["comm"], json[0][0]["comm"]);
    let text = sandbox.read("text");
    assert!(!text.contains('\x1b') && text.matches(r#"a"b\u{1b}[2J\n"#).count() >= 3, "{text}");
}

#[test]
fn bad_words_fail_with_their_cause_and_print_nothing() {
    for (words, cause) in [
        ("link vsim0/0", "Wrong device name"),
        ("link vsim9 --json", "Wrong device name"),
        ("size 3", "the valid ones are link, lqpn, rqpn"),
        ("lqpn -1", "needs a number at each end"),
        ("pid", "pid needs a value"),
        ("--node nowhere", "no node \"nowhere\""),
    ] {
        let outcome = Sandbox::new().run("", &format!("verbsim res show qp {words}"));
        assert_eq!(outcome.code(125).stderr_has(cause).stdout, "");
    }
}

#[test]
fn malformed_netlink_gets_an_error_and_the_socket_lives_on() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.py", include_str!("../programs/observe/bad_netlink.py"));
    assert_eq!(
        sandbox.run("", "python3 bad.py").success().stdout,
        "EINVAL\n".repeat(5) + "vsim0\n"
    );
}
