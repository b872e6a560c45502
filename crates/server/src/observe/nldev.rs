//! The fabric's ends of the sockets that stand for RDMA netlink.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use verbsim_inspect::nldev;
use verbsim_ipc::Frame;
use verbsim_ipc::message::Refusal;

use crate::reactor::{Interest, Watch};
use crate::{Caller, Server, out_of_descriptors};

/// A longer request is cut, and so refused as malformed.
const MAX_REQUEST: usize = 4096;

#[derive(Default)]
pub(super) struct Sockets {
    open: FxHashMap<u64, Socket>,
    last: u64,
}

struct Socket {
    fd: OwnedFd,
    watch: Watch,
    caller: Caller,
    /// No further request is read until these have gone.
    replies: VecDeque<Vec<u8>>,
}

impl Socket {
    fn flush(&mut self) -> Result<(), Errno> {
        while let Some(reply) = self.replies.front() {
            net::send(&self.fd, reply, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
            self.replies.pop_front();
        }
        Ok(())
    }

    /// Tells the end of the stream from an empty datagram.
    fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(&self.fd, PollFlags::RDHUP)], Some(&Timespec::default())) != Ok(0)
    }
}

impl Server {
    pub(crate) fn nldev_request(&mut self, caller: Caller, mut frame: Frame) -> io::Result<()> {
        let Some(fd) = frame.fds.pop() else {
            self.send(caller.id, &Err::<(), _>(out_of_descriptors()), &[]);
            return Ok(());
        };
        let sockets = &mut self.observer.netlink;
        sockets.last += 1;
        let both = Interest::READABLE | Interest::WRITABLE;
        let watch = self.reactor.watch(&fd, both, Self::netlink_ready, sockets.last)?;
        sockets.open.insert(sockets.last, Socket { fd, watch, caller, replies: VecDeque::new() });
        self.send(caller.id, &Ok::<(), Refusal>(()), &[]);
        Ok(())
    }

    fn netlink_ready(&mut self, key: u64) {
        let Some(mut socket) = self.observer.netlink.open.remove(&key) else { return };
        match self.answer_netlink(&mut socket) {
            // One request at a time, so that other clients get their turn.
            Ok(()) => _ = self.reactor.at(Instant::now(), Self::netlink_ready, key),
            Err(Errno::AGAIN) => {}
            Err(_) => return self.reactor.unwatch(socket.watch, &socket.fd),
        }
        self.observer.netlink.open.insert(key, socket);
    }

    fn answer_netlink(&mut self, socket: &mut Socket) -> Result<(), Errno> {
        socket.flush()?;
        let mut request = [0; MAX_REQUEST];
        let (length, _) = net::recv(&socket.fd, &mut request, RecvFlags::DONTWAIT)?;
        if length == 0 && socket.has_hung_up() {
            return Err(Errno::PIPE);
        }
        let Caller { node, pid, .. } = socket.caller;
        self.fold_traffic();
        socket.replies = nldev::serve(&self.view(node), pid, &request[..length]).into();
        socket.flush()
    }
}
