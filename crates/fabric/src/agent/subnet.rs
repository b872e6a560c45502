//! The subnet management agent (section 14.2).

use std::time::Duration;

use verbsim_wire::Lid;
use verbsim_wire::mad::smp::{DATA_SIZE, SwitchInfo, attribute};
use verbsim_wire::mad::{Method, Status};

use super::fill;
use crate::Fabric;
use crate::mad::Arrival;
use crate::topology::PortId;

/// A Get or a Set. Each attribute's handler leaves the present value in `data`.
pub(super) struct Access<'a> {
    pub entry: PortId,
    pub modifier: u32,
    pub is_set: bool,
    /// Whether the requester may see the M_Key.
    pub shows_key: bool,
    pub data: &'a mut [u8],
}

pub(super) type Outcome = Result<(), Status>;

impl Fabric {
    /// `None` if the M_Key is wrong, which gets no response.
    pub(super) fn serve_subnet(&mut self, request: &mut Arrival) -> Option<Status> {
        let shows_key = self.check_mkey(request)?;
        let (id, modifier) = (request.mad.attribute(), request.mad.modifier());
        let is_set = request.mad.method() == Method::SET;
        let data = &mut request.mad.data_mut()[..DATA_SIZE];
        let access = Access { entry: request.entry, modifier, is_set, shows_key, data };
        let node = self.topology.node(access.entry.node);
        let outcome = match id {
            attribute::NODE_DESCRIPTION if !is_set => {
                fill(access.data, node.description.as_bytes());
                Ok(())
            }
            attribute::NODE_INFO if !is_set => {
                fill(access.data, &self.node_info(access.entry).to_bytes());
                Ok(())
            }
            attribute::SWITCH_INFO => self.access_switch_info(access),
            attribute::GUID_INFO => self.access_guids(access),
            attribute::PORT_INFO => self.access_port_info(access),
            attribute::PKEY_TABLE => self.access_pkeys(access),
            attribute::SL_TO_VL => self.access_sl_to_vl(access),
            attribute::VL_ARBITRATION => self.access_arbitration(access),
            attribute::LINEAR_FORWARDING => self.access_linear_table(access),
            attribute::MULTICAST_FORWARDING => self.access_multicast_table(access),
            attribute::LED_INFO => self.access_led(access),
            attribute::VENDOR_PORT_INFO => self.access_vendor_port_info(access),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        };
        Some(outcome.err().unwrap_or(Status::OK))
    }

    /// Section 14.2.4. `None` refuses the request; otherwise, whether it may read the key.
    pub(super) fn check_mkey(&mut self, request: &Arrival) -> Option<bool> {
        let (end, now) = (self.end_port(request.entry), self.now);
        let port = self.port_mut(end);
        let lease_ends = port.extra.as_mut().and_then(|extra| extra.mkey_lease_ends.take());
        let lease_ends = lease_ends.filter(|&ends| {
            if ends <= now {
                port.info.mkey_protection = 0;
            }
            ends > now
        });
        if port.info.mkey == 0 || port.info.mkey == request.mad.key() {
            return Some(true);
        }
        port.extra().mkey_lease_ends = lease_ends;
        if request.mad.method() == Method::GET && port.info.mkey_protection < 2 {
            return Some(port.info.mkey_protection == 0);
        }
        port.info.mkey_violations = port.info.mkey_violations.saturating_add(1);
        let lease = Duration::from_secs(port.info.mkey_lease.into());
        port.extra().mkey_lease_ends = lease_ends.or((!lease.is_zero()).then(|| now + lease));
        self.raise_mkey_trap(request);
        None
    }

    /// The port that a modifier names. An adapter takes 0 for the one that the SMP came by.
    pub(super) fn named_port(&self, entry: PortId, number: u32) -> Result<PortId, Status> {
        let port = u8::try_from(number).map_err(|_| Status::INVALID_FIELD)?;
        match (PortId { port, ..entry }) {
            _ if port == 0 && !self.is_switch(entry.node) => Ok(entry),
            id if self.has_port(id) => Ok(id),
            _ => Err(Status::INVALID_FIELD),
        }
    }

    fn access_switch_info(&mut self, access: Access) -> Outcome {
        let switch = self.switch_mut(access.entry.node).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        let (wanted, before) = (SwitchInfo::decode(access.data), switch.info);
        let is_valid = wanted.linear_top <= Lid::LAST_UNICAST
            && (wanted.multicast_top.0 == 0 || wanted.multicast_top >= Lid::LAST_UNICAST);
        if access.is_set && is_valid {
            switch.info = SwitchInfo {
                linear_top: wanted.linear_top,
                multicast_top: wanted.multicast_top,
                default_port: wanted.default_port,
                default_multicast_primary: wanted.default_multicast_primary,
                default_multicast_other: wanted.default_multicast_other,
                life_time: wanted.life_time,
                // Writing a one clears it.
                port_state_change: before.port_state_change && !wanted.port_state_change,
                ..before
            };
        }
        let after = switch.info;
        fill(access.data, &after.to_bytes());
        self.routes_changed |=
            (before.linear_top, before.multicast_top) != (after.linear_top, after.multicast_top);
        if access.is_set && !is_valid { Err(Status::INVALID_FIELD) } else { Ok(()) }
    }

    fn access_led(&mut self, access: Access) -> Outcome {
        let port = self.port_mut(self.end_port(access.entry));
        if access.is_set {
            port.extra().led = access.data[0] & 0x80 != 0;
        }
        fill(access.data, &[u8::from(port.extra.as_ref().is_some_and(|it| it.led)) << 7]);
        Ok(())
    }
}
