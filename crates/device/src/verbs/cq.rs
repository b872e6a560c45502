//! Completion queues.

use std::cell::Cell;
use std::time::Duration;

use verbsim_ipc::diagnosis::Rule;
use verbsim_ipc::message::Request;
use verbsim_ipc::resource::{Kind, Resource};
use verbsim_nic::Object;
use verbsim_nic::cq::real_size;
use verbsim_nic::error::{at_most, unused};
use verbsim_nic::objects::CqEntry;
use verbsim_shm::table::MAX_QPS;

use crate::diagnosis::{SETTINGS, publish, trace};
use crate::runtime::crowd::give_way;
use crate::runtime::shard::{self, Guard};
use crate::runtime::{control, house};
use crate::{Channel, Completion, Context, Cq, CqInit, Error, Id, Result};

/// Once in so many polls that find nothing, a thread looks beyond the queue's own shard.
const GLANCE: u32 = 8;
/// How many polls in a row may find nothing before a thread that has its processor to itself gives
/// way. While others wait for it, that is one [`GLANCE`].
const SPIN_ALONE: u32 = 4096;

thread_local!(static SPIN: Cell<u32> = const { Cell::new(SPIN_ALONE) });

/// Also gives the real size.
pub fn create(
    context: Id<Context>,
    init: CqInit,
    channel: Option<Id<Channel>>,
) -> Result<(Id<Cq>, u32)> {
    let control = &mut *control()?;
    let (objects, process) = (&mut control.objects, &control.process);
    let Context { device, number, events } = objects.contexts.get(context)?;
    let settled = init.settle(&process.device(*device).limits)?;
    let init =
        CqInit { entries: process.schedule.cq_size(init.entries, settled.entries), ..settled };
    let fired =
        channel.map(|it| objects.channels.get(it).map(|it| it.events.clone())).transpose()?;
    let (id, entries) = (objects.cqs.vacancy(), init.entries);
    at_most("the count of completion queues in this process", id.slot() + 1, MAX_QPS as u32)?;
    let mut cq = Cq::new(id, init, events.clone(), fired)?;
    cq.number = process.fabric.create(*device, Resource::Cq { context: *number, entries })?;
    channel.inspect(|&channel| objects.channels[channel].users += 1);
    let capacity = (!init.ignore_overrun).then_some(entries);
    objects.cqs.insert(id, CqEntry { context, number: cq.number, channel, capacity, users: 0 });
    let mut shard = shard::first()?;
    shard.engine.nic.core.add_cq(id, cq);
    house(id, &shard);
    Ok((id, entries))
}

/// Gives the real size.
pub fn resize(id: Id<Cq>, asked: u32) -> Result<u32> {
    let control = &mut *control()?;
    let (objects, process) = (&mut control.objects, &control.process);
    let CqEntry { context, number, .. } = *objects.cqs.get(id)?;
    let Context { device, number: context, .. } = objects.contexts[context];
    let entries =
        process.schedule.cq_size(asked, real_size(asked, &process.device(device).limits)?);
    shard::of(id)?.engine.nic.core.cqs.get_mut(id)?.resize(asked, entries)?;
    objects.cqs[id].capacity.iter_mut().for_each(|capacity| *capacity = entries);
    process.fabric.call(&Request::Update {
        device,
        number,
        resource: Resource::Cq { context, entries },
    })?;
    if SETTINGS.checks(Rule::CqSize) {
        control.demands.check(objects, id).into_iter().for_each(publish);
    }
    Ok(entries)
}

/// A count or a period of zero turns moderation off.
pub fn moderate(id: Id<Cq>, count: u16, period: Duration) -> Result<()> {
    let control = control()?;
    let device = control.objects.device_of(control.objects.cqs.get(id)?.context)?;
    if !control.process.device(device).limits.cq_moderation {
        return Err(Error::Unsupported("moderation of completion events"));
    }
    shard::of(id)?.engine.nic.core.cqs.get_mut(id)?.moderate(count, period);
    Ok(())
}

/// Its events that have not been taken go with it.
pub fn destroy(id: Id<Cq>) -> Result<()> {
    let control = &mut *control()?;
    let objects = &mut control.objects;
    unused(Cq::NAME, objects.cqs.get(id)?.users, "work queues")?;
    let cq = shard::of(id)?.engine.nic.core.remove_cq(id)?;
    cq.forget_events();
    let entry = objects.cqs.remove(id)?;
    entry.channel.inspect(|&channel| objects.channels[channel].users -= 1);
    control.process.fabric.destroy(objects.contexts[entry.context].device, Kind::Cq, entry.number);
    Ok(())
}

/// Asks for an event at the next completion.
pub fn arm(id: Id<Cq>, solicited_only: bool) -> Result<()> {
    trace(None, "ibv_req_notify_cq");
    let mut shard = shard::of(id)?;
    let core = &mut shard.engine.nic.core;
    if core.cqs.get_mut(id)?.arm(solicited_only, &mut core.agenda, &core.schedule) {
        shard.prepare_to_sleep();
    }
    Ok(())
}

/// Hands up to `most` completions to `take`. A thread that keeps finding none gives way to others.
#[inline(always)]
pub fn poll(id: Id<Cq>, most: usize, take: impl FnMut(&Completion)) -> Result<usize> {
    let mut shard = shard::of(id)?;
    if shard.engine.nic.core.cqs.get(id)?.is_empty() {
        let idle = shard.poll();
        if idle > 0 && idle.is_multiple_of(GLANCE) {
            shard = look_around(shard, id, idle)?;
        }
    }
    Ok(shard.engine.nic.take_completions(id, most, take))
}

#[inline(never)]
fn look_around(mut shard: Guard, id: Id<Cq>, idle: u32) -> Result<Guard> {
    let (lane, gives_way) = (shard.lane(), idle >= SPIN.get());
    if !gives_way && !shard.has_siblings() {
        return Ok(shard);
    }
    if gives_way {
        let engine = &mut shard.engine;
        engine.nic.serve_lazy(&mut engine.link);
        shard.finish();
    }
    drop(shard);
    shard::poll_others(lane);
    if gives_way {
        SPIN.set(if give_way() { GLANCE } else { (SPIN.get() * 2).min(SPIN_ALONE) });
    }
    let mut shard = shard::of(id)?;
    shard.engine.nic.core.cqs.get(id)?;
    if gives_way {
        // Much may have happened meanwhile, and the caller acts on "nothing" as on fresh news.
        shard.poll();
    }
    Ok(shard)
}
