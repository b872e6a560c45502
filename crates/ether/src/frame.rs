//! Finding the headers in a frame. The parser takes any bytes, and stops at what it cannot read.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub const ETHERNET_HEADER: usize = 14;
pub const VLAN_TAG: usize = 4;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const CUSTOMER_VLAN: u16 = 0x8100;
const SERVICE_VLAN: u16 = 0x88a8;
const IPV6_HEADER: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The destination and source of a frame.
    #[inline]
    pub fn of(frame: &[u8]) -> Option<(Self, Self)> {
        let (destination, rest) = frame.split_first_chunk()?;
        Some((Self(*destination), Self(*rest.first_chunk()?)))
    }

    /// True of broadcast too.
    #[inline]
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
}

/// An IP header, with its options or extension headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    pub start: usize,
    pub end: usize,
    pub is_ipv6: bool,
    /// What follows the last header that the parser knows.
    pub protocol: u8,
    pub is_fragment: bool,
}

impl Network {
    /// The source address and then the destination.
    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        if self.is_ipv6 {
            self.start + 8..self.start + 40
        } else {
            self.start + 12..self.start + 20
        }
    }

    /// Where the length field is, and the offset in the frame from which it counts.
    #[inline]
    pub(crate) fn length_field(&self) -> (usize, usize) {
        match self.is_ipv6 {
            true => (self.start + 4, self.start + IPV6_HEADER),
            false => (self.start + 2, self.start),
        }
    }
}

/// A TCP header with its options, or a UDP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transport {
    pub start: usize,
    pub end: usize,
    pub protocol: Protocol,
}

impl Transport {
    #[inline]
    pub(crate) fn checksum(&self) -> usize {
        self.start + if self.protocol == Protocol::Tcp { 16 } else { 6 }
    }
}

/// The headers that lie whole within a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The type after any VLAN tags.
    pub ether_type: u16,
    /// The control information of the outermost tag.
    pub vlan: Option<u16>,
    /// Whether that tag is 802.1Q's, the kind that an adapter strips.
    pub has_customer_tag: bool,
    pub network: Option<Network>,
    /// Fragments have none.
    pub transport: Option<Transport>,
}

/// Whether a frame of `length` bytes has a whole Ethernet header, and at most `mtu` bytes besides
/// that and one VLAN tag.
#[inline]
pub fn fits_mtu(length: usize, layout: &Layout, mtu: u32) -> bool {
    let tag = if layout.vlan.is_some() { VLAN_TAG } else { 0 };
    (ETHERNET_HEADER..=ETHERNET_HEADER + tag + mtu as usize).contains(&length)
}

#[inline]
pub(crate) fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline]
pub(crate) fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

impl Layout {
    #[inline]
    pub fn of(frame: &[u8]) -> Self {
        let mut layout = Self::default();
        layout.read(frame);
        layout
    }

    #[inline]
    fn read(&mut self, frame: &[u8]) -> Option<()> {
        let mut at = ETHERNET_HEADER;
        self.ether_type = word(frame, at - 2)?;
        let is_tag = |ether_type| matches!(ether_type, CUSTOMER_VLAN | SERVICE_VLAN);
        while is_tag(self.ether_type) && at < ETHERNET_HEADER + 2 * VLAN_TAG {
            let inner = word(frame, at + 2)?;
            if at == ETHERNET_HEADER {
                self.vlan = word(frame, at);
                self.has_customer_tag = self.ether_type == CUSTOMER_VLAN;
            }
            (self.ether_type, at) = (inner, at + VLAN_TAG);
        }
        let network = match self.ether_type {
            IPV4 => ipv4(frame, at)?,
            IPV6 => ipv6(frame, at)?,
            _ => return None,
        };
        self.network = Some(network);
        self.transport = transport(frame, &network);
        Some(())
    }
}

#[inline]
fn ipv4(frame: &[u8], start: usize) -> Option<Network> {
    let header: &[u8; 20] = frame.get(start..)?.first_chunk()?;
    let end = start + usize::from(header[0] & 0xf) * 4;
    let is_fragment = u16::from_be_bytes([header[6], header[7]]) & 0x3fff != 0;
    let is_sound = header[0] >> 4 == 4 && (start + header.len()..=frame.len()).contains(&end);
    is_sound.then_some(Network { start, end, is_ipv6: false, protocol: header[9], is_fragment })
}

#[inline]
fn ipv6(frame: &[u8], start: usize) -> Option<Network> {
    const HOP_BY_HOP: u8 = 0;
    const ROUTING: u8 = 43;
    const FRAGMENT: u8 = 44;
    const DESTINATION: u8 = 60;
    let header: &[u8; IPV6_HEADER] = frame.get(start..)?.first_chunk()?;
    let (mut protocol, mut end) = (header[6], start + IPV6_HEADER);
    while let Some(&[next, units, _, segments_left]) = frame[end..].first_chunk() {
        let after = end + (usize::from(units) + 1) * 8;
        // With segments left, the checksum covers an address that is not in the fixed header.
        let is_passable =
            matches!((protocol, segments_left), (HOP_BY_HOP | DESTINATION, _) | (ROUTING, 0));
        if !is_passable || after > frame.len() {
            break;
        }
        (protocol, end) = (next, after);
    }
    let is_fragment = protocol == FRAGMENT;
    (header[0] >> 4 == 6).then_some(Network { start, end, is_ipv6: true, protocol, is_fragment })
}

#[inline]
fn transport(frame: &[u8], network: &Network) -> Option<Transport> {
    let start = network.end;
    let (protocol, length) = match network.protocol {
        _ if network.is_fragment => return None,
        6 => (
            Protocol::Tcp,
            usize::from(*frame.get(start + 12).filter(|&&byte| byte >= 0x50)? >> 4) * 4,
        ),
        17 => (Protocol::Udp, 8),
        _ => return None,
    };
    (start + length <= frame.len()).then_some(Transport { start, end: start + length, protocol })
}
