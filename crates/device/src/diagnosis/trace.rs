//! The trace of the data path, and of the state of queue pairs.

use std::fmt::{Arguments, Write};

use verbsim_wire::{QpState, Qpn};

use super::output::say;
use crate::engine::Core;
use crate::{AttrMask, Completion, Detail, Engine, Id, Qp, Result, SendFlags, SendRequest, Sge};

fn line(qp: Qpn, text: Arguments) {
    say(&format!(" QP {qp}: {text}"));
}

fn entries(list: &[Sge]) -> String {
    list.iter().fold(String::new(), |mut text, Sge { address, length, lkey }| {
        let _ = write!(text, " [{length} bytes at {address:#x} lkey {lkey:#x}]");
        text
    })
}

impl Core {
    /// Traces a verb of the data path that names no queue pair.
    #[inline]
    pub fn trace_verb(&self, verb: &str) {
        if self.trace {
            say(&format!(": {verb}"));
        }
    }
}

impl Engine {
    /// The work of tracing, checking and failing a request that is about to be posted.
    #[cold]
    pub(crate) fn watch_send(
        &mut self,
        id: Id<Qp>,
        request: &SendRequest,
        list: &[Sge],
    ) -> Result<()> {
        let qpn = self.qps[id].binding.qpn;
        if self.core.trace {
            let target = match request.detail {
                Detail::Remote { address, rkey } | Detail::Atomic { address, rkey, .. } => {
                    format!(" remote {address:#x} rkey {rkey}")
                }
                Detail::Datagram { qpn, qkey, .. } => format!(" to QP {qpn} Q_Key {qkey:#x}"),
                _ => String::new(),
            };
            let flags: String =
                request.flags.iter_names().map(|(name, _)| format!(" {name}")).collect();
            let (name, id, list) = (request.opcode.name(), request.id, entries(list));
            line(qpn, format_args!("ibv_post_send {name} wr_id {id}{list}{target}{flags}"));
        }
        self.inject_failure("post_send", Some(qpn))?;
        if self.core.strict.on {
            let reads_list =
                !request.opcode.is_local() && !request.flags.contains(SendFlags::INLINE);
            self.note_send(id, request, if reads_list { list } else { &[] });
        }
        Ok(())
    }

    /// As [`Self::watch_send`]. With no queue pair, the queue is a shared one.
    #[cold]
    pub(crate) fn watch_receive(
        &mut self,
        id: Option<Id<Qp>>,
        request: u64,
        list: &[Sge],
    ) -> Result<()> {
        let qpn = id.map(|id| self.qps.get(id)).transpose()?.map(|qp| qp.binding.qpn);
        let verb = if qpn.is_some() { "post_recv" } else { "post_srq_recv" };
        if self.core.trace {
            let qp = qpn.map(|qpn| format!(" QP {qpn}")).unwrap_or_default();
            say(&format!("{qp}: ibv_{verb} wr_id {request}{}", entries(list)));
        }
        self.inject_failure(verb, qpn)
    }

    /// Sees the first `count` completions of a queue before the program does.
    #[cold]
    pub(crate) fn watch_poll(&mut self, cq: Id<crate::Cq>, most: usize) {
        for (completion, slot) in self.core.cqs[cq].peek(most) {
            let Completion { qpn, id, opcode, status, length, .. } = completion;
            if self.core.trace {
                let status = status.name();
                line(
                    qpn,
                    format_args!("ibv_poll_cq {opcode:?} wr_id {id} {status}, {length} bytes"),
                );
            }
            if self.core.strict.on && !opcode.is_receive() {
                self.check_sends(slot, &completion);
            }
        }
    }

    /// Follows a change of a queue pair's attributes.
    #[cold]
    pub(crate) fn watch_modify(&mut self, id: Id<Qp>, from: QpState, mask: AttrMask) {
        let qp = &self.qps[id];
        if self.core.trace {
            let (kind, to, mask) = (qp.binding.kind, qp.machine.state(), mask.spelled());
            line(qp.binding.qpn, format_args!("{kind} from {from} to {to} with {mask}"));
        }
        if self.core.strict.on {
            self.check_modification(id);
        }
    }
}
