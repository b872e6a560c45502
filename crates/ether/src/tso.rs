//! TCP segmentation: one header and a long payload become many frames.

use std::ops::Range;

use crate::frame::{put, word};
use crate::offload::pseudo_header;
use crate::{ETHERNET_HEADER, Layout, Network, Protocol, Sum, Transport};

pub const MAX_TSO_HEADER: usize = 256;

const FIN: u16 = 0x01;
const PSH: u16 = 0x08;
const CWR: u16 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TsoError {
    #[error("the TSO header has {size} bytes, and must have from {ETHERNET_HEADER} to {limit}")]
    HeaderSize { size: usize, limit: usize },
    #[error("the MSS is 0")]
    ZeroMss,
    #[error("the TSO header has no whole IPv4 or IPv6 header (its EtherType is {0:#06x})")]
    NotIp(u16),
    #[error("the TSO header is that of an IP fragment")]
    Fragment,
    #[error("the TSO header is not TCP but IP protocol {0}")]
    NotTcp(u8),
    #[error("the TSO header's {0} bytes end before its TCP header does")]
    Truncated(usize),
    #[error("the TSO header has {size} bytes, but its TCP header ends after {end}")]
    Surplus { size: usize, end: usize },
}

/// A header that has been checked, and from which each segment's is made.
#[derive(Clone, Debug)]
pub struct Tso<'a> {
    header: &'a [u8],
    mss: usize,
    layout: Layout,
    network: Network,
    tcp: Transport,
    /// The sums of the fields that are the same in every segment.
    fixed_ip: Sum,
    fixed_tcp: Sum,
}

/// One frame's share of the payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub payload: Range<usize>,
    index: usize,
    is_last: bool,
}

impl<'a> Tso<'a> {
    /// The header's lengths and checksums may hold anything.
    pub fn new(header: &'a [u8], mss: u16) -> Result<Self, TsoError> {
        let size = header.len();
        if !(ETHERNET_HEADER..=MAX_TSO_HEADER).contains(&size) {
            return Err(TsoError::HeaderSize { size, limit: MAX_TSO_HEADER });
        }
        if mss == 0 {
            return Err(TsoError::ZeroMss);
        }
        let layout = Layout::of(header);
        let network = layout.network.ok_or(TsoError::NotIp(layout.ether_type))?;
        let tcp = match layout.transport {
            _ if network.is_fragment => Err(TsoError::Fragment),
            _ if network.protocol != Protocol::Tcp as u8 => Err(TsoError::NotTcp(network.protocol)),
            None => Err(TsoError::Truncated(size)),
            Some(Transport { end, .. }) if end != size => Err(TsoError::Surplus { size, end }),
            Some(tcp) => Ok(tcp),
        }?;
        let (ip, segment) = (&header[network.start..network.end], &header[tcp.start..]);
        let fixed_ip = Sum::of(&ip[..2]) + Sum::of(&ip[6..10]) + Sum::of(&ip[12..]);
        let fixed_tcp = [0..4, 8..12, 14..16, 18..segment.len()]
            .into_iter()
            .fold(pseudo_header(header, &network, &tcp), |sum, part| sum + Sum::of(&segment[part]));
        Ok(Self { header, mss: mss.into(), layout, network, tcp, fixed_ip, fixed_tcp })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of the first frame, which no other exceeds.
    pub fn longest_frame(&self, payload: usize) -> usize {
        self.header.len() + payload.min(self.mss)
    }

    /// An empty payload makes one segment.
    #[inline]
    pub fn segments(&self, payload: usize) -> impl ExactSizeIterator<Item = Segment> + use<> {
        let mss = self.mss;
        let count = payload.div_ceil(mss).max(1);
        (0..count).map(move |index| Segment {
            payload: index * mss..payload.min((index + 1) * mss),
            index,
            is_last: index + 1 == count,
        })
    }

    /// Builds a segment's frame at the start of `out`, from its share of the payload, and
    /// returns its length. The frame must fit `out`, and IP's 16-bit length.
    #[inline]
    pub fn write(&self, segment: &Segment, payload: &[u8], out: &mut [u8]) -> usize {
        let (header, rest) = out.split_at_mut(self.header.len());
        let sum = Sum::copy(&mut rest[..payload.len()], payload);
        self.write_header(segment, sum, header);
        header.len() + payload.len()
    }

    #[inline]
    fn write_header(&self, segment: &Segment, payload: Sum, out: &mut [u8]) {
        out.copy_from_slice(self.header);
        let given = |at| word(self.header, at).unwrap_or(0);
        let (ip, tcp, end) =
            (self.network.start, self.tcp.start, out.len() + segment.payload.len());

        let (field, base) = self.network.length_field();
        let length = (end - base) as u16;
        put(out, field, length.to_be_bytes());
        if !self.network.is_ipv6 {
            let id = given(ip + 4).wrapping_add(segment.index as u16);
            put(out, ip + 4, id.to_be_bytes());
            put(out, ip + 10, (self.fixed_ip + Sum::word(length) + Sum::word(id)).finish());
        }

        let first = u32::from(given(tcp + 4)) << 16 | u32::from(given(tcp + 6));
        let sequence = first.wrapping_add(segment.payload.start as u32);
        let only_first = if segment.index == 0 { 0 } else { CWR };
        let only_last = if segment.is_last { 0 } else { FIN | PSH };
        let flags = given(tcp + 12) & !(only_first | only_last);
        put(out, tcp + 4, sequence.to_be_bytes());
        put(out, tcp + 12, flags.to_be_bytes());
        let varying = Sum::long(sequence) + Sum::word(flags) + Sum::word((end - tcp) as u16);
        put(out, self.tcp.checksum(), (self.fixed_tcp + varying + payload).finish());
    }
}
