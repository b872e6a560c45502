//! Short RC SENDs straight between a queue pair and a lane, where nothing wraps the link.
//!
//! Whatever is declined here is unchanged, and takes the full way.

use std::sync::atomic::Ordering::Relaxed;

use verbsim_shm::Readable;
use verbsim_transport::Host;
use verbsim_wire::Psn;
use verbsim_wire::packet::Packet;

use crate::adapter::Adapter;
use crate::engine::Core;
use crate::keys::Accessor;
use crate::progress::List;
use crate::{Access, Qp, SendRequest, Sge};

impl Qp {
    /// Queues and sends a request that has been checked, with `inlined` bytes staged for it.
    #[inline(always)]
    pub(crate) fn send_short(
        &mut self,
        core: &mut Core,
        request: &SendRequest,
        list: &[Sge],
        inlined: usize,
    ) -> bool {
        let connection = &self.binding.connection;
        let Some(hop) = connection.hop else { return false };
        if connection.epoch != core.epoch()
            || core.faults.on_packets
            || core.wire.recorder.is_some()
        {
            return false;
        }
        let (Core { links, keys, .. }, who) = (&mut *core, self.binding.accessor());
        let sent = self.machine.send_short(
            request,
            list,
            inlined,
            #[inline(always)]
            |packet, source| {
                let sent = links.push(
                    hop,
                    packet,
                    #[inline(always)]
                    |to| keys.gather(who, source, packet.length, to),
                );
                if sent.is_ok() {
                    hop.flow.sent_packets.add(1);
                    hop.flow.sent_bytes.add(packet.length.into());
                }
                sent.is_ok()
            },
        );
        if sent {
            self.binding.record.live.sq_psn.store(self.machine.sq_psn().get(), Relaxed);
            core.enlist(&mut self.binding, List::Timed);
        }
        sent
    }

    /// [`Self::deliver`] for a packet that is a whole RC SEND.
    #[inline(always)]
    pub(super) fn receive_short(
        &mut self,
        core: &mut Core,
        packet: &Packet,
        payload: Readable,
    ) -> bool {
        if !self.binding.pkey.admits(packet.pkey) || !self.machine.is_flowing() {
            return false;
        }
        // Taking this again, on the full way, would change nothing.
        if let Some(psn) = packet.acknowledged {
            self.take_riding_ack(core, psn);
        }
        let Self { machine, binding, .. } = self;
        let (mut who, mut shared) = (binding.accessor(), None);
        if let Some(srq) = binding.srq {
            let Some(srq) = core.srqs.find(srq).filter(|srq| !srq.is_near_limit()) else {
                return false;
            };
            (who, shared) = (Accessor { pd: Some(srq.pd), ..who }, Some(&mut srq.queue));
        }
        let Some(completion) = machine.receive_short(
            packet,
            shared,
            #[inline(always)]
            |Sge { address, lkey, .. }| {
                let length = payload.len() as u64;
                match core.keys.open(who, lkey, address, length, Access::LOCAL_WRITE) {
                    Ok(mut place) => place.put(payload).is_ok(),
                    Err(_) => false,
                }
            },
        ) else {
            return false;
        };
        Adapter { core, binding: &mut self.binding, incoming: payload }.complete(completion);
        self.settle_responder(core);
        true
    }

    #[inline(never)]
    fn take_riding_ack(&mut self, core: &mut Core, psn: Psn) {
        let (binding, incoming) = (&mut self.binding, Readable::default());
        self.machine.acknowledge(psn.plus(1), &mut Adapter { core, binding, incoming });
    }
}
