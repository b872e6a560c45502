//! What happens to a packet between its queue pair and the link.

use std::time::{Duration, Instant};

use smallvec::SmallVec;
use verbsim_fault::{Effect, Operation, Subject};
use verbsim_ipc::fault::Request;
use verbsim_shm::Readable;
use verbsim_transport::{Source, Unsent};
use verbsim_wire::packet::{self, Packet};

use crate::adapter::Adapter;
use crate::address::destination;
use crate::{Detail, Engine, Id, Qp};

/// How long a packet that is to be overtaken waits for one to overtake it.
const REORDER_WAIT: Duration = Duration::from_micros(200);
/// A sender waits while this many packets are late, or while a limited link is this far behind.
const MAX_HELD: usize = 4096;
const MAX_BACKLOG: Duration = Duration::from_millis(5);
/// What a rate limit counts for a packet's headers.
const HEADER_BYTES: u64 = 32;

/// A packet that is on its way, but late.
pub(super) struct Held {
    qp: Id<Qp>,
    packet: Packet,
    payload: Vec<u8>,
    detail: Detail,
}

/// What all the faults together have decided for one packet.
#[derive(Default)]
struct Fate {
    lost: bool,
    corrupt: bool,
    doubled: bool,
    overtaken: bool,
    delay: Duration,
    /// The events that it sets off in the fabric.
    events: SmallVec<[u32; 1]>,
}

fn class(operation: packet::Operation) -> Operation {
    use packet::Operation::*;
    match operation {
        Send => Operation::Send,
        Write | AtomicWrite => Operation::Write,
        Read | ReadResponse => Operation::Read,
        CompareSwap | FetchAdd | AtomicResponse => Operation::Atomic,
        Acknowledge => Operation::Ack,
    }
}

impl Adapter<'_> {
    #[cold]
    pub(crate) fn send_with_faults(
        &mut self,
        packet: &Packet,
        source: Source,
        detail: &Detail,
    ) -> Result<(), Unsent> {
        let (now, faults, qp) = (Instant::now(), &self.core.faults, self.binding.id);
        // A packet that must wait is offered again, so nothing is decided until it can go.
        let behind = faults.active.iter().any(|active| active.free_at > now + MAX_BACKLOG);
        if behind || faults.held.len() >= MAX_HELD || faults.doomed.contains(&qp) {
            return Err(Unsent::Full);
        }
        let mut payload = vec![0; packet.length as usize];
        let (who, room) = (self.binding.accessor(), (&mut payload[..]).into());
        self.core.keys.gather(who, source, packet.length, room).map_err(Unsent::Memory)?;

        let fate = self.decide(packet, now);
        for &id in &fate.events {
            self.core.faults.call(&Request::Struck { id, port: self.binding.port });
        }
        if self.core.faults.doomed.contains(&qp) {
            return Err(Unsent::Full);
        }
        if fate.corrupt && !fate.lost {
            self.report_corruption(packet, detail);
        }
        if fate.lost || fate.corrupt {
            return Ok(());
        }
        let wait = fate.delay + if fate.overtaken { REORDER_WAIT } else { Duration::ZERO };
        for _ in 0..=u8::from(fate.doubled) {
            // A packet that is overdue found the link full, and this one must not pass it.
            let queued = self.core.faults.held.keys().next().is_some_and(|(due, _)| *due <= now);
            if wait.is_zero() && !queued {
                match self.send_plainly(packet, Source::Bytes(&payload), detail) {
                    Err(Unsent::Full) => {}
                    Err(unsent) => return Err(unsent),
                    Ok(()) => continue,
                }
            }
            let faults = &mut self.core.faults;
            faults.serial += 1;
            let held = Held { qp, packet: *packet, payload: payload.clone(), detail: *detail };
            faults.held.insert((now + wait, faults.serial), held);
            self.core.helper.keep_awake();
        }
        Ok(())
    }

    fn decide(&mut self, packet: &Packet, now: Instant) -> Fate {
        let (faults, binding) = (&mut self.core.faults, &*self.binding);
        let subject = Subject {
            // A queue pair's number depends on which process started first. Its slot does not.
            stream: u64::from(binding.id.slot) << 1 | u64::from(packet.operation.is_response()),
            qp: Some(binding.qpn),
            operation: Some(class(packet.operation)),
        };
        let mut fate = Fate::default();
        for active in &mut faults.active {
            if !active.trigger.fault.watches_packets() || !active.strikes(subject, now) {
                continue;
            }
            match *active.effect() {
                Effect::Drop => fate.lost = true,
                Effect::Corrupt => fate.corrupt = true,
                Effect::Duplicate => fate.doubled = true,
                Effect::Reorder => fate.overtaken = true,
                Effect::Delay(delay) => fate.delay += delay,
                Effect::Rate(bits) => {
                    let size = 8 * (u64::from(packet.length) + HEADER_BYTES);
                    let takes = Duration::from_nanos(size * 1_000_000_000 / bits);
                    active.free_at = active.free_at.max(now) + takes;
                    fate.delay += active.free_at - now;
                }
                Effect::QpFatal => faults.doomed.push(binding.id),
                Effect::DeviceFatal => {
                    fate.lost = true;
                    fate.events.push(active.id);
                }
                _ => fate.events.push(active.id),
            }
        }
        fate
    }

    /// The port that the packet reaches finds its CRC wrong, counts it and drops it.
    fn report_corruption(&mut self, packet: &Packet, detail: &Detail) {
        let binding = &*self.binding;
        let to = match *detail {
            Detail::Datagram { handle, .. } => (self.core.ahs.get(Id::from_bits(handle)).ok())
                .map(|ah| destination(binding.port, &ah.vector, binding.pkey, packet.destination)),
            _ => binding.connection.destination,
        };
        if let Some(to) = to {
            self.core.faults.call(&Request::Corrupted(to));
        }
    }
}

impl Engine {
    /// Sends the packets that are due by `now`, or all of them, as far as the link has room.
    pub(crate) fn release_held(&mut self, now: Option<Instant>) {
        while let Some((key, held)) = self.core.faults.held.pop_first() {
            if now.is_some_and(|now| now < key.0) || !self.release(&held) {
                self.core.faults.held.insert(key, held);
                break;
            }
        }
    }

    /// Sends the late packets of a queue pair that is about to lose its path. On a real link they
    /// would be past recall.
    pub(crate) fn release_held_of(&mut self, qp: Id<Qp>) {
        for (key, held) in std::mem::take(&mut self.core.faults.held) {
            if held.qp == qp {
                self.release(&held);
            } else {
                self.core.faults.held.insert(key, held);
            }
        }
    }

    /// False if the link is full.
    fn release(&mut self, Held { qp, packet, payload, detail }: &Held) -> bool {
        let Ok(qp) = self.qps.get_mut(*qp) else { return true };
        let (core, binding) = (&mut self.core, &mut qp.binding);
        let mut adapter = Adapter { core, binding, incoming: Readable::default() };
        adapter.send_plainly(packet, Source::Bytes(payload), detail) != Err(Unsent::Full)
    }
}
