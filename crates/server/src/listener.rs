//! The fabric's one listening socket.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, geteuid, getrlimit};
use verbsim_ipc::Connection;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::session::with_address;

use crate::Server;

pub(crate) struct Listener {
    pub socket: OwnedFd,
    /// Given up when descriptors run out, so that the client can be told so.
    spare: Option<OwnedFd>,
}

impl Listener {
    pub fn bind(directory: &Path) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        with_address(directory, |address| net::bind(&socket, address))?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self { spare: Some(socket.try_clone()?), socket })
    }

    fn accept(&self) -> Result<OwnedFd, Errno> {
        net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
    }
}

/// Why the fabric cannot take another descriptor.
pub(crate) fn out_of_descriptors() -> Refusal {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let cause = format!("the fabric has used all {limit} of its descriptors; raise `ulimit -n`");
    Refusal::new(Errno::MFILE, cause)
}

pub(crate) fn cannot(what: &str, error: impl Into<io::Error>) -> Refusal {
    let error = error.into();
    match Errno::from_io_error(&error).unwrap_or(Errno::INVAL) {
        Errno::MFILE => out_of_descriptors(),
        errno => Refusal::new(errno, format!("the fabric cannot {what}: {error}")),
    }
}

fn turn_away(socket: OwnedFd, why: Refusal) {
    let _ = Connection::from_fd(socket).send(&Err::<(), _>(why), &[]);
}

impl Server {
    pub(crate) fn accept(&mut self, _: u64) {
        loop {
            match self.listener.accept() {
                Ok(socket) => self.check_and_admit(socket),
                Err(Errno::AGAIN) => return,
                Err(Errno::MFILE) if self.listener.spare.take().is_some() => {
                    let refused =
                        self.listener.accept().map(|s| turn_away(s, out_of_descriptors()));
                    self.listener.spare = self.listener.socket.try_clone().ok();
                    if refused.is_err() {
                        return;
                    }
                }
                Err(_) => {
                    self.reactor.at(Instant::now() + Duration::from_millis(50), Self::accept, 0);
                    return;
                }
            }
        }
    }

    fn check_and_admit(&mut self, socket: OwnedFd) {
        let Ok(peer) = sockopt::socket_peercred(&socket) else { return };
        if peer.uid == geteuid() {
            let _ = self.admit(socket, peer.pid.as_raw_nonzero().get() as u32);
        } else {
            let cause = format!("the fabric belongs to user {}", geteuid().as_raw());
            turn_away(socket, Refusal::new(Errno::ACCESS, cause));
        }
    }
}
