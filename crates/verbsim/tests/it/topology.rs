//! `verbsim topology show` and `--topology`.

use serde_json::{Value, json};
use verbsim_testkit::Sandbox;

const CLEAN: &str = include_str!("../../../fabric/tests/forms/clean.topo");

fn sandbox(topology: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("net", topology);
    sandbox
}

#[test]
fn the_summary_and_the_json_count_the_fabric() {
    let sandbox = sandbox(CLEAN);
    let summary = sandbox.shell("verbsim topology show - <net");
    summary.success().stdout_has("switches  2\nadapters  4\nlinks     7 (7 at 4xEDR)\nhosts     4");
    let outcome = sandbox.shell("verbsim topology show net --format json");
    let all: Value = serde_json::from_str(&outcome.success().stdout).unwrap();
    assert_eq!([&all["switches"], &all["adapters"], &all["links"]], [2, 4, 7]);
    assert_eq!(all["hosts"][0], json!({"name": "node01", "adapters": ["0x0002c90300c0de10"]}));
    let ends = json!([
        {"node": "0x0002c90300c0de10", "port": 1},
        {"node": "0x0002c90300a1b000", "port": 1},
    ]);
    assert_eq!(all["cables"][0], json!({"ends": ends, "width": 4, "speed": "EDR"}));
}

#[test]
fn descriptions_stay_text_in_pictures() {
    let description = r#"</text><b a="\N">&amp;"#;
    let sandbox = sandbox(&CLEAN.replace("leaf-a", description));
    let texts = "import sys, xml.etree.ElementTree as tree
for text in tree.parse(sys.stdin).findall('.//{*}text'): print(text.text)";
    sandbox.write("texts.py", texts);
    for picture in ["--format svg", "--format dot | dot -Tsvg"] {
        let outcome =
            sandbox.shell(&format!("verbsim topology show net {picture} | python3 texts.py"));
        outcome.success().stdout_has(&format!("\n{description}\n")).stdout_has("\nnode04 HCA-1\n");
    }
}

#[test]
fn a_broken_file_stops_the_run_with_its_line() {
    let outcome = sandbox(&CLEAN[..CLEAN.len() - 49]).run("--topology net", "echo ran");
    outcome.code(125).stderr_has("net, line 54: the file ends in the middle");
    assert_eq!(outcome.stdout, "");
    let both = sandbox(CLEAN).run("--topology net --hosts 3", "true");
    both.code(125).stderr_has("--hosts");
}

#[test]
fn a_node_is_chosen_by_name_or_guid_and_keeps_its_hardware() {
    let sandbox = sandbox(&CLEAN.replace("4xEDR", "2xNDR"));
    let script = "cd /sys/class/infiniband/vsim0
        cat node_desc node_guid ports/2/{lid,rate}
        on NODE03 cat /sys/class/infiniband/vsim0/node_desc
        on 0x2c90300c0de41 cat /sys/class/infiniband/vsim0/node_desc";
    let expected = "node01 HCA-1\n0002:c903:00c0:de10\n0x5\n200 Gb/sec (2X NDR)\n\
                    node03 HCA-1\nnode04 HCA-1\n";
    assert_eq!(sandbox.run("--topology net", script).success().stdout, expected);
}
