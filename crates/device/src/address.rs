//! Address handles, and the checks of an address that queue pairs share with them.

use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_ipc::route::Destination;
use verbsim_wire::{Gid, Lid, Pkey, Qpn};

use crate::arena::Object;
use crate::engine::Core;
use crate::error::at_most;
use crate::{AddressVector, Engine, Error, Id, Pd, Result};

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

    pub fn destroy_ah(&mut self, id: Id<Ah>) -> Result<()> {
        let ah = self.core.ahs.remove(id)?;
        let pd = &mut self.core.pds[ah.pd];
        pd.users -= 1;
        self.core.fabric.destroy(pd.device, Kind::Ah, ah.number);
        Ok(())
    }
}
