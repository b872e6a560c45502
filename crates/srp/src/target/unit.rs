//! The I/O unit: controllers in slots, their services, and the agent that describes them.

use std::collections::BTreeMap;

use verbsim_ipc::srp::{IO_CLASS, OLD_IO_CLASS};
use verbsim_wire::Guid;
use verbsim_wire::mad::dm::{
    self, ControllerProfile, ENTRIES_PER_MAD, EntryRange, IoUnitInfo, ServiceEntry, attribute, slot,
};
use verbsim_wire::mad::general::{CLASS_PORT_INFO, ClassPortInfo};
use verbsim_wire::mad::{Mad, Method, Status, copy_prefix};

use super::config::TargetConfig;
use super::disk::MAX_TRANSFER;
use super::{CREDITS, MAX_COMMAND};
use crate::SERVICE_PREFIX;
use crate::iu::port_identifier;

const IO_SUBCLASS: u16 = 0x609e;
const PROTOCOL: u16 = 0x0108;
/// Sends in both directions, and RDMA reads and writes by the controller.
const OPERATIONS: u8 = 0b0010_1011;
/// 4.096 µs times two to this power: about a second.
const RESPONSE_TIME: u8 = 18;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("target {0}: the I/O class is 0100 or ff00, not {1:04x}")]
    Class(usize, u64),
    #[error("target {0}: slots are numbered from 1 to 255")]
    NoSlot(usize),
    #[error("target {0}: slot {1} already holds a controller with another ioc-guid")]
    SlotTaken(usize, u8),
    #[error(
        "target {0}: its io-class or slot differs from that of an earlier one with its ioc-guid"
    )]
    Inconsistent(usize),
    #[error("target {0}: an earlier one has the same id-ext and ioc-guid")]
    Duplicate(usize),
    #[error("target {0}: a controller has at most 255 targets")]
    TooManyServices(usize),
}

struct Controller {
    guid: Guid,
    io_class: u16,
    /// The id extension of each service.
    services: Vec<u64>,
}

pub struct Service {
    pub id_ext: u64,
    pub ioc_guid: Guid,
    pub io_class: u16,
}

impl Service {
    pub fn port_identifier(&self) -> [u8; 16] {
        port_identifier(self.io_class, self.id_ext, self.ioc_guid)
    }
}

pub struct IoUnit {
    controllers: BTreeMap<u8, Controller>,
    /// In the order of the configuration.
    pub services: Vec<Service>,
    /// All targets listen on one service id. A login's port identifier chooses among them.
    pub service_id: u64,
    vendor_id: u32,
    change_id: u16,
}

impl IoUnit {
    /// `node` is the adapter's GUID, the default for identifiers.
    pub fn new(
        targets: &[TargetConfig],
        node: Guid,
        vendor_id: u32,
        change_id: u16,
    ) -> Result<Self, UnitError> {
        let (controllers, services) = Default::default();
        let mut unit = Self { controllers, services, service_id: node.0, vendor_id, change_id };
        for (target, number) in targets.iter().zip(1..) {
            let guid = target.ioc_guid.map_or(node, Guid);
            let io_class = match target.io_class.unwrap_or(IO_CLASS.into()) {
                class if class == u64::from(IO_CLASS) || class == u64::from(OLD_IO_CLASS) => {
                    class as u16
                }
                class => return Err(UnitError::Class(number, class)),
            };
            let known = unit.controllers.iter().find(|(_, it)| it.guid == guid).map(|(at, _)| *at);
            let is_free = |slot: &u8| {
                !unit.controllers.contains_key(slot)
                    && targets.iter().all(|t| t.slot != Some(*slot))
            };
            let slot = known.or(target.slot).or_else(|| (1..=u8::MAX).find(is_free));
            let slot = slot.filter(|slot| *slot != 0).ok_or(UnitError::NoSlot(number))?;
            let new = Controller { guid, io_class, services: Vec::new() };
            let controller = unit.controllers.entry(slot).or_insert(new);
            let id_ext =
                target.id_ext.unwrap_or(guid.0.wrapping_add(controller.services.len() as u64));
            if controller.guid != guid {
                return Err(UnitError::SlotTaken(number, slot));
            } else if target.io_class.is_some() && controller.io_class != io_class
                || target.slot.is_some_and(|wanted| wanted != slot)
            {
                return Err(UnitError::Inconsistent(number));
            } else if controller.services.contains(&id_ext) {
                return Err(UnitError::Duplicate(number));
            } else if controller.services.len() == usize::from(u8::MAX) {
                return Err(UnitError::TooManyServices(number));
            }
            controller.services.push(id_ext);
            unit.services.push(Service { id_ext, ioc_guid: guid, io_class: controller.io_class });
        }
        Ok(unit)
    }

    /// The response to a device-management request, if its method has one.
    pub fn answer(&self, mut request: Mad) -> Option<Mad> {
        let result = match request.method() {
            Method::GET | Method::SET if request.class_version() != dm::VERSION => {
                Err(Status::BAD_VERSION)
            }
            Method::GET => self.get(request.attribute(), request.modifier()),
            Method::SET => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => return None,
        };
        request.resize(Mad::SIZE);
        request.data_mut().fill(0);
        Some(match result {
            Ok(data) => request.into_response(Status::OK).with_data(&data),
            Err(status) => request.into_response(status),
        })
    }

    fn get(&self, attribute: u16, modifier: u32) -> Result<Vec<u8>, Status> {
        match attribute {
            CLASS_PORT_INFO => {
                let mut info = ClassPortInfo::default();
                (info.base_version, info.class_version) = (1, dm::VERSION);
                info.response_time = RESPONSE_TIME;
                Ok(info.to_bytes().into())
            }
            attribute::IO_UNIT_INFO => Ok(self.info().to_bytes().into()),
            attribute::CONTROLLER_PROFILE => {
                Ok(self.profile(self.controller(modifier)?).to_bytes().into())
            }
            attribute::SERVICE_ENTRIES => {
                let range = EntryRange::decode(&modifier.to_be_bytes());
                let services = &self.controller(range.slot.into())?.services;
                let wanted = services.get(range.first.into()..=range.last.into());
                let wanted = wanted.filter(|it| (1..=ENTRIES_PER_MAD).contains(&it.len()));
                let entries = wanted.ok_or(Status::INVALID_FIELD)?.iter().flat_map(|id_ext| {
                    let mut entry = ServiceEntry { id: self.service_id, ..<_>::default() };
                    copy_prefix(
                        &mut entry.name,
                        format!("{SERVICE_PREFIX}{id_ext:016x}").as_bytes(),
                    );
                    entry.to_bytes()
                });
                Ok(entries.collect())
            }
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn slots(&self) -> u8 {
        self.controllers.last_key_value().map_or(0, |(slot, _)| *slot)
    }

    fn controller(&self, slot: u32) -> Result<&Controller, Status> {
        let slot = u8::try_from(slot).ok().filter(|slot| (1..=self.slots()).contains(slot));
        self.controllers.get(&slot.ok_or(Status::INVALID_FIELD)?).ok_or(dm::status::NO_CONTROLLER)
    }

    fn info(&self) -> IoUnitInfo {
        let nibbles = [slot::ABSENT * 0x11; 128];
        let mut info = IoUnitInfo { change_id: self.change_id, slots: self.slots(), nibbles };
        for number in 1..=info.slots {
            let is_present = self.controllers.contains_key(&number);
            info.set_slot(number, if is_present { slot::PRESENT } else { slot::EMPTY });
        }
        info
    }

    fn profile(&self, controller: &Controller) -> ControllerProfile {
        let mut profile = ControllerProfile {
            guid: controller.guid,
            vendor_id: self.vendor_id,
            subsystem_vendor_id: self.vendor_id,
            io_class: controller.io_class,
            io_subclass: IO_SUBCLASS,
            protocol: PROTOCOL,
            protocol_version: 1,
            send_depth: CREDITS as u16,
            read_depth: super::READ_DEPTH,
            send_size: MAX_COMMAND as u32,
            rdma_size: MAX_TRANSFER as u32,
            operations: OPERATIONS,
            services: controller.services.len() as u8,
            ..ControllerProfile::default()
        };
        copy_prefix(&mut profile.name, b"verbsim SRP target");
        profile
    }
}

#[cfg(test)]
mod tests {
    use verbsim_wire::mad::Class;

    use super::*;

    fn target(ioc_guid: u64, slot: Option<u8>) -> TargetConfig {
        TargetConfig { ioc_guid: Some(ioc_guid), slot, ..TargetConfig::default() }
    }

    fn unit(targets: &[TargetConfig]) -> Result<IoUnit, UnitError> {
        IoUnit::new(targets, Guid(0x50), 0, 9)
    }

    #[test]
    fn slots_are_present_empty_or_absent() {
        let unit = unit(&[target(1, Some(3)), target(2, None)]).unwrap();
        assert_eq!(
            unit.get(attribute::IO_UNIT_INFO, 0).unwrap()[..7],
            [0, 9, 3, 0, 0x10, 0x1f, 0xff]
        );
        let profile = |slot| unit.get(attribute::CONTROLLER_PROFILE, slot).map(|bytes| bytes[7]);
        let (empty, invalid) = (Err(dm::status::NO_CONTROLLER), Err(Status::INVALID_FIELD));
        assert_eq!([0, 1, 2, 3, 4].map(profile), [invalid, Ok(2), empty, Ok(1), invalid]);
    }

    #[test]
    fn services_come_four_to_a_mad() {
        let unit = unit(&vec![target(0xa0, None); 6]).unwrap();
        let entries = unit.get(attribute::SERVICE_ENTRIES, 0x1_0504).unwrap();
        assert_eq!((entries.len(), &entries[48..73]), (96, &b"SRP.T10:00000000000000a5\0"[..]));
        for range in [0x1_0400, 0x1_0604, 0x1_0001, 0x1_0003] {
            assert_eq!(unit.get(attribute::SERVICE_ENTRIES, range), Err(Status::INVALID_FIELD));
        }
    }

    #[test]
    fn other_requests_get_the_standard_status() {
        let unit = unit(&[target(1, None)]).unwrap();
        let status = |version, method, attribute| {
            unit.answer(Mad::new(Class::DEVICE, version, method, attribute)).map(|mad| mad.status())
        };
        assert_eq!(status(1, Method::GET, CLASS_PORT_INFO), Some(Status::OK));
        assert_eq!(status(2, Method::GET, CLASS_PORT_INFO), Some(Status::BAD_VERSION));
        assert_eq!(status(1, Method::GET, 0x20), Some(Status::UNSUPPORTED_ATTRIBUTE));
        assert_eq!(status(1, Method::GET_RESP, CLASS_PORT_INFO), None);
    }

    #[test]
    fn contradictions_are_refused() {
        let error = |targets: &[TargetConfig]| unit(targets).err().unwrap();
        let fixed = TargetConfig { id_ext: Some(7), ..target(1, None) };
        assert_eq!(error(&[fixed.clone(), fixed]), UnitError::Duplicate(2));
        assert_eq!(error(&[target(1, Some(2)), target(2, Some(2))]), UnitError::SlotTaken(2, 2));
        assert_eq!(error(&[target(1, Some(2)), target(1, Some(3))]), UnitError::Inconsistent(2));
        assert_eq!(error(&vec![target(1, None); 256]), UnitError::TooManyServices(256));
    }
}
