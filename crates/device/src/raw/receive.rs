//! Giving a frame to the queue that its flow leads to.

use verbsim_ether::{ETHERNET_HEADER, Layout, MAX_TSO_HEADER, VLAN_TAG, checksums_hold};
use verbsim_ipc::ether::RuleId;
use verbsim_shm::table::Counter;
use verbsim_shm::{Readable, Writable};
use verbsim_transport::{Delivery, Failure, Host, NoReceive, Place, QueuePair, Receive};

use crate::adapter::Adapter;
use crate::arena::Arena;
use crate::engine::Core;
use crate::{Completion, CompletionFlags, CompletionOpcode, Engine, Id, Qp, Sge};

/// Where a VLAN tag starts.
const ADDRESSES: usize = ETHERNET_HEADER - 2;

/// What comes with a frame.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub rule: RuleId,
    pub checksums_hold: bool,
}

/// Calls `read` with the start of a frame, which has all the headers that an adapter looks at.
fn with_headers<T>(frame: Readable, read: impl FnOnce(&[u8], &Layout) -> T) -> T {
    let mut buffer = [0; MAX_TSO_HEADER];
    let headers = &mut buffer[..frame.len().min(MAX_TSO_HEADER)];
    let _ = Writable::from(&mut *headers).put(frame);
    read(headers, &Layout::of(headers))
}

impl Engine {
    pub(crate) fn receive_from_tap(&mut self, rule: RuleId, frame: &[u8]) {
        let arrival = Arrival { rule, checksums_hold: checksums_hold(frame, &Layout::of(frame)) };
        // There is no lane in which it could wait.
        let patient = std::mem::replace(&mut self.core.links.patient, false);
        let _ = self.core.receive_frame(&mut self.qps, arrival, frame.into());
        self.core.links.patient = patient;
    }
}

impl Core {
    #[inline]
    pub(crate) fn receive_frame(
        &mut self,
        qps: &mut Arena<Qp>,
        arrival: Arrival,
        frame: Readable,
    ) -> Delivery {
        let Ok(flow) = self.ether.flows.get(Id::from_bits(arrival.rule.0)) else {
            return Delivery::Done;
        };
        let (actions, port, mut qp) = (flow.actions, flow.port, &mut qps[flow.qp]);
        if let Some((rss, table)) = qp.binding.raw.as_ref().and_then(|raw| raw.init.rss.as_ref()) {
            let hash = with_headers(frame, |headers, layout| rss.hash(headers, layout));
            let queues = &self.ether.tables[*table].queues;
            qp = &mut qps[queues[hash as usize % queues.len()]];
            // A work queue has no port of its own, and counts on that of each frame.
            qp.binding.set_port(self.table, port);
        }
        if !actions.drop {
            let mut completion = Completion { immediate: actions.tag, ..Completion::default() };
            completion.flags.set(CompletionFlags::IP_CSUM_OK, arrival.checksums_hold);
            let delivery =
                qp.drive(self, frame, |machine, adapter| adapter.take_frame(machine, completion));
            if delivery == Delivery::Again {
                return delivery;
            }
        }
        if let Some(counters) = actions.counters {
            let counters = &mut self.ether.counters[counters];
            counters.packets += 1;
            counters.bytes += frame.len() as u64;
        }
        Delivery::Done
    }
}

impl Adapter<'_> {
    #[inline]
    fn take_frame(&mut self, machine: &mut QueuePair, mut completion: Completion) -> Delivery {
        if !machine.state().receives() {
            self.count(Counter::Discarded);
            return Delivery::Done;
        }
        let mut receive = Receive::default();
        let is_posted = match &mut machine.receives {
            Some(queue) => queue.take(&mut receive),
            None => self.take_shared(&mut receive),
        };
        if !is_posted {
            if self.no_receive() == NoReceive::Wait {
                return Delivery::Again;
            }
            self.count(Counter::OutOfBuffer);
            return Delivery::Done;
        }
        (completion.id, completion.qpn) = (receive.id, self.binding.qpn);
        completion.opcode = CompletionOpcode::Receive;
        match self.store_frame(&receive.list, &mut completion) {
            Ok(()) => self.complete(completion),
            Err(failure) => {
                self.failed(&failure, None, Some(receive.id));
                self.complete(Completion { status: failure.status(), ..completion });
                machine.enter_error(self);
            }
        }
        Delivery::Done
    }

    #[inline]
    fn store_frame(&mut self, list: &[Sge], completion: &mut Completion) -> Result<(), Failure> {
        let mut rest = self.incoming;
        let strips = self.binding.raw.as_ref().is_some_and(|raw| raw.init.strip_vlan);
        let customer_tag =
            |_: &[u8], layout: &Layout| layout.vlan.filter(|_| layout.has_customer_tag);
        let tag = strips.then(|| with_headers(rest, customer_tag)).flatten();
        let length = rest.len() - tag.map_or(0, |_| VLAN_TAG);
        let room = Sge::total(list);
        if room < length as u64 {
            return Err(Failure::ReceiveTooSmall { room, length: length as u64 });
        }
        completion.length = length as u32;
        let mut offset = 0;
        if let Some(tag) = tag {
            self.incoming = rest.take(ADDRESSES);
            self.store(Place::Receive { list, offset }).map_err(Failure::Local)?;
            rest.take(VLAN_TAG);
            (self.incoming, offset, completion.vlan) = (rest, ADDRESSES as u32, tag);
        }
        self.store(Place::Receive { list, offset }).map_err(Failure::Local)
    }
}
