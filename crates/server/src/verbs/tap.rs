//! `--tap`: frames that come in to the Ethernet switch from a TAP device.

use std::time::Instant;

use rustix::io::Errno;
use verbsim_ether::{Egress, Key, Layout, Mac, fits_mtu};
use verbsim_fabric::Path;
use verbsim_ipc::adapter::Link;
use verbsim_ipc::ether::{Sink, SwitchPort};
use verbsim_ipc::hosts::ETHERNET_MTU;
use verbsim_ipc::message::Notice;
use verbsim_wire::pcapng::Medium;

use crate::reactor::Interest;
use crate::{Server, StartError};

/// A process that is this many bytes behind gets no more frames from the TAP device.
const TAP_BACKLOG: usize = 4 << 20;
/// The frames read from the TAP device before other work gets a turn.
const TAP_BURST: usize = 64;

impl Server {
    /// Joins the switch to the device that `--tap` names, if it names one.
    pub(crate) fn attach_tap(&mut self) -> Result<(), StartError> {
        let Some(name) = self.options.tap.clone() else { return Ok(()) };
        let refuse = |cause: String| StartError::Tap { name: name.clone(), cause };
        if self.options.link() != Link::Roce {
            return Err(refuse("only a fabric with --link roce has an Ethernet switch".into()));
        }
        let tap = verbsim_shm::socket::open_tap(&name).map_err(|error| {
            refuse(match Errno::from_io_error(&error) {
                Some(Errno::NODEV) => "there is no such interface".into(),
                Some(Errno::INVAL) => "it is not a TAP device with one queue".into(),
                Some(Errno::BUSY) => "another program is attached to it".into(),
                Some(Errno::PERM) => "it belongs to another user".into(),
                _ => format!("/dev/net/tun: {error}"),
            })
        })?;
        self.reactor.watch(&tap, Interest::READABLE, Self::read_tap, 0)?;
        self.verbs.ether.tap = Some(tap);
        Ok(())
    }

    fn read_tap(&mut self, _: u64) {
        let mut buffer = [0; 2 * ETHERNET_MTU as usize];
        for _ in 0..TAP_BURST {
            let Some(tap) = &self.verbs.ether.tap else { return };
            let Ok(length) = rustix::io::read(tap, &mut buffer) else { return };
            if let Some(capture) = &mut self.capture {
                capture.record(Medium::Ethernet, &[&buffer[..length]]);
            }
            self.switch_from_tap(&buffer[..length]);
        }
        self.reactor.at(Instant::now(), Self::read_tap, 0);
    }

    fn switch_from_tap(&mut self, frame: &[u8]) {
        let layout = Layout::of(frame);
        let macs = Mac::of(frame).filter(|_| fits_mtu(frame.len(), &layout, ETHERNET_MTU));
        let Some((destination, source)) = macs else { return };
        self.learn(source, SwitchPort::Tap);
        let (key, egress) = (Key::of(frame, &layout), self.verbs.ether.switch.egress(destination));
        let mut sinks: Vec<Sink> = Vec::new();
        for (&port, (id, steering)) in &self.verbs.ether.ports {
            if [Egress::Flood, Egress::Port(port)].contains(&egress) && self.is_active(*id) {
                sinks.extend(steering.steer(&key));
                let (exits, multicast) =
                    (Vec::from_iter(self.fabric.peer(*id)), destination.is_multicast());
                let cable = Path { source: *id, destination: *id, exits, multicast };
                self.fabric.count(&cable, 1, frame.len() as u64);
            }
        }
        for Sink { process, rule, .. } in sinks {
            let notices = self.verbs.process(process).map(|process| process.notices);
            if notices.is_some_and(|notices| self.backlog(notices) < TAP_BACKLOG) {
                self.notify(process, &Notice::Frame(rule, frame.into()), &[]);
            }
        }
    }
}
