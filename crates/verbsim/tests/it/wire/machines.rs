use verbsim_testkit::Sandbox;

use super::isolated;

#[test]
fn open_mpi_runs_across_three_machines_with_and_without_loss() {
    let sandbox = Sandbox::new().timeout(120);
    sandbox.compile_with("mpicc", "wire/ring", "");
    let script = r#"machines one two three
        cat >login <<'END'
#!/bin/sh
exec ip netns exec "$1" unshare --uts sh -c 'hostname "$0"; eval "$*"' "$@"
END
        chmod +x login
        job() {
            ./login one mpirun --allow-run-as-root --host one:2,two,three --bind-to none \
                --mca plm_rsh_agent "$PWD/login" --mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc \
                --mca pml ucx --mca pml_ucx_devices any --mca pml_ucx_tls any \
                -x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_RC_TIMEOUT=60ms \
                verbsim run --link roce --wire --address auto --require-rdma -- ring
        }
        job
        for name in one two three; do lose $name 1; done
        job
        (($(lost one) + $(lost two) + $(lost three) > 0))
        [[ -z $(ls run) && -z $(ip netns exec one ss -Hua) ]]"#;
    let outcome = isolated(&sandbox, script);
    assert_eq!(outcome.success().stdout.matches("4 ranks, 0 wrong words").count(), 2, "{outcome}");
}

#[test]
fn rping_crosses_between_machines_on_both_links() {
    let script = r#"machines one two
        for link in roce iwarp; do
            run="verbsim run --link $link --require-rdma --address"
            ip netns exec one $run auto -- rping -s -V -C 5 -S 60000 &
            await ip netns exec one verbsim run --link $link --address 192.0.2.1 -- bash -c listens_cm
            ip netns exec two $run 192.0.2.2 -- rping -c -a 192.0.2.1 -V -C 5 -S 60000
            wait $!
        done
        ip netns exec two verbsim run --link roce --address auto -- ibv_devinfo -v"#;
    let outcome = isolated(&Sandbox::new(), script);
    outcome.success().stdout_has("active_mtu:\t\t1024").stdout_has("::ffff:192.0.2.2");
}

#[test]
fn runs_on_one_machine_share_a_fabric_and_use_shared_memory() {
    let script = r#"run="verbsim run --link roce --wire --address 127.0.0.2"
        for _ in 1 2 3 4 5 6; do $run -- true & done; wait
        $run -- ibv_rc_pingpong -g 1 -n 10 & await listens_tcp 18515
        $run -- ibv_rc_pingpong -g 1 -n 10 127.0.0.2; wait $!
        awk '/^Udp: [0-9]/ { print $5, "datagrams" }' /proc/net/snmp
        [[ -z $(ls run) ]]"#;
    let outcome = isolated(&Sandbox::new(), script);
    outcome.success().moved(10 * 4096).stdout_has("\n0 datagrams");
    assert_eq!(outcome.stderr.matches("verbsim: ").count(), 8, "{outcome}");
}

#[test]
fn without_an_address_nothing_listens_beyond_loopback() {
    let script = r#"machines one
        for link in "roce --wire" iwarp; do
            verbsim run --link $link -- bash -c 'rping -s & await listens_cm; ss -Hlntu; kill $!'
        done"#;
    let outcome = isolated(&Sandbox::new(), script);
    let bound: Vec<_> =
        outcome.success().stdout.lines().filter_map(|it| it.split_whitespace().nth(4)).collect();
    assert!(
        bound.len() == 3 && bound.iter().all(|address| address.starts_with("127.")),
        "{outcome}"
    );
}

#[test]
fn bad_options_name_their_cause() {
    let sandbox = Sandbox::new();
    for (options, cause) in [
        ("--wire", "--wire needs --link roce"),
        ("--address 127.0.0.2", "--address needs --link roce"),
        ("--link roce --address auto", "no interface but loopback"),
        ("--link roce --address 192.0.2.7", "this machine has 127.0.0.1 on lo"),
        ("--link roce --address fe80::1", "one IPv4 address"),
        ("--link iwarp --address 127.0.0.2 --hosts 3", "makes one host"),
    ] {
        isolated(&sandbox, &format!("verbsim run {options} -- true")).code(125).stderr_has(cause);
    }
}

#[test]
fn the_packets_that_the_kernel_cuts_from_a_run_have_right_icrcs() {
    let script = r#"machines one two
        ip -n two link set eth0 gso_max_segs 1
        dumpcap -q -i to-two -f 'udp dst port 4791 and src 192.0.2.2' -c 60 -w wire.pcapng 2>log &
        sniffer=$!; await grep -q File: log
        run="verbsim run --link roce --address auto --"
        ip netns exec one $run ibv_rc_pingpong -g 1 -c -n 2 -s 60000 &
        await ip netns exec one bash -c 'listens_tcp 18515'
        ip netns exec two $run ibv_rc_pingpong -g 1 -c -n 2 -s 60000 192.0.2.1
        wait $!; wait $sniffer
        /usr/bin/python3 roce_peer.py icrc wire.pcapng"#;
    isolated(&super::with_peers(), script).success().stdout_has("60 ICRCs agree");
}
