//! The adapter's side of [`short`]. Each function gives false, with nothing done that the full way
//! would not do, if the message needs that way, which also finds every error.

use verbsim_shm::Readable;
use verbsim_shm::table::Counter;
use verbsim_transport::{Access, Detail, Opcode, Owed, SendFlags, SendRequest, Sge, Source, short};
use verbsim_wire::packet::{Operation, Packet, Remote, Service};
use verbsim_wire::{Psn, QpState};

use super::post::stage_inline;
use super::{Adapter, Driver, Qp};
use crate::agenda::List;
use crate::link::Payload;
use crate::memory::{Accessor, MemoryMap};
use crate::{Core, Link, Paths};

/// A request as the send queue keeps it, with its inline data staged.
#[inline(always)]
fn admit<'a, L>(
    Driver { qp, core, .. }: &mut Driver<L>,
    request: &SendRequest,
    list: &'a [Sge],
) -> Option<(SendRequest, (&'a [Sge], usize))> {
    let Qp { machine, init, ties, .. } = qp;
    if !ties.takes_shortcuts
        || core.watched
        || machine.sends.is_full()
        || request.flags.contains(SendFlags::IP_CSUM)
        || list.len() > init.capacity.max_send_sge as usize
    {
        return None;
    }
    let mut request = SendRequest { srq: 0, ..*request };
    if init.signal_all {
        request.flags |= SendFlags::SIGNALED;
    }
    if !request.flags.contains(SendFlags::INLINE) || request.opcode.fetches() {
        return Some((request, (list, 0)));
    }
    let length = stage_inline(&mut machine.sends, list, init.capacity.max_inline).ok()?;
    Some((request, (&[], length)))
}

#[inline(always)]
fn prefers_copy<L: Link>(driver: &mut Driver<L>, request: &SendRequest) -> bool {
    let Qp { machine, ties, .. } = &*driver.qp;
    let may_copy = matches!(request.opcode, Opcode::Write | Opcode::Read) && !machine.is_waiting();
    may_copy && !driver.link.paths().prefers_packets(&ties.end, request.remote().1)
}

/// Queues and sends an RC request of one packet. One that is better copied is declined, so that the
/// rest of its list can go in the same copy.
#[inline(always)]
pub fn send<L: Link>(driver: &mut Driver<L>, request: &SendRequest, list: &[Sge]) -> bool {
    !prefers_copy(driver, request) && send_packet(driver, request, list)
}

/// [`send`] for an RC SEND, WRITE or READ that is the whole of its list.
#[inline(always)]
pub fn send_lone<L: Link>(driver: &mut Driver<L>, request: &SendRequest, list: &[Sge]) -> bool {
    let awaits_turn = driver.awaits_turn();
    if !awaits_turn && !prefers_copy(driver, request) {
        return send_packet(driver, request, list);
    }
    if driver.qp.state() != QpState::Rts {
        return false;
    }
    let Some((request, (list, inlined))) = admit(driver, request, list) else { return false };
    driver.qp.machine.sends.push(&request, list, inlined);
    if !awaits_turn {
        driver.serve(Owed::Now);
    }
    true
}

#[inline(always)]
fn send_packet<L: Link>(driver: &mut Driver<L>, request: &SendRequest, list: &[Sge]) -> bool {
    let Some((request, data)) = admit(driver, request, list) else { return false };
    let Driver { qp: Qp { machine, ties, publication, .. }, core, link } = driver;
    if request.opcode == Opcode::Read && short::queue_read(machine, &request, list) {
        return true;
    }
    let sent = short::send(
        machine,
        &request,
        data,
        #[inline(always)]
        |packet, source| {
            let (memory, length) = (&*core.memory, packet.length);
            let payload = Payload { memory, who: ties.who, source, length };
            link.paths().send_short(&ties.end, packet, payload)
        },
    );
    if sent {
        publication.set_sq_psn(machine.sq_psn());
        core.agenda.enlist(ties.end.id, &mut ties.listed, List::Timed);
    }
    sent
}

/// Sends and completes a UD request.
#[inline(always)]
pub fn send_datagram<L: Link>(driver: &mut Driver<L>, request: &SendRequest, list: &[Sge]) -> bool {
    let Some((request, data)) = admit(driver, request, list) else { return false };
    let Driver { qp: Qp { machine, ties, publication, .. }, core, link } = driver;
    let Detail::Datagram { handle, .. } = request.detail else { return false };
    let sent = short::send_datagram(
        machine,
        &request,
        data,
        &mut Adapter { core, link: *link, ties, incoming: Readable::default() },
        #[inline(always)]
        |Adapter { core, link, ties, .. }, packet, source| {
            let (memory, length) = (&*core.memory, packet.length);
            let payload = Payload { memory, who: ties.who, source, length };
            match core.handles.get(handle).filter(|ah| ah.pd.slot() == ties.who.pd) {
                Some(ah) => link.paths().send_short_to(&ties.end, ah, packet, payload),
                None => false,
            }
        },
    );
    publication.set_sq_psn(machine.sq_psn());
    sent
}

/// [`Driver::deliver`] for a packet that is a whole RC SEND, WRITE, READ or response, or a datagram.
#[inline(always)]
pub fn deliver<L: Link>(driver: &mut Driver<L>, packet: &Packet, payload: Readable) -> bool {
    let Qp { machine, ties, parking, .. } = driver.qp;
    if !ties.takes_shortcuts || !parking.is_empty() || !ties.end.pkey.admits(packet.pkey) {
        return false;
    }
    if packet.operation == Operation::ReadResponse {
        return take_response(driver, packet, payload);
    }
    if let Some(psn) = packet.acknowledged {
        if !short::is_flowing(machine) {
            return false;
        }
        take_riding_ack(driver.qp, driver.core, driver.link, psn);
    }
    let (Qp { machine, ties, .. }, memory) = (&mut *driver.qp, &*driver.core.memory);
    let is_done = match packet.operation {
        Operation::Send => take_send(driver, packet, payload),
        Operation::Write => short::take_write(
            machine,
            packet,
            #[inline(always)]
            || {
                let (Remote { address, rkey, .. }, length) = (packet.remote, payload.len() as u64);
                let place = memory.open(ties.who, rkey.0, address, length, Access::REMOTE_WRITE);
                place.is_ok_and(|mut place| place.put(payload).is_ok())
            },
        ),
        _ => short::take_read(
            machine,
            packet,
            #[inline(always)]
            |response, source| {
                let payload = Payload { memory, who: ties.who, source, length: response.length };
                driver.link.paths().send_short(&ties.end, response, payload)
            },
        ),
    };
    if is_done {
        match packet.operation {
            Operation::Write => driver.qp.count(Counter::WritesTaken),
            Operation::Read => driver.qp.count(Counter::ReadsTaken),
            _ => {}
        }
        driver.settle_responder();
    }
    is_done
}

#[inline(never)]
fn take_riding_ack<L: Link>(qp: &mut Qp, core: &mut Core, link: &mut L, psn: Psn) {
    let (Qp { machine, ties, .. }, incoming) = (qp, Readable::default());
    machine.acknowledge(psn.plus(1), &mut Adapter { core, link, ties, incoming });
}

#[inline(always)]
fn take_send<L: Link>(driver: &mut Driver<L>, packet: &Packet, payload: Readable) -> bool {
    let (Qp { machine, ties, .. }, Core { srqs, memory, .. }) =
        (&mut *driver.qp, &mut *driver.core);
    let (mut who, mut shared) = (ties.who, None);
    if let Some(srq) = ties.srq {
        let Some(srq) = srqs.find_mut(srq) else { return false };
        (who, shared) = (Accessor { pd: srq.pd.slot(), ..who }, Some(srq));
    }
    let queue = shared.as_mut().map(|srq| &mut srq.queue);
    let completion = match packet.service {
        Service::Ud => {
            let mut packet = *packet;
            packet.origin.path_bits &= ties.path_mask;
            short::take_datagram(
                machine,
                &packet,
                queue,
                #[inline(always)]
                |to| store(memory, who, to, payload),
            )
        }
        _ => short::take_send(
            machine,
            packet,
            queue,
            #[inline(always)]
            |to| store(memory, who, to, payload),
        ),
    };
    let Some(completion) = completion else { return false };
    if let Some(srq) = shared {
        srq.took_one();
    }
    let (core, link) = (&mut *driver.core, &mut *driver.link);
    Adapter { core, link, ties, incoming: payload }.complete_now(completion);
    true
}

#[inline(always)]
fn store(memory: &MemoryMap, who: Accessor, to: Sge, payload: Readable) -> bool {
    match memory.open(who, to.lkey, to.address, payload.len() as u64, Access::LOCAL_WRITE) {
        Ok(mut place) => place.put(payload).is_ok(),
        Err(_) => false,
    }
}

#[inline(always)]
fn take_response<L: Link>(driver: &mut Driver<L>, packet: &Packet, incoming: Readable) -> bool {
    let Driver { qp: Qp { machine, ties, publication, .. }, core, link } = driver;
    if !short::take_response(machine, packet, &mut Adapter { core, link: *link, ties, incoming }) {
        return false;
    }
    let payload =
        Payload { memory: &core.memory, who: ties.who, source: Source::Bytes(&[]), length: 0 };
    let is_settled = ties.standing.blocked.is_some()
        || short::send_queued_reads(
            machine,
            #[inline(always)]
            |packet| link.paths().send_short(&ties.end, packet, payload),
        );
    publication.set_sq_psn(machine.sq_psn());
    if !is_settled {
        driver.serve(Owed::Now);
    }
    true
}
