//! A packet as an InfiniBand link carries it, for captures (IBA 7.7 and 8.3).

use crate::cursor::Writer;
use crate::packet::Packet;
use crate::{Gid, Lid, Qpn, bth, icrc};

/// The fields of the local and global route headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub source: Lid,
    pub destination: Lid,
    pub service_level: u8,
    pub global: Option<GlobalRoute>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub source: Gid,
    pub destination: Gid,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

/// A single packet, from its LRH to its VCRC.
pub fn encode(route: &Route, packet: &Packet, payload: &[u8]) -> Vec<u8> {
    const MANAGEMENT_LANE: u8 = 15;
    const NEXT_IS_BTH: u8 = 0x1b;

    let (route_size, link_next) = if route.global.is_some() { (48, 3) } else { (8, 2) };
    let mut bytes = vec![0; route_size + bth::MAX_SIZE];
    let headers = bth::write(packet, &mut bytes[route_size..]);
    bytes.truncate(route_size + headers);
    bytes.extend(payload);
    bytes.resize(bytes.len() + bth::padding(payload.len()), 0);

    let size = bytes.len() + icrc::SIZE;
    let lane = if packet.destination == Qpn::SMI { MANAGEMENT_LANE } else { 0 };
    let mut out = Writer::new(&mut bytes);
    out.bytes(&[lane << 4, route.service_level << 4 | link_next]).u16(route.destination.0);
    out.u16((size / 4) as u16).u16(route.source.0);
    if let Some(global) = route.global {
        out.u32(6 << 28 | u32::from(global.traffic_class) << 20 | global.flow_label & 0xf_ffff);
        out.u16((size - route_size) as u16).bytes(&[NEXT_IS_BTH, global.hop_limit]);
        out.bytes(&global.source.0).bytes(&global.destination.0);
    }
    let (front, transport) = bytes.split_at(route_size);
    bytes.extend(icrc::infiniband(front, transport).to_le_bytes());
    bytes.extend(icrc::variant(&bytes).to_le_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_count_words_to_the_icrc_and_bytes_after_the_grh() {
        let packet = Packet { destination: Qpn(9), first: true, length: 5, ..Packet::default() };
        let route = Route { source: Lid(1), destination: Lid(2), service_level: 3, global: None };
        let local = encode(&route, &packet, b"hello");
        assert_eq!((&local[..8], local.len()), (&[0, 0x32, 0, 2, 0, 8, 0, 1][..], 34));
        let global = Some(GlobalRoute::default());
        let routed = encode(&Route { global, ..route }, &packet, b"hello");
        assert_eq!((routed[1], routed[5], &routed[12..15]), (0x33, 18, &[0, 24, 0x1b][..]));
    }
}
