//! One node of the fabric, as sysfs and netlink want it.

use verbsim_inspect::view::{self, Count, Device, Kind, Object, Port};
use verbsim_ipc::adapter::{DeviceInfo, Link, PortRef};

use crate::Server;

pub(super) struct View<'a> {
    pub server: &'a Server,
    pub node: usize,
}

impl Server {
    pub(super) fn view(&self, node: usize) -> View<'_> {
        View { server: self, node }
    }
}

impl View<'_> {
    fn device(&self, info: &DeviceInfo) -> Device {
        let Server { fabric, nodes, .. } = self.server;
        let adapter = fabric.topology().hosts[self.node].adapters[usize::from(info.index)];
        let interfaces = (0..).zip(nodes.interfaces(self.node));
        let ports =
            interfaces.filter(|(_, it)| it.port.device == info.index).map(|(serial, it)| Port {
                info: fabric.port_info(it.id),
                interface: self.server.describe_interface(it),
                umad: (info.link != Link::Iwarp).then_some(serial),
            });
        Device {
            info: info.clone(),
            description: fabric.topology().node(adapter).description.clone(),
            ports: ports.collect(),
        }
    }
}

impl view::Node for View<'_> {
    fn devices(&self) -> Vec<Device> {
        self.server.nodes.devices(self.node).iter().map(|info| self.device(info)).collect()
    }

    fn objects(&self, device: u8, kind: Kind) -> Vec<Object> {
        let mut objects = self.list(device, kind);
        objects.sort_unstable_by_key(|object| (object.number, object.port));
        objects
    }

    fn counts(&self, device: u8, port: u8) -> Vec<Count> {
        let interface = self.server.nodes.interface(self.node, PortRef { device, port });
        interface.map_or_else(Vec::new, |interface| self.server.counts(interface))
    }
}
