//! What every adapter promises, checked against the ledger.

use verbsim_chaos::{Liberties, Liberty};
use verbsim_transport::{Completion, CompletionFlags, CompletionOpcode, Opcode, Status};
use verbsim_wire::QpType;
use verbsim_wire::packet::GRH_BYTES;

use crate::heap::ZEROS;
use crate::ledger::{End, Ledger, Message, Phase, RECEIVE, SCRATCH_BYTES, far};
use crate::scenario::{Scenario, Way};

pub struct Oracle<'a> {
    pub ledger: &'a mut Ledger,
    pub scenario: &'a Scenario,
}

impl Oracle<'_> {
    /// Takes a completion that a process has polled.
    pub fn polled(&mut self, process: usize, completion: &Completion) {
        let is_owner =
            |it: &End| it.keeps_completions() && (it.process, it.qpn) == (process, completion.qpn);
        let end = self.ledger.ends.iter().rposition(is_owner);
        let end = end.expect("a completion came for a queue pair that has been reset");
        let (is_receive, mut entry) = (completion.id & RECEIVE != 0, *completion);
        if is_receive {
            self.received(end, completion);
            // Which connection gets which of the shared receives is anyone's choice.
            entry.id = 0;
        } else {
            self.completed(end, completion);
        }
        let end = &mut self.ledger.ends[end];
        end.has_failed |= completion.status != Status::Success;
        end.transcript[usize::from(is_receive)].push(entry);
    }

    /// Whether anything but the state of its two ends may have broken a connection.
    fn is_troubled(&self, end: usize) -> bool {
        let ends = [end, far(end)].map(|end| &self.ledger.ends[end]);
        ends.iter().any(|end| end.lost_key || self.scenario.starves(end.process))
    }

    fn may_flush(&self, end: usize) -> bool {
        let (own, other) = (&self.ledger.ends[end], &self.ledger.ends[far(end)]);
        own.has_failed || own.phase != Phase::Up || (other.lost_key && own.kind.is_reliable())
    }

    fn completed(&mut self, end: usize, completion: &Completion) {
        let (id, status) = (completion.id as usize, completion.status);
        loop {
            let oldest = self.ledger.ends[end].pending.pop_front();
            let oldest = oldest.unwrap_or_else(|| panic!("message {id} completed out of turn"));
            if oldest == id {
                break;
            }
            assert!(!self.ledger.messages[oldest].is_signaled, "message {id} overtook {oldest}");
            self.conclude(oldest, Status::Success);
        }
        let (message, ends) = (&self.ledger.messages[id], &self.ledger.ends);
        let has_cause = match status {
            Status::Success if ends[end].has_failed => false,
            Status::Success => {
                message.is_signaled && completion.opcode == message.opcode.completion()
            }
            Status::Flushed => self.may_flush(end),
            _ if ends[end].has_failed || !ends[end].kind.is_reliable() => false,
            Status::RemoteAccess => message.lost_key,
            Status::RetryExceeded => ends[far(end)].phase != Phase::Up || self.is_troubled(end),
            _ => false,
        };
        assert!(has_cause, "message {id} completed with {status:?}, for no cause");
        self.conclude(id, status);
    }

    /// A request is over, so its buffer is the program's again.
    fn conclude(&mut self, id: usize, status: Status) {
        self.ledger.messages[id].status = Some(status);
        let message = &self.ledger.messages[id];
        let end = &self.ledger.ends[message.end];
        let is_done = status == Status::Success && end.kind.is_reliable();
        let is_seen = is_done && !self.may_be_unseen(message);
        assert!(!is_seen || self.has_arrived(message), "message {id} succeeded without its data");
        let written = message.target.clone().filter(|_| is_seen && message.opcode == Opcode::Write);
        let (local, window) = (message.local.clone(), message.window.clone());
        if message.opcode == Opcode::BindWindow && status == Status::Success {
            self.ledger.ends[message.end].window = window;
        }
        if !self.scenario.is_calm {
            for buffer in written.into_iter().chain([local]) {
                buffer.wipe();
                self.ledger.freeze(buffer, "its request completed");
            }
        }
    }

    /// Whether its bytes may reach the far memory after it has completed.
    fn may_be_unseen(&self, message: &Message) -> bool {
        match message.writes() {
            true => {
                self.scenario.allows(&[Liberty::Visibility, Liberty::Placement, Liberty::Relaxed])
            }
            false => message.takes_receive() && self.scenario.allows(&[Liberty::Placement]),
        }
    }

    fn has_arrived(&self, message: &Message) -> bool {
        let (ledger, payload) = (&self.ledger, message.payload());
        match (&message.scratch, &message.target) {
            (Some((fetched, _)), _) => message.local.holds(0, fetched),
            (_, Some(target)) if message.writes() => target.holds(0, payload),
            (_, Some(_)) => message.local.holds(0, payload),
            _ if message.takes_receive() && !message.is_delivered => {
                let posted = &ledger.queues[ledger.ends[far(message.end)].queue].posted;
                posted.iter().any(|&receive| ledger.receives[receive].holds(0, payload))
            }
            _ => true,
        }
    }

    fn received(&mut self, end: usize, completion: &Completion) {
        let (receive, status) = ((completion.id & !RECEIVE) as usize, completion.status);
        let queue = &mut self.ledger.queues[self.ledger.ends[end].queue];
        let (place, is_shared) =
            (queue.posted.iter().position(|&it| it == receive), queue.srq.is_some());
        let place = place.filter(|&place| place == 0 || is_shared);
        queue.posted.remove(place.unwrap_or_else(|| panic!("receive {receive} came out of turn")));
        match status {
            Status::Success => self.deliver(far(end), receive, completion),
            Status::Flushed if self.may_flush(end) => {}
            Status::LocalAccess if self.ledger.ends[far(end)].lost_key => {}
            _ => panic!("receive {receive} completed with {status:?}, for no cause"),
        }
        let buffer = self.ledger.receives[receive].clone();
        if is_shared {
            buffer.wipe();
        }
        self.ledger.freeze(buffer, "its receive completed");
    }

    /// Finds the message of `sender` that a receive holds. Only unreliable ones may be passed over.
    fn deliver(&mut self, sender: usize, receive: usize, completion: &Completion) {
        let (end, messages) = (&self.ledger.ends[sender], &self.ledger.messages);
        if end.kind == QpType::Ud && self.scenario.allows(&[Liberty::Datagrams]) {
            let is_it = |&&id: &&usize| {
                !messages[id].is_delivered && self.is_receipt(&messages[id], receive, completion)
            };
            if let Some(&id) = end.sent[..end.delivered].iter().find(is_it) {
                self.ledger.messages[id].is_delivered = true;
                return;
            }
        }
        for (place, &id) in end.sent.iter().enumerate().skip(end.delivered) {
            let message = &messages[id];
            if message.takes_receive() && self.is_receipt(message, receive, completion) {
                self.ledger.messages[id].is_delivered = true;
                self.ledger.ends[sender].delivered = place + 1;
                return;
            }
            let may_pass = match (message.takes_receive(), &message.target) {
                (false, Some(target)) if message.writes() && message.status.is_none() => {
                    target.holds(0, message.payload())
                }
                (takes_receive, _) => !takes_receive,
            };
            assert!(
                may_pass || self.may_lose(sender),
                "receive {receive} came before message {id}"
            );
        }
        panic!("receive {receive} holds nothing that its peer has sent and it has not had");
    }

    fn is_receipt(&self, message: &Message, receive: usize, completion: &Completion) -> bool {
        let (end, payload) = (&self.ledger.ends[message.end], message.payload());
        let offset = if end.kind == QpType::Ud { GRH_BYTES as usize } else { 0 };
        let extra = match (message.opcode, &message.window) {
            (Opcode::Send, _) if self.scenario.allows(&[Liberty::Undefined]) => {
                (CompletionFlags::empty(), completion.immediate)
            }
            (Opcode::Send, _) => (CompletionFlags::empty(), 0),
            (Opcode::SendInvalidate, Some(window)) => (CompletionFlags::INVALIDATED, window.rkey),
            _ => (CompletionFlags::IMMEDIATE, message.id as u32),
        };
        let (opcode, buffer) = match &message.target {
            Some(target) => (CompletionOpcode::ReceiveWrite, target),
            None => (CompletionOpcode::Receive, &self.ledger.receives[receive]),
        };
        (completion.flags, completion.immediate) == extra
            && (completion.opcode, completion.source_qpn) == (opcode, end.qpn)
            && completion.length as usize == offset + payload.len()
            && buffer.holds(offset, payload)
    }

    /// Whether an end's messages may vanish though they succeed.
    fn may_lose(&self, end: usize) -> bool {
        let (own, other) = (&self.ledger.ends[end], &self.ledger.ends[far(end)]);
        let has_ended = own.phase != Phase::Up || other.phase != Phase::Up;
        let is_lossy =
            self.scenario.way == Way::Lossy || self.scenario.allows(&[Liberty::Datagrams]);
        !own.kind.is_reliable() && (is_lossy || has_ended || own.overran || self.is_troubled(end))
    }

    /// For when all has come to rest.
    pub fn audit(&self) {
        for (buffer, bytes, reason) in &self.ledger.frozen {
            assert!(buffer.holds(0, bytes), "a buffer was written after {reason}");
        }
        self.ledger.messages.iter().for_each(|message| self.audit_message(message));
        for (index, end) in self.ledger.ends.iter().enumerate() {
            let queue = &self.ledger.queues[end.queue];
            let must_flush = end.phase == Phase::Flushed || (end.is_polled() && end.has_failed);
            let is_flushed = queue.srq.is_some() || queue.posted.is_empty();
            assert!(!must_flush || is_flushed, "end {index} has failed, and keeps its receives");
            let is_sound =
                self.is_scratch_sound(end) || self.died_holding(&self.ledger.ends[far(index)]);
            assert!(is_sound, "end {index} did not execute each request once");
        }
    }

    /// Whether completions and bytes that the schedule had put off may have died with a process.
    fn died_holding(&self, end: &End) -> bool {
        end.has_died && self.scenario.liberties != Liberties::NONE
    }

    fn audit_message(&self, message: &Message) {
        let (id, ends) = (message.id, &self.ledger.ends);
        let (own, other) = (&ends[message.end], &ends[far(message.end)]);
        if message.status == Some(Status::Success) && !self.may_lose(message.end) {
            let is_due = message.takes_receive()
                && (other.keeps_completions() || other.phase == Phase::Dead)
                && !self.died_holding(other);
            assert!(!is_due || message.is_delivered, "message {id} succeeded and never came");
            let was_checked = own.kind.is_reliable() && !self.may_be_unseen(message);
            let is_written = was_checked
                || !message.writes()
                || message.scratch.is_some()
                || self.has_arrived(message)
                || self.died_holding(other);
            assert!(is_written, "message {id} succeeded and was never written");
        }
        if message.status == Some(Status::RetryExceeded) && !self.is_troubled(message.end) {
            // Where packets alone count, the last acknowledgement before a reset can be lost.
            let is_known = other.phase == Phase::Dead || self.scenario.way == Way::Fast;
            assert!(!is_known || !message.is_delivered, "message {id} was delivered, and failed");
        }
        if let Some(target) = message.target.as_ref().filter(|_| message.writes()) {
            let (found, payload) = (target.read(), message.payload());
            let is_part = || found.iter().zip(payload).all(|(got, sent)| *got == 0 || got == sent);
            let is_clean = found == payload || found == ZEROS[..found.len()] || is_part();
            assert!(is_clean, "the target of message {id} holds bytes that are not its own");
        }
    }

    /// Whether the scratch memory is as the last success, or some request after that, left it.
    fn is_scratch_sound(&self, end: &End) -> bool {
        let found = end.scratch.read();
        for message in end.sent.iter().rev().map(|&id| &self.ledger.messages[id]) {
            match &message.scratch {
                Some((_, left)) if found == left => return true,
                Some(_) if message.status == Some(Status::Success) => return false,
                // A WRITE that failed may have been placed in part.
                Some(_) if message.writes() && self.scenario.allows(&[Liberty::Placement]) => {
                    return true;
                }
                _ => {}
            }
        }
        found == [0; SCRATCH_BYTES]
    }
}
