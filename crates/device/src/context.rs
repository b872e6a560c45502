//! Open devices and their protection domains.

use std::os::fd::OwnedFd;

use verbsim_ipc::adapter::{DeviceInfo, PortInfo};
use verbsim_ipc::resource::{Kind, Number, Resource};

use crate::arena::{Arena, Object};
use crate::engine::Core;
use crate::error::unused;
use crate::events::EventQueue;
use crate::{AsyncEvent, Engine, Error, EventKind, Id, Result, Subject};

pub struct Context {
    pub(crate) device: u8,
    pub(crate) number: Number,
    pub(crate) events: EventQueue<AsyncEvent>,
}

impl Object for Context {
    const NAME: &'static str = "device context";
}

pub struct Pd {
    pub(crate) context: Id<Context>,
    pub(crate) device: u8,
    pub(crate) number: Number,
    pub(crate) users: u32,
}

impl Object for Pd {
    const NAME: &'static str = "protection domain";
}

/// What a forked child keeps. Libraries open devices early, and use them on either side of a fork.
#[derive(Default)]
pub(crate) struct Heritage {
    contexts: Arena<Context>,
    pds: Arena<Pd>,
}

impl Core {
    pub fn raise(&mut self, context: Id<Context>, kind: EventKind, subject: Subject) {
        self.contexts[context].events.push(AsyncEvent { kind, subject });
    }

    /// Drops the events of an object that is being destroyed.
    pub fn withdraw(&mut self, context: Id<Context>, subject: Subject) {
        self.contexts[context].events.withdraw(|event| event.subject == subject);
    }
}

impl Engine {
    /// Also gives the descriptor of its asynchronous events. After each eight-byte read of that,
    /// call [`Self::take_async_event`], and read again if there is none.
    pub fn open_device(&mut self, device: u8) -> Result<(Id<Context>, OwnedFd)> {
        if usize::from(device) >= self.core.me.devices.len() {
            return Err(Error::Invalid(format!("{} has no device {device}", self.node())));
        }
        let (events, fd) = EventQueue::new()?;
        let number = self.core.fabric.create(device, Resource::Context)?;
        Ok((self.core.contexts.add(Context { device, number, events }), fd))
    }

    /// Destroys whatever the context still has, as the kernel does.
    pub fn close_device(&mut self, id: Id<Context>) -> Result<()> {
        self.core.contexts.get(id)?;
        self.close_raw(id)?;
        for qp in self.qps.select(|qp| qp.binding.context == id) {
            self.discard_qp(qp)?;
        }
        for srq in self.core.srqs.select(|srq| srq.context == id) {
            self.destroy_srq(srq)?;
        }
        for cq in self.core.cqs.select(|cq| cq.context == id) {
            self.destroy_cq(cq)?;
        }
        for xrcd in self.core.xrcds.select(|xrcd| xrcd.context == id) {
            self.close_xrcd(xrcd)?;
        }
        for pd in self.core.pds.select(|pd| pd.context == id) {
            for ah in self.core.ahs.select(|ah| ah.pd == pd) {
                self.destroy_ah(ah)?;
            }
            for window in self.core.keys.select(|key| key.pd == pd && key.is_window()) {
                self.free_window(window)?;
            }
            for region in self.core.keys.select(|key| key.pd == pd) {
                self.deregister(region)?;
            }
            self.free_pd(pd)?;
        }
        for memory in self.core.device_memory.select(|memory| memory.context == id) {
            self.free_device_memory(memory)?;
        }
        let context = self.core.contexts.remove(id)?;
        self.core.fabric.destroy(context.device, Kind::Context, context.number);
        Ok(())
    }

    pub fn device(&self, context: Id<Context>) -> Result<&DeviceInfo> {
        Ok(self.core.device(self.core.contexts.get(context)?.device))
    }

    pub fn query_port(&mut self, context: Id<Context>, port: u8) -> Result<PortInfo> {
        let port = self.core.port_ref(self.core.contexts.get(context)?.device, port)?;
        self.core.fabric.query_port(port)
    }

    pub fn take_async_event(&mut self, context: Id<Context>) -> Result<Option<AsyncEvent>> {
        self.core.trace_verb("ibv_get_async_event");
        Ok(self.core.contexts.get_mut(context)?.events.take())
    }

    pub fn allocate_pd(&mut self, context: Id<Context>) -> Result<(Id<Pd>, Number)> {
        let Context { device, number, .. } = *self.core.contexts.get(context)?;
        let number = self.core.fabric.create(device, Resource::Pd { context: number })?;
        Ok((self.core.pds.add(Pd { context, device, number, users: 0 }), number))
    }

    pub fn free_pd(&mut self, id: Id<Pd>) -> Result<()> {
        let users = "queue pairs, shared receive queues, regions, windows or address handles";
        unused(Pd::NAME, self.core.pds.get(id)?.users, users)?;
        let pd = self.core.pds.remove(id)?;
        self.core.fabric.destroy(pd.device, Kind::Pd, pd.number);
        Ok(())
    }

    pub(crate) fn bequeath(self) -> Heritage {
        Heritage { contexts: self.core.contexts, pds: self.core.pds }
    }

    pub(crate) fn inherit(&mut self, heritage: Heritage) -> Result<()> {
        let core = &mut self.core;
        (core.contexts, core.pds) = (heritage.contexts, heritage.pds);
        for context in core.contexts.values_mut() {
            context.number = core.fabric.create(context.device, Resource::Context)?;
        }
        for pd in core.pds.values_mut() {
            let context = core.contexts[pd.context].number;
            (pd.number, pd.users) = (core.fabric.create(pd.device, Resource::Pd { context })?, 0);
        }
        Ok(())
    }
}
