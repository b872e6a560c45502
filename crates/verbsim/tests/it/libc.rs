//! What a program sees of its node through libc.

use verbsim_testkit::Sandbox;

#[test]
fn every_family_of_path_functions_finds_the_node() {
    for flags in ["-ldl", "-ldl -O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"] {
        Sandbox::new().compile("libc/paths", flags).run("", "paths").success();
    }
}

#[test]
fn shell_tools_find_the_node() {
    let script = "
        [[ $(ls /sys/class/infiniband) == vsim0 && -c /dev/infiniband/uverbs0 ]]
        [[ $(ls -l /dev/infiniband/) == *'crw-rw-rw-'*'231, 192'* ]]
        [[ $(find -L /sys/class/infiniband/vsim0/ports -name lid) == /sys/class/*/1/lid ]]
        [[ $(ls /sys/class/net) == *lo*vsib0* ]]
        guid=/sys/class/infiniband/vsim0/node_guid
        [[ $(cat $guid) != $(on node1 cat $guid) ]]";
    Sandbox::new().run("", script).success();
}

#[test]
fn a_relative_path_is_fresh_too() {
    let script = "cd /sys/class/infiniband/vsim0/ports/1
        grep ACTIVE state
        verbsim link down node0
        grep DOWN state";
    Sandbox::new().run("", script).success();
}

#[test]
fn device_descriptors_act_like_the_kernels() {
    for flags in ["", "-fexceptions"] {
        Sandbox::new().compile("libc/descriptors", flags).run("", "descriptors").success();
    }
}

#[test]
fn every_read_of_rdma_netlink_is_addressed_and_has_no_end_of_file() {
    let script = "verbsim up --fabric brief
        trap 'verbsim down --fabric brief || :' EXIT
        verbsim run --fabric brief -- netlink 'verbsim down --fabric brief'";
    Sandbox::new().compile("libc/netlink", "").shell(script).success();
}

#[test]
fn the_first_call_of_a_hook_leaves_dlerror_alone() {
    Sandbox::new().compile("libc/dlerror", "-ldl").run("", "dlerror").success();
}

#[test]
fn closing_every_descriptor_spares_ours() {
    Sandbox::new().compile("libc/closing", "").run("", "closing").success().moved(4 << 20);
}

#[test]
fn names_addresses_and_interfaces_agree() {
    let script = r#"
        read -r name address < <(on node1 names)
        [[ $name == node1 && $address == 127.* && $(names) != *" $address" ]]
        [[ $(getent ahostsv4 NODE1) == "$address "* ]]
        [[ $(on node1 ip -j addr show $interface) == *"\"local\":\"$address\""* ]]
        hardware=$(cat /sys/class/net/$interface/address) mtu=$(cat /sys/class/net/$interface/mtu)
        [[ $(ip link show $interface) == *"mtu $mtu "*"state UP"*" $hardware"* ]]
        [[ $(ip -br addr | cut -d' ' -f1 | grep -cxE "lo|$interface") == 2 ]]
        [[ $(ip addr show lo) != *$interface* ]]
        fails ip addr show nothing"#;
    for (link, interface) in [("ib", "vsib0"), ("roce", "vseth0")] {
        let sandbox = Sandbox::new().env("interface", interface);
        sandbox.compile("libc/names", "").run(&format!("--link {link}"), script).success();
    }
}

#[test]
fn plugins_load_by_runpath_and_even_with_deep_binding() {
    let sandbox = Sandbox::new();
    sandbox.compile("libc/loader", "-DPLUGIN -shared -fPIC");
    std::fs::rename(sandbox.path("bin/loader"), sandbox.path("plugin.so")).unwrap();
    sandbox.compile("libc/loader", "-ldl -Wl,--enable-new-dtags,-rpath,$ORIGIN/..");
    sandbox.run("", "loader").success().stdout_has("vsim0");
    sandbox.run("--stand-in", "on node1 loader deep").success().stdout_has("vsim0");
}

#[test]
fn the_stand_in_keeps_the_real_library_out() {
    let script =
        "ibv_devices; ldd $(command -v ibv_devices) >loaded; fails grep 'libibverbs.* /lib' loaded";
    Sandbox::new().run("--stand-in", script).success().stdout_has("vsim0");
}

#[test]
fn other_preloads_are_kept_and_ours_is_named_once() {
    let script =
        "LD_PRELOAD=libm.so.6 verbsim run -- verbsim run --node node1 -- printenv LD_PRELOAD";
    let outcome = Sandbox::new().shell(script);
    outcome.success().stdout_has("libm.so.6:");
    assert_eq!(outcome.stdout.matches("libverbsim.so").count(), 1);
}
