//! Losing management datagrams.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use verbsim_fabric::mad::LossFilter;
use verbsim_fabric::topology::{NodeId, PortId};
use verbsim_fault::{Effect, Subject, Trigger};

use crate::Server;

struct Loss {
    trigger: Trigger,
    /// The adapters whose MADs it may lose. `None` is every adapter and switch.
    senders: Option<Vec<NodeId>>,
}

/// By the fault's id. It is shared with the filter that the fabric's MAD layer calls.
#[derive(Clone, Default)]
pub(super) struct MadLoss(Rc<RefCell<BTreeMap<u32, Loss>>>);

impl MadLoss {
    /// How many MADs a fault has matched and struck.
    pub fn counts(&self, id: u32) -> Option<(u64, u64)> {
        self.0.borrow().get(&id).map(|loss| loss.trigger.counts())
    }

    fn loses(&self, from: PortId) -> bool {
        let stream = u64::from(from.node.0) << 8 | u64::from(from.port);
        let (subject, now) = (Subject { stream, ..Subject::default() }, Instant::now());
        let mut lost = false;
        for Loss { trigger, senders } in self.0.borrow_mut().values_mut() {
            if senders.as_ref().is_none_or(|senders| senders.contains(&from.node)) {
                lost |= trigger.strikes(subject, now);
            }
        }
        lost
    }
}

impl Server {
    /// Makes the MAD layer's filter agree with the list of faults.
    pub(super) fn install_mad_loss(&mut self) {
        let (faults, hosts) = (&self.faults, &self.fabric.topology().hosts);
        let mut losses = faults.mads.0.borrow_mut();
        losses.retain(|id, _| faults.entries.contains_key(id));
        for (&id, entry) in faults.entries.iter().filter(|it| it.1.fault.effect == Effect::MadDrop)
        {
            losses.entry(id).or_insert_with(|| Loss {
                trigger: Trigger::new(entry.fault.clone(), faults.seed_for(id, 0), entry.added),
                senders: entry.node.map(|node| hosts[node].adapters.clone()),
            });
        }
        let shared = faults.mads.clone();
        let filter: LossFilter = Box::new(move |from, _| shared.loses(from));
        self.fabric.set_mad_loss((!losses.is_empty()).then_some(filter));
    }
}
