//! RoCEv2: an InfiniBand transport packet and its ICRC in a UDP datagram (IBA A17).

use crate::bth::{self, Malformed};
use crate::icrc;
use crate::ip::Flow;
use crate::packet::Packet;

pub const PORT: u16 = 4791;
/// The most that a datagram adds to its payload.
pub const MAX_OVERHEAD: usize = bth::MAX_SIZE + icrc::SIZE;

/// Completes the datagram at the start of `buffer`, whose headers and payload take `filled` bytes,
/// and returns its size. `id` is the IP identification that it will travel with.
#[inline]
pub fn seal(flow: &Flow, id: u16, buffer: &mut [u8], filled: usize) -> usize {
    let end = filled + bth::padding(filled);
    buffer[filled..end].fill(0);
    let icrc = icrc::roce(flow, id, &buffer[..end]);
    buffer[end..][..icrc::SIZE].copy_from_slice(&icrc.to_le_bytes());
    end + icrc::SIZE
}

/// The datagram of a single packet that travels with IP identification 0.
pub fn encode(flow: &Flow, packet: &Packet, payload: &[u8]) -> Vec<u8> {
    let mut datagram = vec![0; MAX_OVERHEAD + payload.len() + 3];
    let headers = bth::write(packet, &mut datagram);
    datagram[headers..][..payload.len()].copy_from_slice(payload);
    let size = seal(flow, 0, &mut datagram, headers + payload.len());
    datagram.truncate(size);
    datagram
}

/// A datagram that passed its checks.
#[derive(Debug, PartialEq, Eq)]
pub struct Opened<'a> {
    pub packet: Packet,
    pub payload: &'a [u8],
    /// The IP identification that it travelled with.
    pub id: u16,
}

#[inline]
pub fn open<'a>(flow: &Flow, likely_id: u16, datagram: &'a [u8]) -> Result<Opened<'a>, Malformed> {
    let (transport, _) =
        datagram.split_last_chunk::<{ icrc::SIZE }>().ok_or(Malformed::Truncated)?;
    let (packet, payload) = bth::parse(transport)?;
    let id = icrc::check_roce(flow, likely_id, datagram).ok_or(Malformed::Icrc)?;
    Ok(Opened { packet, payload, id })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_datagram_opens_only_whole_and_on_its_own_flow(payload: Vec<u8>, ipv6: bool, cut in 1usize..20) {
            let [a, b] = if ipv6 { ["[fd00::1]:9", "[fd00::2]:4791"] } else { ["127.0.0.2:9", "127.0.0.3:4791"] };
            let flow = Flow::new(a.parse().unwrap(), b.parse().unwrap());
            let length = payload.len() as u32;
            let packet = Packet { first: true, last: true, packets: 1, length, ..Packet::default() };
            let datagram = encode(&flow, &packet, &payload);
            let rerouted = Flow { hop_limit: 3, traffic_class: 3, ..flow };
            prop_assert_eq!(open(&rerouted, 0, &datagram), Ok(Opened { packet, payload: &payload, id: 0 }));
            prop_assert_eq!(open(&flow.reversed(), 0, &datagram), Err(Malformed::Icrc));
            prop_assert!(open(&flow, 0, &datagram[..datagram.len().saturating_sub(cut)]).is_err());
        }
    }
}
