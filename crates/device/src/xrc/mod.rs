//! XRC domains, through which one target queue pair reaches many shared receive queues.

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_ipc::message::Refusal;
use verbsim_wire::Qpn;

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
    /// An adapter, and the device and inode of a file.
    File(u8, (u64, u64)),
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
        let domain = file.map_or(Domain::Private(id), |file| Domain::File(device, file));
        match !core.xrcds.select(|other| other.domain == domain).is_empty() {
            true if exclusive => {
                Err(Error::Invalid("the file has a domain, and O_EXCL is set".into()))
            }
            false if !create => {
                Err(Refusal::new(Errno::AGAIN, "the file has no domain, and O_CREAT is not set")
                    .into())
            }
            _ => Ok(core
                .xrcds
                .insert(id, Xrcd { context, qps: 0, srqs: FxHashMap::default(), domain })),
        }
    }

    pub fn close_xrcd(&mut self, id: Id<Xrcd>) -> Result<()> {
        let xrcd = self.core.xrcds.get(id)?;
        unused(
            Xrcd::NAME,
            xrcd.qps + xrcd.srqs.len() as u32,
            "queue pairs or shared receive queues",
        )?;
        self.core.xrcds.remove(id).map(drop)
    }

    /// Opens a target queue pair once more. It lasts until each opening is closed.
    pub fn open_qp(&mut self, xrcd: Id<Xrcd>, qpn: Qpn, cookie: u64) -> Result<Id<Qp>> {
        let core = &self.core;
        let Xrcd { context, domain, .. } = *core.xrcds.get(xrcd)?;
        let found = core.qpns.get(&(core.contexts[context].device, qpn)).copied();
        let in_domain = |id: &Id<Qp>| {
            self.qps[*id].binding.xrcd.is_some_and(|x| core.xrcds[x].domain == domain)
        };
        let id = found.filter(in_domain).ok_or_else(|| {
            Error::Invalid(format!("this process has no target queue pair {qpn} in the XRC domain"))
        })?;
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
