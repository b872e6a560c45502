use verbsim_testkit::{Ready, Sandbox};

use super::{assert_shows, decode, with_peers};

/// Captures rping with messages of several packets, and decodes the file.
fn rping(sandbox: &Sandbox, options: &str) -> String {
    let (server, client) = ("rping -s -V -C 2 -S 9001", "rping -c -a node0 -V -C 2 -S 9001");
    sandbox.pair(&format!("{options} --capture all.pcapng"), server, Ready::Cm, client).success();
    decode(sandbox, "all.pcapng")
}

const RPING: [&str; 9] = [
    "CM: ConnectRequest",
    "CM: ReadyToUse",
    "RC Send Only",
    "RC RDMA Read Request",
    "RC RDMA Read Response Middle",
    "RC RDMA Write First",
    "RC RDMA Write Last",
    "RC Acknowledge",
    "CM: DisconnectRequest",
];

#[test]
fn infiniband_shows_its_transport_and_its_mads() {
    let sandbox = Sandbox::new();
    let decoded = rping(&sandbox, "--link ib");
    assert_shows(&decoded, &RPING);
    assert_shows(&decoded, &["PathRecord"]);
    assert_eq!(decoded.matches("RC RDMA Write Middle").count(), 2);

    let script = "smpquery -D nodeinfo 0,1; perfquery
        ibv_ud_pingpong -g 0 -n 2 -p $PORT & await listens_tcp
        on node1 ibv_ud_pingpong -g 0 -n 2 -p $PORT node0";
    sandbox.run("--capture mads.pcapng", script).success();
    let shown =
        ["SubnGet(NodeInfo)", "SubnGetResp(NodeInfo)", "PERF (PortCounters)", "UD Send Only"];
    assert_shows(&decode(&sandbox, "mads.pcapng"), &shown);
}

#[test]
fn roce_is_the_same_on_either_path_and_scapy_agrees_with_each_icrc() {
    let sandbox = with_peers();
    for options in ["--link roce", "--link roce --wire"] {
        let decoded = rping(&sandbox, options);
        assert_shows(&decoded, &RPING);
        let checked = sandbox.shell("/usr/bin/python3 roce_peer.py icrc all.pcapng");
        checked.success().stdout_has(&format!("{} ICRCs agree", decoded.lines().count()));
    }
}

#[test]
fn iwarp_shows_whole_tcp_connections_with_good_crcs() {
    let sandbox = Sandbox::new();
    let shown = [
        "[SYN, ACK]",
        "MPA Request",
        "MPA Reply",
        "Read Request",
        "Read Response",
        "Write",
        "[FIN",
    ];
    assert_shows(&rping(&sandbox, "--link iwarp"), &shown);
    sandbox.shell("tshark -r all.pcapng -V >details; grep -q 'Good CRC32' details; fails grep 'Bad CRC' details").success();
}

#[test]
fn raw_ethernet_shows_each_frame_once() {
    let sandbox = Sandbox::new();
    let script = "raw_ethernet_bw --client -F -n 7 -t 7 -s 100 -B 02:00:00:00:00:01 -E 02:00:00:00:00:02 \
                  -j 192.0.2.1 -J 192.0.2.2 -k 9 -K 9";
    sandbox.run("--link roce --capture raw.pcapng", script).success();
    let listed = sandbox.shell("tshark -r raw.pcapng -Y 'udp.dstport == 9' | wc -l");
    assert_eq!(listed.success().stdout, "7\n");
}

#[test]
fn a_file_that_cannot_be_written_stops_the_run_before_its_command() {
    let sandbox = Sandbox::new();
    for (file, cause) in
        [("missing/x", "No such file"), ("/x", "Permission denied"), (".", "not a regular file")]
    {
        let outcome = sandbox.run(&format!("--capture {file}"), "echo ran");
        assert_eq!(
            outcome.code(125).stderr_has("cannot write the capture").stderr_has(cause).stdout,
            ""
        );
    }
}
