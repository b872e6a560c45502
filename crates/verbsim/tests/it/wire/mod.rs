//! RoCEv2 and iWARP on real sockets, several machines, and captures.

mod capture;
mod iwarp;
mod machines;
mod roce;

use verbsim_testkit::{Outcome, Sandbox};

/// Runs a script outside any fabric, in a network of its own.
fn isolated(sandbox: &Sandbox, script: &str) -> Outcome {
    let prelude = include_str!("../../../../testkit/src/prelude.sh");
    sandbox.write("isolated.sh", [prelude, include_str!("helpers.sh"), script].join("\n"));
    sandbox.shell("unshare --user --map-root-user --net --mount bash isolated.sh")
}

/// A sandbox that has the Python peers.
fn with_peers() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("roce_peer.py", include_str!("../../programs/wire/roce_peer.py"));
    sandbox.write("iwarp_peer.py", include_str!("../../programs/wire/iwarp_peer.py"));
    sandbox
}

/// What tshark makes of each packet of a capture, none of which it may find fault with.
#[track_caller]
fn decode(sandbox: &Sandbox, file: &str) -> String {
    // These guess at what the payload is, and ours is none of them.
    let guessers = ["rpcordma", "smb_direct", "iser", "nvme-rdma", "infiniband_sdp", "smc", "lnet"];
    let off = guessers.map(|name| format!("--disable-protocol {name}")).join(" ");
    let checks = "-o ip.check_checksum:TRUE -o tcp.check_checksum:TRUE -o udp.check_checksum:TRUE";
    let fields =
        "-e _ws.col.Protocol -e _ws.col.Info -e iwarp_mpa.crc_check -e _ws.expert.severity";
    let outcome = sandbox.shell(&format!("tshark -n -r {file} {off} {checks} -T fields {fields}"));
    outcome.success();
    const ERROR: &str = "8388608";
    for line in outcome.stdout.lines() {
        assert!(!line.contains("Malformed") && !line.ends_with(ERROR), "{line}");
        assert!(!line.contains("[TCP ") && !line.contains("Unknown"), "{line}");
    }
    outcome.stdout
}

#[track_caller]
fn assert_shows(decoded: &str, texts: &[&str]) {
    for text in texts {
        assert!(decoded.contains(text), "no {text:?} in\n{decoded}");
    }
}
