//! A buffer belongs to the adapter from its post until its completion, or a later one, is polled.

use std::hash::Hasher;

use rustc_hash::FxHasher;
use smallvec::SmallVec;
use verbsim_shm::Writable;
use verbsim_transport::{MemoryError, ReceiveQueue};
use verbsim_wire::QpState;

use crate::diagnosis::{Finding, Rule, SETTINGS, Severity};
use crate::engine::Core;
use crate::keys::{Accessor, unmapped};
use crate::{Access, Completion, Engine, Id, Key, Qp, SendFlags, SendRequest, Sge, Status};

pub(super) struct Posted {
    /// Its place in the send queue.
    position: u32,
    request: SendRequest,
    list: SmallVec<[Sge; 2]>,
    /// Of the buffers as they were at the post, if they could be read.
    digest: Option<u64>,
}

impl Core {
    fn digest(&self, who: Accessor, list: &[Sge]) -> Result<u64, MemoryError> {
        let (mut hasher, mut block) = (FxHasher::default(), [0; 4096]);
        self.keys.walk(who, list, (0, usize::MAX), Access::empty(), |piece| {
            let mut rest = piece.readable();
            while !rest.is_empty() {
                let part = rest.take(rest.len().min(block.len()));
                Writable::from(&mut block[..]).put(part).map_err(|_| unmapped(part))?;
                hasher.write(&block[..part.len()]);
            }
            Ok(())
        })?;
        Ok(hasher.finish())
    }
}

impl Engine {
    /// Remembers a request that is about to be pushed. `list` is what the adapter will touch.
    pub(crate) fn note_send(&mut self, id: Id<Qp>, request: &SendRequest, list: &[Sge]) {
        let qp = &self.qps[id];
        let (position, mut request) = (qp.machine.sends.end(), *request);
        if qp.init.signal_all {
            request.flags |= SendFlags::SIGNALED;
        }
        let digest =
            SETTINGS.checks(Rule::Buffer).then(|| self.core.digest(qp.binding.accessor(), list));
        let digest = digest.and_then(Result::ok);
        let posted = self.core.strict.posted.entry(id.slot).or_default();
        // Those at this place or beyond were refused, or taken back.
        while posted.back().is_some_and(|last| !is_before(last.position, position)) {
            posted.pop_back();
        }
        posted.push_back(Posted { position, request, list: list.into(), digest });
    }

    /// Checks the buffers that polling `completion` gives back to the program.
    pub(crate) fn check_sends(&mut self, slot: u32, completion: &Completion) {
        let Some(qp) = self.qps.at(slot) else { return };
        let Some(mut posted) = self.core.strict.posted.remove(&slot) else { return };
        while posted.front().is_some_and(|first| is_before(first.position, completion.position)) {
            let Some(Posted { request, list, digest: Some(then), .. }) = posted.pop_front() else {
                continue;
            };
            let harm = match self.core.digest(qp.binding.accessor(), &list) {
                _ if completion.status != Status::Success => continue,
                Ok(now) if now != then && !request.opcode.fetches() => "changed",
                Err(MemoryError::Unmapped { .. }) => "was unmapped",
                _ => continue,
            };
            let (name, id) = (request.opcode.name(), request.id);
            let what = format!("the buffer of {name} wr_id {id} {harm} before its completion");
            let (length, address) = (Sge::total(&list), list.first().map_or(0, |it| it.address));
            let cause = format!(
                "an adapter may use the {length} bytes at {address:#x} until this request's \
                 completion, or a later one of its queue, has been polled"
            );
            let fix = "poll before reusing the buffer, or send small data with IBV_SEND_INLINE";
            Finding::new(Severity::Strict, what, cause).on(qp.binding.qpn).fix(fix).publish();
        }
        self.core.strict.posted.insert(slot, posted);
    }

    /// Checks that no request still needs a region that is being deregistered.
    #[cold]
    pub(crate) fn check_unused(&self, region: Id<Key>) {
        if !SETTINGS.checks(Rule::Region) {
            return;
        }
        let Ok(&Key { value: key, .. }) = self.core.keys.get(region) else { return };
        let uses = |list: &[Sge]| list.iter().any(|entry| entry.lkey == key && entry.length > 0);
        let receive = |queue: &ReceiveQueue| {
            queue.iter().find(|(_, list)| uses(list)).map(|(id, _)| format!("receive wr_id {id}"))
        };
        for id in
            self.qps.select(|qp| !matches!(qp.machine.state(), QpState::Reset | QpState::Error))
        {
            let Qp { machine, binding, .. } = &self.qps[id];
            let pending = |it: &&Posted| {
                let unfinished = !is_before(it.position, machine.sends.oldest());
                let awaited = unfinished || it.request.flags.contains(SendFlags::SIGNALED);
                awaited && is_before(it.position, machine.sends.end()) && uses(&it.list)
            };
            let send =
                self.core.strict.posted.get(&id.slot).and_then(|all| all.iter().find(pending));
            let send =
                send.map(|it| format!("{} wr_id {}", it.request.opcode.name(), it.request.id));
            let shared = binding.srq.and_then(|srq| self.core.srqs.get(srq).ok());
            let queue = machine.receives.as_ref().or(shared.map(|srq| &srq.queue));
            if let Some(user) = send.or_else(|| queue.and_then(receive)) {
                let what = "a region was deregistered under a posted request";
                let cause =
                    format!("{user} uses lkey {key:#x}, and its completion has not been polled");
                let fix = "poll for it, or destroy the queue pair, before ibv_dereg_mr";
                return Finding::new(Severity::Strict, what, cause)
                    .on(binding.qpn)
                    .fix(fix)
                    .publish();
            }
        }
    }
}

/// Positions in a send queue wrap.
fn is_before(position: u32, other: u32) -> bool {
    (position.wrapping_sub(other) as i32) < 0
}
