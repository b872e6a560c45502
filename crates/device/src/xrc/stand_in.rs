//! The receiving side of a domain that processes share. See [`verbsim_ipc::xrc`].

use verbsim_ipc::xrc::{self, Notice, Reply, Request, Terms};
use verbsim_ipc::{cm, message};
use verbsim_transport::{QueuePair, SendQueue};
use verbsim_wire::{QpState, QpType, Qpn};

use super::{Domain, Xrcd};
use crate::engine::Core;
use crate::{
    Access, AddressVector, AttrMask, Capacity, Engine, Error, GlobalRoute, Id, Path, Qp, QpAttr,
    QpInit, Result,
};

/// The cookie of a stand-in, of which the program knows nothing.
pub(crate) const STAND_IN: u64 = u64::MAX;

impl Core {
    pub(super) fn ask_xrc(&mut self, request: Request) -> Result<Reply> {
        match self.fabric.call(&message::Request::Xrc(request))? {
            message::Reply::Xrc(reply) => Ok(reply),
            _ => Err(Error::FabricGone),
        }
    }

    /// Tells the fabric something about a domain, if it is one that processes can share.
    pub fn tell_xrc(&mut self, xrcd: Id<Xrcd>, request: impl FnOnce(xrc::Domain) -> Request) {
        if let Domain::File(domain) = self.xrcds[xrcd].domain {
            // Without a fabric there is nobody to share with.
            let _ = self.ask_xrc(request(domain));
        }
    }
}

impl Engine {
    /// Publishes a target that the program has made or changed.
    pub(crate) fn share_target(&mut self, id: Id<Qp>) {
        let Qp { machine, binding, .. } = &self.qps[id];
        if let Some(xrcd) = binding.xrcd.filter(|_| !binding.is_copy) {
            let attr = machine.attr();
            let terms = attr.state.receives().then(|| terms(attr));
            self.core.tell_xrc(xrcd, |domain| Request::Target(domain, binding.qpn, terms));
        }
    }

    /// Opens another process's target. The handle keeps it alive, and shows it as it is now.
    pub(super) fn hold_target(
        &mut self,
        (xrcd, domain): (Id<Xrcd>, xrc::Domain),
        target: Qpn,
        cookie: u64,
    ) -> Result<Id<Qp>> {
        let (id, handle) = self.copy_target(xrcd, target)?;
        let held = self.core.ask_xrc(Request::Hold { domain, target, handle });
        let connected = held.and_then(|reply| match reply {
            Reply::Terms(Some(terms)) => self.connect_copy(id, &terms),
            _ => Ok(()),
        });
        self.qps[id].binding.cookie = cookie;
        connected.inspect_err(|_| _ = self.discard_qp(id)).map(|()| id)
    }

    pub(crate) fn take_xrc_notice(&mut self, notice: Notice) {
        match notice {
            Notice::StandIn { domain, target, terms } => {
                let serves = |it: &Xrcd| it.domain == Domain::File(domain) && !it.srqs.is_empty();
                let stand_in = self.core.xrcds.select(serves).first().and_then(|&xrcd| {
                    let (id, qpn) = self.copy_target(xrcd, target).ok()?;
                    let connected = self.connect_copy(id, &terms);
                    connected.inspect_err(|_| _ = self.discard_qp(id)).ok().map(|()| qpn)
                });
                let _ = self.core.ask_xrc(Request::StandsIn { domain, target, stand_in });
            }
            Notice::Dismiss { device, stand_in } => {
                let id = self.core.qpns.get(&(device, stand_in)).copied();
                if let Some(id) = id.filter(|&id| self.qps[id].binding.cookie == STAND_IN) {
                    let _ = self.discard_qp(id);
                }
            }
            Notice::Retry => self.serve_urgent(),
        }
    }

    /// Stand-ins must not keep a domain open once it has no queue for them to serve.
    pub(super) fn dismiss_stand_ins(&mut self, xrcd: Id<Xrcd>) -> Result<()> {
        let own = |qp: &Qp| qp.binding.cookie == STAND_IN && qp.binding.xrcd == Some(xrcd);
        self.qps.select(own).into_iter().try_for_each(|id| self.discard_qp(id))
    }

    /// A queue pair with a number of its own, whose completions bear the target's.
    fn copy_target(&mut self, xrcd: Id<Xrcd>, target: Qpn) -> Result<(Id<Qp>, Qpn)> {
        let (id, qpn, _) = self.create_qp(QpInit {
            kind: QpType::XrcTarget,
            pd: None,
            xrcd: Some(xrcd),
            send_cq: None,
            recv_cq: None,
            srq: None,
            capacity: Capacity::default(),
            signal_all: false,
            cookie: STAND_IN,
        })?;
        let qp = &mut self.qps[id];
        let (sends, tuning) = (SendQueue::new(0, 0, 0), qp.machine.tuning());
        qp.machine = QueuePair::new(target, QpType::XrcTarget, sends, None, tuning);
        Ok((id, qpn))
    }

    fn connect_copy(&mut self, id: Id<Qp>, terms: &Terms) -> Result<()> {
        let init = AttrMask::PORT | AttrMask::PKEY_INDEX | AttrMask::ACCESS_FLAGS;
        let path = AttrMask::AV | AttrMask::PATH_MTU | AttrMask::DEST_QPN | AttrMask::RQ_PSN;
        let rtr = path | AttrMask::MAX_DEST_RD_ATOMIC | AttrMask::MIN_RNR_TIMER;
        for (state, mask) in [(QpState::Init, init), (QpState::Rtr, rtr)] {
            self.modify_qp(id, &QpAttr { state, ..attributes(terms) }, mask | AttrMask::STATE)?;
        }
        Ok(())
    }
}

fn terms(attr: &QpAttr) -> Terms {
    let AddressVector { global, lid, service_level, path_bits, static_rate, .. } =
        attr.path.address;
    let global =
        global.map(|GlobalRoute { gid, flow_label, source_index, hop_limit, traffic_class }| {
            cm::GlobalRoute { gid, source_index, flow_label, hop_limit, traffic_class }
        });
    let (port, source_path_bits, rate) = (attr.path.port, path_bits, static_rate);
    Terms {
        address: cm::AddressVector { port, lid, service_level, source_path_bits, rate, global },
        pkey_index: attr.path.pkey_index,
        access: attr.access.bits(),
        mtu: attr.mtu,
        initiator: attr.remote_qpn,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
    }
}

fn attributes(terms: &Terms) -> QpAttr {
    let cm::AddressVector { port, lid, service_level, source_path_bits, rate, global } =
        terms.address;
    let global =
        global.map(
            |cm::GlobalRoute { gid, source_index, flow_label, hop_limit, traffic_class }| {
                GlobalRoute { gid, flow_label, source_index, hop_limit, traffic_class }
            },
        );
    let (path_bits, static_rate) = (source_path_bits, rate);
    let address = AddressVector { global, lid, service_level, path_bits, static_rate, port };
    QpAttr {
        path: Path { address, pkey_index: terms.pkey_index, port, timeout: 0 },
        access: Access::from_bits_truncate(terms.access),
        mtu: terms.mtu,
        remote_qpn: terms.initiator,
        max_dest_rd_atomic: terms.max_dest_rd_atomic,
        min_rnr_timer: terms.min_rnr_timer,
        ..QpAttr::default()
    }
}
