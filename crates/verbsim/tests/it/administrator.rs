//! The built-in subnet administrator, judged by saquery with OpenSM as the standard.

use verbsim_testkit::Sandbox;

const HELPERS: &str = include_str!("management/helpers.sh");
const CLEAN: &str = include_str!("../../../fabric/tests/forms/clean.topo");

#[test]
fn saquery_gets_the_same_records_as_from_opensm() {
    let sandbox = Sandbox::new().timeout(180);
    sandbox.write("net", CLEAN.replace("\"leaf-b\" lid 3 4xEDR", "\"leaf-b\" lid 3 4xQDR"));
    // OpenSM is given the file's LIDs. It lists records in its own order, so each becomes a line.
    let queries = r#"
        for query in NR 'NR 5' LR 'LR 2/7' 'GIR 4' 'PR --slid 1 --dlid 7 --mtu 0x44' '-p' '--src-to-dst 1:7' -g \
            '--sgid-to-dgid fe80::2:c903:c0:de21-fe80::2:c903:c0:de11' '-p --slid 1 --dlid 9' \
            '-l node03\ HCA-1' '-O 3'; do
            echo "$query"
            eval "saquery $query" | sed '/port_num/d; s/^[A-Za-z]*Record .*dump/@&/' |
                tr -d '\n\t' | tr @ '\n' | sort
        done"#;
    let lids = [
        ("c0de21", 1),
        ("a1b000", 2),
        ("a1b010", 3),
        ("c0de11", 4),
        ("c0de12", 5),
        ("c0de31", 6),
        ("c0de41", 7),
    ];
    sandbox.write(
        "guid2lid",
        lids.map(|(guid, lid)| format!("0x0002c90300{guid} {lid} {lid}\n\n")).concat(),
    );
    let ours = sandbox.run("--topology net", queries);
    let start = "mkdir node02; cp guid2lid node02; start_opensm node02; subnet_up node02";
    let theirs = sandbox.run("--topology net --sm none", &format!("{HELPERS}\n{start}\n{queries}"));
    ours.success().stdout_has("node04 HCA-1").stdout_has("ff12:401b:ffff::ffff:ffff");
    for (ours, theirs) in ours.stdout.lines().zip(theirs.success().stdout.lines()) {
        assert_eq!(ours, theirs);
    }
    assert_eq!(ours.stdout.lines().count(), theirs.stdout.lines().count());
}

#[test]
fn saquery_reads_the_tables_that_the_agents_hold() {
    let script = r"
        shows 'Capability mask\.+0x2200' saquery -c
        shows 'EndPortLid\.+3' saquery -s
        shows 'SMState\.+3' saquery SMIR
        shows 'LinearFDBTop\.+0x3' saquery SWIR
        shows 'LinkState:\.+Active' saquery PIR 3/2
        shows '^\s+2\s+2$' saquery LFTR 3
        shows 'VL: 0\| 1\| 2\| 3\| 4\| 5\| 6\| 7\| 0\|' saquery SL2VL 3/1/2
        shows 'Block\.+3' saquery VLAR 1
        shows '^\s+0xffff 0x0000' saquery PKTR 1
        saquery MFTR; saquery -S; saquery -m --smkey 1
        [[ $(saquery PIR | grep -c 'PortInfoRecord dump') == 11 ]]";
    Sandbox::new().run("", &format!("{HELPERS}{script}")).success();
}
