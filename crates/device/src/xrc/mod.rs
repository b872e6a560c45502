//! XRC domains, through which one target queue pair reaches many shared receive queues.

mod stand_in;
mod steering;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::xrc::{self, Request};
use verbsim_wire::Qpn;

pub(crate) use stand_in::STAND_IN;
pub(crate) use steering::Steering;

use crate::arena::Object;
use crate::engine::Core;
use crate::error::unused;
use crate::{Context, Engine, Error, Id, Qp, Result, Srq, Subject};

/// One opening of a domain. Openings with the same `domain` are the same domain.
pub struct Xrcd {
    pub(crate) context: Id<Context>,
    pub(crate) qps: u32,
    pub(crate) srqs: FxHashMap<u32, Id<Srq>>,
    domain: Domain,
}

impl Object for Xrcd {
    const NAME: &'static str = "XRC domain";
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Domain {
    File(xrc::Domain),
    Private(Id<Xrcd>),
}

impl Core {
    pub fn xrc_srq(&self, xrcd: Id<Xrcd>, number: u32) -> Option<Id<Srq>> {
        let own = &self.xrcds[xrcd];
        let elsewhere = || {
            let openings = self.xrcds.select(|other| other.domain == own.domain);
            openings.into_iter().find_map(|other| self.xrcds[other].srqs.get(&number).copied())
        };
        own.srqs.get(&number).copied().or_else(elsewhere)
    }
}

impl Engine {
    /// `file` is the device and inode that name the domain. The flags are O_CREAT and O_EXCL.
    pub fn open_xrcd(
        &mut self,
        context: Id<Context>,
        file: Option<(u64, u64)>,
        create: bool,
        exclusive: bool,
    ) -> Result<Id<Xrcd>> {
        let core = &mut self.core;
        let device = core.contexts.get(context)?.device;
        if !core.device(device).limits.xrc {
            return Err(Error::Unsupported("XRC"));
        }
        let id = core.xrcds.vacancy();
        let domain = match file.map(|file| xrc::Domain { device, file }) {
            Some(domain) => {
                core.ask_xrc(Request::Open { domain, create, exclusive })?;
                Domain::File(domain)
            }
            None if create => Domain::Private(id),
            None => {
                let cause = "there is no file, and O_CREAT is not set";
                return Err(Refusal::new(Errno::AGAIN, cause).into());
            }
        };
        Ok(core.xrcds.insert(id, Xrcd { context, qps: 0, srqs: FxHashMap::default(), domain }))
    }

    pub fn close_xrcd(&mut self, id: Id<Xrcd>) -> Result<()> {
        if self.core.xrcds.get(id)?.srqs.is_empty() {
            self.dismiss_stand_ins(id)?;
        }
        let xrcd = &self.core.xrcds[id];
        unused(
            Xrcd::NAME,
            xrcd.qps + xrcd.srqs.len() as u32,
            "queue pairs or shared receive queues",
        )?;
        self.core.tell_xrc(id, Request::Close);
        self.core.xrcds.remove(id).map(drop)
    }

    /// Opens a target queue pair once more. It lasts until each opening is closed.
    pub fn open_qp(&mut self, xrcd: Id<Xrcd>, qpn: Qpn, cookie: u64) -> Result<Id<Qp>> {
        let core = &self.core;
        let Xrcd { context, domain, .. } = *core.xrcds.get(xrcd)?;
        let found = core.qpns.get(&(core.contexts[context].device, qpn)).copied();
        let in_domain = |id: &Id<Qp>| {
            let binding = &self.qps[*id].binding;
            !binding.is_copy && binding.xrcd.is_some_and(|x| core.xrcds[x].domain == domain)
        };
        let id = match (found.filter(in_domain), domain) {
            (Some(id), _) => id,
            (None, Domain::File(shared)) => return self.hold_target((xrcd, shared), qpn, cookie),
            (None, Domain::Private(_)) => {
                return Err(Error::Invalid(format!(
                    "the XRC domain has no target queue pair {qpn}"
                )));
            }
        };
        self.qps[id].openings += 1;
        self.core.openings.push((id, cookie));
        Ok(id)
    }

    /// Ends one opening of a queue pair, and with the last destroys it.
    pub fn close_qp(&mut self, id: Id<Qp>, cookie: u64) -> Result<()> {
        let (binding, openings) = (&mut self.qps.get_mut(id)?.binding, &mut self.core.openings);
        if binding.cookie != cookie {
            openings.retain(|&opening| opening != (id, cookie));
        } else if let Some(heir) = openings.iter().position(|&(qp, _)| qp == id) {
            binding.cookie = openings.swap_remove(heir).1;
            self.core.withdraw(binding.context, Subject::Qp(cookie));
        }
        self.destroy_qp(id)
    }
}
