//! Posting work requests.

use verbsim_shm::{Readable, Writable};
use verbsim_transport::{Owed, ReceiveQueue, SendQueue};
use verbsim_wire::{QpState, QpType};

use crate::engine::Core;
use crate::error::at_most;
use crate::{Detail, Engine, Error, Id, Opcode, Qp, Result, SendFlags, SendRequest, Sge};

/// Adds requests to one send queue. They have all started when this is dropped.
pub struct Poster<'a> {
    engine: &'a mut Engine,
    id: Id<Qp>,
    added: u32,
    /// Nothing may start before the end, since all may be taken back.
    whole: bool,
}

impl Poster<'_> {
    /// With [`SendFlags::INLINE`], the bytes that `list` names are copied now and its keys ignored.
    #[inline(always)]
    pub fn push(&mut self, request: &SendRequest, list: &[Sge]) -> Result<()> {
        if self.added == 0 && !self.whole && self.engine.post_any_short(self.id, request, list) {
            return Ok(());
        }
        // The rare branches take copies, so that the request can stay in registers.
        if self.engine.core.is_watched() {
            self.engine.watch_send(self.id, &{ *request }, list)?;
        }
        if self.engine.qps[self.id].binding.iwarp {
            self.engine.check_stream_request(self.id, &{ *request }, list)?;
        }
        let (qp, core) = (&mut self.engine.qps[self.id], &self.engine.core);
        let Qp { machine, init, .. } = &*qp;
        let (opcode, kind, capacity) = (request.opcode, init.kind, init.capacity);
        if matches!(machine.state(), QpState::Reset | QpState::Init | QpState::Rtr) {
            return Err(Error::NotReady(machine.state()));
        }
        if !opcode.suits(kind) {
            return Err(Error::Opcode { opcode, kind });
        }
        if machine.sends.is_full() {
            return Err(Error::SendQueueFull { depth: capacity.max_send_wr });
        }
        if request.flags.contains(SendFlags::IP_CSUM) && !qp.fills_checksums(core) {
            return Err(Error::Invalid(
                "IBV_SEND_IP_CSUM needs checksum offload on a raw queue pair".into(),
            ));
        }
        if opcode == Opcode::Tso {
            return qp.push_tso(core, &{ *request }, list).map(|()| self.added += 1);
        }
        let Qp { machine, init, .. } = qp;
        if kind == QpType::Ud && !matches!(request.detail, Detail::Datagram { .. }) {
            return Err(Error::Invalid("a UD request needs an address handle".into()));
        }
        let mut request = *request;
        if init.signal_all {
            request.flags |= SendFlags::SIGNALED;
        }
        if opcode.is_local() {
            machine.sends.push(&request, &[], 0);
        } else if opcode == Opcode::AtomicWrite {
            let position = machine.sends.end();
            machine.sends.push(&request, &[], 0);
            machine.sends.entry_mut(position).length = size_of::<u64>() as u64;
        } else if request.flags.contains(SendFlags::INLINE) && !opcode.fetches() {
            let length = stage_inline(&mut machine.sends, list, capacity.max_inline)?;
            machine.sends.push(&request, &[], length);
        } else {
            at_most("num_sge", list.len() as u64, capacity.max_send_sge)?;
            machine.sends.push(&request, list, 0);
        }
        self.added += 1;
        Ok(())
    }

    /// Holds every request back until the end, so that [`Self::abort`] can be used.
    pub fn all_or_none(mut self) -> Self {
        self.whole = true;
        self
    }

    /// Takes back everything that was pushed.
    pub fn abort(mut self) {
        self.engine.qps[self.id].machine.sends.retract(std::mem::take(&mut self.added));
    }
}

impl Drop for Poster<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.engine.core.strict.on {
            return self.engine.start_late(self.id);
        }
        if self.added > 0 {
            self.engine.qps[self.id].serve(&mut self.engine.core, Owed::Now);
        }
        self.engine.finish();
    }
}

/// Copies the bytes that `list` names for the next request, and counts them.
#[inline(always)]
fn stage_inline(queue: &mut SendQueue, list: &[Sge], limit: u32) -> Result<usize> {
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

impl Qp {
    #[cold]
    fn flush(&mut self, core: &mut Core) {
        self.drive(core, Readable::default(), |machine, adapter| machine.enter_error(adapter));
    }
}

impl Engine {
    #[inline]
    pub fn poster(&mut self, id: Id<Qp>) -> Result<Poster<'_>> {
        self.qps.get(id)?;
        Ok(Poster { engine: self, id, added: 0, whole: false })
    }

    /// Posts one request.
    #[inline]
    pub fn post_send(&mut self, id: Id<Qp>, request: &SendRequest, list: &[Sge]) -> Result<()> {
        self.poster(id)?.push(request, list)
    }

    /// [`Self::post_send`] for a short SEND of one entry. False, with nothing done, if the request
    /// needs the full way, which also finds every error.
    #[inline(always)]
    pub fn post_short(&mut self, id: Id<Qp>, request: &SendRequest, entry: Sge) -> bool {
        let sent = self.start_short(id, request, &[entry]);
        self.finish();
        sent
    }

    #[inline(always)]
    fn post_any_short(&mut self, id: Id<Qp>, request: &SendRequest, list: &[Sge]) -> bool {
        #[inline(never)]
        fn start(engine: &mut Engine, id: Id<Qp>, request: SendRequest, list: &[Sge]) -> bool {
            engine.start_short(id, &request, list)
        }
        matches!(request.opcode, Opcode::Send | Opcode::SendImmediate)
            && start(self, id, *request, list)
    }

    #[inline(always)]
    fn start_short(&mut self, id: Id<Qp>, request: &SendRequest, list: &[Sge]) -> bool {
        let (Some(qp), core) = (self.qps.find(id), &mut self.core) else { return false };
        let Qp { machine, init, .. } = qp;
        if init.kind != QpType::Rc
            || core.is_watched()
            || machine.sends.is_full()
            || request.flags.contains(SendFlags::IP_CSUM)
        {
            return false;
        }
        let mut request = SendRequest { srq: 0, detail: Detail::None, ..*request };
        if init.signal_all {
            request.flags |= SendFlags::SIGNALED;
        }
        if !request.flags.contains(SendFlags::INLINE) {
            return list.len() <= init.capacity.max_send_sge as usize
                && qp.send_short(core, &request, list, 0);
        }
        match stage_inline(&mut machine.sends, list, init.capacity.max_inline) {
            Ok(length) => qp.send_short(core, &request, &[], length),
            Err(_) => false,
        }
    }

    /// [`Self::post_receive`] for one entry. False, with nothing done, if it needs the full way.
    #[inline(always)]
    pub fn post_single_receive(&mut self, id: Id<Qp>, request: u64, entry: Sge) -> bool {
        let plain = |qp: &&mut Qp| !matches!(qp.machine.state(), QpState::Reset | QpState::Error);
        let queue = self.qps.find(id).filter(plain).and_then(|qp| qp.machine.receives.as_mut());
        let Some(queue) = queue else { return false };
        if self.core.is_watched() || queue.is_full() || queue.max_sge() == 0 {
            return false;
        }
        queue.push(request, &[entry]);
        self.receive_posted();
        true
    }

    #[inline]
    pub fn post_receive(&mut self, id: Id<Qp>, request: u64, list: &[Sge]) -> Result<()> {
        if self.core.is_watched() {
            self.watch_receive(Some(id), request, list)?;
        }
        let qp = self.qps.get_mut(id)?;
        let state = qp.machine.state();
        let Some(queue) = &mut qp.machine.receives else {
            return Err(Error::Invalid("the queue pair has no receive queue of its own".into()));
        };
        if state == QpState::Reset {
            return Err(Error::NotReady(state));
        }
        push_receive(queue, request, list)?;
        if state == QpState::Error {
            qp.flush(&mut self.core);
        }
        self.receive_posted();
        Ok(())
    }
}
