//! The process's calls to its fabric.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_ipc::adapter::{DeviceInfo, PortInfo, PortRef};
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::{Refusal, Reply, Request};
use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_ipc::{Connection, Service};

use crate::{Error, Result};

/// The node's adapters. Asking for them starts no engine.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    match Fabric::open()?.call(&Request::Devices)? {
        Reply::Devices(devices) => Ok(devices),
        _ => Err(Error::FabricGone),
    }
}

/// A reply of the wrong kind means that the other end is no fabric of ours, which counts as none.
pub(crate) struct Fabric {
    /// `None` once the fabric has gone.
    connection: Option<Hidden<Connection>>,
    /// Each port's attributes, and the epoch in which they were asked for.
    ports: FxHashMap<PortRef, (u64, Arc<PortInfo>)>,
}

impl Fabric {
    pub fn open() -> Result<Self> {
        let connection =
            Connection::open(Service::Verbs).map_err(Error::system("cannot reach the fabric"))?;
        Ok(Self {
            connection: Some(Hidden::new(connection.into_fd())),
            ports: FxHashMap::default(),
        })
    }

    pub fn close(&mut self) {
        self.connection = None;
    }

    pub fn exchange(
        &mut self,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> Result<(Reply, Vec<OwnedFd>)> {
        let connection = self.connection.as_mut().ok_or(Error::FabricGone)?;
        let answer: io::Result<(std::result::Result<Reply, Refusal>, _)> =
            connection.call(request, fds);
        match answer {
            Ok((reply, fds)) => Ok((reply?, fds)),
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::MFILE) => {
                Err(Error::System { doing: "cannot take descriptors from the fabric", cause })
            }
            Err(_) => Err(Error::FabricGone),
        }
    }

    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        self.exchange(request, &[]).map(|(reply, _)| reply)
    }

    pub fn create(&mut self, device: u8, resource: Resource) -> Result<Number> {
        match self.call(&Request::Create { device, resource })? {
            Reply::Created(number) => Ok(number),
            _ => Err(Error::FabricGone),
        }
    }

    /// Cannot fail: a program must be able to clean up after its fabric has gone.
    pub fn destroy(&mut self, device: u8, kind: Kind, number: Number) {
        let _ = self.call(&Request::Destroy { device, kind, number });
    }

    pub fn query_port(&mut self, port: PortRef) -> Result<PortInfo> {
        match self.call(&Request::QueryPort(port))? {
            Reply::Port(info) => Ok(info),
            _ => Err(Error::FabricGone),
        }
    }

    /// A port's attributes, asked for once in each epoch. Its error counts may be old.
    pub fn port(&mut self, port: PortRef, epoch: u64) -> Result<Arc<PortInfo>> {
        if let Some((_, info)) = self.ports.get(&port).filter(|(asked, _)| *asked == epoch) {
            return Ok(Arc::clone(info));
        }
        let info = Arc::new(self.query_port(port)?);
        self.ports.insert(port, (epoch, Arc::clone(&info)));
        Ok(info)
    }
}
