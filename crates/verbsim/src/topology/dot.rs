//! A graph for Graphviz, with a node for each node and an edge for each cable.

use std::io::{self, Write};

use verbsim_fabric::topology::{NodeKind, Topology};

pub fn write(out: &mut dyn Write, topology: &Topology) -> io::Result<()> {
    writeln!(out, "graph fabric {{\n  rankdir=BT;\n  edge [fontsize=9];")?;
    for node in &topology.nodes {
        let shape = match node.kind {
            NodeKind::Adapter => "ellipse",
            NodeKind::Switch => "box",
            NodeKind::Router => "diamond",
        };
        writeln!(
            out,
            r#"  "{}" [shape={shape}, label="{}"];"#,
            node.guid,
            label(&node.description)
        )?;
    }
    for (near, cable) in topology.links() {
        let [a, b] = [near, cable.peer].map(|end| topology.node(end.node).guid);
        let (tail, head, rate) = (near.port, cable.peer.port, cable.rate);
        writeln!(
            out,
            r#"  "{a}" -- "{b}" [taillabel={tail}, headlabel={head}, tooltip="{rate}"];"#
        )?;
    }
    writeln!(out, "}}")
}

/// Graphviz expands backslash escapes and HTML entities in a label.
fn label(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}
