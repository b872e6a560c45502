//! A picture in rows: adapters at the bottom, and each switch as far up as it is from a host.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use verbsim_fabric::topology::{NodeId, NodeKind, Topology};

/// Past this many adapters, those of one switch are drawn as one box.
const MAX_DRAWN_ADAPTERS: usize = 256;
/// In a picture with a longer row, boxes stand upright.
const MAX_FLAT_ROW: usize = 8;
const MAX_LABEL_CHARS: usize = 36;
const CHAR_WIDTH: f64 = 7.3;
const BOX_THICKNESS: f64 = 22.0;
const GAP: f64 = 10.0;
const MARGIN: f64 = 24.0;
const ORDERING_PASSES: usize = 3;

/// One box.
struct Item {
    label: String,
    tooltip: String,
    is_switch: bool,
    row: usize,
    /// Across its row, from 0 to 1.
    position: f64,
}

/// The boxes, and how many cables of each rate join each pair of them.
struct Picture {
    items: Vec<Item>,
    bundles: BTreeMap<(usize, usize), BTreeMap<String, usize>>,
    rows: Vec<Vec<usize>>,
}

pub fn write(out: &mut dyn Write, topology: &Topology) -> io::Result<()> {
    let mut picture = Picture::new(topology);
    picture.untangle();
    picture.draw(out, topology)
}

/// Each node's row: 0 for adapters, 1 for the switches of hosts, and so on upwards.
fn rows(topology: &Topology) -> Vec<usize> {
    let mut rows = vec![0; topology.nodes.len()];
    let mut queue: VecDeque<_> =
        topology.hosts.iter().flat_map(|host| host.adapters.iter().copied()).collect();
    while let Some(id) = queue.pop_front() {
        for (_, cable) in topology.node(id).cables() {
            let peer = cable.peer.node;
            if topology.node(peer).is_switch() && rows[peer.index()] == 0 {
                rows[peer.index()] = rows[id.index()] + 1;
                queue.push_back(peer);
            }
        }
    }
    topology.nodes.iter().zip(rows).map(|(node, row)| row.max(node.is_switch().into())).collect()
}

impl Picture {
    fn new(topology: &Topology) -> Self {
        let rows = rows(topology);
        let mut is_drawn: Vec<_> =
            topology.nodes.iter().map(|node| node.kind != NodeKind::Adapter).collect();
        let adapters: Vec<_> = topology.hosts.iter().flat_map(|host| &host.adapters).collect();
        adapters.iter().for_each(|id| is_drawn[id.index()] = true);

        let mut items: Vec<Item> = Vec::new();
        let mut item_of = vec![None; topology.nodes.len()];
        let mut groups: BTreeMap<Option<NodeId>, (usize, usize)> = BTreeMap::new();
        for (id, node) in topology.iter().filter(|(id, _)| is_drawn[id.index()]) {
            let description = node.description.trim();
            let mut item = Item {
                label: if description.is_empty() {
                    node.guid.to_string()
                } else {
                    description.into()
                },
                tooltip: format!("{description} {}", node.guid),
                is_switch: node.is_switch(),
                row: rows[id.index()],
                position: 0.0,
            };
            let mut index = items.len();
            if node.kind == NodeKind::Adapter && adapters.len() > MAX_DRAWN_ADAPTERS {
                let switch = node.cables().next().map(|(_, cable)| cable.peer.node);
                let (first, count) = groups.entry(switch).or_insert((index, 0));
                (index, *count) = (*first, *count + 1);
                if *count > 1 {
                    item.label = format!("{count} adapters");
                    item.tooltip = item.label.clone();
                }
            }
            match items.get_mut(index) {
                Some(group) => *group = item,
                None => items.push(item),
            }
            item_of[id.index()] = Some(index);
        }

        let mut bundles: BTreeMap<_, BTreeMap<_, usize>> = BTreeMap::new();
        for (near, cable) in topology.links() {
            if let [Some(a), Some(b)] = [near, cable.peer].map(|end| item_of[end.node.index()]) {
                let bundle = bundles.entry((a.min(b), a.max(b))).or_default();
                *bundle.entry(cable.rate.to_string()).or_default() += 1;
            }
        }
        let mut rows = vec![Vec::new(); items.iter().map(|item| item.row + 1).max().unwrap_or(1)];
        items.iter().enumerate().for_each(|(index, item)| rows[item.row].push(index));
        Self { items, bundles, rows }
    }

    /// Moves each box towards the mean position of its neighbours, so that fewer cables cross.
    fn untangle(&mut self) {
        let mut neighbours = vec![Vec::new(); self.items.len()];
        for &(a, b) in self.bundles.keys() {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        let spread = |row: &[usize], items: &mut [Item]| {
            for (rank, &index) in row.iter().enumerate() {
                items[index].position = (rank as f64 + 0.5) / row.len() as f64;
            }
        };
        for row in &mut self.rows {
            row.sort_by(|&a, &b| self.items[a].label.cmp(&self.items[b].label));
            spread(row, &mut self.items);
        }
        for level in
            (0..ORDERING_PASSES).flat_map(|_| (0..self.rows.len()).rev()).collect::<Vec<_>>()
        {
            // Adapters follow their switches. Switches ignore them, having so many.
            let pull = |index: usize| {
                let others = neighbours[index].iter().map(|&other| &self.items[other]);
                let others = others.filter(|other| other.is_switch && other.row != level);
                let (sum, count) = others.fold((0.0, 0.0), |(s, n), it| (s + it.position, n + 1.0));
                let mean = if count > 0.0 { sum / count } else { self.items[index].position };
                (mean * 1e6).round() as u64
            };
            self.rows[level].sort_by_cached_key(|&index| pull(index));
            spread(&self.rows[level], &mut self.items);
        }
    }

    fn draw(&self, out: &mut dyn Write, topology: &Topology) -> io::Result<()> {
        let longest_row = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let upright = longest_row > MAX_FLAT_ROW;
        let size = |row: &Vec<usize>| {
            let chars = row.iter().map(|&index| self.items[index].label.chars().count()).max();
            let length = chars.unwrap_or(0).min(MAX_LABEL_CHARS) as f64 * CHAR_WIDTH + GAP;
            match upright && row.len() > MAX_FLAT_ROW / 2 {
                true => (BOX_THICKNESS, length.max(BOX_THICKNESS + 1.0)),
                false => (length.max(BOX_THICKNESS), BOX_THICKNESS),
            }
        };
        let sizes: Vec<(f64, f64)> = self.rows.iter().map(size).collect();
        let widths = self.rows.iter().zip(&sizes).map(|(row, (w, _))| row.len() as f64 * (w + GAP));
        let span = widths.fold(400.0, f64::max);
        let row_gap = (span / 12.0).clamp(70.0, 600.0);
        let mut tops = vec![0.0; sizes.len()];
        let mut bottom = 4.0 * MARGIN - row_gap;
        for (top, (_, height)) in tops.iter_mut().zip(&sizes).rev() {
            *top = bottom + row_gap;
            bottom = *top + height;
        }
        let x = |item: &Item| MARGIN + item.position * span;

        let (width, height) = (span + 2.0 * MARGIN, bottom + MARGIN);
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}" font-family="monospace" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="{MARGIN}">switches: {}, adapters: {}, links: {}</text>
<g fill="none" stroke="#53687e" stroke-opacity="0.6">"##,
            topology.count(NodeKind::Switch),
            topology.count(NodeKind::Adapter),
            topology.links().count(),
        )?;
        for (&(a, b), rates) in &self.bundles {
            let mut ends = [&self.items[a], &self.items[b]];
            ends.sort_by_key(|item| item.row);
            let [low, high] = ends;
            let (x1, y1, x2) = (x(low), tops[low.row], x(high));
            let path = if low.row == high.row {
                let (bulge, peak) = (if a == b { 25.0 } else { 0.0 }, y1 - 50.0);
                let (left, right) = (x1 - bulge, x2 + bulge);
                format!("C{left:.0} {peak:.0} {right:.0} {peak:.0} {x2:.0} {y1:.0}")
            } else {
                format!("L{x2:.0} {:.0}", tops[high.row] + sizes[high.row].1)
            };
            let thickness = (rates.values().sum::<usize>() as f64).sqrt();
            let rates: Vec<_> = rates.iter().map(|(rate, n)| format!("{n} at {rate}")).collect();
            writeln!(
                out,
                r#"<path d="M{x1:.0} {y1:.0}{path}" stroke-width="{thickness:.1}"><title>{}</title></path>"#,
                rates.join(", "),
            )?;
        }
        writeln!(out, "</g>")?;
        for item in &self.items {
            let (w, h) = sizes[item.row];
            let (turn, length) = if h > w { (-90, h) } else { (0, w) };
            let fill = if item.is_switch { "#cfe2f6" } else { "#f1f1ec" };
            writeln!(
                out,
                r##"<g transform="translate({:.0} {:.0}) rotate({turn})"><title>{}</title><rect x="{:.0}" y="-11" width="{length:.0}" height="{BOX_THICKNESS}" rx="4" fill="{fill}" stroke="#53687e"/><text y="4" text-anchor="middle">{}</text></g>"##,
                x(item),
                tops[item.row] + h / 2.0,
                escape(&item.tooltip),
                -length / 2.0,
                escape(&shorten(&item.label)),
            )?;
        }
        writeln!(out, "</svg>")
    }
}

fn shorten(label: &str) -> String {
    match label.chars().count() > MAX_LABEL_CHARS {
        true => label.chars().take(MAX_LABEL_CHARS - 1).chain(['…']).collect(),
        false => label.into(),
    }
}

fn escape(text: &str) -> String {
    let text = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
