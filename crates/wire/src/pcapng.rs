//! The blocks of a pcapng file.
//!
//! Every file declares the same interfaces up front, so that any process can append a packet
//! block without knowing what the others have written.

use std::time::Duration;

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;

/// What a packet starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Ethernet,
    /// A local route header.
    InfiniBand,
}

/// The section header and the interface descriptions.
pub fn file_header() -> Vec<u8> {
    const LINKTYPE_ETHERNET: u16 = 1;
    // Wireshark reads InfiniBand only inside Endace records, as `ibdump` writes it.
    const LINKTYPE_ERF: u16 = 197;
    const NANOSECONDS: [u8; 12] = [9, 0, 1, 0, 9, 0, 0, 0, 0, 0, 0, 0];

    let mut file = Vec::new();
    block(&mut file, SECTION, &[&[&BYTE_ORDER.to_le_bytes(), &[1, 0, 0, 0], &[0xff; 8]]]);
    for link_type in [LINKTYPE_ETHERNET, LINKTYPE_ERF] {
        block(&mut file, INTERFACE, &[&[&link_type.to_le_bytes(), &[0; 6], &NANOSECONDS]]);
    }
    file
}

/// Appends to `out` the block of a packet made of `parts`, seen at `time` since the Unix epoch.
pub fn packet(out: &mut Vec<u8>, medium: Medium, time: Duration, parts: &[&[u8]]) {
    let length = parts.iter().map(|part| part.len()).sum();
    let erf = erf_header(time, length);
    let prefix = if medium == Medium::InfiniBand { &erf[..] } else { &[] };
    let (nanoseconds, length) = (time.as_nanos() as u64, (prefix.len() + length) as u32);
    let fields = [medium as u32, (nanoseconds >> 32) as u32, nanoseconds as u32, length, length];
    block(out, PACKET, &[&[fields.map(u32::to_le_bytes).as_flattened(), prefix], parts]);
}

fn erf_header(time: Duration, length: usize) -> [u8; 16] {
    const TYPE_INFINIBAND: u8 = 21;
    const VARYING_LENGTH: u8 = 4;

    let fixed_point = ((time.as_nanos() << 32) / 1_000_000_000) as u64;
    let mut header = [0; 16];
    crate::cursor::Writer::new(&mut header)
        .bytes(&fixed_point.to_le_bytes())
        .bytes(&[TYPE_INFINIBAND, VARYING_LENGTH])
        .u16((16 + length) as u16)
        .u16(0)
        .u16(length as u16);
    header
}

fn block(out: &mut Vec<u8>, kind: u32, body: &[&[&[u8]]]) {
    let parts = || body.iter().copied().flatten();
    let size: usize = parts().map(|part| part.len()).sum();
    let total = (12 + size.next_multiple_of(4)) as u32;
    out.extend(kind.to_le_bytes());
    out.extend(total.to_le_bytes());
    parts().for_each(|part| out.extend_from_slice(part));
    out.extend(&[0; 3][..size.next_multiple_of(4) - size]);
    out.extend(total.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_block_is_padded_and_ends_with_its_length() {
        let mut out = Vec::new();
        packet(&mut out, Medium::Ethernet, Duration::from_nanos(1 << 32 | 2), &[b"abc", b"de"]);
        let words: Vec<_> =
            out.chunks(4).map(|w| u32::from_le_bytes(w.try_into().unwrap())).collect();
        assert_eq!(words, [6, 40, 0, 1, 2, 5, 5, u32::from_le_bytes(*b"abcd"), b'e'.into(), 40]);
    }
}
