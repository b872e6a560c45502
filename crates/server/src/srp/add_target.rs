//! An open `add_target`: its lines are taken one at a time, each when the one before has ended.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::message::Refusal;
use verbsim_ipc::srp::{Login, MAX_LINE, VERDICT_REQUEST};

use crate::reactor::{Interest, Watch};
use crate::{Caller, ClientId, Server, cannot, out_of_descriptors};

pub(super) struct File {
    opener: Caller,
    port: PortRef,
    socket: OwnedFd,
    watch: Watch,
    is_logging_in: bool,
    /// The last failure since the last verdict.
    errno: i32,
}

impl Server {
    pub(super) fn open_add_target(
        &mut self,
        opener: Caller,
        directory: &str,
        socket: Option<OwnedFd>,
    ) -> Result<(), Refusal> {
        let devices = self.nodes.devices(opener.node);
        let name = |port: &PortRef| {
            format!("srp-{}-{}", devices[usize::from(port.device)].name, port.port)
        };
        let mut ports = self.nodes.interfaces(opener.node).iter().map(|it| it.port);
        let port =
            ports.find(|port| name(port) == directory).filter(|_| self.fabric.link() == Link::Ib);
        let port = port.ok_or(Refusal::new(Errno::NOENT, "there is no such InfiniBand port"))?;
        let socket = socket.ok_or_else(out_of_descriptors)?;
        let watch = self.reactor.watch(&socket, Interest::READABLE, Self::read_lines, opener.id.0);
        let watch = watch.map_err(|error| cannot("watch add_target", error))?;
        let file = File { opener, port, socket, watch, is_logging_in: false, errno: 0 };
        self.srp.files.insert(opener.id, file);
        Ok(())
    }

    fn read_lines(&mut self, key: u64) {
        let (id, mut buffer) = (ClientId(key), [0; MAX_LINE]);
        while let Some(file) = self.srp.files.get_mut(&id).filter(|file| !file.is_logging_in) {
            match recv(&file.socket, &mut buffer, RecvFlags::DONTWAIT)
                .map(|(size, _)| &buffer[..size])
            {
                Ok(VERDICT_REQUEST) => {
                    let errno = std::mem::take(&mut file.errno).to_ne_bytes();
                    let _ = send(&file.socket, &errno, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
                }
                Ok(line @ [_, ..]) => {
                    let (opener, port) = (file.opener, file.port);
                    file.is_logging_in = true;
                    let login = String::from_utf8_lossy(line).parse::<Login>();
                    let login =
                        login.map_err(|error| Refusal::new(Errno::INVAL, error.to_string()));
                    if let Err(refusal) = login.and_then(|it| self.start_login(opener, port, it)) {
                        self.note_verdict(id, Err(refusal));
                    }
                }
                Err(Errno::AGAIN) => return,
                Err(Errno::INTR) => {}
                Ok([]) | Err(_) => {
                    self.reactor.unwatch(file.watch, &file.socket);
                    self.srp.files.remove(&id);
                }
            }
        }
    }

    /// Goes on to the next line, now that a login has succeeded or failed.
    pub(super) fn finish_line(&mut self, id: ClientId, outcome: Result<(), Refusal>) {
        self.note_verdict(id, outcome);
        self.read_lines(id.0);
        self.answer_listings();
    }

    fn note_verdict(&mut self, id: ClientId, outcome: Result<(), Refusal>) {
        let Some(file) = self.srp.files.get_mut(&id) else { return };
        file.is_logging_in = false;
        if let Err(Refusal { errno, cause }) = outcome {
            file.errno = errno;
            // A kernel would put this in its log, for an errno says little.
            let node = self.nodes.name(file.opener.node);
            crate::observe::warn(format_args!("{node}: add_target: {cause}"));
        }
    }
}
