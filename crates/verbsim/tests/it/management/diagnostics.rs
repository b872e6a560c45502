use super::{Manager, on_tree, sandbox};

const TOOLS: &str = include_str!("diagnostics.sh");

#[test]
fn every_tool_answers_rightly_under_the_builtin_manager() {
    on_tree(&sandbox(), Manager::Builtin, &format!("sm=$(lid leaf0)\n{TOOLS}"));
}

#[test]
fn every_tool_answers_rightly_under_opensm() {
    on_tree(&sandbox(), Manager::OpenSm(""), &format!("sm=$(lid node2)\n{TOOLS}"));
}

/// One host at each speed from SDR to `fastest`, at changing widths.
fn mixed_fabric(fastest: &str) -> (String, Vec<&'static str>) {
    let all = ["1xSDR", "12xDDR", "8xQDR", "4xFDR10", "4xFDR", "4xEDR", "2xHDR", "4xNDR", "4xXDR"];
    let rates = all[..=all.iter().position(|rate| rate.ends_with(fastest)).unwrap()].to_vec();
    let mut switch = "vendid=0x2c9\ndevid=0xc738\nswitchguid=0xa0(a0)\n".to_string();
    switch += "Switch 12 \"S-00000000000000a0\" # \"core\" enhanced port 0 lid 77 lmc 0\n";
    let mut hosts = String::new();
    for (port, rate) in (1..).zip(&rates) {
        let (guid, name) = (0x1000 * port, format!("host{port} HCA-1"));
        switch += &format!("[{port}] \"H-{guid:016x}\"[1] # \"{name}\" lid {port}0 {rate}\n");
        hosts += &format!(
            "\nvendid=0x2c9\ndevid=0x1003\ncaguid={guid:#x}\nCa 2 \"H-{guid:016x}\" # \"{name}\"\n"
        );
        hosts += &format!(
            "[1]({:x}) \"S-00000000000000a0\"[{port}] # lid {port}0 lmc 0 \"core\" lid 77 {rate}\n",
            guid + 1
        );
    }
    (switch + &hosts, rates)
}

fn round_trip(fastest: &str, ibnetdiscover: &str) {
    let (sandbox, (text, rates)) = (sandbox(), mixed_fabric(fastest));
    sandbox.write("0.topo", text);
    let script = format!(
        "for n in 0 1; do
            verbsim run --topology $n.topo --node host1 -- {ibnetdiscover} | grep -v '^#' >$((n + 1)).topo
        done
        diff 1.topo 2.topo"
    );
    sandbox.shell(&script).success();
    let seen = sandbox.read("1.topo");
    assert!(seen.contains("\"core\" enhanced port 0 lid 77"), "{seen}");
    for (port, rate) in (1..).zip(rates) {
        assert!(
            seen.contains(&format!("\"host{port} HCA-1\" lid {port}0 {rate}\n")),
            "{rate}\n{seen}"
        );
    }
}

#[test]
fn what_ibnetdiscover_prints_loads_back_as_the_same_fabric() {
    round_trip("NDR", "ibnetdiscover");
}

#[test]
#[ignore = "needs conda-forge's rdma-core"]
fn conda_forge_ibnetdiscover_sees_xdr() {
    round_trip(
        "XDR",
        &format!("{}/sbin/ibnetdiscover", std::env::var("VERBSIM_TEST_CONDA").unwrap()),
    );
}
