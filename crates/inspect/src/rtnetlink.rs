//! What a node's invented interfaces add to the kernel's answers about links and addresses.

use verbsim_ipc::hosts::{Answer, Interface};

use crate::netlink::{Attributes, Header, Writer, control, flag, messages};

const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const OPERATIONAL_DOWN: u8 = 2;
const OPERATIONAL_UP: u8 = 6;

/// Considers the first request of a datagram, sent from the socket with address `port_id`.
pub fn answer(datagram: &[u8], port_id: u32, interfaces: &[Interface]) -> Answer {
    let Some((request, Ok(payload))) = messages(datagram).next() else { return Answer::default() };
    // Both kinds of request start with a family, and have an interface's index at this offset.
    let family = payload.first().map_or(libc::AF_UNSPEC, |&family| family.into());
    let index =
        payload.get(4..).and_then(<[u8]>::first_chunk).map_or(0, |&at| u32::from_ne_bytes(at));
    let is_dump = request.flags & flag::DUMP != 0;
    let name = payload.get(LINK_HEADER..).filter(|_| !is_dump).and_then(|attributes| {
        Some(Attributes::parse(attributes).ok()?.get(libc::IFLA_IFNAME)?.text())
    });
    let (kind, describe, shown): (_, fn(&Interface) -> Vec<u8>, _) = match request.kind {
        libc::RTM_GETLINK => (libc::RTM_NEWLINK, link, family != libc::AF_BRIDGE),
        libc::RTM_GETADDR if is_dump => {
            (libc::RTM_NEWADDR, address, matches!(family, libc::AF_UNSPEC | libc::AF_INET))
        }
        _ => return Answer::default(),
    };
    let is_named = |interface: &&Interface| match index {
        0 => name.as_ref() == Some(&interface.name),
        index => interface.index == index,
    };
    let named = interfaces.iter().find(is_named);
    let chosen = match named {
        Some(interface) => std::slice::from_ref(interface),
        None if is_dump && index == 0 => interfaces,
        None => &[],
    };
    let flags = if is_dump { flag::MULTI } else { 0 };
    let reply = |kind| Header { kind, flags, sequence: request.sequence, port_id };
    let chosen = chosen.iter().filter(|_| shown);
    let mut messages: Vec<_> = chosen.map(|one| reply(kind).with(&describe(one))).collect();
    if named.is_some() && is_dump {
        messages.push(reply(control::DONE).with(&[0; 4]));
    } else if named.is_some() && request.flags & flag::ACK != 0 {
        let acknowledgement = Header { flags: flag::CAPPED, ..reply(control::ERROR) };
        messages.push(acknowledgement.with(&[&[0; 4], &datagram[..16]].concat()));
    }
    Answer { messages, is_whole: named.is_some() }
}

fn link(interface: &Interface) -> Vec<u8> {
    let mut out = Writer(vec![0; LINK_HEADER]);
    out.0[2..4].copy_from_slice(&interface.hardware_type().to_ne_bytes());
    out.0[4..8].copy_from_slice(&interface.index.to_ne_bytes());
    out.0[8..12].copy_from_slice(&interface.flags().to_ne_bytes());
    out.text(libc::IFLA_IFNAME, &interface.name)
        .u32(libc::IFLA_MTU, interface.mtu)
        .u32(libc::IFLA_TXQLEN, Interface::QUEUE_LENGTH)
        .u8(libc::IFLA_OPERSTATE, if interface.running { OPERATIONAL_UP } else { OPERATIONAL_DOWN })
        .bytes(libc::IFLA_ADDRESS, &interface.hardware_address);
    out.0
}

fn address(interface: &Interface) -> Vec<u8> {
    let mut out = Writer(vec![0; ADDRESS_HEADER]);
    out.0[..3].copy_from_slice(&[
        libc::AF_INET as u8,
        interface.prefix_length,
        libc::IFA_F_PERMANENT as u8,
    ]);
    out.0[4..].copy_from_slice(&interface.index.to_ne_bytes());
    out.bytes(libc::IFA_ADDRESS, &interface.address.octets())
        .bytes(libc::IFA_LOCAL, &interface.address.octets())
        .bytes(libc::IFA_BROADCAST, &interface.broadcast().octets())
        .text(libc::IFA_LABEL, &interface.name);
    out.0
}
