//! `verbsim run` as a wrapper: what the command sees, and what the caller sees of the command.

use std::os::unix::process::ExitStatusExt;

use verbsim_testkit::{Sandbox, Totals};

#[test]
fn the_streams_and_the_status_are_the_commands() {
    let outcome =
        Sandbox::new().shell("echo in | verbsim run -q -- sh -c 'cat; echo err >&2; exit 7'");
    assert_eq!((&*outcome.code(7).stdout, &*outcome.stderr), ("in\n", "err\n"));
}

#[test]
fn arguments_arrive_untouched() {
    let outcome = Sandbox::new()
        .shell(r"verbsim run printf '%s|' --quiet '' -- 'a b' $'\xff' | od -An -c | tr -d ' \n'");
    assert_eq!(outcome.success().stdout, "--quiet||--|ab|377|");
}

#[test]
fn the_command_inherits_what_it_would_without_verbsim() {
    let script = r#"
        state='env --list-signal-handling true 2>&1; ulimit -n; umask; ls /proc/self/fd; env | grep -c _SET_ || :'
        ulimit -Sn 200; exec 7</dev/null
        setup=(env --ignore-signal=HUP --block-signal=USR2)
        "${setup[@]}" bash -c "$state" >bare
        "${setup[@]}" verbsim run -- bash -c "$state" | diff bare -; grep USR2 bare"#;
    Sandbox::new().shell(script).success();
}

#[test]
fn the_status_survives_a_caller_that_ignores_sigchld() {
    Sandbox::new().shell("env --ignore-signal=CHLD verbsim run -- sh -c 'exit 3'").code(3);
}

#[test]
fn death_by_a_signal_is_passed_on() {
    for signal in [2, 9, 11, 15] {
        assert_eq!(
            Sandbox::new().run("", &format!("kill -{signal} $$")).status.signal(),
            Some(signal)
        );
    }
}

#[test]
fn signals_reach_the_command() {
    let script = r#"
        verbsim run -- bash -c 'trap "touch usr1" USR1; trap "exit 9" TERM; touch ready; while :; do sleep 0.02; done' &
        await test -e ready; kill -USR1 $!; await test -e usr1; kill $!; wait $!"#;
    Sandbox::new().shell(script).code(9);
}

#[test]
fn the_terminal_interrupts_once_and_stops_the_job() {
    Sandbox::new()
        .compile("run/terminal", "")
        .shell("terminal")
        .success()
        .stdout_has("interrupts: 1\n");
}

#[test]
fn closing_stdout_ends_the_pipe() {
    let script = "verbsim run -- sh -c 'exec >&-; until [ -e seen ]; do sleep 0.02; done' | { cat; touch seen; }";
    Sandbox::new().shell(script).success();
}

#[test]
fn each_mistake_gets_one_line_and_the_status_of_env() {
    let sandbox = Sandbox::new();
    sandbox.write("plain", "").write("script", "#!/no/such\n").shell("chmod +x script").success();
    for (words, code, cause) in [
        ("run -- no-such", 127, "\"no-such\": command not found"),
        ("run -- ./script", 127, "its interpreter was not found"),
        ("run -- ./plain", 126, "Permission denied"),
        ("run -q -- verbsim run -- no-such", 127, "command not found"),
        ("run --node node7 -- true", 125, "no node \"node7\"; it has node0, node1"),
        ("run -q -- verbsim run --node $'a\\nb' -- true", 125, r#"no node "a\nb""#),
        ("run --link token-ring -- true", 125, "possible values: ib, roce, iwarp"),
        ("run --hostz 3 -- true", 125, "'--hosts'"),
        ("run --hosts 0 -- true", 125, "at least one host"),
        ("run --hosts 4000000000 -- true", 125, "LIDs"),
        ("run --ports 5 -- true", 125, "4 ports, not 5"),
        ("run --profile cx9 -- true", 125, "connectx-5"),
        ("run", 125, "<COMMAND>"),
        ("run --fabric absent -- true", 125, "`verbsim up --fabric absent` makes it"),
        ("run --fabric ../x -- true", 125, "a fabric's name is"),
        ("run -q -- verbsim run --link roce -- true", 125, "already up with link = \"ib\""),
        ("run -q -- verbsim down", 125, "a private fabric ends with its command"),
        ("up", 125, "--fabric NAME"),
        ("down --fabric absent", 125, "there is no fabric \"absent\""),
    ] {
        let outcome = sandbox.shell(&format!("verbsim {words}"));
        assert_eq!(outcome.code(code).stderr_has(cause).stderr.lines().count(), 1, "{outcome}");
    }
}

#[test]
fn programs_that_cannot_be_preloaded_get_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.compile_with("cc", "run/nothing", "-static");
    sandbox
        .shell("verbsim run -- nothing")
        .success()
        .stderr_has("\"nothing\" is statically linked");
    let script = r##"echo "#!$PWD/bin/nothing" >script; chmod +x script; verbsim run -- ./script"##;
    sandbox.shell(script).success().stderr_has("which is statically linked");
    sandbox.shell("verbsim run -- su --version").success().stderr_has("\"su\" is setuid");
    sandbox.shell("verbsim run -- true").success().stderr_lacks("warning");
}

#[test]
fn a_nested_run_joins_and_stays_silent() {
    let script = "printenv VERBSIM_NODE; on NODE2 verbsim run --link roce -- printenv VERBSIM_NODE
        test \"$(on node1 printenv VERBSIM_FABRIC LD_PRELOAD)\" = \"$(printenv VERBSIM_FABRIC LD_PRELOAD)\"";
    let outcome = Sandbox::new().run("--hosts 3 --link roce --node node1", script);
    assert_eq!(outcome.success().stdout, "node1\nnode2\n");
    assert_eq!((outcome.stderr.lines().count(), outcome.totals()), (1, Totals::default()));
}

#[test]
fn require_rdma_fails_a_command_that_moved_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("--require-rdma", "true").code(125).stderr_has("moved no RDMA traffic");
    sandbox.run("--require-rdma", "exit 4").code(4);
    sandbox.run("", "verbsim run --require-rdma -- true").code(125);
}

#[test]
fn nothing_is_left_even_after_sigkill() {
    let script = r#"
        verbsim run -- true; test -z "$(ls -A run)"
        verbsim run -- sh -c 'echo $$ >pid; exec sleep 100' &
        await test -s pid; kill -9 $!; fails wait $!
        await fails grep -q '^State:.[^Z]' "/proc/$(cat pid)/status"
        test -n "$(ls -A run)"; verbsim run -- true; test -z "$(ls -A run)""#;
    Sandbox::new().shell(script).success();
}

#[test]
fn an_idle_fabric_never_wakes() {
    let script = r#"
        switches() { grep -h ctxt_switches /proc/$PPID/task/*/status; }
        await grep -q '^State:.S' /proc/$PPID/status; sleep 0.3
        before=$(switches); sleep 1; test "$before" = "$(switches)""#;
    Sandbox::new().run("", script).success();
}

#[test]
fn a_named_fabric_outlives_its_commands() {
    let script = r#"
        said=$(verbsim up --fabric läb --hosts 3 2>&1 5>&1); trap 'verbsim down --fabric läb' EXIT
        test -z "$said"; fails verbsim up --fabric läb
        verbsim run --fabric läb --node node2 -- verbsim run -- printenv VERBSIM_NODE
        fails verbsim run --fabric lab -- true
        trap - EXIT; verbsim down --fabric läb; test -z "$(ls -A run)""#;
    let outcome = Sandbox::new().shell(script);
    outcome
        .success()
        .stdout_has("node2")
        .stderr_has("is already up")
        .stderr_has("these are up: läb");
    assert_eq!(outcome.stderr.matches("RDMA traffic").count(), 1);
}

#[test]
fn of_many_that_race_for_a_name_one_wins() {
    let script = "for _ in {1..8}; do { verbsim up --fabric race && echo won; } & done; wait
        verbsim down --fabric race";
    assert_eq!(Sandbox::new().shell(script).success().stdout, "won\n");
}

#[test]
fn a_killed_fabrics_name_is_free_again() {
    let script = "verbsim up --foreground --fabric again & await verbsim run --fabric again -- true
        kill -9 $!; fails wait $!; fails verbsim run --fabric again -- true
        verbsim up --foreground --fabric again & await verbsim run --fabric again -- true
        kill $!; wait $!; test -z \"$(ls -A run)\"";
    Sandbox::new().shell(script).success();
}

#[test]
fn a_configuration_reads_the_same_however_it_was_saved() {
    let clean = "# café\nlink = \"roce\"\nhosts = 3\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = clean.chars().map(|c| c as u8).collect();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes();
    let [mac, pasted] = [('\n', "\r"), (' ', "\u{a0}")].map(|(a, b)| clean.replace(a, b).into());
    let sandbox = Sandbox::new();
    for saved in [clean.into(), windows, mac, pasted, utf16, latin1] {
        sandbox.write("lab.toml", saved);
        sandbox.run("--config lab.toml", "verbsim run --link roce --hosts 3 -- true").success();
    }
    sandbox
        .run("--config lab.toml --hosts 5", "verbsim run --link roce --hosts 5 -- true")
        .success();
}

#[test]
fn a_path_that_is_not_utf8_loses_no_option() {
    let script = r#"odd=$'\xff'; mkdir $odd; printf 'link = "roce"\ncapture = "key"' >$odd/lab.toml
        inner='verbsim run --link roce --hosts 4 --node node3 -- true'
        verbsim run --config $odd/lab.toml --hosts 4 -- $inner; test -s $odd/key
        verbsim run --config $odd/lab.toml --hosts 4 --capture $odd/flag -- $inner; test -s $odd/flag
        fails verbsim run -- verbsim run --hosts 4 --capture $odd/flag -- true"#;
    Sandbox::new().shell(script).success().stderr_has("cannot join with");
}

#[test]
fn a_login_fails_if_the_runtime_directory_cannot_hold_it() {
    let helpers = concat!(include_str!("management/helpers.sh"), include_str!("srp/helpers.sh"));
    let script = r#"truncate -s 1M a; serve node1 --disk a --id-ext 1
        obstacle=$(verbsim sysfs)/../scsi_host; touch $obstacle
        fails log_in "$(<node1.lines)"; has_logins ''
        rm $obstacle; log_in "$(<node1.lines)"; has_logins 1"#;
    let outcome = Sandbox::new().run("", &format!("{helpers}\n{script}"));
    outcome.success().stderr_has("node0: add_target: cannot write scsi_host");
}

#[test]
fn a_bad_configuration_points_at_its_line() {
    let sandbox = Sandbox::new();
    for (text, cause) in [
        (
            "hosts = 2\n\nlinks = 'ib'",
            "bad.toml:3: unknown field `links`, expected one of `fabric`",
        ),
        ("\nlink = 'fddi'", "bad.toml:2: unknown variant `fddi`, expected one of `ib`"),
        ("hosts = -1", "bad.toml:1: invalid value"),
        ("fabric = '/etc'", "bad.toml:1: a fabric's name is"),
        ("hosts = 2\n[oops", "bad.toml:2:"),
    ] {
        sandbox
            .write("bad.toml", text)
            .run("--config bad.toml", "true")
            .code(125)
            .stderr_has(cause);
    }
    sandbox.run("--config /dev/zero", "true").code(125).stderr_has("larger than 4 MiB");
    sandbox.run("--config absent", "true").code(125).stderr_has("absent: No such file");
}
