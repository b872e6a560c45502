use super::{Manager, on_tree, sandbox};

#[test]
fn ports_wait_in_initialize_until_each_engine_brings_the_subnet_up() {
    for engine in ["minhop", "updn", "ftree", "dfsssp"] {
        let script = format!(
            r#"shows 'State: Initializing' ibstat
            start_opensm node2 --once --routing_engine {engine} --qos; wait
            shows '{engine} tables configured on all switches' cat node2/log
            shows 'SUBNET UP' cat node2/log
            fails grep ERR node2/log
            shows 'State: Active' on node3 ibstat
            shows node3 smpquery nodedesc "$(lid node3)""#
        );
        on_tree(&sandbox(), Manager::None, &script);
    }
}

#[test]
fn a_standby_takes_over_when_the_master_is_killed() {
    let sandbox = sandbox();
    sandbox.write("quick.conf", "sminfo_polling_timeout 200\npolling_retry_number 2\n");
    let script = r#"master=$manager
        start_opensm node1 --priority 1 --config quick.conf
        await grep -q 'Entering STANDBY' node1/log
        shows "sm lid $(lid node2) .* priority 9 .*MASTER" sminfo
        kill -KILL $master
        subnet_up node1
        shows "sm lid $(lid node1) .* priority 1 .*MASTER" sminfo"#;
    on_tree(&sandbox, Manager::OpenSm("--priority 9"), script);
}

#[test]
fn opensm_stands_by_for_the_builtin_manager() {
    on_tree(
        &sandbox(),
        Manager::Builtin,
        "start_opensm node1; await grep -q 'Entering STANDBY' node1/log",
    );
}

#[test]
fn osmtest_creates_and_validates_its_inventory() {
    let script = r#"shows '"Create Inventory" PASS' osmtest -f c -i inventory -l osmtest.log
        shows '"Validate Inventory" PASS' osmtest -f v -i inventory -l osmtest.log"#;
    on_tree(&sandbox(), Manager::OpenSm(""), script);
}

#[test]
fn a_new_partition_shows_in_sysfs_at_once() {
    let sandbox = sandbox();
    sandbox.write("partitions", "Default=0x7fff : ALL=full;\nBlue=0x0012 : ALL=limited;\n");
    let script = r"entry=/sys/class/infiniband/vsim0/ports/1/pkeys/1
        shows 0x0000 cat $entry
        start_opensm node2 --once --Pconfig partitions; wait
        shows 0x0012 cat $entry";
    on_tree(&sandbox, Manager::None, script);
}

#[test]
fn an_mkey_shuts_out_those_who_lack_it() {
    let sandbox = sandbox();
    sandbox.write("key.conf", "m_key 0x1234\nm_key_protection_level 2\n");
    let script = r#"fails smpquery -t 50 -D nodeinfo 0,1
        shows leaf0 smpquery -y 0x1234 -D nodedesc 0,1
        shows 'MkeyViolations:\.*[1-9]' smpquery -y 0x1234 -D portinfo 0,1 0
        await grep -q 'Bad M_Key' node2/log"#;
    on_tree(&sandbox, Manager::OpenSm("--config key.conf"), script);
}

#[test]
fn opensm_programs_lid_ranges_and_congestion_control() {
    let sandbox = sandbox();
    sandbox.write("cc.conf", "congestion_control TRUE\ncc_sw_cong_setting_control_map 0x4\ncc_sw_cong_setting_threshold 0x7\n");
    let script = r#"far=$(lid node1)
        for bits in 0 3; do shows node1 smpquery nodedesc $((far + bits)); done
        await shows '^Threshold:\.*0x07' ibccquery SS "$(lid leaf1)""#;
    on_tree(&sandbox, Manager::OpenSm("--lmc 2 --config cc.conf"), script);
}
