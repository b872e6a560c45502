//! Attaching datagram queue pairs to multicast groups.

use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::message::Request;
use verbsim_wire::{Gid, Lid, QpType};

use crate::error::require;
use crate::{Engine, Error, Id, Qp, Result};

impl Qp {
    /// A queue pair may attach before it has a port.
    fn group_port(&self) -> PortRef {
        PortRef { port: self.binding.port.port.max(1), ..self.binding.port }
    }
}

impl Engine {
    /// Attaching twice is attaching once.
    pub fn attach_multicast(&mut self, id: Id<Qp>, gid: Gid, lid: Lid) -> Result<()> {
        let qp = self.qps.get_mut(id)?;
        if qp.binding.kind == QpType::RawPacket {
            return self.attach_mac(id, gid);
        }
        let (port, qpn) = (qp.group_port(), qp.binding.qpn);
        require(qp.binding.kind == QpType::Ud, "only a UD queue pair can attach to a group")?;
        require(gid.is_multicast(), "the GID is not a multicast address")?;
        let by_lid = self.core.device(port.device).link == Link::Ib;
        require(!by_lid || lid.is_multicast(), "a multicast LID lies between 0xc000 and 0xfffe")?;
        if !qp.groups.contains(&(gid, lid)) {
            self.core.fabric.call(&Request::JoinGroup { port, qpn, gid, lid })?;
            qp.groups.push((gid, lid));
        }
        Ok(())
    }

    pub fn detach_multicast(&mut self, id: Id<Qp>, gid: Gid, lid: Lid) -> Result<()> {
        if let Some(flow) = self.group_flow(id, gid) {
            return self.destroy_flow(flow);
        }
        let qp = self.qps.get_mut(id)?;
        let index = qp.groups.iter().position(|group| *group == (gid, lid)).ok_or_else(|| {
            Error::Invalid(format!("the queue pair is not attached to GID {gid} with LID {lid}"))
        })?;
        qp.groups.swap_remove(index);
        let (port, qpn) = (qp.group_port(), qp.binding.qpn);
        // As with a destruction, this must work after the fabric has gone.
        let _ = self.core.fabric.call(&Request::LeaveGroup { port, qpn, gid, lid });
        Ok(())
    }
}
