//! The node records that ibnetdiscover prints, and that ibsim reads with a few additions.
//!
//! ```text
//! caguid=0x2c90300c0de40
//! Ca  1 "H-0002c90300c0de40"       # "node04 HCA-1"
//! [1](2c90300c0de41)  "S-0002c90300a1b010"[3]   # lid 7 lmc 0 "leaf-b" lid 3 4xEDR
//! ```
//!
//! A line that does not begin as one of these does is somebody else's: a prompt, a warning or a
//! heading. One that does begin so must be whole.

use verbsim_wire::{Guid, Lid};

use super::Cause;
use super::cursor::{Cursor, PartialRate};
use super::draft::{Draft, DraftCable, DraftNode, Place};
use crate::topology::{MAX_PORTS, NodeKind, Speed, Width, parse_guid};

/// The commands of ibsim's console that would change the fabric.
const IBSIM_COMMANDS: [&str; 8] =
    ["link", "relink", "unlink", "clear", "guid", "error", "baselid", "performanceset"];

#[derive(Default)]
pub struct Records {
    pub draft: Draft,
    /// Assignments that hold for the next node only.
    guid: Option<Guid>,
    port0_guid: Option<Guid>,
    system_image_guid: Option<Guid>,
    /// Assignments that hold until the next like them.
    vendor_id: Option<u32>,
    device_id: Option<u16>,
    rate: PartialRate,
    /// Where ibsim would go on counting GUIDs, for switches and for other nodes.
    next_guid: [Option<u64>; 2],
}

impl Records {
    /// Reads one line, and returns the name of a file if the line includes one.
    pub fn line<'a>(&mut self, line: &'a str, at: Place) -> Result<Option<&'a str>, Cause> {
        let mut cursor = Cursor(line);
        if line.starts_with('[') {
            return self.port(cursor, at).map(|()| None);
        }
        if line.starts_with("@[") {
            return Err(Cause::Unsupported("port aliases"));
        }
        match cursor.word().to_ascii_lowercase().as_str() {
            "switch" => self.header(NodeKind::Switch, cursor, at)?,
            "ca" | "hca" => self.header(NodeKind::Adapter, cursor, at)?,
            "rt" => self.header(NodeKind::Router, cursor, at)?,
            "include" => return Ok(cursor.quoted()),
            "do" if IBSIM_COMMANDS.contains(&cursor.word().to_ascii_lowercase().as_str()) => {
                return Err(Cause::Unsupported("console commands"));
            }
            key if cursor.eat("=") => self.assign(key, cursor)?,
            _ => {}
        }
        Ok(None)
    }

    fn assign(&mut self, key: &str, mut cursor: Cursor) -> Result<(), Cause> {
        let mut guid = || match cursor.hex() {
            Some(guid) => Ok(Guid(guid)),
            None => Err(Cause::Expected("a GUID of at most 16 hexadecimal digits")),
        };
        match key {
            "sysimgguid" => self.system_image_guid = Some(guid()?),
            "switchguid" | "switchguids" | "caguid" | "hcaguid" | "hcaguids" | "rtguid" => {
                self.guid = Some(guid()?);
                self.port0_guid = port_guid(&mut cursor)?;
            }
            "vendid" => {
                let id = cursor.number().filter(|id| *id < 1 << 24);
                self.vendor_id = Some(id.ok_or(Cause::Expected("a 24-bit vendor id"))? as u32);
            }
            "devid" => {
                let id = cursor.number().and_then(|id| id.try_into().ok());
                self.device_id = Some(id.ok_or(Cause::Expected("a 16-bit device id"))?);
            }
            "width" => self.rate.width = Some(ibsim_width(cursor.number())?),
            "speed" => self.rate.speed = Some(ibsim_speed(cursor.number())?),
            "module" => return Err(Cause::Unsupported("modules")),
            _ => {}
        }
        Ok(())
    }

    fn header(&mut self, kind: NodeKind, mut cursor: Cursor, at: Place) -> Result<(), Cause> {
        let count = cursor.take_while(|c| c.is_ascii_digit());
        let quote_follows = cursor.rest().starts_with('"');
        if !quote_follows && (count.is_empty() || !cursor.rest().is_empty()) {
            return Ok(());
        }
        let count = count.parse().map_err(|_| Cause::Expected("the number of ports"))?;
        let ports = u8::try_from(count).ok().filter(|ports| (1..=MAX_PORTS).contains(ports));
        let ports = ports.ok_or(Cause::PortCount(count))?;
        let name = cursor.quoted().ok_or(Cause::Expected("the node's name in quotes"))?;
        let named_guid = guid_in_name(name);
        let comment = cursor.rest().strip_prefix('#').unwrap_or("").trim_start();
        let (description, details) = match comment.strip_prefix('"') {
            Some(quoted) => {
                quoted.rsplit_once('"').ok_or(Cause::Expected("the description's closing quote"))?
            }
            None if named_guid.is_some() && !comment.is_empty() => unquoted_description(comment),
            None => (name, comment),
        };

        let next_guid = &mut self.next_guid[usize::from(kind == NodeKind::Switch)];
        let guid = self.guid.take().or(named_guid).or(next_guid.map(Guid));
        let step = if kind == NodeKind::Switch { 1 } else { u64::from(ports) + 1 };
        *next_guid = guid.filter(|_| named_guid.is_none()).map(|guid| guid.0.wrapping_add(step));

        let mut node = DraftNode::new(kind, name, description, ports, at);
        node.guid = guid;
        node.system_image_guid = self.system_image_guid.take();
        node.vendor_id = self.vendor_id;
        node.device_id = self.device_id;
        node.enhanced_port0 = details.contains("enhanced port 0");
        node.port0_guid = self.port0_guid.take();
        node.port0_lid = lid_in(details);
        self.draft.add(node).map(drop)
    }

    fn port(&mut self, mut cursor: Cursor, at: Place) -> Result<(), Cause> {
        let is_bare = cursor.rest()[1..].bytes().all(|byte| byte.is_ascii_digit());
        let Some(port) = cursor.bracketed() else {
            // Prompts begin with a bracket too.
            let is_port_line = is_bare || cursor.rest().contains("\"[");
            return if is_port_line { Err(Cause::Expected("a port number")) } else { Ok(()) };
        };
        // So do the shell's job notices, such as `[1]+ Done`.
        if !(cursor.rest().is_empty() || cursor.rest().starts_with(['"', '(', '['])) {
            let lacks_quotes = cursor.rest().contains('[') && !cursor.rest().contains(['+', ':']);
            return if lacks_quotes { Err(Cause::Expected(PEER)) } else { Ok(()) };
        }
        let node = self.draft.nodes.len().checked_sub(1).ok_or(Cause::PortOutsideNode)?;
        skip_external_number(&mut cursor);
        let guid = port_guid(&mut cursor)?;
        let peer = cursor.quoted().ok_or(Cause::Expected(PEER))?;
        let peer_port = match cursor.rest().starts_with('[') || guid_in_name(peer).is_some() {
            true => cursor.bracketed().ok_or(Cause::Expected("the peer's port number"))?,
            false => 1,
        };
        skip_external_number(&mut cursor);
        let peer_guid = port_guid(&mut cursor)?;

        // The peer's description, in the middle of the comment, may hold anything.
        let rest = cursor.rest();
        let (before, after) = match (rest.find('"'), rest.rfind('"')) {
            (Some(first), Some(last)) if first < last => (&rest[..first], &rest[last + 1..]),
            (Some(_), _) => return Err(Cause::Expected("the description's closing quote")),
            _ => (rest, rest),
        };
        let rate = rate_in(after)?.or(rate_in(before)?).or(self.rate);
        let (peer, lid) = (canonical_name(peer), lid_in(before));
        self.draft.cable(DraftCable { node, port, guid, lid, peer, peer_port, peer_guid, rate, at })
    }
}

const PEER: &str = "the peer's name in quotes";

/// The GUID in a name such as `S-0002c90300a1b010`.
fn guid_in_name(name: &str) -> Option<Guid> {
    let (kind, digits) = name.split_once('-')?;
    let is_label = ["S", "H", "R"].iter().any(|it| it.eq_ignore_ascii_case(kind));
    (is_label && digits.len() == 16).then(|| parse_guid(digits))?
}

/// Names that are GUIDs compare without regard to case.
pub fn canonical_name(name: &str) -> String {
    match guid_in_name(name) {
        Some(guid) => format!("{}-{:016x}", name[..1].to_ascii_uppercase(), guid.0),
        None => name.to_owned(),
    }
}

/// Splits a comment of the first releases of ibnetdiscover, which had no quotes.
fn unquoted_description(comment: &str) -> (&str, &str) {
    let ends = [" base port ", " enhanced port ", " lid "].map(|marker| comment.find(marker));
    comment.split_at(ends.into_iter().flatten().min().unwrap_or(comment.len()))
}

/// Skips the `[ext 13]` that `ibnetdiscover -g` adds to the ports of a chassis.
fn skip_external_number(cursor: &mut Cursor) {
    if cursor.eat("[ext") {
        cursor.decimal();
        cursor.eat("]");
    }
}

fn port_guid(cursor: &mut Cursor) -> Result<Option<Guid>, Cause> {
    if !cursor.eat("(") {
        return Ok(None);
    }
    let guid = cursor.hex().filter(|_| cursor.eat(")"));
    guid.map(|guid| Some(Guid(guid))).ok_or(Cause::Expected("a port GUID in parentheses"))
}

fn lid_in(text: &str) -> Lid {
    let number = text.split_once("lid ").and_then(|(_, rest)| Cursor(rest).number());
    let lid = number.and_then(|number| number.try_into().ok()).map(Lid);
    lid.filter(|lid| lid.is_unicast()).unwrap_or_default()
}

/// Finds `4xEDR` or, failing that, ibsim's `w=` and `s=`.
fn rate_in(text: &str) -> Result<PartialRate, Cause> {
    let mut options = PartialRate::default();
    for word in text.split(|c: char| c.is_whitespace() || c == '#') {
        let mut cursor = Cursor(word);
        if cursor.eat("w=") {
            options.width = Some(ibsim_width(cursor.number())?);
        } else if cursor.eat("s=") {
            options.speed = Some(ibsim_speed(cursor.number())?);
        } else if let Some(lanes @ 1..) = cursor.decimal()
            && (cursor.eat("x") || cursor.eat("X"))
        {
            return PartialRate::parse(lanes, cursor.rest());
        }
    }
    Ok(options)
}

/// ibsim documents 1, 4 and 12 as numbers of lanes. Its other values are masks of enabled widths.
fn ibsim_width(value: Option<u64>) -> Result<Width, Cause> {
    match value {
        Some(1) => Ok(Width::X1),
        Some(2..=4) => Ok(Width::X4),
        Some(5..=7) => Ok(Width::X8),
        Some(8..=15) => Ok(Width::X12),
        Some(16..=31) => Ok(Width::X2),
        _ => Err(Cause::Expected("a width of 1, 4 or 12")),
    }
}

/// The fastest in a mask of enabled speeds.
fn ibsim_speed(value: Option<u64>) -> Result<Speed, Cause> {
    match value {
        Some(1) => Ok(Speed::Sdr),
        Some(2..=3) => Ok(Speed::Ddr),
        Some(4..=7) => Ok(Speed::Qdr),
        _ => Err(Cause::Expected("a speed of 1, 2 or 4")),
    }
}
