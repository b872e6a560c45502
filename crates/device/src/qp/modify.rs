//! Changing and querying a queue pair's state and attributes.

use std::sync::atomic::Ordering::Relaxed;

use verbsim_shm::Readable;
use verbsim_transport::{Owed, check_transition};
use verbsim_wire::{MigrationState, Pkey, QpState};

use crate::address::destination;
use crate::engine::Core;
use crate::error::{at_most, require};
use crate::link::Connection;
use crate::{AttrMask, Engine, Error, Id, Path, Qp, QpAttr, QpInit, Result, Rung};

impl Core {
    fn check_path(&mut self, device: u8, path: &Path, with_address: bool) -> Result<()> {
        let port = self.port(device, path.port)?;
        at_most("pkey_index", path.pkey_index, port.pkeys.len().saturating_sub(1) as u64)?;
        at_most("timeout", path.timeout, 31u8)?;
        if with_address {
            // The queue pair's own port is the one that sends.
            self.port_ref(device, path.address.port)?;
            self.source(device, &crate::AddressVector { port: path.port, ..path.address })?;
        }
        Ok(())
    }

    /// Checks the values that `mask` sets, as they will be once merged.
    fn check_attr(&mut self, device: u8, old: &QpAttr, new: &QpAttr, mask: AttrMask) -> Result<()> {
        let mut attr = *old;
        attr.merge(new, mask);
        let depth = self.device(device).limits.max_rd_atomic;
        at_most("max_rd_atomic", attr.max_rd_atomic, depth)?;
        at_most("max_dest_rd_atomic", attr.max_dest_rd_atomic, depth)?;
        if mask.intersects(AttrMask::PORT | AttrMask::PKEY_INDEX | AttrMask::AV | AttrMask::TIMEOUT)
        {
            self.check_path(device, &attr.path, mask.contains(AttrMask::AV))?;
        }
        if mask.contains(AttrMask::ALT_PATH) {
            self.check_path(device, &attr.alternate, true)?;
        }
        if mask.contains(AttrMask::PATH_MTU) {
            let limit = self.port(device, attr.path.port)?.max_mtu;
            at_most("path_mtu in bytes", attr.mtu.bytes(), limit.bytes())?;
        }
        let loaded = attr.migration == MigrationState::Migrated || attr.alternate.port != 0;
        require(loaded, "path_mig_state needs an alternate path; set IBV_QP_ALT_PATH too")
    }
}

impl Qp {
    /// Follows the machine's attributes and the port's: finds the peer, and publishes the record.
    pub(crate) fn rebind(&mut self, core: &mut Core) {
        let (attr, binding) = (*self.machine.attr(), &mut self.binding);
        binding.migrated = false;
        binding.set_port(core.table, attr.path.port);
        if let Ok(port) = core.port(binding.port.device, attr.path.port) {
            binding.pkey =
                port.pkeys.get(usize::from(attr.path.pkey_index)).copied().unwrap_or(Pkey(0));
            binding.path_mask = (1 << (port.lmc & 7)) - 1;
            self.machine.set_port(binding.pkey, port.active_mtu);
        }
        let record = binding.record;
        record.migration.store(attr.migration as u32, Relaxed);
        record.port.store(attr.path.port.into(), Relaxed);
        record.access.store(attr.access.bits(), Relaxed);
        record.pkey.store(binding.pkey.0.into(), Relaxed);
        record.mtu.store(attr.mtu as u32, Relaxed);
        record.max_responder_reads.store(attr.max_dest_rd_atomic.into(), Relaxed);
        record.max_requester_reads.store(attr.max_rd_atomic.into(), Relaxed);
        record.min_rnr_timer.store(attr.min_rnr_timer.into(), Relaxed);
        record.remote_qpn.store(attr.remote_qpn.0, Relaxed);
        if attr.state == QpState::Reset {
            binding.connection = Connection::default();
            record.remote_process.store(0, Relaxed);
        } else if binding.kind.is_connected() && attr.state.receives() && !binding.iwarp {
            let to = destination(binding.port, &attr.path.address, binding.pkey, attr.remote_qpn);
            core.aim(binding, to, attr.mtu);
            self.tune_for_wire(core);
        }
    }
}

impl Engine {
    /// Changes nothing if it fails.
    pub fn modify_qp(&mut self, id: Id<Qp>, attr: &QpAttr, mask: AttrMask) -> Result<()> {
        let iwarp = self.prepare_stream_change(id, attr, mask)?;
        let attr = iwarp.as_ref().unwrap_or(attr);
        let qp = self.qps.get(id)?;
        let from = qp.machine.state();
        let to = if mask.contains(AttrMask::STATE) { attr.state } else { from };
        if mask.contains(AttrMask::CUR_STATE) && attr.assumed_state != from {
            let assumed = attr.assumed_state;
            return Err(Error::Invalid(format!(
                "cur_qp_state is {assumed}, but the queue pair is in {from}"
            )));
        }
        if iwarp.is_none() {
            check_transition(qp.binding.kind, from, to, mask)?;
        }
        if from == QpState::Sqd && !matches!(to, QpState::Reset | QpState::Error | QpState::Rts) {
            require(!qp.machine.attr().draining, "the send queue has not drained yet")?;
        }
        self.core.check_attr(qp.binding.port.device, qp.machine.attr(), attr, mask)?;
        if from.receives() {
            // What has arrived was sent to the queue pair as it was, and is owed its answer.
            self.drain();
            let qp = &mut self.qps[id];
            qp.catch_up(&mut self.core);
            qp.take_advice(&mut self.core);
            qp.serve(&mut self.core, Owed::Later);
            self.release_held_of(id);
            let failed = self.qps[id].machine.state() != from;
            if failed && !matches!(to, QpState::Reset | QpState::Error) {
                // To the program, that failure came just after the modification.
                self.finish();
                return Ok(());
            }
        }
        let (qp, core) = (&mut self.qps[id], &mut self.core);
        qp.drive(core, Readable::default(), |machine, adapter| {
            machine.modify(attr, mask, adapter);
            adapter.binding.migrated = true;
        });
        if to == QpState::Reset {
            for cq in [qp.init.send_cq, qp.init.recv_cq].into_iter().flatten() {
                core.cqs[cq].purge(id.slot);
            }
            (qp.binding.receiving, qp.binding.waiting) = (false, None);
        }
        qp.serve(core, Owed::Now);
        if from.receives() && !to.receives() {
            // A peer that is stopped in a copy is not waited for: deregistration guards the memory.
            self.await_copies(|_, slot| slot == id.slot);
        }
        // The wait takes notices, one of which may have dismissed a stand-in for an XRC target.
        if self.qps.get(id).is_ok() {
            if self.core.is_watched() {
                self.watch_modify(id, from, mask);
            }
            self.share_target(id);
        }
        self.finish();
        Ok(())
    }

    pub fn query_qp(&mut self, id: Id<Qp>) -> Result<(QpAttr, &QpInit)> {
        self.catch_stream(id);
        let qp = self.qps.get(id)?;
        let (sq_psn, rq_psn, assumed_state) =
            (qp.machine.sq_psn(), qp.shared_rq_psn(), qp.machine.state());
        Ok((QpAttr { sq_psn, rq_psn, assumed_state, ..*qp.machine.attr() }, &qp.init))
    }

    /// How a connected queue pair's WRITEs and READs move, if its peer has been found.
    pub fn rung(&self, id: Id<Qp>) -> Option<Rung> {
        let (peer, _) = self.core.links.far_end(&self.qps.get(id).ok()?.binding.connection)?;
        Some(peer.remote.rung())
    }
}
