//! The baseboard management agent (section 16.2). There is no chassis behind it to command.

use verbsim_wire::mad::general::{CLASS_PORT_INFO, ClassPortInfo};
use verbsim_wire::mad::{Class, Status};

use super::fill;
use crate::Fabric;
use crate::mad::Arrival;

const KEY_INFO: u16 = 0x0010;
/// The modifier's bit that makes a Send the answer to another.
const RESPONSE: u32 = 1;

impl Fabric {
    pub(super) fn serve_baseboard(
        &mut self,
        Arrival { entry, mad, .. }: &mut Arrival,
    ) -> Option<Status> {
        let guard = self.agents.keys.entry((self.end_port(*entry), Class::BASEBOARD)).or_default();
        if !guard.admits(mad, self.now) {
            return None;
        }
        match mad.attribute() {
            CLASS_PORT_INFO => {
                let info = ClassPortInfo {
                    base_version: 1,
                    class_version: 1,
                    response_time: 16,
                    ..ClassPortInfo::default()
                };
                fill(mad.data_mut(), &info.to_bytes());
            }
            KEY_INFO => guard.access(mad),
            _ => return Some(Status::UNSUPPORTED_ATTRIBUTE),
        }
        Some(Status::OK)
    }

    pub(super) fn refuse_baseboard_send(&mut self, Arrival { entry, from, mut mad }: Arrival) {
        mad.set_modifier(mad.modifier() | RESPONSE);
        mad.set_status(Status::UNSUPPORTED_ATTRIBUTE);
        self.transmit(self.end_port(entry), from, mad);
    }
}
