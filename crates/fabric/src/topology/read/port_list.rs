//! The output of `ibnetdiscover -p`: a line for each port.
//!
//! ```text
//! CA  7  1 0x0002c90300c0de41 4x EDR - SW  3  3 0x0002c90300a1b010 ( 'node04 HCA-1' - 'leaf-b' )
//! SW  3  6 0x0002c90300a1b010 4x SDR                                  'leaf-b'
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use verbsim_wire::{Guid, Lid};

use super::cursor::{Cursor, PartialRate};
use super::draft::{Draft, DraftCable, DraftNode, Place, Refusal};
use super::{Cause, MAX_TOTAL_PORTS};
use crate::topology::{MAX_PORTS, NodeKind};

struct End {
    kind: NodeKind,
    lid: Lid,
    port: u8,
    guid: Guid,
    description: String,
}

impl End {
    fn parse(cursor: &mut Cursor) -> Result<Self, Cause> {
        let kind = kind(cursor.word()).ok_or(Cause::Expected("SW, CA or RT"))?;
        let lid = cursor.decimal().and_then(|lid| lid.try_into().ok()).map(Lid);
        let lid = lid.ok_or(Cause::Expected("a LID"))?;
        let port = cursor.decimal().filter(|port| (1..=MAX_PORTS.into()).contains(port));
        let port = port.ok_or(Cause::Expected("a port number from 1 to 254"))? as u8;
        let guid = Guid(cursor.hex().ok_or(Cause::Expected("a port GUID"))?);
        let lid = if lid.is_unicast() { lid } else { Lid(0) };
        Ok(Self { kind, lid, port, guid, description: String::new() })
    }

    /// What the ports of one node have in common. The list has no node GUIDs, but an adapter
    /// numbers the GUIDs of its ports in a row. Descriptions alone would not do: many are defaults.
    fn node_key(&self) -> (NodeKind, u64, &str) {
        match self.kind {
            NodeKind::Switch => (self.kind, self.guid.0, ""),
            _ => (self.kind, self.guid.0.wrapping_sub(self.port.into()), &self.description),
        }
    }

    fn label(&self) -> String {
        format!("{:?} port {}", self.description, self.port)
    }
}

fn kind(word: &str) -> Option<NodeKind> {
    let kinds = [("SW", NodeKind::Switch), ("CA", NodeKind::Adapter), ("RT", NodeKind::Router)];
    kinds.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, kind)| kind)
}

struct Row {
    near: End,
    far: Option<(End, PartialRate)>,
    at: Place,
}

#[derive(Default)]
pub struct PortList(Vec<Row>);

impl PortList {
    pub fn recognises(line: &str) -> bool {
        let mut cursor = Cursor(line);
        kind(cursor.word()).is_some() && cursor.decimal().is_some() && cursor.decimal().is_some()
    }

    pub fn line(&mut self, line: &str, at: Place) -> Result<(), Cause> {
        if self.0.len() >= MAX_TOTAL_PORTS {
            return Err(Cause::TooManyPorts);
        }
        let (fields, names) = line.split_once('\'').unwrap_or((line, ""));
        let (near, far) = fields.split_once(" - ").unwrap_or((fields, ""));
        let mut cursor = Cursor(near);
        let mut near = End::parse(&mut cursor)?;
        let (names, _) = names.rsplit_once('\'').ok_or(Cause::Expected(DESCRIPTIONS))?;
        let far = if far.is_empty() {
            near.description = names.to_owned();
            None
        } else {
            let rate = match cursor.decimal() {
                Some(lanes) if cursor.eat("x") || cursor.eat("X") => {
                    PartialRate::parse(lanes, cursor.take_while(|c| !c.is_whitespace()))?
                }
                _ => PartialRate::default(),
            };
            let mut far = End::parse(&mut Cursor(far))?;
            let (ours, theirs) = names.split_once("' - '").ok_or(Cause::Expected(DESCRIPTIONS))?;
            (near.description, far.description) = (ours.to_owned(), theirs.to_owned());
            Some((far, rate))
        };
        self.0.push(Row { near, far, at });
        Ok(())
    }

    pub fn into_draft(self) -> Result<Draft, Refusal> {
        let mut draft = Draft::default();
        let mut nodes = FxHashMap::default();
        let mut ports: FxHashMap<_, (u8, &End)> = FxHashMap::default();
        for Row { near, .. } in &self.0 {
            let (highest, lowest) = ports.entry(near.node_key()).or_insert((near.port, near));
            *highest = near.port.max(*highest);
            if near.port < lowest.port {
                *lowest = near;
            }
        }
        for Row { near, at, .. } in &self.0 {
            let key = near.node_key();
            if !nodes.contains_key(&key) {
                let (count, lowest) = ports[&key];
                let name = nodes.len().to_string();
                let mut node = DraftNode::new(near.kind, &name, &near.description, count, *at);
                node.guid = Some(lowest.guid);
                node.port0_lid = near.lid;
                nodes.insert(key, draft.add(node).map_err(|cause| (*at, cause))?);
            }
        }
        let listed: FxHashSet<_> =
            self.0.iter().map(|row| (row.near.node_key(), row.near.port)).collect();
        for Row { near, far, at } in &self.0 {
            let Some((far, rate)) = far else { continue };
            if !listed.contains(&(far.node_key(), far.port)) {
                return Err((*at, Cause::MissingEnd(far.label())));
            }
            let cable = DraftCable {
                node: nodes[&near.node_key()],
                port: near.port.into(),
                guid: Some(near.guid),
                lid: near.lid,
                peer: nodes[&far.node_key()].to_string(),
                peer_port: far.port.into(),
                peer_guid: None,
                rate: *rate,
                at: *at,
            };
            draft.cable(cable).map_err(|cause| (*at, cause))?;
        }
        Ok(draft)
    }
}

const DESCRIPTIONS: &str = "node descriptions in single quotes";
