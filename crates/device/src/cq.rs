//! Completion queues and completion channels.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use verbsim_ipc::message::Request;
use verbsim_ipc::resource::{Kind, Number, Resource};

use crate::arena::Object;
use crate::engine::Core;
use crate::error::{at_most, require, unused};
use crate::events::EventQueue;
use crate::fifo::Fifo;
use crate::moderation::Moderation;
use crate::{Completion, Context, Engine, Error, EventKind, Id, Result, Status, Subject};

pub struct Channel {
    /// The cookies of the queues that have fired.
    events: EventQueue<u64>,
    users: u32,
}

impl Object for Channel {
    const NAME: &'static str = "completion channel";
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CqInit {
    pub entries: u32,
    pub channel: Option<Id<Channel>>,
    pub vector: u32,
    pub cookie: u64,
    /// Stamp each completion with CLOCK_MONOTONIC, in nanoseconds.
    pub timestamps: bool,
    /// A full queue loses its oldest completion instead of failing.
    pub ignore_overrun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    No,
    Solicited,
    Any,
}

pub struct Cq {
    pub(crate) context: Id<Context>,
    pub(crate) number: Number,
    pub(crate) users: u32,
    /// `entries` is the real size.
    init: CqInit,
    /// Each with the slot of its queue pair.
    completions: Fifo<(Completion, u32)>,
    armed: Armed,
    pub(crate) moderation: Moderation,
    pub(crate) overrun: bool,
}

impl Object for Cq {
    const NAME: &'static str = "completion queue";
}

impl Cq {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.completions.is_empty()
    }

    /// The size beyond which it overruns, if it can.
    pub(crate) fn capacity(&self) -> Option<u32> {
        (!self.init.ignore_overrun).then_some(self.init.entries)
    }

    /// The first completions, each with the slot of its queue pair.
    pub(crate) fn peek(&self, most: usize) -> Vec<(Completion, u32)> {
        self.completions.iter().take(most).copied().collect()
    }

    /// Drops the completions of a queue pair that is reset or destroyed.
    pub(crate) fn purge(&mut self, slot: u32) {
        self.completions.retain(|(_, owner)| *owner != slot);
    }
}

fn reserve(completions: &mut Fifo<(Completion, u32)>, entries: u32) -> Result<()> {
    let failed = Error::system("cannot allocate the completion queue");
    completions.reserve(entries as usize).map_err(|_| failed(Errno::NOMEM))
}

impl Core {
    /// Like an adapter, this rounds up to one less than a power of two.
    fn cq_size(&self, device: u8, entries: u32) -> Result<u32> {
        let limit = self.device(device).limits.max_cqe;
        require(entries > 0, "a completion queue needs at least one entry")?;
        at_most("cqe", entries, limit)?;
        Ok(((entries + 1).next_power_of_two() - 1).min(limit))
    }

    /// An XRC target does not keep its last shared queue's completion queue alive, so `id` may be
    /// stale.
    #[inline(always)]
    pub fn complete(&mut self, id: Id<Cq>, completion: Completion, slot: u32) {
        let Some(cq) = self.cqs.find(id) else { return };
        cq.completions.push((completion, slot));
        let plain = cq.armed == Armed::No && !cq.overrun && !cq.init.timestamps;
        if !plain || cq.completions.len() > cq.init.entries as usize {
            self.review_completion(id);
        }
    }

    /// Does what the latest completion calls for: an overrun, a timestamp or an event.
    #[cold]
    fn review_completion(&mut self, id: Id<Cq>) {
        let cq = &mut self.cqs[id];
        if cq.completions.len() > cq.init.entries as usize || cq.overrun {
            if !cq.init.ignore_overrun {
                cq.completions.unpush();
                return self.overrun(id);
            }
            cq.completions.discard(1);
        }
        let Some((completion, _)) = cq.completions.last_mut() else { return };
        if cq.init.timestamps {
            let now = clock_gettime(ClockId::Monotonic);
            completion.timestamp = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        }
        let urgent = completion.solicited || completion.status != Status::Success;
        if cq.armed >= if urgent { Armed::Solicited } else { Armed::Any } && !self.holds_event(id) {
            self.fire(id);
        }
    }

    pub fn fire(&mut self, id: Id<Cq>) {
        let cq = &mut self.cqs[id];
        cq.armed = Armed::No;
        self.agenda.armed_cqs -= 1;
        if let Some(channel) = cq.init.channel {
            self.channels[channel].events.push(cq.init.cookie);
        }
    }

    #[cold]
    fn overrun(&mut self, id: Id<Cq>) {
        let cq = &mut self.cqs[id];
        if !std::mem::replace(&mut cq.overrun, true) {
            let (context, subject) = (cq.context, Subject::Cq(cq.init.cookie));
            crate::diagnosis::explain_overrun(cq.number.0, cq.init.entries);
            self.raise(context, EventKind::CqError, subject);
        }
        self.agenda.overrun = true;
    }
}

impl Engine {
    /// Also gives its descriptor. After each eight-byte read of that, call
    /// [`Self::take_cq_event`], and read again if there is none.
    pub fn create_channel(&mut self) -> Result<(Id<Channel>, OwnedFd)> {
        let (events, fd) = EventQueue::new()?;
        Ok((self.core.channels.add(Channel { events, users: 0 }), fd))
    }

    pub fn destroy_channel(&mut self, id: Id<Channel>) -> Result<()> {
        unused(Channel::NAME, self.core.channels.get(id)?.users, "completion queues")?;
        self.core.channels.remove(id).map(drop)
    }

    /// The cookie of the next queue that fired.
    pub fn take_cq_event(&mut self, id: Id<Channel>) -> Result<Option<u64>> {
        self.core.trace_verb("ibv_get_cq_event");
        Ok(self.core.channels.get_mut(id)?.events.take())
    }

    /// Also gives the real size.
    pub fn create_cq(&mut self, context: Id<Context>, init: CqInit) -> Result<(Id<Cq>, u32)> {
        let core = &mut self.core;
        let Context { device, number, .. } = *core.contexts.get(context)?;
        let entries = core.cq_size(device, init.entries)?;
        let limits = &core.device(device).limits;
        at_most("comp_vector", init.vector, limits.completion_vectors.saturating_sub(1))?;
        if init.timestamps && !limits.timestamps {
            return Err(Error::Unsupported("completion timestamps"));
        }
        init.channel.map(|channel| core.channels.get(channel)).transpose()?;
        let mut completions = Fifo::default();
        reserve(&mut completions, entries)?;
        let number = core.fabric.create(device, Resource::Cq { context: number, entries })?;
        if let Some(channel) = init.channel {
            core.channels[channel].users += 1;
        }
        let (init, armed) = (CqInit { entries, ..init }, Armed::No);
        let cq = Cq {
            context,
            number,
            users: 0,
            init,
            completions,
            armed,
            moderation: Moderation::default(),
            overrun: false,
        };
        Ok((core.cqs.add(cq), entries))
    }

    /// Gives the real size.
    pub fn resize_cq(&mut self, id: Id<Cq>, entries: u32) -> Result<u32> {
        let core = &mut self.core;
        let Context { device, number: context, .. } = core.contexts[core.cqs.get(id)?.context];
        let size = core.cq_size(device, entries)?;
        let cq = &mut core.cqs[id];
        at_most("the count of unpolled completions", cq.completions.len() as u64, entries)?;
        reserve(&mut cq.completions, size)?;
        let resource = Resource::Cq { context, entries: size };
        core.fabric.call(&Request::Update { device, number: cq.number, resource })?;
        cq.init.entries = size;
        core.check_demand(id);
        Ok(size)
    }

    /// Its events that have not been taken go with it.
    pub fn destroy_cq(&mut self, id: Id<Cq>) -> Result<()> {
        let core = &mut self.core;
        unused(Cq::NAME, core.cqs.get(id)?.users, "work queues")?;
        let cq = core.cqs.remove(id)?;
        core.agenda.armed_cqs -= u32::from(cq.armed != Armed::No);
        core.withdraw(cq.context, Subject::Cq(cq.init.cookie));
        if let Some(channel) = cq.init.channel {
            core.channels[channel].users -= 1;
            core.channels[channel].events.withdraw(|&cookie| cookie == cq.init.cookie);
        }
        core.fabric.destroy(core.contexts[cq.context].device, Kind::Cq, cq.number);
        Ok(())
    }

    /// Asks for an event at the next completion.
    pub fn arm_cq(&mut self, id: Id<Cq>, solicited_only: bool) -> Result<()> {
        self.core.trace_verb("ibv_req_notify_cq");
        let cq = self.core.cqs.get_mut(id)?;
        if cq.init.channel.is_some() {
            self.core.agenda.armed_cqs += u32::from(cq.armed == Armed::No);
            cq.armed = cq.armed.max(if solicited_only { Armed::Solicited } else { Armed::Any });
            self.prepare_to_sleep();
        }
        Ok(())
    }

    /// Hands up to `most` completions to `take`. A caller that spins wants [`crate::poll_cq`].
    pub fn poll_cq(
        &mut self,
        id: Id<Cq>,
        most: usize,
        take: impl FnMut(&Completion),
    ) -> Result<usize> {
        if self.core.cqs.get(id)?.is_empty() {
            self.poll();
        }
        Ok(self.take_completions(id, most, take))
    }

    /// Hands up to `most` of the completions that are there to `take`.
    #[inline(always)]
    pub(crate) fn take_completions(
        &mut self,
        id: Id<Cq>,
        most: usize,
        mut take: impl FnMut(&Completion),
    ) -> usize {
        if self.core.is_watched() {
            self.watch_poll(id, most);
        }
        let completions = &mut self.core.cqs[id].completions;
        let count = most.min(completions.len());
        if count > 0 {
            for (completion, slot) in &completions[..count] {
                if !completion.opcode.is_receive()
                    && let Some(qp) = self.qps.at_mut(*slot)
                {
                    qp.machine.sends.free(completion.position);
                }
                take(completion);
            }
            completions.discard(count);
            self.core.agenda.idle_polls = 0;
        }
        count
    }
}
