//! What the fabric tells a process unasked, and its going.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::{PortEvent, PortRef};
use verbsim_ipc::message::Notice;
use verbsim_ipc::route::ProcessId;
use verbsim_shm::Readable;
use verbsim_transport::Owed;
use verbsim_wire::QpState;

use crate::diagnosis::{Finding, Severity};
use crate::{Engine, EventKind, Subject};

/// A connection whose socket was lost must still be heard of, so that it can be ended.
fn open(frame: Frame) -> io::Result<(Notice, Vec<OwnedFd>)> {
    match frame.lost_fds.then(|| frame.decode()) {
        Some(Ok(stream @ Notice::Stream(_))) => Ok((stream, Vec::new())),
        _ => frame.open(),
    }
}

impl Engine {
    pub(crate) fn take_notices(&mut self) {
        while let Some(notices) = &mut self.core.notices {
            match notices.try_frame().and_then(|frame| frame.map(open).transpose()) {
                Ok(None) => break,
                Ok(Some((Notice::Peer(info), fds))) => drop(self.core.meet(info, fds)),
                Ok(Some((Notice::PeerGone(process), _))) => self.part_from(process),
                Ok(Some((Notice::Port(port, event), _))) => self.port_changed(port, event),
                Ok(Some((Notice::Receive(datagram), _))) => self.receive_datagram(datagram),
                Ok(Some((Notice::Frame(rule, frame), _))) => self.receive_from_tap(rule, &frame),
                Ok(Some((Notice::Stream(it), mut fds))) => self.take_stream(it, fds.pop()),
                Ok(Some((Notice::RemindPeer(stream), _))) => self.remind_peer(stream),
                Ok(Some((Notice::CloseStream(stream), _))) => self.close_stream(stream),
                Ok(Some((Notice::Xrc(notice), _))) => self.take_xrc_notice(notice),
                Ok(Some((Notice::FaultsChanged, _))) => self.follow_faults(),
                Ok(Some((Notice::FaultDue(id), _))) => self.fault_due(id),
                Ok(Some((Notice::DeviceFatal(device), _))) => self.inject_device_failure(device),
                Ok(Some((Notice::Explain { what, cause }, _))) => {
                    Finding::new(Severity::Error, what, cause).publish();
                }
                // This side asks for that peer again when it needs it, and then reports the cause.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {}
                Err(_) => self.lose_fabric(),
            }
        }
    }

    /// What the peer sent and executed before it ended still counts. The rest times out.
    fn part_from(&mut self, process: ProcessId) {
        let Some(peer) = self.core.links.index_of(process) else { return };
        self.drain();
        if self.inlets.iter().any(|inlet| inlet.peer == peer && inlet.inbound.is_ready()) {
            self.core.links.departing.push(process);
            return;
        }
        for qp in self.qps.values_mut() {
            qp.take_advice(&mut self.core);
            qp.binding.connection.leave(peer);
        }
        self.inlets.retain(|inlet| inlet.peer != peer);
        self.core.links.forget(peer);
    }

    /// Forgets the peers whose last packets were waiting for receives when they ended.
    pub(crate) fn finish_departures(&mut self) {
        for process in std::mem::take(&mut self.core.links.departing) {
            self.part_from(process);
        }
    }

    fn port_changed(&mut self, port: PortRef, event: PortEvent) {
        for qp in self.qps.values_mut().filter(|qp| qp.binding.port == port) {
            qp.rebind(&mut self.core);
        }
        let kind = match event {
            PortEvent::Active => EventKind::PortActive,
            PortEvent::Error => EventKind::PortError,
            PortEvent::LidChange => EventKind::LidChange,
            PortEvent::PkeyChange => EventKind::PkeyChange,
            PortEvent::GidChange => EventKind::GidChange,
            PortEvent::SmChange => EventKind::SmChange,
            PortEvent::ClientReregister => EventKind::ClientReregister,
        };
        for context in self.core.contexts.select(|context| context.device == port.device) {
            self.core.raise(context, kind, Subject::Port(port.port));
        }
    }

    #[cold]
    fn lose_fabric(&mut self) {
        if let Some(notices) = self.core.notices.take() {
            self.core.helper.unwatch(&notices);
        }
        self.core.fabric.close();
        self.fail_device(None);
    }

    /// Raises DEVICE_FATAL and flushes every queue pair, on one device or on all.
    pub(crate) fn fail_device(&mut self, device: Option<u8>) {
        let hit = |other: u8| device.is_none_or(|device| device == other);
        for context in self.core.contexts.select(|context| hit(context.device)) {
            self.core.raise(context, EventKind::DeviceFatal, Subject::Device);
        }
        for qp in self.qps.values_mut() {
            if hit(qp.binding.port.device) && qp.machine.state() != QpState::Reset {
                qp.drive(&mut self.core, Readable::default(), |machine, adapter| {
                    machine.enter_error(adapter)
                });
                qp.serve(&mut self.core, Owed::Later);
            }
        }
    }
}
