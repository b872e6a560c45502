//! The TCP sockets on which a listening id takes connections.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net;
use verbsim_cm::Token;
use verbsim_ipc::adapter::PortRef;
use verbsim_wire::ip::Flow;

use super::{SOCKET_FLAGS, new_socket};
use crate::Server;
use crate::reactor::{Interest, Watch};

pub(super) struct Listener {
    socket: OwnedFd,
    watch: Watch,
    place: (usize, PortRef, Token),
    address: SocketAddr,
    /// The program asked for a loopback address, which the node's own stands in for.
    private: bool,
}

impl Server {
    /// A wildcard means the node's addresses, and never the machine's.
    pub(super) fn listen(
        &mut self,
        node: usize,
        id: Token,
        local: SocketAddr,
        backlog: u32,
    ) -> Result<(), Errno> {
        let (asked, all) = (local.ip().to_canonical(), self.nodes.interfaces(node));
        let named = all.iter().position(|interface| IpAddr::from(interface.address) == asked);
        let chosen = if asked.is_unspecified() { all } else { &all[named.unwrap_or(0)..][..1] };
        let private = named.is_none() && asked.is_loopback();
        for (port, ip) in chosen.iter().map(|it| (it.port, it.address)).collect::<Vec<_>>() {
            let (socket, address) = (new_socket()?, SocketAddr::from((ip, local.port())));
            net::bind(&socket, &address)?;
            // The id's own backlog bounds the requests that wait for the program.
            net::listen(&socket, backlog.clamp(1024, 1 << 16) as i32)?;
            self.iwarp.last_key += 1;
            let key = self.iwarp.last_key;
            let watch = self.reactor.watch(&socket, Interest::READABLE, Self::accept_streams, key);
            let watch = watch.map_err(|_| Errno::NOMEM)?;
            self.iwarp
                .listeners
                .insert(key, Listener { socket, watch, place: (node, port, id), address, private });
        }
        Ok(())
    }

    pub(super) fn stop_listening(&mut self, node: usize, id: Token) {
        let its = |_: &u64, it: &mut Listener| (it.place.0, it.place.2) == (node, id);
        for (_, listener) in self.iwarp.listeners.extract_if(its) {
            self.reactor.unwatch(listener.watch, &listener.socket);
        }
    }

    fn accept_streams(&mut self, key: u64) {
        while let Some(listener) = self.iwarp.listeners.get(&key) {
            let (socket, peer) = match net::acceptfrom_with(&listener.socket, SOCKET_FLAGS) {
                Ok(accepted) => accepted,
                Err(Errno::AGAIN) => return,
                Err(_) => {
                    self.reactor.at(
                        Instant::now() + Duration::from_millis(50),
                        Self::accept_streams,
                        key,
                    );
                    return;
                }
            };
            let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
            if let Some(peer) =
                peer.filter(|peer| !listener.private || peer.ip() == listener.address.ip())
            {
                self.answer(socket.into(), listener.place, Flow::new(listener.address, peer));
            }
        }
    }
}
