//! Numbering verbs objects, and holding a device's processes to its limits together.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use verbsim_ipc::adapter::Limits;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_ipc::route::ProcessId;
use verbsim_wire::{QpType, Qpn};

use super::process::QueuePair;
use crate::Server;

/// The objects of one kind on one device.
#[derive(Default)]
pub(super) struct Inventory {
    /// How many there are, or for device memory how many bytes.
    used: u64,
    numbers: FxHashSet<u32>,
    last: u32,
}

impl Inventory {
    fn next_number(&mut self) -> Number {
        loop {
            self.last = self.last.wrapping_add(1);
            if self.last != 0 && self.numbers.insert(self.last) {
                return Number(self.last);
            }
        }
    }
}

/// The limit on a kind, and its name in `ibv_query_device`.
fn limit(limits: &Limits, kind: Kind) -> (u64, &'static str) {
    match kind {
        Kind::Context => (u32::MAX.into(), "the number of contexts"),
        Kind::Pd => (limits.max_pd.into(), "max_pd"),
        Kind::Cq => (limits.max_cq.into(), "max_cq"),
        Kind::Mr => (limits.max_mr.into(), "max_mr"),
        Kind::Mw => (limits.max_mw.into(), "max_mw"),
        Kind::Srq => (limits.max_srq.into(), "max_srq"),
        Kind::Qp => (limits.max_qp.into(), "max_qp"),
        Kind::Ah => (limits.max_ah.into(), "max_ah"),
        Kind::DeviceMemory => (limits.device_memory, "max_dm_size"),
    }
}

fn weight(resource: &Resource) -> u64 {
    if let Resource::DeviceMemory { length } = resource { *length } else { 1 }
}

fn unknown(kind: Kind, number: Number) -> Refusal {
    Refusal::new(Errno::INVAL, format!("this process has no {kind:?} number {}", number.0))
}

impl Server {
    pub(super) fn create_object(
        &mut self,
        id: ProcessId,
        device: u8,
        resource: Resource,
    ) -> Result<Number, Refusal> {
        let verbs = &mut self.verbs;
        let process = verbs.processes.get_mut(&id).ok_or_else(super::not_attached)?;
        let (node, kind) = (process.caller.node, resource.kind());
        let Some(info) = self.nodes.devices(node).get(usize::from(device)) else {
            return Err(Refusal::new(Errno::NODEV, format!("the node has no device {device}")));
        };
        let (limit, name) = limit(&info.limits, kind);
        let inventory = verbs.inventories.entry((node, device, kind)).or_default();
        if limit == 0 {
            let cause = format!("{} does not have this feature: {name} is 0", info.name);
            return Err(Refusal::new(Errno::OPNOTSUPP, cause));
        }
        if weight(&resource) > limit - inventory.used {
            let (device, used) = (&info.name, inventory.used);
            let cause =
                format!("{name} is {limit} on {device}, and the node's processes use {used}");
            return Err(Refusal::new(Errno::NOMEM, cause));
        }
        let blocks = process.blocks().len();
        let number = if let Resource::Qp { slot, .. } = resource {
            let full = || Refusal::new(Errno::NOMEM, "the node has no queue pair numbers left");
            let qpn =
                process.pool.next(&mut verbs.blocks, (node, id), &process.qps).ok_or_else(full)?;
            process.qps.insert(qpn, QueuePair { device, slot, sought: false });
            if verbs.missed.remove(&node) {
                verbs.board.advance();
            }
            Number(qpn.0)
        } else {
            inventory.next_number()
        };
        inventory.used += weight(&resource);
        process.resources.insert((device, kind, number), resource);
        if process.blocks().len() != blocks {
            self.steer_for(id, node);
        }
        Ok(number)
    }

    pub(super) fn update_object(
        &mut self,
        id: ProcessId,
        device: u8,
        number: Number,
        resource: Resource,
    ) -> Result<(), Refusal> {
        let process = self.verbs.processes.get_mut(&id).ok_or_else(super::not_attached)?;
        match process.resources.entry((device, resource.kind(), number)) {
            Entry::Occupied(mut old) if weight(old.get()) == weight(&resource) => {
                old.insert(resource);
                Ok(())
            }
            _ => Err(unknown(resource.kind(), number)),
        }
    }

    pub(super) fn destroy_object(
        &mut self,
        id: ProcessId,
        key @ (device, kind, number): (u8, Kind, Number),
    ) -> Result<(), Refusal> {
        let process = self.verbs.processes.get_mut(&id).ok_or_else(super::not_attached)?;
        let resource = process.resources.remove(&key).ok_or_else(|| unknown(kind, number))?;
        let node = process.caller.node;
        if let Some(inventory) = self.verbs.inventories.get_mut(&(node, device, kind)) {
            inventory.used -= weight(&resource);
            inventory.numbers.remove(&number.0);
        }
        if kind == Kind::Qp {
            let qpn = Qpn(number.0);
            if process.qps.remove(&qpn).is_some_and(|qp| qp.sought) {
                self.verbs.board.advance();
            }
            self.leave_all_groups(id, qpn);
        }
        match resource {
            Resource::Srq { cq: Some(_), .. } => self.xrc_srq_destroyed(node, device, number),
            Resource::Qp { kind: QpType::XrcTarget, .. } => {
                self.xrc_target_destroyed(id, Qpn(number.0));
            }
            _ => {}
        }
        Ok(())
    }
}
