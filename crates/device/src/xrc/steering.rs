//! The initiator's side: each request goes to the process that owns its shared receive queue.
//!
//! A target and its stand-ins share one sequence of PSNs. The initiator turns from one to another
//! only with nothing outstanding, and writes the next PSN into the new one's record.

use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::FxHashMap;
use verbsim_ipc::resource::Number;
use verbsim_ipc::route::Destination;
use verbsim_ipc::xrc::{Reply, Request};
use verbsim_wire::{Psn, Qpn};

use crate::adapter::Adapter;

pub(crate) struct Steering {
    target: Qpn,
    /// The target or the stand-in to which packets go.
    pub taker: Qpn,
    /// The PSN at which `taker` took over, or `None` while it has yet to be told.
    since: Option<Psn>,
    /// By shared receive queue, for as long as `epoch` stands.
    takers: FxHashMap<u32, Qpn>,
    epoch: u64,
    /// The PSN at which each earlier taker stopped.
    stopped: FxHashMap<Qpn, Psn>,
}

impl Adapter<'_> {
    /// Whether the request for `srq` that starts at `psn` can go now.
    pub(crate) fn steer(&mut self, srq: u32, psn: Psn, idle: bool) -> bool {
        let connection = &mut self.binding.connection;
        let Some(destination) = connection.destination else { return true };
        let steering = connection.steering.get_or_insert_with(|| {
            let (target, takers, stopped) =
                (destination.qpn, FxHashMap::default(), FxHashMap::default());
            Box::new(Steering {
                target,
                taker: target,
                since: Some(psn),
                takers,
                epoch: 0,
                stopped,
            })
        });
        let epoch = self.core.epoch();
        if std::mem::replace(&mut steering.epoch, epoch) != epoch {
            steering.takers.clear();
        }
        let taker = match steering.takers.get(&srq) {
            Some(&taker) => taker,
            None => {
                let to = Destination { qpn: steering.target, ..destination };
                match self.core.ask_xrc(Request::Find(to, Number(srq))) {
                    Ok(Reply::Found(taker)) => *steering.takers.entry(srq).or_insert(taker),
                    Ok(_) => return self.come_back(),
                    Err(_) => return true,
                }
            }
        };
        if taker != steering.taker {
            if !idle {
                return false;
            }
            if steering.since.take().is_some_and(|since| since != psn) {
                steering.stopped.insert(steering.taker, psn);
            }
            steering.taker = taker;
            let mtu = connection.mtu;
            self.core.aim(self.binding, destination, mtu);
        }
        self.hand_over(psn)
    }

    fn hand_over(&mut self, psn: Psn) -> bool {
        let connection = &mut self.binding.connection;
        if connection.steering.as_ref().is_none_or(|steering| steering.since.is_some()) {
            return true;
        }
        let far = self.core.links.far_end(connection).map(|(_, record)| &record.live.rq_psn);
        let Some(steering) = &mut connection.steering else { return true };
        if let Some(expected) = far {
            // It acknowledges before it publishes, and its old PSN must not land on top of ours.
            let published = Psn::new(expected.load(Acquire));
            if steering.stopped.get(&steering.taker).is_some_and(|&end| published.is_before(end)) {
                self.core.helper.rouse();
                return self.come_back();
            }
            expected.store(psn.get(), Release);
        }
        steering.stopped.remove(&steering.taker);
        steering.since = Some(psn);
        true
    }

    /// Has the queue pair served again at the next poll or notice.
    fn come_back(&mut self) -> bool {
        self.binding.blocked = true;
        false
    }
}
