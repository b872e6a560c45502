//! Posting work requests.

use verbsim_ipc::hardware::Driver as Provider;
use verbsim_shm::{Readable, Writable};
use verbsim_transport::{
    Detail, Opcode, Owed, ReceiveQueue, SendFlags, SendQueue, SendRequest, Sge, Status, iwarp,
};
use verbsim_wire::{QpState, QpType};

use super::{Driver, Protocol, Qp, short};
use crate::error::{at_most, require};
use crate::strict::Owner;
use crate::{Error, Link, Result, trace};

/// Adds requests to one queue pair. Sends start at [`Self::end`], if not before.
pub struct Poster<'a, L> {
    driver: Driver<'a, L>,
    added: u32,
    /// Nothing may start before the end, since all may be taken back.
    whole: bool,
}

impl<'a, L: Link> Poster<'a, L> {
    #[inline(always)]
    pub fn new(driver: Driver<'a, L>) -> Self {
        Self { driver, added: 0, whole: false }
    }

    /// Holds every request back until the end, so that [`Self::abort`] can be used.
    pub fn all_or_none(&mut self) {
        self.whole = true;
    }

    /// Takes back everything that was pushed.
    pub fn abort(&mut self) {
        self.driver.qp.machine.sends.retract(std::mem::take(&mut self.added));
    }

    #[inline(always)]
    pub fn end(mut self) {
        if self.added == 0 {
            return;
        }
        match self.driver.core.schedule.intercepts() {
            false if self.driver.awaits_turn() => {}
            false => self.driver.serve(Owed::Now),
            true => self.start_by_schedule(),
        }
    }

    #[cold]
    fn start_by_schedule(&mut self) {
        // Frames take a way of their own, on which nothing holds them.
        if self.driver.qp.init.kind != QpType::RawPacket {
            self.driver.consult(Readable::default(), |schedule, direct, machine| {
                schedule.posted(&machine.sends, direct);
            });
        }
        let Driver { qp, core, .. } = &mut self.driver;
        match core.schedule.start_delay() {
            None => self.driver.serve(Owed::Now),
            Some(delay) => core.agenda.wake_at(core.outside.now() + delay, qp.end().id),
        }
    }

    /// With [`SendFlags::INLINE`], the bytes that `list` names are copied now and its keys ignored.
    #[inline(always)]
    pub fn push(&mut self, request: &SendRequest, list: &[Sge]) -> Result<()> {
        let may_start = self.added == 0 && !self.whole;
        // The rare branches take copies, so that the request can stay in registers.
        if may_start && self.send_any_short(*request, list) {
            return Ok(());
        }
        let mut request = *request;
        if self.driver.qp.init.signal_all {
            request.flags |= SendFlags::SIGNALED;
        }
        let doom = if self.driver.core.watched { self.watch_send(request, list)? } else { None };
        let Qp { machine, init, ties, .. } = self.driver.qp;
        let (opcode, kind, capacity) = (request.opcode, init.kind, init.capacity);
        if let Protocol::Iwarp(_) = ties.protocol {
            iwarp::check_request(opcode, list.len())?;
        }
        if matches!(machine.state(), QpState::Reset | QpState::Init | QpState::Rtr) {
            return Err(Error::NotReady(machine.state()));
        }
        if !opcode.suits(kind) {
            return Err(Error::Opcode { opcode, kind });
        }
        let sends = &mut machine.sends;
        if sends.is_full() {
            return Err(Error::SendQueueFull { depth: capacity.max_send_wr });
        }
        let raw = if let Protocol::Raw(raw) = &ties.protocol { Some(raw) } else { None };
        if request.flags.contains(SendFlags::IP_CSUM) {
            let rule = "IBV_SEND_IP_CSUM needs checksum offload on a raw queue pair";
            require(raw.is_some_and(|raw| raw.fills_checksums), rule)?;
        }
        if kind == QpType::Ud && !matches!(request.detail, Detail::Datagram { .. }) {
            return Err(Error::invalid("a UD request needs an address handle"));
        }
        let provider = init.extras.provider;
        if opcode.is_atomic() && provider == Provider::Rxe {
            let is_word = Sge::total(list) >= 8 && request.remote().0.is_multiple_of(8);
            require(is_word, "an atomic needs 8 bytes for its result, and an aligned address")?;
        }
        if let Some(status) = doom {
            sends.push(&SendRequest { detail: Detail::Doomed(status), ..request }, &[], 0);
        } else if let (Opcode::Tso, Some(raw)) = (opcode, raw) {
            raw.push_tso(sends, capacity, request, list)?;
        } else if opcode.is_local() {
            sends.push(&request, &[], 0);
        } else if opcode == Opcode::AtomicWrite {
            sends.push(&request, &[], 0).length = size_of::<u64>() as u64;
        } else if request.flags.contains(SendFlags::INLINE) && !opcode.fetches() {
            let length = at_most("num_sge", list.len() as u64, capacity.max_send_sge.max(1))
                .and_then(|()| stage_inline(sends, list, capacity.max_inline))
                .map_err(|error| error.of_send(provider))?;
            sends.push(&request, &[], length);
        } else {
            at_most("num_sge", list.len() as u64, capacity.max_send_sge)
                .map_err(|error| error.of_send(provider))?;
            sends.push(&request, list, 0);
        }
        self.added += 1;
        Ok(())
    }

    /// The work of tracing, checking and failing a request that is about to be posted.
    #[cold]
    fn watch_send(&mut self, request: SendRequest, list: &[Sge]) -> Result<Option<Status>> {
        let Driver { qp, core, .. } = &mut self.driver;
        trace::send_posted(core, qp.end().qpn, &request, list);
        core.outside.inject("post_send", Some(qp.end().qpn), qp.end().port)?;
        if core.outside.settings().strict {
            qp.buffers.note(core, &qp.ties, qp.machine.sends.end(), &request, list);
        }
        Ok(core.outside.doom(qp.end().qpn, qp.end().port, request.opcode))
    }

    #[inline(never)]
    fn send_any_short(&mut self, request: SendRequest, list: &[Sge]) -> bool {
        match request.detail {
            Detail::Datagram { .. } => short::send_datagram(&mut self.driver, &request, list),
            _ => short::send(&mut self.driver, &request, list),
        }
    }

    /// [`Self::receive`] for one entry. False, with nothing done, if it needs the full way.
    #[inline(always)]
    pub fn receive_single(&mut self, request: u64, entry: Sge) -> bool {
        let machine = &mut self.driver.qp.machine;
        let plain = !self.driver.core.watched
            && !matches!(machine.state(), QpState::Reset | QpState::Error);
        match &mut machine.receives {
            Some(queue) if plain && !queue.is_full() && queue.max_sge() > 0 => {
                queue.push(request, &[entry])
            }
            _ => return false,
        }
        true
    }

    #[inline]
    pub fn receive(&mut self, request: u64, list: &[Sge]) -> Result<()> {
        let Driver { qp, core, .. } = &mut self.driver;
        if core.watched {
            core.watch_receive(Some(qp.end().qpn), qp.end().port, request, list)?;
        }
        let state = qp.state();
        let Some(queue) = &mut qp.machine.receives else {
            return Err(Error::invalid("the queue pair has no receive queue of its own"));
        };
        if state == QpState::Reset {
            return Err(Error::NotReady(state));
        }
        push_receive(queue, request, list)?;
        if core.schedule.intercepts() {
            core.receive_posted(Owner::Qp(qp.end().id), qp.ties.who, request, list);
        }
        if state == QpState::Error {
            self.driver.flush();
        }
        Ok(())
    }
}

/// Copies the bytes that `list` names for the next request, and counts them.
#[inline(always)]
pub(super) fn stage_inline(queue: &mut SendQueue, list: &[Sge], limit: u32) -> Result<usize> {
    let length = Sge::total(list);
    at_most("the length of the inline data", length, limit)?;
    let mut room = Writable::from(queue.next_inline(length as usize));
    for &Sge { address, length, .. } in list {
        let unmapped = |_| Error::Unmapped { address, length: length.into() };
        room.put(Readable::at(address, length as usize)).map_err(unmapped)?;
    }
    Ok(length as usize)
}

#[inline(always)]
pub(crate) fn push_receive(queue: &mut ReceiveQueue, request: u64, list: &[Sge]) -> Result<()> {
    if queue.is_full() {
        return Err(Error::ReceiveQueueFull { depth: queue.depth() });
    }
    at_most("num_sge", list.len() as u64, queue.max_sge())?;
    queue.push(request, list);
    Ok(())
}
