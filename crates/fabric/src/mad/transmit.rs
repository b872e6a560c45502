//! Carrying one MAD across the fabric.

use verbsim_ipc::adapter::Link;
use verbsim_wire::mad::{Class, GSI_QKEY, Mad};
use verbsim_wire::{Lid, Qpn};

use super::directed::{self, Step};
use super::{Address, Arrival, LossFilter, Sent};
use crate::path::Heading;
use crate::topology::PortId;
use crate::{Event, Fabric};

/// What the data counters count of a MAD: LRH, BTH, DETH, the MAD itself and the ICRC.
pub(super) const COUNTED_BYTES: u64 = 8 + 12 + 8 + Mad::SIZE as u64 + 4;

impl Fabric {
    /// Sends a packet from a program's UD queue pair to QP 1 of some port. Whatever is sent back
    /// comes as an [`Event::Datagram`]. A payload that is not a whole MAD is dropped.
    pub fn send_datagram(
        &mut self,
        port: PortId,
        qpn: Qpn,
        to: Address,
        payload: &[u8],
        now: std::time::Instant,
    ) {
        self.now = now;
        let mad = payload.get(..Mad::SIZE).and_then(Mad::from_bytes);
        if let Some(mad) = mad.filter(|mad| !mad.class().is_subnet()) {
            self.carry_all(Sent { port, qpn, to, mad });
        }
    }

    /// Installs a function that sees each MAD as it is sent, and loses it by returning true.
    pub fn set_mad_loss(&mut self, filter: Option<LossFilter>) {
        self.mad.loss = filter;
    }

    /// Sends a MAD once, from the queue pair to which its class belongs.
    pub(crate) fn transmit(&mut self, port: PortId, to: Address, mad: Mad) {
        let qpn = if mad.class().is_subnet() { Qpn::SMI } else { Qpn::GSI };
        self.carry_all(Sent { port, qpn, to, mad });
    }

    fn carry_all(&mut self, packet: Sent) {
        self.mad.outbound.push_back(packet);
        if std::mem::replace(&mut self.mad.carrying, true) {
            return;
        }
        while let Some(packet) = self.mad.outbound.pop_front() {
            if self.mad.loss.as_mut().is_some_and(|is_lost| is_lost(packet.port, &packet.mad)) {
                continue;
            }
            let Some(packet) = self.tap(packet) else { continue };
            match packet.mad.class() {
                Class::SUBNET_DIRECTED => self.carry_directed(packet),
                Class::SUBNET => self.carry_smp(packet),
                _ => self.carry_gmp(packet),
            };
        }
        self.mad.carrying = false;
    }

    fn carry_smp(&mut self, Sent { port, to, mad, .. }: Sent) -> Option<()> {
        let entry = self.travel(port, Heading::to(to.lid), true)?;
        let from = Address::smi(self.source_lid(port, to.path_bits));
        self.deliver(Arrival { entry, from, mad });
        Some(())
    }

    fn carry_gmp(&mut self, Sent { port, qpn, to, mad }: Sent) -> Option<()> {
        let entry = self.travel(port, to.heading(), false)?;
        let end = self.end_port(entry);
        let gid_index = to.gid.and_then(|gid| self.gid_index(end, gid)).unwrap_or(0);
        // Both addresses of an IP packet are of one family, which sits at one index of each table.
        let source_index = if self.link == Link::Ib { to.gid_index.into() } else { gid_index };
        let receiver = self.port(end);
        let from = Address {
            lid: self.source_lid(port, to.path_bits),
            gid: to.gid.and_then(|_| self.gid(port, source_index)),
            qpn,
            pkey: receiver.pkey_index(to.pkey).map_or(to.pkey, |index| receiver.pkeys()[index]),
            path_bits: (to.lid.0 & ((1 << receiver.info.lmc) - 1)) as u8,
            gid_index: gid_index as u8,
            ..to
        };
        match to.qpn {
            Qpn::SMI => {}
            // A Q_Key with its top bit set stands for the sending queue pair's own.
            Qpn::GSI if to.qkey == GSI_QKEY || (qpn == Qpn::GSI && to.qkey >> 31 == 1) => {
                self.deliver(Arrival { entry, from, mad });
            }
            Qpn::GSI => self.count_qkey_violation(end),
            qpn => {
                let payload = mad.into_bytes();
                self.events.push_back(Event::Datagram { port: end, qpn, from, payload });
            }
        }
        Some(())
    }

    /// A directed route, with a LID-routed part before it, after it, or both (section 14.2.2).
    fn carry_directed(&mut self, Sent { port, to, mut mad, .. }: Sent) -> Option<()> {
        let (mut entry, mut from) = (port, Lid::PERMISSIVE);
        if !directed::starts_directed(&mad) {
            entry = self.travel(port, Heading::to(to.lid), true)?;
            from = self.source_lid(port, to.path_bits);
        }
        loop {
            match directed::step(&mut mad, entry.port, self.is_switch(entry.node))? {
                Step::Arrived => break,
                Step::Exit(port) => {
                    let exit = Some(PortId { port, ..entry }).filter(|&it| self.has_port(it))?;
                    entry = self.cross(exit, Heading::to(Lid::PERMISSIVE), true).ok()?;
                    self.count_link([exit, entry], false, 1, COUNTED_BYTES);
                    from = Lid::PERMISSIVE;
                }
                Step::Lid(lid) => {
                    let switch = self.end_port(entry);
                    from = self.source_lid(switch, 0);
                    entry = self.travel(switch, Heading::to(lid), true)?;
                    break;
                }
            }
        }
        self.deliver(Arrival { entry, from: Address::smi(from), mad });
        Some(())
    }

    /// Routes a MAD by its address, counts it, and returns the port by which it arrives.
    pub(super) fn travel(
        &mut self,
        from: PortId,
        heading: Heading,
        is_smp: bool,
    ) -> Option<PortId> {
        let mut exits = Vec::new();
        let outcome = self.walk(from, heading, is_smp, &mut exits);
        for exit in exits {
            self.count_link([exit, self.peer(exit)?], false, 1, COUNTED_BYTES);
        }
        outcome.inspect_err(|&dropped| self.count_drop(dropped)).ok()
    }

    /// The LID that a port sends from. Path bits beyond its LMC are ignored.
    pub fn source_lid(&self, port: PortId, path_bits: u8) -> Lid {
        let info = &self.port(port).info;
        Lid(info.lid.0 | u16::from(path_bits) & ((1 << info.lmc) - 1))
    }
}
