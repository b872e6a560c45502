//! Three-level fat trees of 36-port switches, as ibnetdiscover would print them.

use std::fmt::Write;

const RADIX: usize = 36;
const HALF: usize = RADIX / 2;

struct Node {
    name: String,
    /// Each port's peer, as a node and a port. Ports count from 1.
    peers: Vec<(usize, usize)>,
}

/// A tree for 649 to 11,664 hosts. The hosts come first, because ibsim attaches programs to the
/// first node.
pub fn fat_tree(hosts: usize) -> String {
    let mut nodes = Vec::new();
    let mut add = |name: &str, count: usize| {
        let first = nodes.len();
        let suffix = if first == 0 { " HCA-1" } else { "" };
        nodes.extend(
            (0..count).map(|it| Node { name: format!("{name}{it}{suffix}"), peers: vec![] }),
        );
        first
    };
    let (leaves, pods) = (hosts.div_ceil(HALF), hosts.div_ceil(HALF * HALF));
    // Each core switch takes equally many cables from one spine of every pod.
    let cores =
        (1..HALF).find(|n| HALF.is_multiple_of(*n) && pods * HALF <= n * RADIX).unwrap_or(HALF);
    add("node", hosts);
    let (leaf, spine, core) =
        (add("leaf", leaves), add("spine", pods * HALF), add("core", cores * HALF));
    let mut cable = |a: usize, b: usize| {
        let ports = (nodes[a].peers.len() + 1, nodes[b].peers.len() + 1);
        nodes[a].peers.push((b, ports.1));
        nodes[b].peers.push((a, ports.0));
    };
    (0..hosts).for_each(|host| cable(host, leaf + host / HALF));
    for (lower, up) in (0..leaves).flat_map(|lower| (0..HALF).map(move |up| (lower, up))) {
        cable(leaf + lower, spine + lower / HALF * HALF + up);
    }
    for (lower, up) in (0..pods * HALF).flat_map(|lower| (0..HALF).map(move |up| (lower, up))) {
        cable(spine + lower, core + lower % HALF * cores + up % cores);
    }
    print(&nodes, hosts)
}

fn print(nodes: &[Node], hosts: usize) -> String {
    let guid = |node: usize| 0x0200_0000_0000_0000 + 16 * (node as u64 + 1);
    let label = |node| format!("\"{}-{:016x}\"", if node < hosts { 'H' } else { 'S' }, guid(node));
    let port = |node, number| match node < hosts {
        true => format!("[{number}]({:x})", guid(node) + 1),
        false => format!("[{number}]"),
    };
    let mut text = String::new();
    for (index, Node { name, peers }) in nodes.iter().enumerate() {
        let (guid, own) = (guid(index), label(index));
        let _ = writeln!(text, "\nvendid=0x2c9\nsysimgguid={guid:#x}");
        let _ = match index < hosts {
            true => writeln!(text, "devid=0x1013\ncaguid={guid:#x}\nCa\t1 {own}\t\t# \"{name}\""),
            false => writeln!(
                text,
                "devid=0xcb20\nswitchguid={guid:#x}({guid:x})\n\
                 Switch\t{RADIX} {own}\t\t# \"{name}\" base port 0 lid 0 lmc 0"
            ),
        };
        let own_lid = if index < hosts { "lid 0 lmc 0 " } else { "" };
        for (number, &(peer, far)) in (1..).zip(peers) {
            let ends = format!("{}\t{}{}", port(index, number), label(peer), port(peer, far));
            let _ = writeln!(text, "{ends}\t\t# {own_lid}\"{}\" lid 0 4xEDR", nodes[peer].name);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_largest_tree_uses_every_port() {
        let text = super::fat_tree(11_664);
        let count = |start| text.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!((count("Ca"), count("Switch"), count("[")), (11_664, 1620, 11_664 + 1620 * 36));
    }
}
