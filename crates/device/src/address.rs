//! Address handles, and the checks of an address that queue pairs share with them.

use std::net::IpAddr;

use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_ipc::route::Destination;
use verbsim_wire::packet::GRH_BYTES;
use verbsim_wire::{Gid, Lid, Pkey, Qpn};

use crate::arena::Object;
use crate::engine::Core;
use crate::error::at_most;
use crate::{AddressVector, Context, Engine, Error, GlobalRoute, Id, Pd, Result};

pub struct Ah {
    pub(crate) pd: Id<Pd>,
    pub(crate) vector: AddressVector,
    number: Number,
}

impl Object for Ah {
    const NAME: &'static str = "address handle";
}

pub(crate) fn destination(
    from: PortRef,
    vector: &AddressVector,
    pkey: Pkey,
    qpn: Qpn,
) -> Destination {
    let gid = vector.global.map(|route| route.gid);
    Destination { from, lid: vector.lid, gid, service_level: vector.service_level, pkey, qpn }
}

/// Gives the route to a header's source, and its destination. RoCE over IPv4 fills only the second
/// half of a GRH, which is told from IPv6 by its checksum.
fn reversed(header: &[u8; GRH_BYTES as usize]) -> Option<(GlobalRoute, Gid)> {
    let ip = &header[20..];
    let sum: u32 = ip.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    let route = GlobalRoute { hop_limit: u8::MAX, ..GlobalRoute::default() };
    if ip[0] == 0x45 && sum.is_multiple_of(0xffff) {
        let gid = |at: usize| Gid::from(IpAddr::from([ip[at], ip[at + 1], ip[at + 2], ip[at + 3]]));
        return Some((GlobalRoute { gid: gid(12), traffic_class: ip[1], ..route }, gid(16)));
    }
    let first = u32::from_be_bytes(*header.first_chunk()?);
    let (gid, own) = (Gid(*header[8..].first_chunk()?), Gid(*header.last_chunk()?));
    let (traffic_class, flow_label) = ((first >> 20) as u8, first & 0xf_ffff);
    (first >> 28 == 6).then_some((GlobalRoute { gid, traffic_class, flow_label, ..route }, own))
}

impl Core {
    /// Checks an address, and gives the LID and the GID that its packets come from.
    pub fn source(&mut self, device: u8, vector: &AddressVector) -> Result<(Lid, Gid)> {
        let port = self.port(device, vector.port)?;
        at_most("sl", vector.service_level, 15u8)?;
        let lid = Lid(port.lid.0 | u16::from(vector.path_bits) & ((1 << port.lmc) - 1));
        let Some(route) = vector.global else {
            return match self.device(device).link {
                Link::Roce => Err(Error::Invalid(
                    "an Ethernet port routes by GID: set is_global, grh.dgid and grh.sgid_index"
                        .into(),
                )),
                _ => Ok((lid, Gid::ZERO)),
            };
        };
        let index = route.source_index;
        match port.gids.get(usize::from(index)) {
            Some(Some(entry)) => Ok((lid, entry.gid)),
            _ => Err(Error::Invalid(format!(
                "sgid_index {index} names no GID of port {}",
                vector.port
            ))),
        }
    }
}

impl Engine {
    /// A send request names the handle by [`Id::to_bits`].
    pub fn create_ah(&mut self, pd: Id<Pd>, vector: &AddressVector) -> Result<Id<Ah>> {
        let core = &mut self.core;
        let Pd { device, number, .. } = *core.pds.get(pd)?;
        core.source(device, vector)?;
        let number = core.fabric.create(device, Resource::Ah { pd: number })?;
        core.pds[pd].users += 1;
        Ok(core.ahs.add(Ah { pd, vector: *vector, number }))
    }

    /// The route back to the sender of a datagram that came with this routing header.
    pub fn route_back(
        &mut self,
        context: Id<Context>,
        port: u8,
        header: &[u8; GRH_BYTES as usize],
    ) -> Result<GlobalRoute> {
        let port = self.core.port(self.core.contexts.get(context)?.device, port)?;
        let (route, own) =
            reversed(header).ok_or_else(|| Error::Invalid("the GRH is no IP header".into()))?;
        // A message to a group is answered from the first address of its family.
        let answers = |gid: Gid| {
            gid == own || (own.is_multicast() && gid.ip().is_ipv4() == own.ip().is_ipv4())
        };
        let index =
            port.gids.iter().position(|entry| entry.is_some_and(|entry| answers(entry.gid)));
        let index = index.ok_or_else(|| Error::Invalid(format!("the port has no GID {own}")))?;
        Ok(GlobalRoute { source_index: index as u8, ..route })
    }

    pub fn destroy_ah(&mut self, id: Id<Ah>) -> Result<()> {
        let ah = self.core.ahs.remove(id)?;
        let pd = &mut self.core.pds[ah.pd];
        pd.users -= 1;
        self.core.fabric.destroy(pd.device, Kind::Ah, ah.number);
        Ok(())
    }
}
