//! Programs that Debian does not package. `tests/extended/ecosystem` installs and runs them.

use verbsim_testkit::{Ready, Sandbox};

const LINKS: [&str; 2] = ["--link ib", "--link roce"];

/// A sandbox in which `$BIN` holds the programs.
fn sandbox() -> Sandbox {
    let prefix = std::env::var("VERBSIM_TEST_ECOSYSTEM").expect("run tests/extended/ecosystem");
    Sandbox::new().timeout(180).env("BIN", format!("{prefix}/bin"))
}

#[test]
#[ignore = "run by tests/extended/ecosystem"]
fn mooncake_reads_and_writes() {
    let script = r#"
        export PATH=$BIN:$PATH
        bench=$(python -c 'import mooncake; print(mooncake.__path__[0])')/transfer_engine_bench
        common=(--metadata_server=P2PHANDSHAKE --device_name=vsim0 --buffer_size=16777216)
        $bench "${common[@]}" --mode=target --local_server_name=node0 2>target.log &
        trap 'kill -KILL $!' EXIT
        # The initiator crashes if the target has not yet published its buffer, and nothing says when.
        has_buffer() { [[ $(verbsim res show mr) == *mrlen* ]]; }
        await has_buffer; sleep 1
        segment=$(grep -oP 'listening on \K\S+' target.log)
        for operation in read write; do
            on node1 $bench "${common[@]}" --local_server_name=node1 --segment_id=$segment \
                --operation=$operation --threads=2 --batch_size=16 --duration=1
        done"#;
    for link in LINKS {
        sandbox().run(link, script).success().stderr_has("Test completed").moved(1 << 24);
    }
}

#[test]
#[ignore = "run by tests/extended/ecosystem"]
fn pytorch_rpc_returns_the_right_tensor() {
    let sandbox = sandbox();
    sandbox.write("torch_rpc.py", include_str!("../programs/torch_rpc.py"));
    let worker =
        |rank| format!("MASTER_ADDR=node0 MASTER_PORT=$PORT $BIN/python torch_rpc.py {rank}");
    for link in LINKS {
        sandbox.pair(link, &worker(0), Ready::Tcp, &worker(1)).success().moved(4 * (8 << 20));
    }
}

#[test]
#[ignore = "run by tests/extended/ecosystem"]
fn the_ibverbs_crate_sends_to_itself() {
    // The example asks for GID 1, which an InfiniBand port does not have.
    sandbox().run("--link roce", "$BIN/loopback").success().stdout_has("received").moved(8);
}

#[test]
#[ignore = "run by tests/extended/ecosystem"]
fn the_sideway_crate_plays_ping_pong() {
    // The example addresses by GID alone.
    let command = "$BIN/rc_pingpong -d vsim0 -g 1 -n 100 -p $PORT";
    let client = format!("{command} 127.0.0.1");
    let outcome = sandbox().pair("--link roce", command, Ready::Tcp, &client);
    outcome.success().moved(2 * 100 * 1024);
}
